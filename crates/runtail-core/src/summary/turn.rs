//! What model calls say about tools whose own spans are missing or have no content: a reply has the
//! arguments, and the next request ends with the result.

use super::{Reading, fingerprint};

/// The latest reply that asked for tools.
#[derive(Debug, Default)]
pub(super) struct Turn {
    /// The hashes of each call's name and of the whole call, until a tool span claims them.
    unclaimed: Vec<(u64, u64)>,
    /// The hash of the last call, until its result is seen.
    unanswered: Option<u64>,
    /// The hashes of the last call of the turn before, and of its result.
    answered: Option<(u64, u64)>,
}

impl Turn {
    /// Takes the calls that a model span asks for, if any.
    pub(super) fn ask(&mut self, span: &Reading<'_>) {
        let Some(&last) = span.called.last() else {
            return;
        };
        let calls = span.facts.called.iter().zip(&span.called);
        self.unclaimed.clear();
        self.unclaimed.extend(
            calls.filter_map(|(call, &hash)| Some((fingerprint::of_text(&call.name), hash?))),
        );
        self.unanswered = last;
    }

    /// The fingerprint of a tool span's call: its own, or else one made from the reply's.
    pub(super) fn call_of(&mut self, span: &Reading<'_>) -> Option<u64> {
        if span.result.is_some() {
            self.unanswered = None;
        }
        span.call.or_else(|| {
            let name = fingerprint::of_text(&span.facts.tool.name);
            let position = self
                .unclaimed
                .iter()
                .position(|&(asked, _)| asked == name)?;
            // Rotated, so that it repeats neither the asking nor a span inside it that has the arguments.
            Some(self.unclaimed.remove(position).1.rotate_left(1))
        })
    }

    /// Whether a model span's context ends with the same result, of the same call, as the time before.
    pub(super) fn is_answered_alike(&mut self, span: &Reading<'_>) -> bool {
        let Some(result) = span.result else {
            return false;
        };
        let answered = self.unanswered.take().map(|call| (call, result));
        answered.is_some() && std::mem::replace(&mut self.answered, answered) == answered
    }

    pub(super) fn footprint(&self) -> usize {
        self.unclaimed.capacity() * size_of::<(u64, u64)>()
    }
}
