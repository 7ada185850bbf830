//! What the sampler has to say to the journal.
//!
//! Spans are handed over in rounds, so a run that is over within one costs a single copy, and a span
//! that ends within one needs no sketch.

use std::collections::VecDeque;

use opentelemetry::TraceId;
use runtail_mapping::Mapping;

use super::trace::{Lot, Trace};
use super::{Sampler, Source, stamps};
use crate::journal::{Header, Kind};
use crate::parcel::records::{self, SpanRecord};
use crate::parcel::{Label, Parcel};

/// A round stops at about this many bytes, so that the lock is never held for long.
const ROUND_LEN: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Feed {
    /// The most bytes that may wait for the journal; zero if there is none.
    room: usize,
    /// Whether every span is journaled, and not only those of runs while there is room.
    pub(super) takes_all: bool,
    /// Whether the journal has stopped taking entries.
    stalled: bool,
    entries: Vec<u8>,
    /// Bytes that the journal was given and has not written yet.
    in_flight: usize,
    /// Traces with something that the journal lacks.
    changed: VecDeque<TraceId>,
    /// About how many bytes those have for it.
    changed_bytes: usize,
    /// The number of the round that is being gathered, and of the first that is not on disk yet.
    round: u32,
    unwritten_round: u32,
}

impl Feed {
    pub(super) fn is_on(&self) -> bool {
        self.room > 0
    }

    /// Whether the journal is keeping up, so that spans can be left to it.
    pub(super) fn is_flowing(&self) -> bool {
        !self.stalled && self.entries.len() + self.in_flight < self.room
    }

    #[inline]
    pub(super) fn footprint(&self) -> usize {
        self.entries.len() + self.in_flight + self.changed.len() * size_of::<TraceId>()
    }

    pub(super) fn has_written(&self, lot: &Lot) -> bool {
        lot.entries > 0 && (self.unwritten_round.wrapping_sub(lot.round) as i32) > 0
    }

    #[inline]
    pub(super) fn note_change(&mut self, trace: &mut Trace, added_bytes: usize) {
        if self.is_on() && (trace.is_run || self.takes_all) {
            self.changed_bytes += added_bytes;
            if !std::mem::replace(&mut trace.awaits_journal, true) {
                self.changed.push_back(trace.id);
            }
        }
    }

    pub(super) fn put(
        &mut self,
        kind: Kind,
        trace_id: TraceId,
        lot: &mut Lot,
        payload: impl FnOnce(&mut Vec<u8>),
    ) {
        Header {
            kind,
            trace_id,
            lot: lot.number,
            position: lot.entries,
        }
        .put(&mut self.entries, payload);
        lot.entries += 1;
        lot.round = self.round;
    }

    pub(super) fn put_spans(&mut self, trace: &mut Trace) {
        let records = std::mem::take(&mut trace.lot.records);
        let new = &records[trace.lot.journaled..];
        if !new.is_empty() {
            self.put(Kind::Spans, trace.id, &mut trace.lot, |out| {
                records::put_origins(out, &trace.origins);
                out.extend_from_slice(new);
            });
        }
        self.changed_bytes = self.changed_bytes.saturating_sub(new.len());
        trace.lot.journaled = records.len();
        trace.lot.records = records;
    }

    /// Gives the journal a sketch of each open span that it has none of.
    pub(super) fn note_open_spans(&mut self, trace: &mut Trace, mapping: &Mapping) {
        if !self.is_flowing() {
            return self.note_change(trace, 0);
        }
        if trace.open.iter().all(|span| span.journaled) {
            return;
        }
        let continued = trace
            .extras
            .as_ref()
            .is_some_and(|extras| extras.sent > 0 || extras.streaming.is_some());
        self.put(Kind::Open, trace.id, &mut trace.lot, |out| {
            out.push(continued.into());
            records::put_origins(out, &trace.origins);
            for span in trace.open.iter().filter(|span| !span.journaled) {
                SpanRecord {
                    origin: span.origin.into(),
                    vital: true,
                    bytes: &stamps::sketch(trace.id, span, mapping),
                }
                .put(out, &[]);
            }
        });
        trace.open.set_journaled(true);
    }

