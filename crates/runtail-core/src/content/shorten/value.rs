//! Cutting one value down to a size, keeping its shape.

use std::fmt;

use runtail_mapping::{Scalar, ValueSource};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{largest, survives};
use crate::otlp::field::{key_value, value};
use crate::otlp::{ValueView, wire};

/// Ends every text that was cut.
const MARK: &str = "…";
/// Lists lose items rather than have every text in them cut below this size.
const USEFUL_TEXT: usize = 64;
/// What is nested deeper is not taken apart.
const MAX_DEPTH: usize = 32;
/// JSON inside a JSON string stays valid through this many layers.
const MAX_LAYERS: usize = 3;

/// A value as it lies in a span.
#[derive(Clone, Copy)]
pub(super) enum Encoded<'a> {
    /// The bytes of a string field.
    Text(&'a [u8]),
    /// An `AnyValue`.
    Any(ValueView<'a>),
}

impl<'a> Encoded<'a> {
    pub(super) fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(bytes) | Self::Any(ValueView(bytes)) => bytes,
        }
    }

    /// The length of a text or of bytes, and the encoded size of anything else.
    pub(super) fn true_size(self) -> usize {
        match self {
            Self::Any(any) => match wire::Fields::new(any.0).next() {
                Some((value::STRING | value::BYTES, wire::Payload::Bytes(bytes))) => bytes.len(),
                _ => any.0.len(),
            },
            Self::Text(text) => text.len(),
        }
    }

    /// The same kind of value in at most `max_len` bytes.
    pub(super) fn fit(self, max_len: usize) -> Vec<u8> {
        let node = match self {
            Self::Text(text) => Node::from_text(wire::text(text), 0),
            Self::Any(any) => Node::from_any(any, 0),
        };
        let mut out = Vec::new();
        let mut fits = |text, items, members| {
            out.clear();
            node.write(
                &mut out,
                &Limits {
                    text,
                    items,
                    members,
                    max_len,
                },
            );
            out.len() <= max_len
        };
        let all = usize::MAX;
        let (items, members) = if fits(USEFUL_TEXT, all, all) {
            (all, all)
        } else if let Some(items) = largest(1, max_len, |items| fits(USEFUL_TEXT, items, all)) {
            (items, all)
        } else if fits(0, 1, all) {
            (1, all)
        } else {
            let members = largest(0, max_len, |members| {
                fits(USEFUL_TEXT, members.min(1), members)
            });
            members.map_or((0, 0), |members| (members.min(1), members))
        };
        let text = largest(0, max_len, |text| fits(text, items, members)).unwrap_or(0);
        if !fits(text, items, members) {
            out.clear();
        }
        out
    }
}

struct Limits {
    /// Bytes of each text.
    text: usize,
    /// Items of each list.
    items: usize,
    /// Members of each map.
    members: usize,
    /// Writing may stop once the output is longer than this.
    max_len: usize,
}

/// A value taken apart once, so that it can be written under one limit after another.
enum Node {
    Fixed(Box<[u8]>),
    Text(Box<str>),
    Bytes(Box<[u8]>),
    /// Its content, escaped and in quotes.
    JsonString(Box<Node>),
    JsonArray(Box<[Node]>),
    JsonObject(Box<[(Box<str>, Node)]>),
    /// Its content, as a length-delimited protobuf field.
    Field(u32, Box<Node>),
    List(Box<[Node]>),
    Map(Box<[(Box<[u8]>, Node)]>),
}

impl Node {
    fn from_any(any: ValueView, depth: usize) -> Self {
        let deeper = |member| Self::from_any(member, depth + 1);
        let (number, content) = match any.scalar() {
            Scalar::Str(text) => (value::STRING, Self::from_text(text, 0)),
            Scalar::Bytes(bytes) => (value::BYTES, Self::Bytes(bytes.into())),
            Scalar::List if depth < MAX_DEPTH => {
                (value::LIST, Self::List(any.items().map(deeper).collect()))
            }
            Scalar::Map if depth < MAX_DEPTH => {
                let entries = any
                    .entries()
                    .map(|(key, member)| (key.into(), deeper(member)));
                (value::MAP, Self::Map(entries.collect()))
            }
            _ => return Self::Fixed(any.0.into()),
        };
        Self::Field(number, Box::new(content))
    }

