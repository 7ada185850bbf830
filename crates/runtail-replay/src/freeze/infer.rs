//! Filling in, from the messages, what an agent's spans leave out.

use std::sync::Arc;

use runtail::{Failure, Role};
use runtail_core::content::Redactor;

use super::FreezeError;
use crate::matching::Bindings;
use crate::recording::{Event, Recording, Step, ToolRun, Turn, pair};

/// The kind of error that stands for a result which its span does not hold.
pub(super) const UNKNOWN: &str = "runtail.unknown";
/// What the content rule leaves in a message of a tool's arguments.
const REMOVED: &str = "[removed]";

#[derive(Clone, Copy)]
pub(super) struct Gaps {
    pub(super) no_tool_spans: bool,
    /// Another instrumentation wrote the spans, and may have its own form for a tool's arguments.
    pub(super) foreign: bool,
}

pub(super) fn complete(events: Vec<Event>, gaps: Gaps) -> Result<Vec<Event>, FreezeError> {
    let recording = Recording {
        events,
        ..Recording::default()
    };
    let (before, steps) = recording.by_step();
    // Some instrumentations can be set to record prompts and no replies.
    let says_nothing = |step: &Step| match &step.result {
        Ok(reply) => reply.message.parts().is_empty() && gaps.foreign,
        Err(_) => step.messages.is_empty(),
    };
    if !steps.is_empty() && steps.iter().all(|(step, _)| says_nothing(step)) {
        return Err(FreezeError::NoMessages);
    }
    let mut events = before.to_vec();
    for (at, &(step, after)) in steps.iter().enumerate() {
        if step.asked().iter().any(|call| call.arguments == REMOVED) {
            return Err(FreezeError::NoToolContent);
        }
        events.push(Event::Model(Arc::new(step.clone())));
        events.extend(what_followed(
            step,
            after,
            steps.get(at + 1).map(|(next, _)| *next),
            gaps,
        ));
    }
    let mut results = events
        .iter()
        .filter_map(Event::tool)
        .map(|tool| &tool.result);
    match results.any(|result| {
        result
            .as_ref()
            .is_err_and(|failure| failure.kind() == UNKNOWN)
    }) {
        true => Err(FreezeError::NoToolContent),
        false => Ok(events),
    }
}

fn is_redacted_form(redacted: &str, whole: &str) -> bool {
    Redactor::placeholders(redacted).next().is_some()
        && Bindings::default().payload(redacted, whole)
}

fn what_followed(step: &Step, after: &[Event], next: Option<&Step>, gaps: Gaps) -> Vec<Event> {
    let (asked, mut events) = (step.asked(), after.to_vec());
    let shown = next.map(|next| next.shown(&asked)).unwrap_or_default();
    for (at, (&call, pair)) in asked.iter().zip(pair(&asked, after)).enumerate() {
        let shown = shown.get(at).copied().flatten();
        match (pair.map(|at| &mut events[at]), shown) {
            (Some(Event::Tool(tool)), _) => {
                let tool = Arc::make_mut(tool);
                if gaps.foreign {
                    tool.call = call.clone();
                }
                // Where only messages were redacted, one value must not get a second placeholder.
                if is_redacted_form(&call.arguments, &tool.call.arguments) {
                    tool.call.arguments.clone_from(&call.arguments);
                }
                if let Some(shown) = shown.filter(|shown| is_redacted_form(shown, tool.text())) {
                    tool.result = match &tool.result {
                        Ok(_) => Ok(shown.into()),
                        Err(failure) => Err(Failure::new(failure.kind().to_owned(), shown)),
                    };
                }
                if let Some(shown) =
                    shown.filter(|_| tool.result.as_ref().is_err_and(|it| it.kind() == UNKNOWN))
                {
                    tool.result = Ok(shown.into());
                }
            }
            (None, Some(shown)) if gaps.no_tool_spans => {
                events.push(Event::Tool(Arc::new(ToolRun::new(
                    call.clone(),
                    Ok(shown.into()),
                ))));
            }
            _ => {}
        }
    }
    // An answer, and then a request that goes on from it: the user must have spoken in between.
    let goes_on = |next: &&Step| {
        next.news().len() < next.messages.len() && next.messages.len() > step.messages.len()
    };
    if let Some(next) = next
        .filter(goes_on)
        .filter(|_| step.result.is_ok() && asked.is_empty() && after.is_empty())
    {
        let said = next
            .news()
            .iter()
            .filter(|message| message.role() == Role::User);
        events.extend(said.map(|message| {
            Event::User(Turn {
                said: Ok(message.clone()),
                inferred: true,
            })
        }));
    }
    events
}
