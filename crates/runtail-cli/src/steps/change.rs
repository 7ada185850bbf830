//! What happened to the context between a step and the one that continues it.

use std::borrow::Cow;

use foldhash::HashSet;
use runtail_mapping::{Decision, Message, Part, Role};
use similar::{Algorithm, DiffTag};

use super::{Step, describe_part};
use crate::units::{count, counted};

/// How many messages further on a reworded one is looked for.
const REACH: usize = 8;

/// How the next step's input differs from this one's.
#[derive(Default)]
pub(crate) struct Change {
    /// The number of the next step.
    pub(crate) next: usize,
    /// Empty unless both contexts were recorded whole.
    pub(crate) added: Vec<Message>,
    /// With their positions in this step's context, from 0.
    pub(crate) removed: Vec<(usize, Message)>,
    /// The sizes before and after, and any change of model or tools, in words.
    pub(crate) notes: Vec<String>,
    /// What left the context that no decision accounts for, as a sentence.
    pub(crate) vanished: Option<String>,
}

impl Change {
    pub(super) fn between(step: &Step, next: &Step) -> Self {
        let mut change = Self {
            next: next.number,
            notes: notes(step, next),
            ..Self::default()
        };
        let is_whole = |step: &Step| !step.context.is_empty() && !step.is_partial;
        if !is_whole(step) || !is_whole(next) {
            change.vanished = vanished_by_size(step, next);
            return change;
        }
        let lost = change.compare(&step.context, &next.context);
        let recorded = recorded_removals(step);
        if lost == 0 || recorded.is_some_and(|recorded| recorded >= lost) {
            return change;
        }
        if change.starts_anew(step, next) {
            let note = format!("step {} starts a new context", next.number);
            change.notes.push(note);
        } else {
            let lost = counted(lost as u64, "message");
            change.vanished = Some(match recorded {
                None => format!("{lost} left the context with no recorded decision."),
                Some(some) => format!("{lost} left the context, and decisions account for {some}."),
            });
        }
        change
    }

    /// Whether `next` has another prompt altogether, belongs to an agent that has no span, or has
    /// a history that the provider holds.
    fn starts_anew(&self, step: &Step, next: &Step) -> bool {
        let is_instruction = |message: &&Message| message.role() == Role::System;
        let opening = step.context.iter().take_while(is_instruction).count();
        let history_gone = self.removed.iter().filter(|(at, _)| *at >= opening).count();
        let tokens = step.facts.usage.input.zip(next.facts.usage.input);
        let shrank = tokens.is_none_or(|(before, after)| after < before);
        let task_gone = opening > 0 && self.removed.get(opening).is_some_and(|it| it.0 == opening);
        self.removed.len() == step.context.len()
            || (history_gone == step.context.len() - opening && !shrank)
            || (task_gone && step.offered != next.offered)
    }

    /// Lists what was added and removed, and counts the messages that are gone or cut by half. One
    /// that was only reworded, like instructions with the time in them, is not lost.
    fn compare(&mut self, before: &[Message], after: &[Message]) -> usize {
        let digests = |all: &[Message]| all.iter().map(Message::digest).collect::<Vec<_>>();
        let (old, new) = (digests(before), digests(after));
        let still_there: HashSet<_> = new.iter().collect();
        let mut lost = 0;
        for operation in similar::capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, removed, added) = operation.as_tag_tuple();
            if tag == DiffTag::Equal {
                continue;
            }
            let mut in_its_place = &after[added.clone()];
            for position in removed {
                let message = &before[position];
                let mut near = in_its_place.iter().take(REACH);
                let reworded = near.position(|other| is_reworded(message, other));
                in_its_place = &in_its_place[reworded.map_or(0, |at| at + 1)..];
                let has_moved = after.len() >= before.len() && still_there.contains(&old[position]);
                lost += usize::from(!has_moved && reworded.is_none());
                self.removed.push((position, message.clone()));
            }
            self.added.extend_from_slice(&after[added]);
        }
        lost
    }
}

