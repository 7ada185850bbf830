//! Staying within the memory limit. The host wins: nothing here waits.
//!
//! Past half the limit, open runs are left to the journal. Past three quarters with no journal to take
//! them, they are exported unjudged. Only at the limit is anything given up.

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::Mapping;

use super::feed::Feed;
use super::trace::{Fate, Trace};
use super::{Loss, Sampler};
use crate::content::without_content;
use crate::otlp::SpanView;
use crate::parcel::records::{self, SpanRecord};
use crate::parcel::{Class, Parcel};
use crate::policy::{Cause, Reason, Verdict};
use crate::settings::Mode;

/// A run is read back from the journal whole, so one that passes this size is exported instead.
const LARGEST_SPILLED_RUN: usize = 16 << 20;

impl Sampler {
    #[inline]
    pub(super) fn enforce_memory_limit(&mut self) {
        let limit = self.config.memory;
        // The rest of the footprint is dearer to add up, and is never half the limit.
        let may_be_short = self.buffered_bytes() > limit / 4;
        // Where spans are acknowledged, senders are made to wait instead.
        if may_be_short && !self.feed.takes_all && self.footprint() > limit - limit / 4 {
            self.relieve();
        }
    }

    #[cold]
    fn relieve(&mut self) {
        let limit = self.config.memory;
        let is_over = self.footprint() > limit;
        let journal_will_help = self.feed.is_flowing() && !is_over;
        if self.held_bytes > limit / 2 && !journal_will_help && (is_over || self.held_has_grown()) {
            self.spill();
            if self.footprint() > limit - limit / 4 {
                self.export_early(limit / 2 - limit / 8);
            }
            self.held_after_spill = self.held_bytes;
        }
        if self.footprint() > limit {
            self.shed(limit - limit / 8);
        }
    }

    pub(super) fn spill_if_short_of_memory(&mut self) {
        if self.held_has_grown() && self.footprint() > self.config.memory / 2 {
            self.spill();
            if self.feed.takes_all {
                self.bound_open_traces();
            }
        }
    }

    /// A pass over all traces is worth its cost only if there is something new to free.
    fn held_has_grown(&mut self) -> bool {
        self.held_after_spill = self.held_after_spill.min(self.held_bytes);
        self.held_bytes - self.held_after_spill > self.config.memory / 16
    }

    /// Frees the records that the journal has on disk.
    fn spill(&mut self) {
        let mut too_large = Vec::new();
        for trace in self.traces.values_mut() {
            if trace.spill(&self.feed, &mut self.held_bytes).is_some() && trace.is_too_large() {
                too_large.push(trace.id);
            }
        }
        for trace_id in too_large {
            self.update(trace_id, Self::export_unjudged);
        }
        self.held_after_spill = self.held_bytes;
    }

    /// Exports the open traces with the most bytes until the rest come to `target`.
    fn export_early(&mut self, target: usize) {
        let mut largest: Vec<(usize, TraceId)> = self
            .traces
            .values()
            .filter(|trace| !trace.lot.records.is_empty())
            .map(|trace| (trace.lot.records.capacity(), trace.id))
            .collect();
        largest.sort_unstable_by_key(|(bytes, _)| *bytes);
        while self.held_bytes > target
            && let Some((_, trace_id)) = largest.pop()
        {
            self.update(trace_id, Self::export_unjudged);
        }
    }

    pub(super) fn export_unjudged(&mut self, trace: &mut Trace) {
        if trace.is_run && trace.streaming().is_none() && self.config.mode != Mode::Off {
            let reason = Reason::new(Cause::Overload, "exported unjudged, for lack of memory");
            self.start_streaming(
                trace,
                Verdict {
                    reasons: vec![reason],
                    weight: 0.0,
                },
            );
        }
        self.look_at(trace, true);
    }

