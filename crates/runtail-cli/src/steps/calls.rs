//! The tool calls of a step: what the reply asked for, joined with the spans that ran it.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use runtail_core::summary::ToolUse;
use runtail_mapping::{Facts, Message, Part, ToolOutcome};

use super::threads::Threads;
use super::{Step, error_text};
use crate::content::Contents;
use crate::run::Run;

/// A tool call that a step asked for, or that ran after it.
#[derive(Default)]
pub(crate) struct Call {
    pub(crate) name: String,
    id: Option<String>,
    pub(crate) arguments: Option<String>,
    /// Its number in the tree, and its facts. A call that was asked for and never run has none.
    pub(crate) counted: Option<(usize, ToolUse)>,
    /// How long it took, if it has a span.
    pub(crate) duration: Option<Duration>,
    pub(crate) cancelled: bool,
    pub(crate) result: Option<String>,
    pub(crate) error: Option<String>,
}

impl Call {
    /// As in the tree.
    pub(crate) fn number(&self) -> Option<usize> {
        self.counted.as_ref().map(|(number, _)| *number)
    }

    pub(crate) fn failed(&self) -> bool {
        self.counted.as_ref().is_some_and(|(_, tool)| tool.failed)
    }

    /// The result, unless the error has already said it.
    pub(crate) fn distinct_result(&self) -> Option<&str> {
        let result = self.result.as_deref()?;
        let is_said = self.error.as_ref().is_some_and(|it| it.ends_with(result));
        (!is_said).then_some(result)
    }

    /// What is odd about it, short of a failure.
    pub(crate) fn oddities(&self) -> Vec<String> {
        let mut notes: Vec<_> = match &self.counted {
            Some((_, tool)) => crate::run::repeat_notes(tool).collect(),
            None => vec!["no span shows that it ran".into()],
        };
        notes.extend(self.cancelled.then(|| "cancelled".into()));
        notes
    }

    fn fill_from(&mut self, tool: &ToolUse, threads: &Threads<'_>, contents: &Contents) {
        self.duration = Some(tool.duration);
        for span in threads.spans_of_call(tool.span_id) {
            let found = contents.of(span).ok();
            let (content, error) = found.map(|it| (it.content, it.error)).unwrap_or_default();
            self.cancelled |= span.facts.tool_outcome == Some(ToolOutcome::Cancelled);
            self.arguments = self.arguments.take().or(content.arguments);
            self.result = self.result.take().or(content.result);
            if tool.failed && self.error.is_none() {
                self.error = error_text(span, error);
            }
        }
    }
}

/// The calls in a reply, or else those that its span names.
pub(super) fn asked(reply: &[Message], facts: &Facts<'_>) -> Vec<Call> {
    let in_reply = reply.iter().flat_map(Message::tool_calls).map(|call| Call {
        name: call.name.clone(),
        id: call.id.clone(),
        arguments: Some(call.arguments.clone()),
        ..Call::default()
    });
    let calls: Vec<_> = in_reply.collect();
    match calls.is_empty() {
        true => facts.called.iter().map(|call| named(&call.name)).collect(),
        false => calls,
    }
}

fn named(name: &str) -> Call {
    Call {
        name: name.into(),
        ..Call::default()
    }
}

/// Gives each of the run's tool calls to its step.
pub(super) fn attach(
    steps: &mut [Step],
    run: &Run<'_>,
    threads: &Threads<'_>,
    contents: &Contents,
) {
    let numbers = run.calls().steps;
    let mut ran = vec![Vec::new(); steps.len()];
    for (number, tool) in (1..).zip(&run.summary.tools) {
        let asker = numbers.get(&tool.span_id).map(|(number, _)| number - 1);
        if let Some(index) = asker.or_else(|| threads.step_of_tool(tool.span_id)) {
            ran[index].push((number, tool));
        }
    }
    for (step, ran) in steps.iter_mut().zip(ran) {
        let asked = step.calls.iter();
        let mut waiting = Waiting::new(asked.map(|call| (&*call.name, call.id.as_deref())));
        let keys = ran.iter().map(|(_, tool)| {
            let span = threads.spans_of_call(tool.span_id).next();
            (
                tool.name(),
                span.and_then(|it| it.facts.tool_call_id.as_deref()),
            )
        });
        let places = waiting.places(keys.collect());
        for ((number, tool), place) in ran.into_iter().zip(places) {
            let place = place.unwrap_or_else(|| {
                step.calls.push(named(tool.name()));
                step.calls.len() - 1
            });
            let call = &mut step.calls[place];
            if tool.span_id != step.facts.span_id {
                call.fill_from(tool, threads, contents);
            }
            call.counted = Some((number, tool.clone()));
        }
    }
}

/// Fills in results that no tool span holds from the messages that the next step was given.
pub(super) fn take_results(calls: &mut [Call], added: &[Message]) {
    let parts = added.iter().flat_map(Message::parts);
    let (keys, results): (Vec<_>, Vec<_>) = parts
        .filter_map(|part| match part {
            Part::ToolResult { id, result } => Some((("", id.as_deref()), result)),
            _ => None,
        })
        .unzip();
    // Without ids, only a result for every call tells which is whose.
    let is_one_each = results.len() == calls.len();
    let ids: Vec<_> = keys.iter().map(|(_, id)| *id).collect();
    let places = Waiting::new(calls.iter().map(|call| ("", call.id.as_deref()))).places(keys);
    for ((place, result), id) in places.into_iter().zip(results).zip(ids) {
        let Some(call) = place.map(|place| &mut calls[place]) else {
            continue;
        };
        if call.result.is_none() && (is_one_each || id.is_some() && id == call.id.as_deref()) {
            call.result = Some(result.clone());
        }
    }
}

/// A tool's name and a call's id.
type Key<'a> = (&'a str, Option<&'a str>);

/// Calls that wait for their other half. Models reuse ids and some dialects have none, so a half is
/// matched by name and id if it can be, and otherwise by name, in order.
struct Waiting<'a> {
    queues: HashMap<Key<'a>, VecDeque<usize>>,
    taken: Vec<bool>,
}

impl<'a> Waiting<'a> {
    fn new(calls: impl Iterator<Item = Key<'a>>) -> Self {
        let (mut queues, mut taken) = (HashMap::<_, VecDeque<_>>::default(), Vec::new());
        for (place, (name, id)) in calls.enumerate() {
            queues.entry((name, None)).or_default().push_back(place);
            if id.is_some() {
                queues.entry((name, id)).or_default().push_back(place);
            }
            taken.push(false);
        }
        Self { queues, taken }
    }

    fn places(&mut self, halves: Vec<Key<'a>>) -> Vec<Option<usize>> {
        let by_id = halves.iter().map(|&key| key.1.and_then(|_| self.take(key)));
        let by_id: Vec<_> = by_id.collect();
        let both = by_id.into_iter().zip(halves);
        both.map(|(place, (name, _))| place.or_else(|| self.take((name, None))))
            .collect()
    }

    fn take(&mut self, key: Key<'a>) -> Option<usize> {
        let queue = self.queues.get_mut(&key)?;
        std::iter::from_fn(|| queue.pop_front())
            .find(|&place| !std::mem::replace(&mut self.taken[place], true))
    }
}
