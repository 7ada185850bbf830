//! What a [`Source::Receiver`] needs beside the rest: it sees no span start, and senders retry.

use opentelemetry::{SpanId, TraceId};

use super::timers::{ORDINARY_WAIT, SECOND};
use super::trace::Trace;
use super::{Sampler, Source, nanos};
use crate::policy::Reason;
use crate::summary::{Closure, SpanHead};

/// How long a run waits for a missing span, where nothing says whether it is to come.
const WAIT_FOR_PARENT: u64 = 60 * SECOND;
/// How long spans that could stream wait for a verdict that seems near.
const WAIT_FOR_VERDICT: u64 = 60 * SECOND;
/// A run older than this is checked even while its verdict seems near, in case it never goes quiet.
const YOUNG: u64 = 8 * SECOND;
/// So many of a run's last spans are recognised if they come again.
const REMEMBERED_SPANS: usize = 4096;

/// The spans of a run that was judged, in order of their id.
pub(super) struct Received(Box<[[u8; 8]]>);

impl Sampler {
    /// Whether a trace has been quiet for as long as it is worth waiting.
    pub(super) fn has_gone_quiet(&self, trace: &mut Trace, grace: u64) -> bool {
        let quiet_for = self.now - trace.last_seen;
        if !trace.is_run {
            return quiet_for
                >= if trace.root_ended {
                    grace
                } else {
                    grace.max(ORDINARY_WAIT)
                };
        }
        quiet_for >= grace
            && match self.closure(trace) {
                Closure::Closed if trace.root_ended || trace.earlier().is_some() => true,
                Closure::Likely => quiet_for >= WAIT_FOR_PARENT.min(self.config.idle),
                Closure::Closed | Closure::Open => quiet_for >= self.config.idle,
            }
    }

    /// Worked out once for each pause, as it takes time in proportion to the run.
    fn closure(&self, trace: &mut Trace) -> Closure {
        let Some(tally) = &trace.tally else {
            return Closure::Closed;
        };
        let spans = tally.len();
        let known = trace.extras.as_ref().and_then(|extras| extras.closure);
        if let Some((_, closure)) = known.filter(|&(checked, _)| checked == spans) {
            return closure;
        }
        let continued = trace.released || trace.earlier().is_some();
        let closure = tally.closure(|span_id| self.was_received(trace.id, span_id), continued);
        // Asked now, since what has left is forgotten long before the idle limit.
        let has_left = |span_id| {
            self.has_left(trace.id, span_id)
                || trace.earlier().is_some_and(|fate| fate.span_id == span_id)
        };
        let lacks_parent =
            continued && closure == Closure::Open && tally.closure(has_left, true) == Closure::Open;
        if closure != Closure::Closed {
            let extras = trace.extras();
            (extras.closure, extras.lacks_parent) = (Some((spans, closure)), lacks_parent);
        }
        closure
    }

    /// Whether the spans that left earlier may account for what is missing above a run's calls. They
    /// do not for an agent that was killed after, say, a query of its own had been passed on.
    pub(super) fn top_may_have_left(&self, trace: &mut Trace) -> bool {
        match trace.earlier() {
            Some(fate) if fate.kept.is_some() => true,
            None if !trace.released => false,
            _ => !(self.closure(trace) == Closure::Open && trace.extras().lacks_parent),
        }
    }

    /// Whether to hold a streaming run's spans back a little, so that its root can carry the verdict.
    pub(super) fn verdict_is_near(&self, trace: &Trace) -> bool {
        let (streaming_since, _) = trace.checked;
        matches!(self.config.source, Source::Receiver { grace } if self.now - trace.last_seen < nanos(grace))
            && trace.root_ended
            && self.now - trace.lot.since.max(streaming_since) < WAIT_FOR_VERDICT
    }

    /// Whether a young run is only waiting out its grace, so that trying the rules early would be wasted.
    pub(super) fn is_about_to_be_judged(&self, trace: &Trace) -> bool {
        self.verdict_is_near(trace) && self.now - trace.first_seen < YOUNG
    }

    /// Whether a span has been judged or passed on already.
    pub(super) fn came_before(&self, span: &SpanHead) -> bool {
        self.has_left(span.trace_id, span.span_id)
    }

    fn has_left(&self, trace_id: TraceId, span_id: SpanId) -> bool {
        self.was_received(trace_id, span_id) || self.passed.get(&key(trace_id, span_id)).is_some()
    }

    /// Notes what is still needed of spans that have left unjudged.
    pub(super) fn remember_passed(&mut self, trace: &mut Trace) {
        let is_received = self.config.source != Source::Processor;
        let Some(tally) = trace.tally.as_ref().filter(|_| is_received) else {
            return;
        };
        for span_id in tally.span_ids() {
            self.passed.insert(key(trace.id, span_id), (), 0);
        }
        if tally.has_failed_root() {
            self.failed_early.insert(trace.id, (), 0);
            self.recall_failed_request(trace);
        }
    }

    /// A service that an agent called can report before the agent does. The verdict is the same either way.
    pub(super) fn recall_failed_request(&self, trace: &mut Trace) {
        if self.failed_early.get(&trace.id).is_some() {
            trace.add_reason(Reason::request_failed());
        }
    }

    /// Whether a span was part of a run that has been judged.
    fn was_received(&self, trace_id: TraceId, span_id: SpanId) -> bool {
        self.received
            .get(&trace_id)
            .is_some_and(|spans| spans.0.binary_search(&span_id.to_bytes()).is_ok())
    }

    pub(super) fn remember_received(&mut self, trace: &Trace) {
        let new = trace.tally.iter().flat_map(|tally| tally.span_ids().rev());
        let earlier = self
            .received
            .get(&trace.id)
            .into_iter()
            .flat_map(|spans| &spans.0);
        let mut spans: Box<[_]> = (new.map(SpanId::to_bytes))
            .chain(earlier.copied())
            .take(REMEMBERED_SPANS)
            .collect();
        spans.sort_unstable();
        let bytes = size_of_val(&*spans);
        self.received.insert(trace.id, Received(spans), bytes);
    }
}

fn key(trace_id: TraceId, span_id: SpanId) -> [u8; 24] {
    let mut key = [0; 24];
    key[..16].copy_from_slice(&trace_id.to_bytes());
    key[16..].copy_from_slice(&span_id.to_bytes());
    key
}