    /// Gives up content, then ordinary traces, then the plain spans of healthy runs and then of failed
    /// ones, and last whole parcels.
    fn shed(&mut self, target: usize) {
        type Change = fn(&mut Parcel, &Mapping);
        let steps: [(Class, Change); 8] = [
            (Class::PassThrough, strip),
            (Class::Kept, strip),
            (Class::Urgent, strip),
            (Class::PassThrough, discard),
            (Class::Kept, thin),
            (Class::Urgent, thin),
            (Class::Kept, discard),
            (Class::Urgent, discard),
        ];
        if self.footprint() - self.outgoing.bytes() > target {
            self.forget_oldest_traces(target - target / 8);
        }
        for (class, change) in steps {
            let mut excess = self.footprint().saturating_sub(target);
            if excess == 0 {
                return;
            }
            self.outgoing.shrink(class, |parcel| {
                let (bytes, spans, had_content) =
                    (parcel.footprint(), parcel.label.spans, parcel.has_content);
                change(parcel, &self.config.mapping);
                self.counters.runs_without_content += u64::from(had_content && !parcel.has_content);
                self.counters.lose(Loss::Memory, spans - parcel.label.spans);
                // The part of a streaming run that carries the verdict comes later, and must own up to this.
                if let Some(trace) = self
                    .traces
                    .get_mut(&parcel.trace_id)
                    .filter(|_| parcel.label.stamp.is_none())
                {
                    trace.lost = trace
                        .lost
                        .saturating_add((spans - parcel.label.spans) as u32);
                }
                let left = if parcel.label.spans == 0 {
                    self.feed.note_parcel_settled(parcel);
                    0
                } else {
                    parcel.footprint()
                };
                excess = excess.saturating_sub(bytes.saturating_sub(left));
                excess > 0
            });
        }
    }

    /// With too many open traces even to keep track of, the oldest are let through unjudged. Their later
    /// spans follow as they end.
    pub(super) fn forget_oldest_traces(&mut self, target: usize) {
        while self.footprint() - self.outgoing.bytes() > target
            && let Some(visit) = self.visits.pop_front()
        {
            let Some(mut trace) = self
                .is_current(&visit)
                .then(|| self.remove(visit.trace_id))
                .flatten()
            else {
                continue;
            };
            self.export_unjudged(&mut trace);
            self.feed.note_settled(trace.id, &trace.lot);
            if let Some(passage) = trace.streaming() {
                let span_id = trace
                    .open
                    .iter()
                    .min_by_key(|span| span.start)
                    .map_or(SpanId::INVALID, |span| span.id);
                self.fates.insert(
                    trace.id,
                    Fate {
                        span_id,
                        kept: Some(passage),
                    },
                    0,
                );
            }
        }
    }
}

impl Trace {
    /// Lets go of the records that the journal has on disk, and gives the buffer that they were in.
    pub(super) fn spill(&mut self, feed: &Feed, held_bytes: &mut usize) -> Option<Vec<u8>> {
        let lot = &mut self.lot;
        if lot.journaled == 0 || !feed.has_written(lot) {
            return None;
        }
        let rest = lot.records[lot.journaled..].to_vec();
        let buffer = std::mem::replace(&mut lot.records, rest);
        lot.spilled += std::mem::take(&mut lot.journaled);
        lot.spilled_entries = lot.entries;
        let bytes = self.footprint();
        *held_bytes = *held_bytes + bytes - std::mem::replace(&mut self.counted_bytes, bytes);
        Some(buffer)
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.lot.spilled > LARGEST_SPILLED_RUN
    }
}

fn strip(parcel: &mut Parcel, mapping: &Mapping) {
    if parcel.has_content && parcel.spilled_entries == 0 {
        parcel.records = records::rewrite(&parcel.records, false, |span, out| {
            let stripped = SpanView::parse(span.bytes)
                .ok()
                .and_then(|view| without_content(mapping, &view));
            SpanRecord {
                bytes: stripped.as_deref().unwrap_or(span.bytes),
                ..span
            }
            .put(out, &[]);
        });
        parcel.has_content = false;
    }
}

fn thin(parcel: &mut Parcel, _: &Mapping) {
    if parcel.spilled_entries > 0
        || records::read(&parcel.records)
            .all(|(record, _)| !matches!(record, records::Record::Span(span) if !span.vital))
    {
        return;
    }
    let mut given_up = 0;
    parcel.records = records::rewrite(&parcel.records, false, |span, out| match span.vital {
        true => span.put(out, &[]),
        false => given_up += 1,
    });
    parcel.label.spans -= given_up;
    parcel.label.lost += given_up;
}

fn discard(parcel: &mut Parcel, _: &Mapping) {
    parcel.label.spans = 0;
}