    fn from_text(text: &str, layer: usize) -> Self {
        let json = (layer < MAX_LAYERS && text.trim_start().starts_with(['{', '[', '"']))
            .then(|| serde_json::from_str(text).ok())
            .flatten();
        json.map_or_else(
            || Self::Text(text.into()),
            |json| Self::from_json(json, layer, 0),
        )
    }

    fn from_json(json: &RawValue, layer: usize, depth: usize) -> Self {
        let text = json.get();
        let mut reader = serde_json::Deserializer::from_str(text);
        let deeper = |member| Self::from_json(member, layer, depth + 1);
        let node = match text.as_bytes().first() {
            Some(b'"') => reader
                .deserialize_bytes(LossyString)
                .ok()
                .map(|content| Self::JsonString(Box::new(Self::from_text(&content, layer + 1)))),
            Some(b'[') if depth < MAX_DEPTH => serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()
                .map(|items| Self::JsonArray(items.into_iter().map(deeper).collect())),
            Some(b'{') if depth < MAX_DEPTH => {
                reader.deserialize_map(Members).ok().map(|members| {
                    let members = members
                        .into_iter()
                        .map(|(key, member)| (key.get().into(), deeper(member)));
                    Self::JsonObject(members.collect())
                })
            }
            _ => None,
        };
        node.unwrap_or_else(|| match text.as_bytes().first() {
            Some(b'[') if depth >= MAX_DEPTH && text.len() > USEFUL_TEXT => {
                Self::JsonArray([].into())
            }
            Some(b'{') if depth >= MAX_DEPTH && text.len() > USEFUL_TEXT => {
                Self::JsonObject([].into())
            }
            _ => Self::Fixed(text.as_bytes().into()),
        })
    }

    fn write(&self, out: &mut Vec<u8>, limits: &Limits) {
        match self {
            Self::Fixed(bytes) => out.extend_from_slice(bytes),
            Self::Bytes(bytes) => out.extend_from_slice(&bytes[..bytes.len().min(limits.text)]),
            Self::Text(text) if text.len() <= limits.text + MARK.len() => {
                out.extend_from_slice(text.as_bytes());
            }
            Self::Text(text) => {
                out.extend_from_slice(&text.as_bytes()[..text.floor_char_boundary(limits.text)]);
                out.extend_from_slice(MARK.as_bytes());
            }
            Self::JsonString(content) => {
                let mut text = Vec::new();
                content.write(&mut text, limits);
                // Writing to a `Vec` cannot fail.
                let _ = serde_json::to_writer(out, wire::text(&text));
            }
            Self::JsonArray(items) => {
                out.push(b'[');
                write_kept(out, items, limits.items, b",", limits, |out, item| {
                    item.write(out, limits)
                });
                out.push(b']');
            }
            Self::JsonObject(members) => {
                out.push(b'{');
                write_kept(
                    out,
                    members,
                    limits.members,
                    b",",
                    limits,
                    |out, (key, member)| {
                        out.extend_from_slice(key.as_bytes());
                        out.push(b':');
                        member.write(out, limits);
                    },
                );
                out.push(b'}');
            }
            Self::Field(number, content) => content.write_field(out, *number, limits),
            Self::List(items) => write_kept(out, items, limits.items, b"", limits, |out, item| {
                item.write_field(out, value::MEMBERS, limits);
            }),
            Self::Map(members) => write_kept(
                out,
                members,
                limits.members,
                b"",
                limits,
                |out, (key, member)| {
                    wire::put_message(out, value::MEMBERS, |out| {
                        wire::put_bytes(out, key_value::KEY, key);
                        member.write_field(out, key_value::VALUE, limits);
                    });
                },
            ),
        }
    }

    fn write_field(&self, out: &mut Vec<u8>, number: u32, limits: &Limits) {
        wire::put_message(out, number, |out| self.write(out, limits));
    }
}

fn write_kept<T>(
    out: &mut Vec<u8>,
    items: &[T],
    kept: usize,
    separator: &[u8],
    limits: &Limits,
    write: impl Fn(&mut Vec<u8>, &T),
) {
    let kept = (0..items.len()).filter(|&index| survives(index, items.len(), kept));
    for (written, index) in kept.enumerate() {
        if out.len() > limits.max_len {
            return;
        }
        if written > 0 {
            out.extend_from_slice(separator);
        }
        write(out, &items[index]);
    }
}

/// Reads an object's members in order, duplicates included.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Reads a string even if it holds half a surrogate pair, as one cut by JavaScript can.
struct LossyString;

impl Visitor<'_> for LossyString {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
