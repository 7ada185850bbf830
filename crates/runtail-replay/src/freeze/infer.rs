//! Filling in, from the messages, what an agent's spans leave out.

use std::sync::Arc;

use runtail::Role;

use super::FreezeError;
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
    if !steps.is_empty()
        && steps
            .iter()
            .all(|(step, _)| step.messages.is_empty() && step.result.is_err())
    {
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
