//! The records that hold a trace's spans. They are protobuf fields, so runs of them can be joined.

use std::sync::Arc;

use crate::otlp::Origin;
use crate::otlp::wire::{self, Fields, Payload};

const SPAN: u32 = 1;
const ORIGIN: u32 = 2;
pub(super) const MESSAGE: u32 = 3;
pub(super) const CONVERSATION: u32 = 4;

/// One record.
#[derive(Clone, Copy)]
pub(crate) enum Record<'a> {
    Span(SpanRecord<'a>),
    /// Gives a number to an origin, for the spans after it.
    Origin(usize, &'a [u8]),
    /// Gives a number to a message, for the conversations after it.
    Message(&'a [u8]),
    /// The messages of the next span, by number.
    Conversation(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(crate) struct SpanRecord<'a> {
    pub(crate) origin: usize,
    /// Whether it is a root, an agent's span or an error, which are the last to be given up.
    pub(crate) vital: bool,
    pub(crate) bytes: &'a [u8],
}

impl SpanRecord<'_> {
    /// Appends the record, with more fields after the span's own.
    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>, appended: &[u8]) {
        let header = (self.origin as u64) << 1 | u64::from(self.vital);
        let header_len = prost::encoding::encoded_len_varint(header);
        wire::put_header(out, SPAN, header_len + self.bytes.len() + appended.len());
        wire::put_raw_varint(out, header);
        out.extend_from_slice(self.bytes);
        out.extend_from_slice(appended);
    }
}

/// Makes room for `needed` more bytes. Past a point, doubling would leave too much of the memory limit empty.
#[inline]
pub(crate) fn make_room(records: &mut Vec<u8>, needed: usize) {
    const DOUBLES_UP_TO: usize = 64 << 10;
    if records.capacity() - records.len() < needed && records.len() > DOUBLES_UP_TO {
        records.reserve_exact(needed + records.len() / 8);
    }
}

/// Each record, with all of its bytes.
pub(crate) fn read(records: &[u8]) -> impl Iterator<Item = (Record<'_>, &[u8])> {
    let mut fields = Fields::new(records);
    std::iter::from_fn(move || fields.next_raw()).filter_map(|(number, payload, raw)| {
        let Payload::Bytes(body) = payload else {
            return None;
        };
        let record = match number {
            SPAN => {
                let (header, bytes) = wire::take_varint(body)?;
                Record::Span(SpanRecord {
                    origin: (header >> 1) as usize,
                    vital: header & 1 == 1,
                    bytes,
                })
            }
            ORIGIN => wire::take_varint(body)
                .map(|(index, origin)| Record::Origin(index as usize, origin))?,
            MESSAGE => Record::Message(body),
            CONVERSATION => Record::Conversation(body),
            _ => return None,
        };
        Some((record, raw))
    })
}

/// Calls `each` with the origin and the bytes of every span in records that stand alone.
pub fn for_each_span(records: &[u8], mut each: impl FnMut(&Arc<Origin>, &[u8])) {
    let mut origins = Origins::default();
    for (record, _) in read(records) {
        match record {
            Record::Origin(index, origin) => origins.define(index, origin),
            Record::Span(span) => each(&origins.get(span.origin), span.bytes),
            Record::Message(_) | Record::Conversation(_) => {}
        }
    }
}

pub(crate) fn count_spans(records: &[u8]) -> u64 {
    wire::repeated(records, SPAN).count() as u64
}

pub(crate) fn put_origins(out: &mut Vec<u8>, origins: &[Arc<Origin>]) {
    for (index, origin) in origins.iter().enumerate() {
        wire::put_message(out, ORIGIN, |out| {
            wire::put_raw_varint(out, index as u64);
            wire::put_bytes(out, 1, &origin.resource);
            wire::put_bytes(out, 2, origin.resource_schema_url.as_bytes());
            wire::put_bytes(out, 3, &origin.scope);
            wire::put_bytes(out, 4, origin.scope_schema_url.as_bytes());
        });
    }
}

/// The origins that the records so far have numbered.
#[derive(Default)]
pub(crate) struct Origins(pub(crate) Vec<Arc<Origin>>);

impl Origins {
    pub(crate) fn define(&mut self, index: usize, encoded: &[u8]) {
        let text = |number| wire::text(wire::bytes(encoded, number)).to_owned();
        let origin = Arc::new(Origin {
            resource: wire::bytes(encoded, 1).to_vec(),
            resource_schema_url: text(2),
            scope: wire::bytes(encoded, 3).to_vec(),
            scope_schema_url: text(4),
        });
        match self.0.get_mut(index) {
            Some(known) => *known = origin,
            None => self.0.push(origin),
        }
    }

    pub(crate) fn get(&self, index: usize) -> Arc<Origin> {
        self.0.get(index).cloned().unwrap_or_default()
    }
}

/// A copy of the records with each span as `change` leaves it, and without messages unless `keep_messages`.
pub(crate) fn rewrite(
    records: &[u8],
    keep_messages: bool,
    mut change: impl FnMut(SpanRecord<'_>, &mut Vec<u8>),
) -> Vec<u8> {
    let mut out = Vec::new();
    for (record, raw) in read(records) {
        match record {
            Record::Span(span) => change(span, &mut out),
            Record::Message(_) | Record::Conversation(_) if !keep_messages => {}
            _ => out.extend_from_slice(raw),
        }
    }
    out.shrink_to_fit();
    out
}
