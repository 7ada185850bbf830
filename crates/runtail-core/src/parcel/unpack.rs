//! From a parcel to the spans that are exported: with their content, their weight and the verdict.

use runtail_mapping::{Content, Mapping, SpanRole};

use super::messages::Messages;
use super::records::{self, Origins, Record};
use super::{Parcel, Weighting};
use crate::content;
use crate::keys;
use crate::otlp::field::span;
use crate::otlp::wire::{self, Fields, Payload};
use crate::otlp::{Batch, FLAG_SAMPLED, SpanView, SpanWriter, attribute};
use crate::policy::with_threshold;

/// Where the content of exported spans goes.
pub trait ContentOut {
    /// Appends to a span the content that travelled beside it.
    fn write(
        &mut self,
        mapping: &Mapping,
        role: SpanRole,
        content: &Content,
        span: &mut SpanWriter<'_>,
    );

    /// May replace a span that holds its content itself.
    fn replace(&mut self, _mapping: &Mapping, _span: &SpanView<'_>) -> Option<Vec<u8>> {
        None
    }
}

/// Content goes in the span's attributes.
#[derive(Debug)]
pub struct Inline;

impl ContentOut for Inline {
    fn write(
        &mut self,
        mapping: &Mapping,
        role: SpanRole,
        content: &Content,
        span: &mut SpanWriter<'_>,
    ) {
        let mut attributes = Vec::new();
        mapping.write_content(role, content, &mut attributes);
        span.attributes(&attributes);
    }
}

/// Unpacks one parcel a batch at a time, since a run's messages can come to many times its stored size.
pub struct Unpacker {
    offset: usize,
    origins: Origins,
    messages: Messages,
    appended: Vec<u8>,
    /// The `tracestate` last seen, and what it becomes.
    trace_state: Option<(String, String)>,
}

impl Unpacker {
    /// Starts at the first span of `parcel`.
    pub fn new(parcel: &Parcel) -> Self {
        let origins = Origins(parcel.origins.clone());
        Self {
            offset: 0,
            origins,
            messages: Messages::default(),
            appended: Vec::new(),
            trace_state: None,
        }
    }

    /// Adds spans to `batch` until it holds `limit` bytes. Says whether the parcel is used up.
    pub fn fill(
        &mut self,
        parcel: &Parcel,
        mapping: &Mapping,
        content_out: &mut dyn ContentOut,
        batch: &mut Batch,
        limit: usize,
    ) -> bool {
        let label = &parcel.label;
        let mut conversation = None;
        for (record, raw) in records::read(&parcel.records[self.offset..]) {
            if conversation.is_none() && !batch.is_empty() && batch.request_len() >= limit {
                return false;
            }
            self.offset += raw.len();
            let stored = match record {
                Record::Span(stored) => stored,
                Record::Origin(index, origin) => {
                    self.origins.define(index, origin);
                    continue;
                }
                Record::Message(message) if label.with_content => {
                    self.messages.define(message);
                    continue;
                }
                Record::Message(_) => continue,
                Record::Conversation(record) => {
                    conversation = Some(record);
                    continue;
                }
            };
            let Ok(span) = SpanView::parse(stored.bytes) else {
                continue;
            };
            let mut replaced = match (parcel.has_content, label.with_content) {
                (false, _) => None,
                (true, false) => content::without_content(mapping, &span),
                (true, true) => content_out.replace(mapping, &span),
            };
            self.appended.clear();
            match conversation.take() {
                Some(record) if label.with_content => {
                    let (role, content) = self.messages.content(record);
                    content_out.write(mapping, role, &content, &mut SpanWriter(&mut self.appended));
                }
                Some(_) => content::mark_removed(&mut SpanWriter(&mut self.appended)),
                None => {}
            }
            if label.weighting != Weighting::Unchanged {
                self.weigh(&span, label.weighting, &mut replaced);
            }
            if let Some((_, fields)) = label
                .stamp
                .as_ref()
                .filter(|(span_id, _)| *span_id == span.span_id)
            {
                replaced = without_stamps(replaced.as_deref().unwrap_or(span.bytes)).or(replaced);
                self.appended.extend_from_slice(fields);
                if label.lost > 0 {
                    SpanWriter(&mut self.appended).count(keys::SPANS_LOST, label.lost);
                }
            }
            batch.push_joined(
                &self.origins.get(stored.origin),
                replaced.as_deref().unwrap_or(span.bytes),
                &self.appended,
            );
        }
        true
    }

    fn weigh(&mut self, span: &SpanView<'_>, weighting: Weighting, replaced: &mut Option<Vec<u8>>) {
        let incoming = span.trace_state();
        let threshold = if let Weighting::By(threshold) = weighting {
            Some(threshold)
        } else {
            None
        };
        let known = self.trace_state.take().filter(|(seen, _)| seen == incoming);
        let (_, outgoing) = self.trace_state.insert(
            known.unwrap_or_else(|| (incoming.to_owned(), with_threshold(incoming, threshold))),
        );
        let mut writer = SpanWriter(&mut self.appended);
        if !incoming.is_empty() {
            let is_kept = |number, _: &[u8]| number != span::TRACE_STATE;
            *replaced = Some(retain_fields(
                replaced.as_deref().unwrap_or(span.bytes),
                is_kept,
            ));
        }
        if !outgoing.is_empty() {
            writer.trace_state(outgoing);
        }
        if span.flags & FLAG_SAMPLED == 0 {
            writer.flags(span.flags | FLAG_SAMPLED);
        }
        if weighting == Weighting::Zero {
            writer.value(keys::WEIGHT, 0);
        }
    }
}

/// The span without the verdict of an earlier pass through runtail, or nothing if it has none.
fn without_stamps(encoded: &[u8]) -> Option<Vec<u8>> {
    let is_stamp = |pair: &[u8]| {
        let (key, _) = attribute(pair);
        key.starts_with(b"runtail.keep.") || key.starts_with(b"runtail.total.")
    };
    let stamped = wire::repeated(encoded, span::ATTRIBUTES).any(is_stamp);
    stamped.then(|| {
        retain_fields(encoded, |number, body| {
            number != span::ATTRIBUTES || !is_stamp(body)
        })
    })
}

fn retain_fields(message: &[u8], is_kept: impl Fn(u32, &[u8]) -> bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(message.len());
    let mut fields = Fields::new(message);
    while let Some((number, payload, raw)) = fields.next_raw() {
        if !matches!(payload, Payload::Bytes(body) if !is_kept(number, body)) {
            out.extend_from_slice(raw);
        }
    }
    out
}
