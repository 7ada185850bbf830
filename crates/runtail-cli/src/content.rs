//! The content of recorded spans, whether they hold it or refer to a content store.

use runtail_core::settings::Settings;
use runtail_mapping::{Content, Mapping, SpanSource};

use crate::Global;
use crate::run::RunSpan;

/// Reads spans' content.
pub(crate) struct Contents {
    mapping: Mapping,
}

/// All that the content settings cover in one span. What was not recorded is empty.
pub(crate) struct SpanContent {
    pub(crate) content: Content,
    /// The span's status message, if it failed and has one.
    pub(crate) error: Option<String>,
}

/// Why a span's reference cannot be followed, as a sentence for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unavailable(String);

impl Contents {
    pub(crate) fn new(_: &Global, _: &Settings, mapping: &Mapping) -> Self {
        Self {
            mapping: mapping.clone(),
        }
    }

    /// A span's full content, with references resolved.
    pub(crate) fn of(&self, span: &RunSpan<'_>) -> Result<SpanContent, Unavailable> {
        Ok(SpanContent {
            content: self.mapping.read_content(&span.view, span.facts.role),
            error: span
                .view
                .error()
                .filter(|text| !text.is_empty())
                .map(String::from),
        })
    }
}
