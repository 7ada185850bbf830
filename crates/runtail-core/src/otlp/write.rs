//! Writing a span's fields. Protobuf lets fields come in any order, so the same writer encodes a
//! new span and appends to a finished one.

use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{Link, SpanKind, Status};
use opentelemetry::{Array, KeyValue, SpanId, TraceId, Value};

use super::field::{event, key_value, link, span, status, value};
use super::wire::{
    delimited_len, put_bytes, put_fixed32, put_fixed64, put_header, put_message, put_varint,
};
use super::{FLAG_KNOWS_REMOTE, FLAG_REMOTE, STATUS_ERROR, STATUS_OK};

/// A time as OTLP holds it.
#[inline]
pub fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_nanos() as u64)
}

/// Appends fields to the encoded `Span` at the end of a buffer.
pub struct SpanWriter<'a>(pub &'a mut Vec<u8>);

impl SpanWriter<'_> {
    /// Writes the span's place in its trace.
    #[inline]
    pub fn ids(&mut self, trace_id: TraceId, span_id: SpanId, parent_id: SpanId) -> &mut Self {
        put_bytes(self.0, span::TRACE_ID, &trace_id.to_bytes());
        put_bytes(self.0, span::SPAN_ID, &span_id.to_bytes());
        if parent_id != SpanId::INVALID {
            put_bytes(self.0, span::PARENT_SPAN_ID, &parent_id.to_bytes());
        }
        self
    }

    /// Writes the name and kind.
    #[inline]
    pub fn name(&mut self, name: &str, kind: &SpanKind) -> &mut Self {
        put_bytes(self.0, span::NAME, name.as_bytes());
        let kind = match kind {
            SpanKind::Internal => 1,
            SpanKind::Server => 2,
            SpanKind::Client => 3,
            SpanKind::Producer => 4,
            SpanKind::Consumer => 5,
        };
        put_varint(self.0, span::KIND, kind);
        self
    }

    /// Writes the start and end, in Unix nanoseconds.
    #[inline]
    pub fn times(&mut self, start: u64, end: u64) -> &mut Self {
        put_fixed64(self.0, span::START_TIME, start);
        put_fixed64(self.0, span::END_TIME, end);
        self
    }

    /// Writes the W3C `tracestate`.
    #[inline]
    pub fn trace_state(&mut self, header: &str) -> &mut Self {
        put_bytes(self.0, span::TRACE_STATE, header.as_bytes());
        self
    }

    /// Writes the trace flags and remote-parent bits.
    #[inline]
    pub fn flags(&mut self, flags: u32) -> &mut Self {
        put_fixed32(self.0, span::FLAGS, flags);
        self
    }

    /// Writes the status, unless it is unset.
    #[inline]
    pub fn status(&mut self, outcome: &Status) -> &mut Self {
        let (code, message) = match outcome {
            Status::Unset => return self,
            Status::Ok => (STATUS_OK, ""),
            Status::Error { description } => (STATUS_ERROR, description.as_ref()),
        };
        put_message(self.0, span::STATUS, |out| {
            if !message.is_empty() {
                put_bytes(out, status::MESSAGE, message.as_bytes());
            }
            put_varint(out, status::CODE, code);
        });
        self
    }

    /// Writes one of the `dropped_*_count` fields, unless it is zero.
    #[inline]
    pub fn dropped(&mut self, field: u32, count: u32) -> &mut Self {
        put_count(self.0, field, count);
        self
    }

    /// Appends attributes.
    #[inline]
    pub fn attributes(&mut self, attributes: &[KeyValue]) -> &mut Self {
        for pair in attributes {
            put_attribute(self.0, span::ATTRIBUTES, pair.key.as_str(), &pair.value);
        }
        self
    }

    /// Appends a boolean or numeric attribute.
    #[inline]
    pub fn value(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        put_attribute(self.0, span::ATTRIBUTES, key, &value.into());
        self
    }

    /// Appends a count, which OTLP holds as a signed integer.
    #[inline]
    pub fn count(&mut self, key: &str, count: u64) -> &mut Self {
        self.value(key, i64::try_from(count).unwrap_or(i64::MAX))
    }

    /// Appends a text attribute.
    #[inline]
    pub fn text(&mut self, key: &str, text: &str) -> &mut Self {
        put_text_attribute(self.0, span::ATTRIBUTES, key, text);
        self
    }

    /// Appends an attribute that is a list of texts.
    pub fn texts(&mut self, key: &str, texts: impl IntoIterator<Item: AsRef<str>>) -> &mut Self {
        put_key_value(self.0, span::ATTRIBUTES, key, |out| {
            put_list(out, texts, |out, text| {
                put_bytes(out, value::STRING, text.as_ref().as_bytes())
            });
        });
        self
    }

    /// Appends an event.
    pub fn event(
        &mut self,
        name: &str,
        time: u64,
        attributes: &[KeyValue],
        dropped: u32,
    ) -> &mut Self {
        put_message(self.0, span::EVENTS, |out| {
            put_fixed64(out, event::TIME, time);
            put_bytes(out, event::NAME, name.as_bytes());
            for pair in attributes {
                put_attribute(out, event::ATTRIBUTES, pair.key.as_str(), &pair.value);
            }
            put_count(out, event::DROPPED_ATTRIBUTES, dropped);
        });
        self
    }

    /// Appends a link.
    pub fn link(&mut self, to: &Link) -> &mut Self {
        let context = &to.span_context;
        put_message(self.0, span::LINKS, |out| {
            put_bytes(out, link::TRACE_ID, &context.trace_id().to_bytes());
            put_bytes(out, link::SPAN_ID, &context.span_id().to_bytes());
            put_bytes(
                out,
                link::TRACE_STATE,
                context.trace_state().header().as_bytes(),
            );
            for pair in &to.attributes {
                put_attribute(out, link::ATTRIBUTES, pair.key.as_str(), &pair.value);
            }
            put_count(out, link::DROPPED_ATTRIBUTES, to.dropped_attributes_count);
            let remote = if context.is_remote() { FLAG_REMOTE } else { 0 };
            put_fixed32(
                out,
                link::FLAGS,
                u32::from(context.trace_flags().to_u8()) | FLAG_KNOWS_REMOTE | remote,
            );
        });
        self
    }
}

