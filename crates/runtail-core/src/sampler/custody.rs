//! What a [`Source::Receiver`] with a journal owes its senders, who forget a span once it is acknowledged.
//!
//! It gives nothing up: when it is short of room it [refuses](Sampler::can_take_more) new spans. After a
//! crash the senders are still running, so open traces are resumed and not cut off.

use opentelemetry::TraceId;

use super::timers::SECOND;
use super::trace::{Passage, Trace};
use super::{Sampler, Source, nanos};
use crate::journal::Kind;
use crate::otlp::wire;
use crate::parcel::Label;
use crate::policy::{Cause, Reason};
use crate::summary::SpanHead;

// Fields of an `Open` entry, numbered past those of its records.
const TERMS: u32 = 14;
const REASON: u32 = 15;
const CAUSE: u32 = 1;
const DETAIL: u32 = 2;

/// How long past the grace a full journal is given to empty by itself.
const STALL_PATIENCE: u64 = 5 * SECOND;
const SPARE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Custody {
    /// No trace is judged while some of its spans may still be in a dead process's journal.
    pub(super) is_resuming: bool,
    pub(super) stalled_since: Option<u64>,
    /// The undecided runs with spans in the round that the journal is writing.
    pub(super) being_written: Vec<TraceId>,
    /// Buffers that spilled records were in, and their size in all.
    buffers: Vec<Vec<u8>>,
    buffer_bytes: usize,
}

impl Custody {
    /// An empty buffer, if there is one to spare.
    #[inline]
    pub(super) fn lend_buffer(&mut self) -> Option<Vec<u8>> {
        let buffer = self.buffers.pop()?;
        self.buffer_bytes -= buffer.capacity();
        Some(buffer)
    }
}

impl Sampler {
    /// Whether there is room to look after more spans, in memory and in the journal.
    pub fn can_take_more(&self) -> bool {
        self.feed.is_flowing() && self.outgoing.bytes() <= self.config.memory / 4
    }

    /// Says whether a dead process's open traces are being handed back. Waits start over once they are.
    pub fn set_resuming(&mut self, is_resuming: bool) {
        if std::mem::replace(&mut self.custody.is_resuming, is_resuming) && !is_resuming {
            for trace in self.traces.values_mut() {
                (trace.last_seen, trace.lot.since) = (self.now, self.now);
            }
        }
    }

    /// Tells the journal that the rest of a run is to follow the spans that have left.
    pub(super) fn note_streaming(&mut self, trace: &mut Trace) {
        let Some(extras) = trace.extras.as_ref().filter(|_| self.feed.takes_all) else {
            return;
        };
        let Some(passage) = extras.streaming else {
            return;
        };
        self.feed.put(Kind::Open, trace.id, &mut trace.lot, |out| {
            out.push(true.into());
            wire::put_message(out, TERMS, |out| passage.label().encode(out));
            for reason in &extras.reasons {
                wire::put_message(out, REASON, |out| {
                    wire::put_bytes(out, CAUSE, reason.cause.as_str().as_bytes());
                    wire::put_bytes(out, DETAIL, reason.detail.as_bytes());
                });
            }
        });
    }

    /// Takes over a run whose first spans a dead receiver had exported, from the payload of its `Open` entry.
    pub fn handle_resumed_stream(&mut self, trace_id: TraceId, payload: &[u8]) {
        let fields = payload.get(1..).unwrap_or_default();
        let Some(label) = wire::repeated(fields, TERMS).next().map(Label::decode) else {
            return;
        };
        let head = SpanHead::of_recovered_trace(trace_id);
        self.touch(&head, "", None, |_, _| {});
        self.update(trace_id, |sampler, trace| {
            for reason in wire::repeated(fields, REASON) {
                let [name, detail] = [CAUSE, DETAIL].map(|n| wire::text(wire::bytes(reason, n)));
                if let Some(&cause) = Cause::ALL.iter().find(|cause| cause.as_str() == name) {
                    trace.add_reason(Reason::new(cause, detail));
                }
            }
            // As with any late part, it is not known whether a tool of the first one failed.
            (trace.is_run, trace.tool_failed) = (true, true);
            let extras = trace.extras();
            extras.partial = true;
            extras.streaming = Some(Passage::from(&label));
            sampler.note_streaming(trace);
        });
    }

    /// Most runs are dropped, so their spans are let go of as soon as they are on disk.
    pub(super) fn spill_written(&mut self) {
        while let Some(trace_id) = self.custody.being_written.pop() {
            let Some(trace) = self.traces.get_mut(&trace_id) else {
                continue;
            };
            let Some(mut buffer) = trace.spill(&self.feed, &mut self.held_bytes) else {
                continue;
            };
            let custody = &mut self.custody;
            if custody.buffer_bytes + buffer.capacity() <= SPARE_BYTES.min(self.config.memory / 32)
            {
                buffer.clear();
                custody.buffer_bytes += buffer.capacity();
                custody.buffers.push(buffer);
            }
            if trace.is_too_large() {
                self.update(trace_id, Self::export_unjudged);
            }
        }
    }

    /// Refusing spans would not help against too many open traces, since only new spans end them.
    /// Runs that look over lose the rest of their grace, and then the oldest go unjudged.
    pub(super) fn bound_open_traces(&mut self) {
        let traces = self.traces.values();
        let records: usize = traces.map(|trace| trace.lot.records.capacity()).sum();
        let lasting = |sampler: &Self| {
            let passing = sampler.outgoing.bytes() + sampler.feed.footprint() + records;
            sampler.footprint().saturating_sub(passing)
        };
        let limit = self.config.memory;
        if !self.custody.is_resuming {
            let ended = self
                .traces
                .values()
                .filter(|trace| trace.is_run && trace.root_ended);
            let mut ended: Vec<_> = ended
                .map(|trace| (trace.last_seen, trace.serial, trace.id))
                .collect();
            ended.sort_unstable_by_key(|&(last_seen, serial, _)| (last_seen, serial));
            for (_, _, trace_id) in ended {
                if lasting(self) <= limit / 2 {
                    break;
                }
                if self.update(trace_id, |sampler, trace| sampler.has_gone_quiet(trace, 0))
                    == Some(true)
                {
                    self.handle_trace_end(trace_id);
                }
            }
        }
        if lasting(self) > limit - limit / 4 {
            self.forget_oldest_traces(self.feed.footprint() + records + limit - limit / 3);
        }
    }

    /// Nor would it help against a journal that is full of open runs. The oldest of them are let through.
    pub(super) fn unclog_journal(&mut self) {
        let Source::Receiver { grace } = self.config.source else {
            return;
        };
        let stalled_for = self.now - *self.custody.stalled_since.get_or_insert(self.now);
        if stalled_for < STALL_PATIENCE.saturating_add(nanos(grace)) || self.outgoing.bytes() > 0 {
            return;
        }
        let holding = self.traces.values().filter(|trace| trace.lot.spans > 0);
        let mut oldest: Vec<_> = holding
            .map(|trace| (trace.lot.since, trace.id.to_bytes()))
            .collect();
        oldest.sort_unstable();
        for &(_, trace_id) in &oldest[..oldest.len().div_ceil(8)] {
            self.update(TraceId::from_bytes(trace_id), Self::export_unjudged);
        }
    }
}
