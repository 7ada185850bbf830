//! From a recording to its layout in a case, where each message is written once.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use runtail::{Failure, Message, Part, Reply, Role};
use similar::{Algorithm, DiffTag};

use super::file::{CallFile, Edit, MessageFile, RunFile, StepFile, TurnFile};
use crate::difference::show_message;
use crate::json;
use crate::recording::{Event, Recording, Step, ToolRun, Turn, pair};

pub(super) fn run(recording: &Recording) -> RunFile {
    let (before, steps) = recording.by_step();
    let mut file = RunFile {
        agent: recording.agent.clone(),
        ended: recording.ended,
        call: before.iter().filter_map(Event::tool).map(ran).collect(),
        subagent: subagents(before),
        user: turns(before),
        ..RunFile::default()
    };
    let Some(&(mut previous, _)) = steps.first() else {
        return file;
    };
    (file.provider, file.model) = (previous.provider.clone(), previous.model.clone());
    file.message = previous.messages.iter().map(Into::into).collect();
    file.tool = previous.tools.iter().map(Into::into).collect();

    let (mut so_far, mut keys) = (previous.messages.clone(), Keys::default());
    for (at, &(step, after)) in steps.iter().enumerate() {
        let next = steps.get(at + 1).map(|(next, _)| *next);
        let changed = |old: &String, new: &String| (old != new).then(|| new.clone());
        let written = StepFile {
            number: Some(at + 1),
            provider: changed(&previous.provider, &step.provider),
            model: changed(&previous.model, &step.model),
            tool: (previous.tools != step.tools)
                .then(|| step.tools.iter().map(Into::into).collect()),
            edit: keys.edits(&so_far, &step.messages),
            call: calls(step, after, next),
            subagent: subagents(after),
            user: turns(after),
            ..outcome(&step.result)
        };
        so_far.clone_from(&step.messages);
        so_far.extend(step.result.iter().map(|reply| reply.message.clone()));
        so_far.extend(written.call.iter().filter_map(CallFile::message));
        so_far.extend(
            after
                .iter()
                .filter_map(|event| event.turn()?.said.clone().ok()),
        );
        file.step.push(written);
        previous = step;
    }
    file
}

/// A number for each message, which those that differ in nothing that matters share.
#[derive(Default)]
struct Keys(HashMap<u128, u64>);

impl Keys {
    fn edits(&mut self, old: &[Message], new: &[Message]) -> Vec<Edit> {
        let mut key = |message: &Message| {
            let hash = || foldhash::quality::FixedState::default().hash_one(show_message(message));
            *self.0.entry(message.digest()).or_insert_with(hash)
        };
        let [old_keys, new_keys] =
            [old, new].map(|messages| Vec::from_iter(messages.iter().map(&mut key)));
        let changes = similar::capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys);
        // Counted here, since the place of an insertion is only nominal in a diff.
        let (mut edits, mut passed) = (Vec::new(), 0);
        for change in changes {
            if change.tag() != DiffTag::Equal {
                let insert = new[change.new_range()].iter().map(Into::into).collect();
                edits.push(Edit {
                    after: passed,
                    remove: change.old_range().len(),
                    insert,
                });
            }
            passed += change.old_range().len();
        }
        edits
    }
}

fn outcome(result: &Result<Reply, Failure>) -> StepFile {
    let (error_kind, error) = error(result);
    let Ok(reply) = result else {
        return StepFile {
            error_kind,
            error,
            ..StepFile::default()
        };
    };
    let parts = reply
        .message
        .parts()
        .iter()
        .filter(|part| !matches!(part, Part::ToolCall(_)));
    let parts = Vec::from_iter(parts.cloned());
    let (reasoning, text, part) = match &parts[..] {
        [Part::Text { text }] => (None, Some(text.clone()), Vec::new()),
        [Part::Reasoning { text }] => (Some(text.clone()), None, Vec::new()),
        [Part::Reasoning { text: reasoning }, Part::Text { text }] => {
            (Some(reasoning.clone()), Some(text.clone()), Vec::new())
        }
        _ => (None, None, parts),
    };
    let is_usual = reply.finish_reason == Reply::new(reply.message.clone()).finish_reason;
    StepFile {
        reasoning,
        text,
        part,
        finish: (!is_usual).then_some(reply.finish_reason),
        raw_finish: reply.raw_finish_reason.clone(),
        served_model: reply.model.clone(),
        input_tokens: reply.usage.input,
        cache_read_tokens: reply.usage.cache_read,
        cache_write_tokens: reply.usage.cache_write,
        output_tokens: reply.usage.output,
        reasoning_tokens: reply.usage.reasoning,
        cost_usd: reply.cost_usd.map(|usd| (usd * 1e10).round() / 1e10),
        ..StepFile::default()
    }
}

/// The calls that a reply asks for, and then any that the harness made by itself.
fn calls(step: &Step, after: &[Event], next: Option<&Step>) -> Vec<CallFile> {
    let asked = step.asked();
    let pairs = pair(&asked, after);
    let shown = next.map(|next| next.shown(&asked)).unwrap_or_default();
    let mut calls = Vec::new();
    for (at, (&call, pair)) in asked.iter().zip(&pairs).enumerate() {
        let arguments = &call.arguments;
        let run = pair.and_then(|at| after[at].tool());
        let differs =
            |ran: &&String| json::canonical_arguments(ran) != json::canonical_arguments(arguments);
        let shown = shown.get(at).copied().flatten();
        calls.push(CallFile {
            name: call.name.clone(),
            id: call.id.clone(),
            arguments: arguments.clone(),
            unasked: false,
            ran_with: run.map(|run| &run.call.arguments).filter(differs).cloned(),
            shown: shown
                .filter(|&shown| run.is_none_or(|run| run.text() != shown))
                .map(Into::into),
            ..run.map(ran).unwrap_or_default()
        });
    }
    let paired = HashSet::from_iter(pairs.into_iter().flatten());
    let others = (0..).zip(after).filter(|(at, _)| !paired.contains(at));
    calls.extend(others.filter_map(|(_, event)| event.tool()).map(ran));
    calls
}

fn ran(tool: &ToolRun) -> CallFile {
    let (error_kind, error) = error(&tool.result);
    CallFile {
        name: tool.call.name.clone(),
        id: tool.call.id.clone(),
        arguments: tool.call.arguments.clone(),
        unasked: true,
        result: tool.result.as_ref().ok().cloned(),
        error_kind,
        error,
        subagent: tool.subagents.iter().map(Arc::as_ref).map(run).collect(),
        ..CallFile::default()
    }
}

fn subagents(events: &[Event]) -> Vec<RunFile> {
    let written = events.iter().filter_map(|event| match event {
        Event::Subagent(recording) => Some(run(recording)),
        _ => None,
    });
    written.collect()
}

fn turns(events: &[Event]) -> Vec<TurnFile> {
    let write = |Turn { said, inferred }: &Turn| {
        let (error_kind, error) = error(said);
        let message = said
            .clone()
            .unwrap_or_else(|_| Message::new(Role::User, Vec::new()));
        let MessageFile {
            name, text, part, ..
        } = (&message).into();
        TurnFile {
            name,
            text,
            error_kind,
            error,
            inferred: *inferred,
            part,
        }
    };
    events.iter().filter_map(Event::turn).map(write).collect()
}

fn error<T>(result: &Result<T, Failure>) -> (Option<String>, Option<String>) {
    result
        .as_ref()
        .err()
        .map(|failure| (failure.kind().into(), failure.message().into()))
        .unzip()
}
