//! Making a span fit a receiver's size limit, and saying what that took.

mod value;

use std::collections::HashSet;

use opentelemetry::Value;
use runtail_mapping::{Scalar, ValueSource};

use self::value::Encoded;
use crate::otlp::field::{self, event, key_value, span, status};
use crate::otlp::wire::{self, Fields, Payload};
use crate::otlp::{SpanWriter, attribute};

const KEYS: &str = "runtail.shortened.keys";
const BYTES: &str = "runtail.shortened.bytes";
/// The most that the two attributes above, when empty, and two `dropped_*_count` fields take.
const STAMP_FRAMING: usize = KEYS.len() + BYTES.len() + 2 * 20 + 2 * 6;
/// The most that one more entry in them takes, apart from its key.
const NOTE_FRAMING: usize = 24;
/// Events and links are dropped rather than cut every value below this size.
const USEFUL_VALUE: usize = 256;
/// Room for an empty value of any type.
const SMALLEST_VALUE: usize = 16;

/// Shortens the largest values of an encoded `Span` until it takes at most `max_len` bytes.
///
/// JSON text stays JSON: its strings are cut first, then the middle of its lists. If that is not
/// enough, events and links are dropped from the middle and counted. `runtail.shortened.keys` names
/// each value that was cut (an attribute's key, `EVENT/KEY`, `status.message` or `span.name`), and
/// `runtail.shortened.bytes` gives its true size.
///
/// Returns `None` if the span cannot fit, or is too large and malformed.
pub fn shorten_span(span: &[u8], max_len: usize) -> Option<Vec<u8>> {
    if span.len() <= max_len {
        return Some(span.to_vec());
    }
    let parts = Parts::read(span)?;
    let fits = |cap, kept| parts.len_at_most(cap, kept) <= max_len;
    let kept = largest(0, parts.droppable, |kept| fits(USEFUL_VALUE, kept)).unwrap_or(0);
    let cap = largest(SMALLEST_VALUE, max_len, |cap| fits(cap, kept))?;
    Some(parts.write(cap, kept)).filter(|shortened| shortened.len() <= max_len)
}

/// The largest number in `low..=high` that passes, given that smaller ones pass more easily.
fn largest(
    mut low: usize,
    mut high: usize,
    mut passes: impl FnMut(usize) -> bool,
) -> Option<usize> {
    if !passes(low) {
        return None;
    }
    while low < high {
        let middle = high - (high - low) / 2;
        if passes(middle) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    Some(low)
}

/// Whether item `index` of `len` stays when only `kept` do: the first and the last ones.
fn survives(index: usize, len: usize, kept: usize) -> bool {
    index < kept / 2 || len - index <= kept.div_ceil(2)
}

/// A span's top-level fields.
#[derive(Default)]
struct Parts<'a> {
    fields: Vec<Part<'a>>,
    /// How many of them are events or links.
    droppable: usize,
    dropped_events: u64,
    dropped_links: u64,
    /// What an earlier shortening recorded, whose sizes are the true ones.
    earlier: Notes,
}

struct Part<'a> {
    number: u32,
    raw: &'a [u8],
    body: &'a [u8],
    /// Its place among the events and links.
    place: Option<usize>,
    /// The size of each value in it, and the size of the note that cutting it would add.
    values: Vec<(usize, usize)>,
}

#[derive(Default)]
struct Notes {
    keys: Vec<String>,
    sizes: Vec<u64>,
}

impl<'a> Parts<'a> {
    fn read(span: &'a [u8]) -> Option<Self> {
        let mut parts = Self::default();
        let mut fields = Fields::new(span);
        while let Some((number, payload, raw)) = fields.next_raw() {
            match (number, payload) {
                (span::DROPPED_EVENTS, Payload::Varint(count)) => parts.dropped_events = count,
                (span::DROPPED_LINKS, Payload::Varint(count)) => parts.dropped_links = count,
                (span::ATTRIBUTES, Payload::Bytes(pair)) if parts.earlier.read(pair) => {}
                (_, Payload::Bytes(body)) => parts.push(number, raw, body),
                _ => parts.push(0, raw, &[]),
            }
        }
        let Notes { keys, sizes } = &mut parts.earlier;
        sizes.resize(keys.len(), 0);
        fields.finish().ok().map(|()| parts)
    }

    fn push(&mut self, number: u32, raw: &'a [u8], body: &'a [u8]) {
        let place = matches!(number, span::EVENTS | span::LINKS).then_some(self.droppable);
        self.droppable += usize::from(place.is_some());
        let mut part = Part {
            number,
            raw,
            body,
            place,
            values: Vec::new(),
        };
        let mut values = Vec::new();
        part.rewrite(&mut Vec::new(), &mut |label, value| {
            values.push((value.bytes().len(), label.note_len()));
            Some(Vec::new())
        });
        part.values = values;
        self.fields.push(part);
    }

    fn keeps(&self, part: &Part, kept: usize) -> bool {
        part.place
            .is_none_or(|place| survives(place, self.droppable, kept))
    }

    /// A bound on the span's size with values cut to `cap` bytes and `kept` events and links left.
    fn len_at_most(&self, cap: usize, kept: usize) -> usize {
        let earlier = self.earlier.keys.iter().map(|key| key.len() + NOTE_FRAMING);
        let fields = self
            .fields
            .iter()
            .filter(|part| self.keeps(part, kept))
            .map(|part| {
                let saved = part
                    .values
                    .iter()
                    .map(|&(len, note)| len.saturating_sub(cap + note));
                part.raw.len().saturating_sub(saved.sum())
            });
        STAMP_FRAMING + earlier.chain(fields).sum::<usize>()
    }

