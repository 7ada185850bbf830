//! What is said of a span, a call or a decision, beside its name.

use anstyle::Style;
use runtail_core::summary::{Step, ToolUse};
use runtail_mapping::{Decision, FinishReason, SpanSource, Termination, ToolOutcome};

use super::row::style_of;
use super::{Calls, RunSpan};
use crate::terminal::{BAD, DIM, ODD, PLAIN};
use crate::units::{self, count, counted};

pub(super) type Notes = Vec<(Style, String)>;

pub(super) fn span_notes(RunSpan { view, facts, .. }: &RunSpan<'_>, calls: &Calls<'_>) -> Notes {
    let mut notes = Notes::new();
    let mut failed = facts.failed || facts.tool_outcome == Some(ToolOutcome::Error);
    if let Some((_, step)) = calls.steps.get(&view.span_id) {
        notes = step_notes(step);
        failed |= step.failed;
    } else if let Some([(_, tool)]) = calls.tools.get(&view.span_id).map(Vec::as_slice) {
        notes.extend(repeat_notes(tool).map(|note| (ODD, note)));
        failed |= tool.failed;
    }
    let is_not_the_error =
        |ending: &Termination| !failed || facts.error_type.as_deref() != Some(ending.as_str());
    let ending = facts.termination.filter(is_not_the_error);
    notes.extend(ending.map(|ending| (style_of(ending), ending.to_string())));
    if facts.tool_outcome == Some(ToolOutcome::Cancelled) {
        notes.push((ODD, "cancelled".into()));
    }
    notes.extend(
        facts
            .flag
            .as_ref()
            .map(|why| (ODD, format!("flagged {why}"))),
    );
    if failed {
        let kind = facts.error_type.as_deref().unwrap_or("failed");
        let message = view
            .error()
            .and_then(|message| message.lines().next())
            .unwrap_or_default();
        notes.push(match message {
            "" => (BAD, kind.into()),
            _ if message.starts_with(kind) => (BAD, message.into()),
            _ => (BAD, format!("{kind}: {message}")),
        });
    }
    notes
}

fn step_notes(step: &Step) -> Notes {
    let usage = step.usage;
    let cached = usage.cache_read.filter(|&tokens| tokens > 0);
    let cached = cached.map_or(String::new(), |tokens| {
        format!(" ({} cached)", count(tokens))
    });
    let plain = [
        usage
            .input
            .map(|tokens| format!("{} in{cached}", count(tokens))),
        usage.output.map(|tokens| format!("{} out", count(tokens))),
        step.cost_usd.map(|usd| units::usd(Some(usd))),
    ];
    let finish = step
        .finish_reason
        .filter(|&reason| reason != FinishReason::Error || !step.failed);
    let finish = finish.map(|reason| match reason {
        FinishReason::Stop | FinishReason::ToolCall => (DIM, reason.to_string()),
        _ => (ODD, reason.to_string()),
    });
    plain
        .into_iter()
        .flatten()
        .map(|note| (PLAIN, note))
        .chain(finish)
        .collect()
}

/// Which call this one repeats, and whether it got the same result.
pub(crate) fn repeat_notes(tool: &ToolUse) -> impl Iterator<Item = String> {
    let repeat = tool
        .repeat_of
        .map(|first| format!("repeats tool {}", first + 1));
    let same = tool.same_result.then(|| "same result".into());
    repeat.into_iter().chain(same)
}

/// A decision's details in a few words.
pub(crate) fn describe_decision(decision: &Decision) -> String {
    match decision {
        Decision::ContextPruned {
            removed,
            size_before,
            size_after,
        }
        | Decision::ContextSummarized {
            removed,
            size_before,
            size_after,
        } => {
            format!(
                "{}, size {} to {}",
                counted(removed.len() as u64, "message"),
                count(*size_before),
                count(*size_after)
            )
        }
        Decision::ModelSelected { model, reason } => format!("{model}: {reason}"),
        Decision::ModelFallback { from, to, reason } => format!("{from} to {to}: {reason}"),
        Decision::ToolRejected { tool, reason } => format!("{tool}: {reason}"),
        Decision::RetryInjected { attempt, reason } => format!("retry {attempt}: {reason}"),
        Decision::Custom { name, details } => {
            details.iter().fold(name.clone(), |text, (key, value)| {
                format!("{text} {key}={value}")
            })
        }
        _ => String::new(),
    }
}
