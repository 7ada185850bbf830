//! What the sampler holds of one trace.

use std::sync::Arc;

use opentelemetry::{SpanId, TraceId};

use super::alarms::Watches;
use super::open_spans::OpenSpans;
use crate::otlp::Origin;
use crate::parcel::{Class, Label, MessageTable, Weighting};
use crate::policy::{Randomness, Reason};
use crate::summary::{Closure, Tally};

/// What became of a run, which its later spans share.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fate {
    /// The span that stands for the run.
    pub(super) span_id: SpanId,
    /// Nothing if it was dropped.
    pub(super) kept: Option<Passage>,
}

/// The terms on which a trace's spans leave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Passage {
    pub(super) class: Class,
    pub(super) weighting: Weighting,
    pub(super) with_content: bool,
}

impl Passage {
    pub(super) fn label(self) -> Label {
        Label::new(self.class, self.weighting, self.with_content)
    }
}

impl From<&Label> for Passage {
    fn from(label: &Label) -> Self {
        Self {
            class: label.class,
            weighting: label.weighting,
            with_content: label.with_content,
        }
    }
}

/// Spans that will leave, or be dropped, together.
#[derive(Default)]
pub(super) struct Lot {
    pub(super) number: u64,
    pub(super) records: Vec<u8>,
    pub(super) messages: Option<Box<MessageTable>>,
    /// When its first span came.
    pub(super) since: u64,
    pub(super) spans: u32,
    /// How much of `records` the journal was given.
    pub(super) journaled: usize,
    /// How many entries the journal was given.
    pub(super) entries: u32,
    /// The round of journal writing that takes its latest entry.
    pub(super) round: u32,
    /// Bytes that were taken off the front of `records`, and are only in the journal.
    pub(super) spilled: usize,
    /// How many of its entries those bytes are in.
    pub(super) spilled_entries: u32,
    pub(super) has_content: bool,
    /// Whether the journal's copy has error text that must not be exported.
    pub(super) quotes_a_tool: bool,
}

/// What few traces have.
#[derive(Default)]
pub(super) struct Extras {
    /// Reasons to keep the run that its summary will not give.
    pub(super) reasons: Vec<Reason>,
    /// Set once the run is certain to be kept, from when its spans leave as they come.
    pub(super) streaming: Option<Passage>,
    /// What became of the run before these spans.
    pub(super) earlier: Option<Fate>,
    /// Held spans as they came, for as long as the trace has no agent.
    pub(super) unscrubbed: Vec<(SpanId, Vec<u8>)>,
    /// How many of the tally's spans have left.
    pub(super) sent: usize,
    /// Whether spans of the run are missing from the tally.
    pub(super) partial: bool,
    /// Empty unless alarms are set.
    pub(super) watches: Watches,
    /// Why a receiver went on waiting, and how many spans the tally had then.
    pub(super) closure: Option<(usize, Closure)>,
    /// Whether an open closure was for a span that is not among those that left earlier either.
    pub(super) lacks_parent: bool,
    /// The latest end of a received span that is held with error text, model calls apart.
    pub(super) error_text_until: Option<u64>,
    /// When the last span that failed ended.
    pub(super) last_failure: Option<u64>,
}

pub(super) struct Trace {
    pub(super) id: TraceId,
    /// Tells this from an earlier trace with the same id.
    pub(super) serial: u64,
    pub(super) open: OpenSpans,
    pub(super) lot: Lot,
    pub(super) origins: Vec<Arc<Origin>>,
    pub(super) tally: Option<Box<Tally>>,
    pub(super) extras: Option<Box<Extras>>,
    pub(super) randomness: Randomness,
    pub(super) first_seen: u64,
    pub(super) last_seen: u64,
    /// When the rules were last tried on it, and how many spans it had.
    pub(super) checked: (u64, u32),
    pub(super) counted_bytes: usize,
    /// Spans that were given up after they had left for the queue.
    pub(super) lost: u32,
    /// When the last agent or root that did not fail ended.
    pub(super) last_good_end: u64,
    pub(super) is_run: bool,
    /// Whether a head sampler chose it.
    pub(super) sampled: bool,
    /// Whether a head sampler turned down any of its spans.
    pub(super) has_unsampled: bool,
    pub(super) root_ended: bool,
    pub(super) tool_failed: bool,
    /// Whether it has an agent or a root of its own, and so is more than stragglers.
    pub(super) has_head: bool,
    /// Whether some of its spans left while it had no agent.
    pub(super) released: bool,
    pub(super) awaits_journal: bool,
}

impl Trace {
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub(super) fn streaming(&self) -> Option<Passage> {
        self.extras.as_ref()?.streaming
    }

    #[inline]
    pub(super) fn earlier(&self) -> Option<Fate> {
        self.extras.as_ref()?.earlier
    }

    /// The number by which its records know an origin.
    #[inline]
    pub(super) fn origin_number(&mut self, origin: &Arc<Origin>) -> usize {
        /// A trace through more services than this lists some of them twice.
        const SEARCHED: usize = 64;
        let mut known = self.origins.iter().enumerate().rev().take(SEARCHED);
        known
            .find(|(_, known)| *known == origin)
            .map(|(number, _)| number)
            .unwrap_or_else(|| {
                self.origins.push(Arc::clone(origin));
                self.origins.len() - 1
            })
    }

    #[inline]
    pub(super) fn footprint(&self) -> usize {
        /// The allocator's own share of the trace's several blocks, and the journal's note of it.
        const OVERHEAD: usize = 96;
        let extras = |extras: &Extras| {
            size_of::<Extras>()
                + extras.watches.footprint()
                + extras
                    .unscrubbed
                    .iter()
                    .map(|(_, span)| span.len())
                    .sum::<usize>()
        };
        size_of::<Self>()
            + OVERHEAD
            + self.open.footprint()
            + self.lot.records.capacity()
            + self
                .lot
                .messages
                .as_ref()
                .map_or(0, |table| table.footprint())
            + self.origins.capacity() * size_of::<Arc<Origin>>()
            + self.tally.as_ref().map_or(0, |tally| tally.footprint())
            + self.extras.as_deref().map_or(0, extras)
    }
}
