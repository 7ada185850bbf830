//! Copying an encoded span with some of its values redacted or left out.

use std::borrow::Cow;

use runtail_mapping::{EventSource, Facts, Mapping, SpanSource};

use super::Redactor;
use crate::keys;
use crate::otlp::field::{event, key_value, span, status, value};
use crate::otlp::wire::{self, Fields, Payload};
use crate::otlp::{EventView, SpanView, SpanWriter, ValueView, attribute};

/// Attributes, of a span or an event, that hold the text of an error.
const ERROR_TEXT_KEYS: [&str; 6] = [
    "exception.message",
    "exception.stacktrace",
    "error.message",
    "error.stack",
    "error.stack_trace",
    "otel.status_description",
];
/// Values nested deeper than this are left out rather than searched.
const MAX_DEPTH: u32 = 100;

type Attribute<'a> = (&'a [u8], ValueView<'a>);

#[derive(Clone, Copy)]
pub(super) enum Treatment<'a> {
    Keep,
    Redact(&'a Redactor),
    Remove,
}

impl Treatment<'_> {
    pub(super) fn text(self, text: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Keep => Some(text.into()),
            Self::Redact(redactor) => Some(redactor.redact(text)),
            Self::Remove => None,
        }
    }

    /// Copies the `KeyValue` that is field `number`.
    fn attribute(self, out: &mut Vec<u8>, number: u32, pair: &[u8]) {
        match self {
            Self::Keep => wire::put_bytes(out, number, pair),
            Self::Redact(redactor) => redact_pair(redactor, out, number, pair, 0),
            Self::Remove => {}
        }
    }
}

fn redact_pair(redactor: &Redactor, out: &mut Vec<u8>, number: u32, pair: &[u8], depth: u32) {
    let (key, value) = attribute(pair);
    // The redactor knows a secret by its key too, if it sees the two together.
    let by_key = value.as_str().filter(|_| depth > 0).and_then(|text| {
        let object = serde_json::json!({ wire::text(key): text }).to_string();
        let redacted: serde_json::Map<_, _> =
            serde_json::from_str(&redactor.redact(&object)).ok()?;
        let (key, text) = redacted.into_iter().next()?;
        Some((key, text.as_str()?.to_owned()))
    });
    wire::put_message(out, number, |out| {
        wire::put_bytes(
            out,
            key_value::KEY,
            by_key.as_ref().map_or(key, |(key, _)| key.as_bytes()),
        );
        wire::put_message(out, key_value::VALUE, |out| match &by_key {
            Some((_, text)) => wire::put_bytes(out, value::STRING, text.as_bytes()),
            None => redact_value(redactor, out, value.0, depth),
        });
    });
}

fn redact_value(redactor: &Redactor, out: &mut Vec<u8>, any: &[u8], depth: u32) {
    let members =
        |container| wire::repeated(container, value::MEMBERS).filter(|_| depth < MAX_DEPTH);
    match Fields::new(any).next() {
        Some((value::STRING, Payload::Bytes(text))) => {
            wire::put_bytes(
                out,
                value::STRING,
                redactor.redact(wire::text(text)).as_bytes(),
            );
        }
        Some((value::INT, Payload::Varint(int))) => {
            match redactor.redact(&(int as i64).to_string()) {
                Cow::Owned(placeholder) => {
                    wire::put_bytes(out, value::STRING, placeholder.trim_matches('"').as_bytes())
                }
                Cow::Borrowed(_) => out.extend_from_slice(any),
            }
        }
        Some((value::LIST, Payload::Bytes(list))) => wire::put_message(out, value::LIST, |out| {
            for item in members(list) {
                wire::put_message(out, value::MEMBERS, |out| {
                    redact_value(redactor, out, item, depth + 1)
                });
            }
        }),
        Some((value::MAP, Payload::Bytes(map))) => wire::put_message(out, value::MAP, |out| {
            members(map)
                .for_each(|pair| redact_pair(redactor, out, value::MEMBERS, pair, depth + 1));
        }),
        Some((value::BYTES, _)) => {}
        _ => out.extend_from_slice(any),
    }
}