#[inline]
fn put_count(out: &mut Vec<u8>, field: u32, count: u32) {
    if count > 0 {
        put_varint(out, field, count.into());
    }
}

/// Appends a `KeyValue` as field `number` of any message.
#[inline]
pub fn put_attribute(out: &mut Vec<u8>, number: u32, key: &str, value: &Value) {
    match value {
        Value::String(text) => put_text_attribute(out, number, key, text.as_str()),
        _ => put_key_value(out, number, key, |out| put_value(out, value)),
    }
}

/// Texts can be long, so their lengths are worked out first and they are copied once.
#[inline]
pub(super) fn put_text_attribute(
    out: &mut Vec<u8>,
    number: u32,
    key: impl AsRef<[u8]>,
    text: impl AsRef<[u8]>,
) {
    let (key, text) = (key.as_ref(), text.as_ref());
    let value_len = delimited_len(text.len());
    put_header(
        out,
        number,
        delimited_len(key.len()) + delimited_len(value_len),
    );
    put_bytes(out, key_value::KEY, key);
    put_header(out, key_value::VALUE, value_len);
    put_bytes(out, value::STRING, text);
}

#[inline(always)]
fn put_key_value(out: &mut Vec<u8>, number: u32, key: &str, value: impl FnOnce(&mut Vec<u8>)) {
    put_message(out, number, |out| {
        put_bytes(out, key_value::KEY, key.as_bytes());
        put_message(out, key_value::VALUE, value);
    });
}

#[inline]
fn put_value(out: &mut Vec<u8>, any: &Value) {
    match any {
        Value::Bool(flag) => put_varint(out, value::BOOL, u64::from(*flag)),
        Value::I64(int) => put_varint(out, value::INT, *int as u64),
        Value::F64(double) => put_fixed64(out, value::DOUBLE, double.to_bits()),
        Value::Array(Array::Bool(items)) => {
            put_list(out, items, |out, &item| put_value(out, &item.into()))
        }
        Value::Array(Array::I64(items)) => {
            put_list(out, items, |out, &item| put_value(out, &item.into()))
        }
        Value::Array(Array::F64(items)) => {
            put_list(out, items, |out, &item| put_value(out, &item.into()))
        }
        Value::Array(Array::String(items)) => {
            put_list(out, items, |out, text| {
                put_bytes(out, value::STRING, text.as_str().as_bytes())
            });
        }
        other => put_bytes(out, value::STRING, other.as_str().as_bytes()),
    }
}

fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    put: impl Fn(&mut Vec<u8>, T),
) {
    put_message(out, value::LIST, |out| {
        for item in items {
            put_message(out, value::MEMBERS, |out| put(out, item));
        }
    });
}
