//! Spans on their way out, in the form that memory and the journal share.

mod fold;
mod messages;
pub(crate) mod records;
mod unpack;

use std::fmt;
use std::sync::Arc;

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::Mapping;

pub use fold::fold_list;
pub use messages::{Conversation, MessageTable, pack_tool_definitions};
pub use records::for_each_span;
pub use unpack::{ContentOut, Inline, Outbound, Placed, Unpacker};

use self::records::Record;
use crate::otlp::wire::{self, Fields, Payload};
use crate::otlp::{Origin, SpanView};
use crate::policy::Threshold;

/// Spans of one trace that are to be exported.
#[derive(Clone)]
pub struct Parcel {
    /// Their trace.
    pub trace_id: TraceId,
    /// How to export them.
    pub label: Label,
    /// The number under which the journal has them, if it does.
    pub lot: Option<u64>,
    /// How many of the lot's first entries hold spans that are only in the journal.
    pub spilled_entries: u32,
    pub(crate) origins: Vec<Arc<Origin>>,
    pub(crate) records: Vec<u8>,
    pub(crate) has_content: bool,
}

/// How the spans of a [`Parcel`] are to be exported.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    /// How much they matter.
    pub class: Class,
    /// How many there are.
    pub spans: u64,
    /// How many more there were, before they were given up.
    pub lost: u64,
    pub(crate) weighting: Weighting,
    pub(crate) with_content: bool,
    /// Whether some were journaled with error text that a tool's later failure showed to be its own.
    pub(crate) quotes_a_tool: bool,
    /// Fields to append to one of the spans.
    pub(crate) stamp: Option<(SpanId, Vec<u8>)>,
}

/// The order in which spans are exported, and the reverse of that in which they are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// A failed or flagged run.
    Urgent,
    /// Any other kept run.
    Kept,
    /// A trace with no agent in it.
    PassThrough,
}

/// What the spans will say about how many runs they stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weighting {
    /// Whatever they came with.
    Unchanged,
    By(Threshold),
    /// The run was brought back after its drop, so it stands for none.
    Zero,
}

impl Parcel {
    /// A parcel of records read back from the journal.
    pub fn from_records(trace_id: TraceId, mut label: Label, records: Vec<u8>) -> Self {
        let found = records::count_spans(&records);
        label.lost += label.spans.saturating_sub(found);
        label.spans = found;
        Self {
            trace_id,
            label,
            lot: None,
            spilled_entries: 0,
            origins: Vec::new(),
            records,
            has_content: true,
        }
    }

    /// Has the parcel leave without its content. One that has none keeps its error text.
    pub fn withhold_content(self: &mut Arc<Self>, mapping: &Mapping) {
        if self.has_content && self.holds_content(mapping) {
            Arc::make_mut(self).label.with_content = false;
        }
    }

    fn holds_content(&self, mapping: &Mapping) -> bool {
        records::read(&self.records).any(|(record, _)| match record {
            Record::Message(_) | Record::Conversation(_) => true,
            Record::Span(span) => {
                SpanView::parse(span.bytes).is_ok_and(|span| mapping.read(&span).has_content)
            }
            Record::Origin(..) => false,
        })
    }

    /// Appends the parcel's records in a form that stands alone.
    pub fn write_records(&self, out: &mut Vec<u8>) {
        records::put_origins(out, &self.origins);
        out.extend_from_slice(&self.records);
    }

    /// The bytes that the parcel takes up.
    pub fn footprint(&self) -> usize {
        let stamp = self
            .label
            .stamp
            .as_ref()
            .map_or(0, |(_, fields)| fields.capacity());
        size_of::<Self>()
            + self.records.capacity()
            + self.origins.capacity() * size_of::<Arc<Origin>>()
            + stamp
    }
}

impl fmt::Debug for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Parcel({}, {:?}, {} spans)",
            self.trace_id, self.label.class, self.label.spans
        )
    }
}

const CLASS: u32 = 1;
const SPANS: u32 = 2;
const LOST: u32 = 3;
const THRESHOLD: u32 = 4;
const ZERO_WEIGHT: u32 = 5;
const WITH_CONTENT: u32 = 6;
const STAMP: u32 = 7;
const QUOTES_A_TOOL: u32 = 8;

impl Label {
    pub(crate) fn new(class: Class, weighting: Weighting, with_content: bool) -> Self {
        Self {
            class,
            spans: 0,
            lost: 0,
            weighting,
            with_content,
            quotes_a_tool: false,
            stamp: None,
        }
    }

    /// Whether its spans include the one that stands for the run.
    pub fn has_verdict(&self) -> bool {
        self.stamp.is_some()
    }

    /// Appends the label as the journal stores it.
    pub fn encode(&self, out: &mut Vec<u8>) {
        wire::put_varint(out, CLASS, self.class as u64);
        wire::put_varint(out, SPANS, self.spans);
        wire::put_varint(out, LOST, self.lost);
        match self.weighting {
            Weighting::Unchanged => {}
            Weighting::By(threshold) => wire::put_varint(out, THRESHOLD, threshold.to_bits()),
            Weighting::Zero => wire::put_varint(out, ZERO_WEIGHT, 1),
        }
        wire::put_varint(out, WITH_CONTENT, self.with_content.into());
        if self.quotes_a_tool {
            wire::put_varint(out, QUOTES_A_TOOL, 1);
        }
        if let Some((span_id, fields)) = &self.stamp {
            wire::put_bytes(out, STAMP, &[&span_id.to_bytes()[..], fields].concat());
        }
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Self {
        let mut label = Self::new(Class::Kept, Weighting::Unchanged, false);
        for field in Fields::new(bytes) {
            match field {
                (CLASS, Payload::Varint(0)) => label.class = Class::Urgent,
                (CLASS, Payload::Varint(2)) => label.class = Class::PassThrough,
                (SPANS, Payload::Varint(spans)) => label.spans = spans,
                (LOST, Payload::Varint(lost)) => label.lost = lost,
                (THRESHOLD, Payload::Varint(bits)) => {
                    label.weighting = Weighting::By(Threshold::from_bits(bits))
                }
                (QUOTES_A_TOOL, _) => label.quotes_a_tool = true,
                (ZERO_WEIGHT, _) => label.weighting = Weighting::Zero,
                (WITH_CONTENT, Payload::Varint(flag)) => label.with_content = flag != 0,
                (STAMP, Payload::Bytes(stamp)) => {
                    label.stamp = stamp
                        .split_first_chunk()
                        .map(|(id, fields)| (SpanId::from_bytes(*id), fields.to_vec()));
                }
                _ => {}
            }
        }
        label
    }
}