/// Whether `new` still says at least half of what `old` did, about the same tool calls.
/// Instructions may be replaced outright, as when one agent hands over to another.
fn is_reworded(old: &Message, new: &Message) -> bool {
    fn call_ids(message: &Message) -> impl Iterator<Item = &Option<String>> {
        message.parts().iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(&call.id),
            Part::ToolResult { id, .. } => Some(id),
            _ => None,
        })
    }
    fn texts(message: &Message) -> Vec<Cow<'_, str>> {
        message
            .parts()
            .iter()
            .map(|part| describe_part(part).1)
            .collect()
    }
    fn words<'a>(texts: &'a [Cow<'_, str>]) -> HashSet<&'a str> {
        let words = texts
            .iter()
            .flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        words.filter(|word| !word.is_empty()).collect()
    }
    let shares_words = || {
        let (old, new) = (texts(old), texts(new));
        let (old, new) = (words(&old), words(&new));
        old.intersection(&new).count() * 2 >= old.len()
    };
    old.role() == new.role()
        && new.text_len() * 2 >= old.text_len()
        && call_ids(old).eq(call_ids(new))
        && (old.role() == Role::System || shares_words())
}

/// How many messages the step's decisions say were taken out, if any speaks of the context.
fn recorded_removals(step: &Step) -> Option<usize> {
    let counts = step.decisions.iter().filter_map(|decision| match decision {
        Decision::ContextPruned { removed, .. } | Decision::ContextSummarized { removed, .. } => {
            // A decision that lists none does not say how many.
            Some(if removed.is_empty() {
                usize::MAX
            } else {
                removed.len()
            })
        }
        _ => None,
    });
    counts.reduce(usize::saturating_add)
}

fn vanished_by_size(step: &Step, next: &Step) -> Option<String> {
    if recorded_removals(step).is_some() {
        return None;
    }
    let fell = |(before, after): &(u64, u64)| *after < before - before / 10;
    // Models count tokens differently.
    let tokens = step.facts.usage.input.zip(next.facts.usage.input);
    let tokens = tokens.filter(|&(_, after)| after > 0 && step.model() == next.model());
    let bytes = step.facts.context_bytes.zip(next.facts.context_bytes);
    let bytes = bytes.filter(|_| !step.is_partial && !next.is_partial);
    let size = match tokens {
        Some(tokens) => Some((tokens, "token")),
        None => bytes.map(|bytes| (bytes, "byte")),
    };
    let ran_tools = step.calls.iter().any(|call| call.counted.is_some());
    let what = match (step.context_len.zip(next.context_len), size) {
        (Some((before, after)), _) if after < before => {
            format!(
                "The context fell from {before} to {}",
                counted(after, "message")
            )
        }
        (_, Some(((before, after), unit))) if fell(&(before, after)) => {
            format!(
                "The context fell from {} to {}",
                count(before),
                counted(after, unit)
            )
        }
        (Some((before, after)), _) if after == before && before > 2 && ran_tools => {
            format!("The context stayed at {before} messages after a tool call, so some left it")
        }
        _ => return None,
    };
    Some(format!("{what} with no recorded decision."))
}

fn notes(step: &Step, next: &Step) -> Vec<String> {
    let (before, after) = (&step.facts, &next.facts);
    let tokens = before.usage.input.zip(after.usage.input);
    let bytes = before.context_bytes.zip(after.context_bytes);
    let sizes = [
        (step.context_len.zip(next.context_len), "message"),
        (tokens, "token"),
        (bytes.filter(|_| tokens.is_none()), "byte"),
    ];
    let sizes = sizes.into_iter().filter_map(|(sizes, unit)| {
        sizes.map(|(before, after)| format!("{} → {}", count(before), counted(after, unit)))
    });
    let mut notes: Vec<_> = sizes.collect();
    // A call that failed names only the model that was asked for.
    if before.request_model() != after.request_model()
        || (before.served_model().zip(after.served_model())).is_some_and(|(a, b)| a != b)
    {
        notes.push(format!("model {} → {}", step.model(), next.model()));
    }
    for (label, from, to) in [("withdrawn", step, next), ("newly offered", next, step)] {
        let others: HashSet<_> = to.offered.iter().collect();
        let names = from.offered.iter().filter(|name| !others.contains(name));
        let names: Vec<_> = names.map(String::as_str).collect();
        if !names.is_empty() {
            notes.push(format!("{label}: {}", names.join(", ")));
        }
    }
    notes
}
