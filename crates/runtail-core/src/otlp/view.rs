//! Reading a span where it lies.

use std::fmt;

use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{EventSource, Scalar, SpanSource, ValueSource};

use super::field::{event, key_value, span, status, value};
use super::wire::{self, Fields, Malformed, Payload};
use super::{FLAG_REMOTE, STATUS_ERROR};

/// An encoded `Span`. Attributes and events are read through [`SpanSource`].
#[derive(Clone, Copy)]
pub struct SpanView<'a> {
    /// The whole encoded span.
    pub bytes: &'a [u8],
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
    /// The number of its `SpanKind`.
    pub kind: u8,
    /// Trace flags and the remote-parent bits.
    pub flags: u32,
    /// How many attributes were dropped before it got here.
    pub dropped_attributes: u32,
    name: &'a [u8],
    trace_state: &'a [u8],
    status: &'a [u8],
    /// From the first event on, so that a span with none is not scanned for them.
    events: &'a [u8],
}

impl<'a> SpanView<'a> {
    /// Reads the top level of a span. Deeper faults show as missing values, never as a panic.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut view = Self {
            bytes,
            trace_id: TraceId::INVALID,
            span_id: SpanId::INVALID,
            parent_id: SpanId::INVALID,
            start: 0,
            end: 0,
            kind: 0,
            flags: 0,
            dropped_attributes: 0,
            name: &[],
            trace_state: &[],
            status: &[],
            events: &[],
        };
        let mut fields = Fields::new(bytes);
        loop {
            let from_here = fields.rest();
            let Some(field) = fields.next() else { break };
            match field {
                (span::ATTRIBUTES, _) => {}
                (span::TRACE_ID, Payload::Bytes(id)) => {
                    let id = id
                        .try_into()
                        .map_err(|_| Malformed("a trace id is not 16 bytes"))?;
                    view.trace_id = TraceId::from_bytes(id);
                }
                (span::SPAN_ID, Payload::Bytes(id)) => view.span_id = span_id(id)?,
                (span::PARENT_SPAN_ID, Payload::Bytes(id)) => view.parent_id = span_id(id)?,
                (span::TRACE_STATE, Payload::Bytes(text)) => view.trace_state = text,
                (span::NAME, Payload::Bytes(text)) => view.name = text,
                (span::KIND, Payload::Varint(kind)) => view.kind = kind as u8,
                (span::START_TIME, Payload::Fixed64(time)) => view.start = time,
                (span::END_TIME, Payload::Fixed64(time)) => view.end = time,
                (span::DROPPED_ATTRIBUTES, Payload::Varint(n)) => {
                    view.dropped_attributes = n as u32
                }
                (span::EVENTS, _) if view.events.is_empty() => view.events = from_here,
                (span::STATUS, Payload::Bytes(status)) => view.status = status,
                (span::FLAGS, Payload::Fixed32(flags)) => view.flags = flags,
                _ => {}
            }
        }
        fields.finish()?;
        if view.trace_id == TraceId::INVALID || view.span_id == SpanId::INVALID {
            return Err(Malformed("a span has no trace id or no span id"));
        }
        Ok(view)
    }

    /// The W3C `tracestate`.
    pub fn trace_state(&self) -> &'a str {
        wire::text(self.trace_state)
    }

    /// Whether the span has no parent, or says that its parent is in another process.
    pub fn is_local_root(&self) -> bool {
        self.parent_id == SpanId::INVALID || self.flags & FLAG_REMOTE != 0
    }

    /// Whether the span has any event.
    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The last value set for `key`.
    pub fn get(&self, key: &str) -> Option<ValueView<'a>> {
        let matching = self
            .attributes()
            .filter(|(found, _)| *found == key.as_bytes());
        matching.last().map(|(_, value)| value)
    }
}

fn span_id(id: &[u8]) -> Result<SpanId, Malformed> {
    match id {
        [] => Ok(SpanId::INVALID),
        _ => id
            .try_into()
            .map(SpanId::from_bytes)
            .map_err(|_| Malformed("a span id is not 8 bytes")),
    }
}

