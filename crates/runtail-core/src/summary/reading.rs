//! The work on one span that needs nothing from the rest of its trace.

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{CalledTool, Facts, Mapping, SpanRole};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint;
use crate::cost::Prices;
use crate::otlp::{Origin, SpanView};

/// A span's place in its trace and in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanHead {
    /// The trace that it belongs to.
    pub trace_id: TraceId,
    /// Its own id.
    pub span_id: SpanId,
    /// Its parent's id, which for a root is [`SpanId::INVALID`].
    pub parent_id: SpanId,
    /// Its start in Unix nanoseconds.
    pub start: u64,
    /// Its end in Unix nanoseconds.
    pub end: u64,
    /// `Span.flags`.
    pub flags: u32,
    /// Whether its kind says that it serves a request or a message from elsewhere.
    pub serves: bool,
}

impl From<&SpanView<'_>> for SpanHead {
    fn from(span: &SpanView<'_>) -> Self {
        const SERVER: u8 = 2;
        const CONSUMER: u8 = 5;
        let SpanView {
            trace_id,
            span_id,
            parent_id,
            start,
            end,
            flags,
            kind,
            ..
        } = *span;
        Self {
            trace_id,
            span_id,
            parent_id,
            start,
            end,
            flags,
            serves: matches!(kind, SERVER | CONSUMER),
        }
    }
}

impl SpanHead {
    /// Opens a trace that the journal knows and no span has announced.
    pub(crate) fn of_recovered_trace(trace_id: TraceId) -> Self {
        Self {
            trace_id,
            span_id: SpanId::INVALID,
            parent_id: SpanId::INVALID,
            start: 0,
            end: 0,
            flags: crate::otlp::FLAG_SAMPLED,
            serves: false,
        }
    }

    /// Whether the span has no parent, or says that its parent is in another process.
    #[inline]
    pub fn is_local_root(&self) -> bool {
        self.parent_id == SpanId::INVALID || self.flags & crate::otlp::FLAG_REMOTE != 0
    }

    /// Whether it is a local root, or serves a request and does not say where its parent is.
    #[inline]
    pub(crate) fn is_entry(&self) -> bool {
        self.is_local_root() || (self.serves && self.flags & crate::otlp::FLAG_KNOWS_REMOTE == 0)
    }
}

/// What a [`Tally`](super::Tally) takes from one span.
#[derive(Debug)]
pub struct Reading<'a> {
    /// The span's place.
    pub head: SpanHead,
    /// What the span says.
    pub facts: &'a Facts<'a>,
    /// The cost by the price table, for a span that has token counts and states no cost.
    pub price: Option<f64>,
    /// Whether the SDK dropped some of the span's attributes, so that facts may be missing.
    pub lost_attributes: bool,
    pub(super) instrumentation: u32,
    pub(super) context_window: Option<u64>,
    pub(super) call: Option<u64>,
    pub(super) result: Option<u64>,
    pub(super) called: SmallVec<[Option<u64>; 2]>,
}

impl<'a> Reading<'a> {
    /// A reading with no price, whose calls are told apart only by their stamps.
    #[inline]
    pub(crate) fn unpriced(head: SpanHead, facts: &'a Facts<'a>) -> Self {
        Self {
            head,
            facts,
            price: None,
            lost_attributes: false,
            instrumentation: 0,
            context_window: None,
            call: None,
            result: None,
            called: SmallVec::new(),
        }
    }
}

/// Reads and prices spans.
#[derive(Debug)]
pub struct Reader {
    /// The conventions to read by.
    pub mapping: Mapping,
    /// The prices to apply.
    pub prices: Prices,
}

impl Reader {
    /// Prices and fingerprints a span, given the facts that [`Mapping::read`] found in it.
    pub fn read<'a>(
        &self,
        span: &SpanView<'_>,
        origin: &Origin,
        facts: &'a Facts<'a>,
    ) -> Reading<'a> {
        let mut reading = self.read_known(span.into(), origin, facts);
        reading.lost_attributes = span.dropped_attributes > 0 && facts.role.makes_run();
        reading
    }

    /// As [`read`](Self::read), for a span that is known without parsing it.
    #[inline]
    pub fn read_known<'a>(
        &self,
        head: SpanHead,
        origin: &Origin,
        facts: &'a Facts<'a>,
    ) -> Reading<'a> {
        let mut reading = Reading::unpriced(head, facts);
        if !facts.role.makes_run() {
            return reading;
        }
        reading.instrumentation = xxh3_64(&origin.scope) as u32;
        if facts.role == SpanRole::Tool {
            reading.call = call_fingerprint(&facts.tool);
            reading.result = facts.tool_result.as_deref().map(fingerprint::of_text);
        } else if let Some(model) = facts
            .response_model
            .as_deref()
            .or(facts.request_model.as_deref())
        {
            let provider = facts.provider.as_deref();
            if !facts.usage.is_unknown() {
                let (price, window) =
                    self.prices
                        .cost_and_window(provider, model, &facts.usage, head.start);
                (reading.price, reading.context_window) =
                    (price.filter(|_| facts.cost_usd.is_none()), window);
            }
        }
        if facts.role == SpanRole::Model {
            reading.result = facts.last_tool_result;
            // Inverted, so that running a call is not a repeat of asking for it.
            reading.called = facts
                .called
                .iter()
                .map(|call| call_fingerprint(call).map(|hash| !hash))
                .collect();
        }
        reading
    }
}

fn call_fingerprint(call: &CalledTool<'_>) -> Option<u64> {
    call.arguments
        .as_deref()
        .map(|arguments| fingerprint::of_call(&call.name, arguments))
}
