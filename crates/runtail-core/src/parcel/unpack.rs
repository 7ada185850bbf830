//! From a parcel to the spans that are exported: with their content, their weight and the verdict.

use runtail_mapping::{Content, Mapping, SpanRole};

use super::messages::Messages;
use super::records::{self, Origins, Record};
use super::{Class, Label, Parcel, Weighting};
use crate::content::{self, retain_fields};
use crate::keys;
use crate::otlp::field::span;
use crate::otlp::wire;
use crate::otlp::{Batch, FLAG_SAMPLED, SpanView, SpanWriter, attribute};
use crate::policy::with_threshold;

/// A span that is about to be exported with whatever content it has.
pub struct Outbound<'a> {
    /// Knows which of its attributes are content.
    pub mapping: &'a Mapping,
    /// The span.
    pub span: &'a SpanView<'a>,
    /// The content that travelled beside it.
    pub beside: Option<&'a Content>,
    /// Whether its trace has an agent.
    pub is_in_run: bool,
}

/// Where a span's content went.
pub enum Placed {
    /// It is to be in the span's attributes.
    Inline,
    /// Elsewhere, and this is the span that refers to it.
    Elsewhere(Vec<u8>),
    /// It is to be left out.
    Nowhere,
}

/// Where the content of exported spans goes.
pub trait ContentOut {
    /// Takes a span's content, or leaves it.
    fn place(&mut self, span: &Outbound<'_>) -> Placed;
}

/// Content goes in the span's attributes.
#[derive(Debug)]
pub struct Inline;

impl ContentOut for Inline {
    fn place(&mut self, _: &Outbound<'_>) -> Placed {
        Placed::Inline
    }
}

impl<T: ContentOut> ContentOut for Option<T> {
    fn place(&mut self, span: &Outbound<'_>) -> Placed {
        self.as_mut().map_or(Placed::Inline, |out| out.place(span))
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
            let mut conversation = conversation.take();
            let with_result = conversation
                .take_if(|record| Messages::is_of_tool(record))
                .filter(|_| label.with_content)
                .map(|record| self.with_result(stored.bytes, record, mapping));
            let whole = with_result.or_else(|| {
                label
                    .quotes_a_tool
                    .then(|| content::without_quotes(mapping, stored.bytes))?
            });
            let Ok(span) = SpanView::parse(whole.as_deref().unwrap_or(stored.bytes)) else {
                continue;
            };
            self.appended.clear();
            let mut replaced = (parcel.has_content)
                .then(|| self.place_content(label, mapping, content_out, &span, conversation))
                .flatten();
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

    /// A tool's span with the result that travelled beside it.
    fn with_result(&self, span: &[u8], record: &[u8], mapping: &Mapping) -> Vec<u8> {
        let content = Content {
            result: self.messages.result(record),
            ..Content::default()
        };
        let (mut whole, mut attributes) = (span.to_vec(), Vec::new());
        mapping.write_content(SpanRole::Tool, &content, &mut attributes);
        SpanWriter(&mut whole).attributes(&attributes);
        whole
    }

    /// Gives the span that takes the place of `span`, if any, and leaves attributes in `appended`.
    fn place_content(
        &mut self,
        label: &Label,
        mapping: &Mapping,
        content_out: &mut dyn ContentOut,
        span: &SpanView<'_>,
        conversation: Option<&[u8]>,
    ) -> Option<Vec<u8>> {
        let is_in_run = label.class != Class::PassThrough;
        let beside = conversation
            .filter(|_| label.with_content)
            .map(|record| self.messages.content(record));
        let placed = match label.with_content {
            true => content_out.place(&Outbound {
                mapping,
                span,
                beside: beside.as_ref(),
                is_in_run,
            }),
            false => Placed::Nowhere,
        };
        match placed {
            Placed::Elsewhere(bare) => Some(bare),
            Placed::Inline => {
                let mut attributes = Vec::new();
                let content = beside?;
                mapping.write_content_of(&mapping.read(span), &content, &mut attributes);
                SpanWriter(&mut self.appended).attributes(&attributes);
                None
            }
            Placed::Nowhere => {
                let stripped = match is_in_run {
                    true => content::without_content(mapping, span),
                    false => {
                        content::without_content_attributes(mapping, span, &mapping.read(span))
                    }
                };
                let is_marked = |bytes: &[u8]| {
                    SpanView::parse(bytes).is_ok_and(|span| span.get(keys::CONTENT).is_some())
                };
                if conversation.is_some() && !stripped.as_deref().is_some_and(is_marked) {
                    SpanWriter(&mut self.appended).text(keys::CONTENT, content::REMOVED_MARK);
                }
                stripped
            }
        }
    }

    fn weigh(&mut self, span: &SpanView<'_>, weighting: Weighting, replaced: &mut Option<Vec<u8>>) {
        let incoming = span.trace_state();
        let threshold = if let Weighting::By(threshold) = weighting {
            Some(threshold)
        } else {
            None
        };
        // Empty texts have a dangling address, at which some processors are slow to compare.
        let is_same =
            |seen: &str| seen.len() == incoming.len() && (seen.is_empty() || seen == incoming);
        let known = self.trace_state.take().filter(|(seen, _)| is_same(seen));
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