impl fmt::Debug for SpanView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "SpanView({}, {}, {:?})",
            self.trace_id,
            self.span_id,
            self.name()
        )
    }
}

impl<'a> SpanSource<'a> for SpanView<'a> {
    type Value = ValueView<'a>;
    type Event = EventView<'a>;

    fn name(&self) -> &'a str {
        wire::text(self.name)
    }

    fn start_time(&self) -> u64 {
        self.start
    }

    #[inline]
    fn error(&self) -> Option<&'a str> {
        Fields::new(self.status)
            .any(|field| field == (status::CODE, Payload::Varint(STATUS_ERROR)))
            .then(|| wire::text(wire::bytes(self.status, status::MESSAGE)))
    }

    #[inline]
    fn attributes(&self) -> impl Iterator<Item = (&'a [u8], ValueView<'a>)> {
        wire::repeated(self.bytes, span::ATTRIBUTES).map(attribute)
    }

    #[inline]
    fn events(&self) -> impl Iterator<Item = EventView<'a>> {
        wire::repeated(self.events, span::EVENTS).map(EventView)
    }
}

/// Splits an encoded `KeyValue`.
#[inline]
pub fn attribute(key_value: &[u8]) -> (&[u8], ValueView<'_>) {
    let mut pair = (&[][..], ValueView(&[]));
    for field in Fields::new(key_value) {
        match field {
            (key_value::KEY, Payload::Bytes(key)) => pair.0 = key,
            (key_value::VALUE, Payload::Bytes(value)) => pair.1 = ValueView(value),
            _ => {}
        }
    }
    pair
}

/// An encoded `Span.Event`.
#[derive(Clone, Copy)]
pub struct EventView<'a>(pub &'a [u8]);

impl<'a> EventSource<'a> for EventView<'a> {
    type Value = ValueView<'a>;

    fn name(self) -> &'a str {
        wire::text(wire::bytes(self.0, event::NAME))
    }

    fn time(self) -> u64 {
        let time = Fields::new(self.0).find_map(|field| match field {
            (event::TIME, Payload::Fixed64(time)) => Some(time),
            _ => None,
        });
        time.unwrap_or(0)
    }

    fn attributes(self) -> impl Iterator<Item = (&'a [u8], ValueView<'a>)> {
        wire::repeated(self.0, event::ATTRIBUTES).map(attribute)
    }
}

/// An encoded `AnyValue`.
#[derive(Clone, Copy)]
pub struct ValueView<'a>(pub &'a [u8]);

impl<'a> ValueView<'a> {
    /// The value, if it is text.
    pub fn as_str(self) -> Option<&'a str> {
        match self.scalar() {
            Scalar::Str(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> ValueSource<'a> for ValueView<'a> {
    #[inline]
    fn scalar(self) -> Scalar<'a> {
        match Fields::new(self.0).next() {
            Some((value::STRING, Payload::Bytes(text))) => Scalar::Str(wire::text(text)),
            Some((value::BOOL, Payload::Varint(flag))) => Scalar::Bool(flag != 0),
            Some((value::INT, Payload::Varint(int))) => Scalar::Int(int as i64),
            Some((value::DOUBLE, Payload::Fixed64(bits))) => Scalar::Double(f64::from_bits(bits)),
            Some((value::LIST, Payload::Bytes(_))) => Scalar::List,
            Some((value::MAP, Payload::Bytes(_))) => Scalar::Map,
            Some((value::BYTES, Payload::Bytes(bytes))) => Scalar::Bytes(bytes),
            _ => Scalar::Null,
        }
    }

    #[inline]
    fn size(self) -> usize {
        self.0.len()
    }

    #[inline]
    fn items(self) -> impl Iterator<Item = Self> {
        wire::repeated(wire::bytes(self.0, value::LIST), value::MEMBERS).map(ValueView)
    }

    fn entries(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        wire::repeated(wire::bytes(self.0, value::MAP), value::MEMBERS).map(attribute)
    }
}
