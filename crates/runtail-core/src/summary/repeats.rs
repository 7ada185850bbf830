//! Telling a tool call that repeats an earlier one from a first call, as its span is tallied.

use std::collections::hash_map::Entry;
use std::num::NonZeroU32;

use compact_str::CompactString;
use runtail_mapping::{CalledTool, Facts, Occurrence, keys};
use smallvec::SmallVec;

use super::packed::{Index, ToolRun, short_hash};
use super::{Reading, Tally};
use crate::otlp::SpanWriter;

#[derive(Debug)]
pub(super) struct EarlierCall {
    identity: u64,
    result: Option<NonZeroU32>,
}

/// What a span's calls have in common with earlier ones, to be written on the span so that it outlives
/// the arguments and results.
#[derive(Debug, Default)]
pub struct RepeatStamps {
    tool: Option<(Occurrence, Option<bool>)>,
    called: SmallVec<[Occurrence; 2]>,
    answered_alike: bool,
}

impl RepeatStamps {
    /// Appends the stamps that the span with these facts lacks.
    #[inline]
    pub fn write(&self, facts: &Facts<'_>, span: &mut SpanWriter<'_>) {
        let hex = |occurrence: &Occurrence| match occurrence {
            Occurrence::First => CompactString::default(),
            Occurrence::RepeatOf(first) => compact_str::format_compact!("{first:016x}"),
        };
        if let Some((occurrence, same_result)) = self.tool {
            span.value(keys::TOOL_REPEAT, occurrence != Occurrence::First);
            if occurrence != Occurrence::First {
                span.text(keys::TOOL_REPEAT_OF, &hex(&occurrence));
            }
            if let Some(same) = same_result {
                span.value(keys::TOOL_SAME_RESULT, same);
            }
        }
        if self.answered_alike {
            span.value(keys::TOOL_SAME_RESULT, true);
        }
        if facts.called.iter().any(|call| call.occurrence.is_none()) && !self.called.is_empty() {
            span.texts(
                keys::CALLED_TOOLS,
                facts.called.iter().map(|call| &call.name),
            );
            span.texts(keys::CALLED_REPEAT_OF, self.called.iter().map(hex));
        }
    }
}

impl Tally {
    pub(super) fn add_tool_run(
        &mut self,
        span: &Reading<'_>,
        stamps: &mut RepeatStamps,
    ) -> Option<Index> {
        let facts = span.facts;
        let call = self.turn.call_of(span);
        let (occurrence, same_result) = self.recall(&facts.tool, call, span.result, id_of(span));
        if facts.tool.occurrence.is_none() && call.is_some() {
            stamps.tool = Some((occurrence, same_result));
        }
        self.tools.push(ToolRun {
            identity: identity(occurrence, id_of(span)),
            name: self.names.add(Some(&facts.tool.name)),
            call_id: short_hash(facts.tool_call_id.as_deref()),
            instrumentation: span.instrumentation,
            same_result: facts.same_result.or(same_result) == Some(true),
            is_identified: span.call.is_some() || facts.tool.occurrence.is_some(),
        });
        Index::new(self.tools.len() - 1)
    }

    /// A model span speaks for the result of the call before it, where no tool span did.
    pub(super) fn add_answer(&mut self, span: &Reading<'_>, stamps: &mut RepeatStamps) {
        stamps.answered_alike = self.turn.is_answered_alike(span);
        let requested = self.requested.last_mut().map(|(_, run)| run);
        if let Some(run) = self.tools.last_mut().or(requested) {
            run.same_result |= stamps.answered_alike || span.facts.same_result == Some(true);
        }
    }

    pub(super) fn add_requested(&mut self, span: &Reading<'_>, stamps: &mut RepeatStamps) {
        self.turn.ask(span);
        for (position, (call, &hash)) in span.facts.called.iter().zip(&span.called).enumerate() {
            let own_id = id_of(span).wrapping_add(position as u64);
            let (occurrence, _) = self.recall(call, hash, None, own_id);
            stamps.called.push(occurrence);
            // Replies speak for a run's tools only where it has no tool spans, or those lack arguments.
            if self.tools.last().is_none_or(|run| !run.is_identified) {
                let run = ToolRun {
                    identity: identity(occurrence, own_id),
                    name: self.names.add(Some(&call.name)),
                    call_id: None,
                    instrumentation: span.instrumentation,
                    same_result: false,
                    is_identified: hash.is_some() || call.occurrence.is_some(),
                };
                self.requested.push((self.nodes.len() as u32, run));
            }
        }
    }

    /// Whether a call was made before, and if so whether it got the same result the last time.
    fn recall(
        &mut self,
        call: &CalledTool<'_>,
        hash: Option<u64>,
        result: Option<u64>,
        own_id: u64,
    ) -> (Occurrence, Option<bool>) {
        let result = result.map(|hash| NonZeroU32::MIN | hash as u32);
        match (call.occurrence, hash.map(|hash| self.calls.entry(hash))) {
            (Some(stamped), _) => (stamped, None),
            (None, None) => (Occurrence::First, None),
            (None, Some(Entry::Vacant(slot))) => {
                slot.insert(EarlierCall {
                    identity: own_id,
                    result,
                });
                (Occurrence::First, None)
            }
            (None, Some(Entry::Occupied(slot))) => {
                let earlier = slot.into_mut();
                let before = std::mem::replace(&mut earlier.result, result);
                (
                    Occurrence::RepeatOf(earlier.identity),
                    before.zip(result).map(|(a, b)| a == b),
                )
            }
        }
    }
}

fn id_of(span: &Reading<'_>) -> u64 {
    u64::from_be_bytes(span.head.span_id.to_bytes())
}

fn identity(occurrence: Occurrence, own_id: u64) -> u64 {
    match occurrence {
        Occurrence::First => own_id,
        Occurrence::RepeatOf(first) => first,
    }
}