/// Copies a message, treating those of its attributes (field `number`) whose key is `chosen`.
/// `other` may take over any other field, and says whether it did.
fn copy(
    out: &mut Vec<u8>,
    message: &[u8],
    number: u32,
    treatment: Treatment<'_>,
    chosen: impl Fn(Attribute<'_>) -> bool,
    mut other: impl FnMut(&mut Vec<u8>, u32, &[u8]) -> bool,
) {
    let mut fields = Fields::new(message);
    while let Some((found, payload, raw)) = fields.next_raw() {
        match payload {
            Payload::Bytes(pair) if found == number && chosen(attribute(pair)) => {
                treatment.attribute(out, number, pair)
            }
            Payload::Bytes(body) if found != number && other(out, found, body) => {}
            _ => out.extend_from_slice(raw),
        }
    }
}

fn copy_event(
    out: &mut Vec<u8>,
    body: &[u8],
    treatment: Treatment<'_>,
    chosen: impl Fn(Attribute<'_>) -> bool,
) {
    wire::put_message(out, span::EVENTS, |out| {
        copy(
            out,
            body,
            event::ATTRIBUTES,
            treatment,
            chosen,
            |_, _, _| false,
        )
    });
}

/// The span with its content treated, stamped with the facts that lived only there and with `mark`.
pub(super) fn content(
    mapping: &Mapping,
    span: &SpanView<'_>,
    facts: &Facts<'_>,
    treatment: Treatment<'_>,
    mark: Option<&str>,
) -> Vec<u8> {
    let removing = matches!(treatment, Treatment::Remove);
    let mut out = Vec::with_capacity(if removing {
        1024
    } else {
        span.bytes.len() + 256
    });
    let is_content = |(key, _): Attribute<'_>| mapping.is_content_key(key);
    copy(
        &mut out,
        span.bytes,
        span::ATTRIBUTES,
        treatment,
        is_content,
        |out, number, body| {
            if number == span::EVENTS {
                let all_content = mapping.is_content_event(EventView(body).name());
                if !(all_content && removing) {
                    copy_event(out, body, treatment, |it| all_content || is_content(it));
                }
            }
            number == span::EVENTS
        },
    );
    let mut stamps = Vec::new();
    mapping.write_stamps(facts, span, &mut stamps);
    SpanWriter(&mut out).attributes(&stamps);
    match mark {
        Some(mark) => marked(out, mark),
        None => out,
    }
}

/// The span with `mark` to say what became of its content, in place of any earlier mark.
pub(super) fn marked(mut encoded: Vec<u8>, mark: &str) -> Vec<u8> {
    let is_mark = |pair: &[u8]| attribute(pair).0 == keys::CONTENT.as_bytes();
    if wire::repeated(&encoded, span::ATTRIBUTES).any(is_mark) {
        encoded = retain_fields(&encoded, |number, body| {
            number != span::ATTRIBUTES || !is_mark(body)
        });
    }
    SpanWriter(&mut encoded).text(keys::CONTENT, mark);
    encoded
}

/// A copy of a message without the length-delimited fields that `is_kept` turns down.
pub(crate) fn retain_fields(message: &[u8], is_kept: impl Fn(u32, &[u8]) -> bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(message.len());
    let mut fields = Fields::new(message);
    while let Some((number, payload, raw)) = fields.next_raw() {
        if !matches!(payload, Payload::Bytes(body) if !is_kept(number, body)) {
            out.extend_from_slice(raw);
        }
    }
    out
}

/// Whether a span has any text that [`error_text`] would treat.
pub(crate) fn has_error_text(span: &SpanView<'_>) -> bool {
    span.error().is_some_and(|message| !message.is_empty())
        || span
            .events()
            .any(|event| event.attributes().any(is_error_text))
        || span.attributes().any(is_error_text)
}

/// `error` is the usual name of a `tracing` field, and to some tracers a flag.
pub(super) fn is_error_text((key, value): Attribute<'_>) -> bool {
    ERROR_TEXT_KEYS.iter().any(|known| known.as_bytes() == key)
        || (key == b"error"
            && value
                .as_str()
                .is_some_and(|text| !matches!(text, "true" | "false")))
}

/// The span with its error text treated, or nothing if that changes nothing.
pub(super) fn error_text(span: &SpanView<'_>, treatment: Treatment<'_>) -> Option<Vec<u8>> {
    if matches!(treatment, Treatment::Keep) {
        return None;
    }
    let mut out = Vec::with_capacity(span.bytes.len());
    copy(
        &mut out,
        span.bytes,
        span::ATTRIBUTES,
        treatment,
        is_error_text,
        |out, number, body| {
            match number {
                span::EVENTS => copy_event(out, body, treatment, is_error_text),
                span::STATUS => wire::put_message(out, span::STATUS, |out| {
                    copy(
                        out,
                        body,
                        0,
                        treatment,
                        |_| false,
                        |out, number, message| {
                            if let Some(text) = treatment
                                .text(wire::text(message))
                                .filter(|_| number == status::MESSAGE)
                            {
                                wire::put_bytes(out, status::MESSAGE, text.as_bytes());
                            }
                            true
                        },
                    );
                }),
                _ => return false,
            }
            true
        },
    );
    (out != span.bytes).then_some(out)
}
