//! The deep check for protobuf that comes from outside.

use super::schema::{Kind, MAX_DEPTH, Message, Part};
use super::wire::{Fields, Malformed, Payload};

pub(super) const TOO_DEEP: Malformed = Malformed("values are nested more than 100 messages deep");
pub(super) const WRONG_TYPE: Malformed = Malformed("a protobuf field has the wrong wire type");

/// Checks an encoded `ExportTraceServiceRequest` all the way down, without allocating: structure,
/// wire types, the length of ids, UTF-8 and nesting. Unknown fields are allowed.
///
/// Spans are passed on as bytes, so one that is not checked could make a collector refuse the
/// whole request that carries it.
pub fn validate(request: &[u8]) -> Result<(), Malformed> {
    Part::Request.validate(request)
}

impl Part {
    /// Checks this part of a request as [`validate`] checks a whole one.
    pub fn validate(self, bytes: &[u8]) -> Result<(), Malformed> {
        let (message, depth) = self.shape();
        check(bytes, message, depth)
    }
}

fn check(bytes: &[u8], message: &Message, depth: usize) -> Result<(), Malformed> {
    if depth >= MAX_DEPTH {
        return Err(TOO_DEEP);
    }
    let mut fields = Fields::new(bytes);
    for (number, payload) in fields.by_ref() {
        let Some((_, field)) = message.numbered(number) else {
            continue;
        };
        match (field.kind, payload) {
            (Kind::One(inner) | Kind::Many(inner), Payload::Bytes(bytes)) => {
                check(bytes, inner, depth + 1)?;
            }
            (Kind::Text | Kind::Texts, Payload::Bytes(text)) => {
                if !text.is_ascii() && str::from_utf8(text).is_err() {
                    return Err(Malformed("a string is not UTF-8"));
                }
            }
            (Kind::Id(len), Payload::Bytes(id)) if id.len() != len && !id.is_empty() => {
                return Err(Malformed("a trace id or span id has the wrong length"));
            }
            (kind, _) if kind.admits(payload) => {}
            _ => return Err(WRONG_TYPE),
        }
    }
    fields.finish()
}
