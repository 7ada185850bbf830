//! The content of recorded spans, whether they hold it or refer to a content store.

use runtail::store::{StoreReader, Unresolved};
use runtail_core::keys;
use runtail_core::otlp::SpanView;
use runtail_core::settings::Settings;
use runtail_mapping::{Content, Mapping, SpanSource};

use crate::Global;
use crate::run::RunSpan;

/// Reads spans' content.
pub(crate) struct Contents {
    mapping: Mapping,
    store: Option<StoreReader>,
}

/// All that the content settings cover in one span. What was not recorded is empty.
pub(crate) struct SpanContent {
    pub(crate) content: Content,
    /// The span's status message, if it failed and has one.
    pub(crate) error: Option<String>,
}

/// Why a span's reference cannot be followed, as a sentence for the user.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("the content is in a content store: name its directory with --store DIR")]
    NoStoreGiven,
    #[error(transparent)]
    Unresolved(#[from] Unresolved),
}

impl Contents {
    /// Reads the store that `--store` names, or else the settings.
    pub(crate) fn new(global: &Global, settings: &Settings, mapping: &Mapping) -> Self {
        let store = match (&global.store, &settings.content.store) {
            (Some(dir), _) => Some(StoreReader::new(dir, None)),
            (None, Some(store)) => Some(StoreReader::new(&store.dir, Some(store.retention))),
            (None, None) => None,
        };
        Self {
            mapping: mapping.clone(),
            store,
        }
    }

    /// A span's full content, with references resolved.
    pub(crate) fn of(&self, span: &RunSpan<'_>) -> Result<SpanContent, Unavailable> {
        let (view, role) = (&span.view, span.facts.role);
        let error = |view: &SpanView<'_>| {
            view.error()
                .filter(|text| !text.is_empty())
                .map(String::from)
        };
        if view.get(keys::CONTENT_REF).is_none() {
            return Ok(SpanContent {
                content: self.mapping.read_content(view, role),
                error: error(view),
            });
        }
        let store = self.store.as_ref().ok_or(Unavailable::NoStoreGiven)?;
        let resolved = store.resolve(&self.mapping, view, role)?;
        Ok(SpanContent {
            content: resolved.content,
            error: SpanView::parse(&resolved.span)
                .ok()
                .as_ref()
                .and_then(error),
        })
    }
}