    /// Gives the journal the rest of a lot and its label, if it has room or needs them. Says whether it did.
    fn close_lot(&mut self, kind: Kind, trace: &mut Trace, label: &Label) -> bool {
        if self.changed.back() == Some(&trace.id) {
            self.changed.pop_back();
            trace.awaits_journal = false;
        }
        let is_needed = kind == Kind::Kept && (trace.lot.spilled > 0 || self.takes_all);
        let fits = self.is_flowing() || is_needed;
        if fits {
            // A copy that cannot be written would take the memory that sending the lot is to free.
            if !self.stalled || self.takes_all {
                self.put_spans(trace);
            }
            self.put(kind, trace.id, &mut trace.lot, |out| label.encode(out));
        } else {
            self.note_settled(trace.id, &trace.lot);
        }
        fits
    }

    /// Says whether the journal has the lot.
    pub(super) fn note_kept(&mut self, trace: &mut Trace, label: &Label) -> bool {
        (trace.is_run || self.takes_all) && self.close_lot(Kind::Kept, trace, label)
    }

    /// Says whether the journal holds the lot.
    pub(super) fn note_dropped(&mut self, trace: &mut Trace, label: &Label) -> bool {
        self.close_lot(Kind::Dropped, trace, label)
    }

    /// The journal can forget the lot, if it ever heard of it.
    pub(super) fn note_settled(&mut self, trace_id: TraceId, lot: &Lot) {
        if lot.entries > 0 {
            self.put_settled(trace_id, lot.number);
        }
    }

    pub(super) fn note_parcel_settled(&mut self, parcel: &Parcel) {
        parcel
            .lot
            .inspect(|&lot| self.put_settled(parcel.trace_id, lot));
    }

    fn put_settled(&mut self, trace_id: TraceId, lot: u64) {
        Header {
            kind: Kind::Settled,
            trace_id,
            lot,
            position: u32::MAX,
        }
        .put(&mut self.entries, |_| {});
    }
}

impl Sampler {
    /// From now on there is a journal, which must be served with [`poll_journal`](Self::poll_journal).
    pub fn handle_journal_opened(&mut self) {
        self.feed.room = self.config.memory / 4;
        self.feed.takes_all = self.config.source != Source::Processor;
    }

    /// About how many bytes wait for the journal.
    #[inline]
    pub fn journal_backlog(&self) -> usize {
        self.feed.entries.len() + self.feed.changed_bytes
    }

    /// Adds the next round to `entries`, not yet [sealed](crate::journal::seal). Say how
    /// writing it went before asking for another. Says whether more is waiting.
    pub fn poll_journal(&mut self, entries: &mut Vec<u8>) -> bool {
        let full = self.feed.entries.len() + ROUND_LEN.min(self.feed.room / 4);
        while self.feed.entries.len() < full && self.feed.is_flowing() {
            let Some(trace_id) = self.feed.changed.pop_front() else {
                break;
            };
            if let Some(trace) = self
                .traces
                .get_mut(&trace_id)
                .filter(|trace| trace.awaits_journal)
            {
                trace.awaits_journal = false;
                self.feed.put_spans(trace);
                self.feed.note_open_spans(trace, &self.config.mapping);
                if self.feed.takes_all && trace.is_run && trace.streaming().is_none() {
                    self.custody.being_written.push(trace_id);
                }
            }
        }
        let feed = &mut self.feed;
        if feed.changed.is_empty() {
            feed.changed_bytes = 0;
            feed.changed.shrink_to(1024);
        }
        if entries.is_empty() {
            std::mem::swap(entries, &mut feed.entries);
        } else {
            entries.append(&mut feed.entries);
        }
        feed.in_flight = entries.len();
        feed.round = feed.round.wrapping_add(1);
        !feed.changed.is_empty()
    }

    /// The last round is on disk.
    pub fn handle_journal_written(&mut self) {
        let feed = &mut self.feed;
        (feed.stalled, feed.in_flight, feed.unwritten_round) = (false, 0, feed.round);
        self.custody.stalled_since = None;
        self.spill_written();
        self.spill_if_short_of_memory();
    }

    /// The last round could not be written yet. Until it is, the sampler works from memory.
    pub fn handle_journal_stalled(&mut self) {
        self.feed.stalled = true;
        let traces = &self.traces;
        self.feed
            .changed
            .retain(|trace_id| traces.contains_key(trace_id));
        if self.feed.takes_all {
            self.unclog_journal();
        }
    }
}
