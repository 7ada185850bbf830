//! From the spans of a run to a case.

mod infer;
mod tree;

use std::time::{Duration, UNIX_EPOCH};

use runtail::RunSummary;
use runtail_core::keys;
use runtail_core::otlp::SpanView;
use runtail_mapping::{Content, Facts};

use crate::case::{self, Source};
use crate::expect::Expect;
use crate::scrub::Scrubber;

/// A span of the run, with its content.
pub struct RecordedSpan<'a> {
    /// The span.
    pub view: SpanView<'a>,
    /// What it says.
    pub facts: &'a Facts<'a>,
    /// Its messages, arguments and result.
    pub content: Content,
    /// Its error's text.
    pub error: Option<String>,
}

/// A case, ready to be saved.
pub struct Frozen {
    /// The file's text.
    pub text: String,
    /// Why a replay of it may fall short.
    pub warnings: Vec<&'static str>,
}

/// Why a run makes no case.
#[derive(Debug, thiserror::Error)]
pub enum FreezeError {
    /// It has no calls.
    #[error("it has no model call or tool call, so there is nothing to replay")]
    Empty,
    /// Its messages are not in its spans.
    #[error(
        "it was recorded without its prompts and replies; record with RUNTAIL_CONTENT=redacted (the settings \
         content.messages and content.tools; content.runs = \"bad\" leaves good runs without), and turn content capture on in any other instrumentation"
    )]
    NoMessages,
    /// Its tools' arguments or results are not in its spans.
    #[error(
        "it was recorded without its tools' arguments and results; record with RUNTAIL_CONTENT=redacted (the \
         setting content.tools), and turn content capture on in any other instrumentation"
    )]
    NoToolContent,
    /// It is past a limit of the format.
    #[error("it does not fit in a case: {0}")]
    TooLarge(String),
}

/// Makes a case of a run. With no scrubber, its content is written as it is.
pub fn freeze(
    run: &RunSummary,
    spans: &[RecordedSpan<'_>],
    scrubber: Option<Scrubber>,
) -> Result<Frozen, FreezeError> {
    let mut runs = tree::recordings(run, spans)?;
    let started = UNIX_EPOCH + Duration::from_nanos(run.start);
    let mut source = Source {
        trace_id: Some(run.trace_id.to_string()),
        started: Some(humantime::format_rfc3339_seconds(started).to_string()),
        resolved: run.resolved,
        tags: run.tags.clone(),
        flags: run.flags.clone(),
    };
    if let Some(mut scrubber) = scrubber {
        runs.iter_mut().for_each(|run| scrubber.recording(run));
        for label in source.tags.iter_mut().chain(&mut source.flags) {
            *label = scrubber.text(label);
        }
    }
    let expect = Expect::propose(&runs, run.resolved == Some(false) || !run.flags.is_empty());
    let text = case::to_text(&source, &expect, &runs).map_err(FreezeError::TooLarge)?;

    let has = |key| spans.iter().any(|span| span.view.get(key).is_some());
    let warnings = [
        (
            has(keys::SPANS_LOST),
            "some of its spans were lost, so a replay will miss those calls",
        ),
        (
            has("runtail.shortened.keys"),
            "some of its content was cut to fit a span, so requests will differ from the recorded ones",
        ),
        (
            run.tool_calls > 0 && !tree::has_tool_spans(spans),
            "it has no tool spans, so results were taken from its messages; a replay in your code can keep a \
             tool from running only if it is called through `run.tool`",
        ),
    ];
    Ok(Frozen {
        text,
        warnings: warnings
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .collect(),
    })
}