    fn write(&self, cap: usize, kept: usize) -> Vec<u8> {
        let mut out = Vec::new();
        let (mut keys, mut sizes) = (self.earlier.keys.clone(), self.earlier.sizes.clone());
        let noted: HashSet<&String> = self.earlier.keys.iter().collect();
        let (mut dropped_events, mut dropped_links) = (self.dropped_events, self.dropped_links);
        for part in &self.fields {
            if !self.keeps(part, kept) {
                let count = match part.number {
                    span::EVENTS => &mut dropped_events,
                    _ => &mut dropped_links,
                };
                *count = count.saturating_add(1);
                continue;
            }
            part.rewrite(&mut out, &mut |label, value| {
                if value.bytes().len() <= cap + label.note_len() {
                    return None;
                }
                let key = label.to_key();
                if !noted.contains(&key) {
                    keys.push(key);
                    sizes.push(value.true_size() as u64);
                }
                Some(value.fit(cap))
            });
        }
        let count = |count| u32::try_from(count).unwrap_or(u32::MAX);
        let mut writer = SpanWriter(&mut out);
        writer
            .dropped(span::DROPPED_EVENTS, count(dropped_events))
            .dropped(span::DROPPED_LINKS, count(dropped_links));
        if !keys.is_empty() {
            let sizes: Vec<i64> = sizes.into_iter().map(|size| size as i64).collect();
            writer
                .texts(KEYS, keys)
                .value(BYTES, Value::Array(sizes.into()));
        }
        out
    }
}

impl Notes {
    /// Takes in an attribute, if it is one of ours.
    fn read(&mut self, pair: &[u8]) -> bool {
        let (key, list) = attribute(pair);
        if key == KEYS.as_bytes() {
            let keys = list
                .items()
                .map(|key| key.as_str().unwrap_or_default().to_owned());
            self.keys = keys.collect();
        } else if key == BYTES.as_bytes() {
            let sizes = list.items().map(|size| match size.scalar() {
                Scalar::Int(size) => size as u64,
                _ => 0,
            });
            self.sizes = sizes.collect();
        } else {
            return false;
        }
        true
    }
}

/// Names a value in `runtail.shortened.keys`.
#[derive(Clone, Copy)]
struct Label<'a> {
    event: Option<&'a [u8]>,
    key: &'a [u8],
}

impl<'a> Label<'a> {
    fn of(key: &'a [u8]) -> Self {
        Self { event: None, key }
    }

    fn note_len(self) -> usize {
        self.event.map_or(0, <[u8]>::len) + self.key.len() + NOTE_FRAMING
    }

    fn to_key(self) -> String {
        match self.event {
            Some(event) => format!("{}/{}", wire::text(event), wire::text(self.key)),
            None => wire::text(self.key).to_owned(),
        }
    }
}

/// Gives a value's replacement, or nothing to leave it as it is.
type Replace<'a> = dyn FnMut(Label, Encoded) -> Option<Vec<u8>> + 'a;

impl<'a> Part<'a> {
    /// Appends the field, offering each value in it to `replace`.
    fn rewrite(&self, out: &mut Vec<u8>, replace: &mut Replace) {
        let text = |out: &mut Vec<u8>, number, label: &str, text, replace: &mut Replace| {
            let shorter = replace(Label::of(label.as_bytes()), Encoded::Text(text));
            wire::put_bytes(out, number, shorter.as_deref().unwrap_or(text));
        };
        match self.number {
            span::NAME => text(out, span::NAME, "span.name", self.body, replace),
            span::ATTRIBUTES => rewrite_pair(out, span::ATTRIBUTES, None, self.body, replace),
            span::STATUS => self.rewrite_members(out, status::MESSAGE, |out, message| {
                text(out, status::MESSAGE, "status.message", message, replace);
            }),
            span::EVENTS => {
                let name = Some(wire::bytes(self.body, event::NAME));
                self.rewrite_members(out, event::ATTRIBUTES, |out, pair| {
                    rewrite_pair(out, event::ATTRIBUTES, name, pair, replace);
                });
            }
            span::LINKS => self.rewrite_members(out, field::link::ATTRIBUTES, |out, pair| {
                rewrite_pair(out, field::link::ATTRIBUTES, Some(b"link"), pair, replace);
            }),
            _ => out.extend_from_slice(self.raw),
        }
    }

    fn rewrite_members(
        &self,
        out: &mut Vec<u8>,
        wanted: u32,
        mut put: impl FnMut(&mut Vec<u8>, &'a [u8]),
    ) {
        wire::put_message(out, self.number, |out| {
            let mut fields = Fields::new(self.body);
            while let Some(field) = fields.next_raw() {
                match field {
                    (number, Payload::Bytes(member), _) if number == wanted => put(out, member),
                    (_, _, raw) => out.extend_from_slice(raw),
                }
            }
        });
    }
}

fn rewrite_pair(
    out: &mut Vec<u8>,
    number: u32,
    event: Option<&[u8]>,
    pair: &[u8],
    replace: &mut Replace,
) {
    let (key, value) = attribute(pair);
    match replace(Label { event, key }, Encoded::Any(value)) {
        Some(shorter) => wire::put_message(out, number, |out| {
            wire::put_bytes(out, key_value::KEY, key);
            wire::put_bytes(out, key_value::VALUE, &shorter);
        }),
        None => wire::put_bytes(out, number, pair),
    }
}
