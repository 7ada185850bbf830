//! OTLP/JSON to protobuf, in one pass and with no tree.

use super::scalar;
use super::tokens::{JsonError, Reader, Result};
use crate::otlp::schema::{Field, KEY_VALUE, Kind, MAX_DEPTH, Message, Part};
use crate::otlp::wire::{self, Payload};

/// Keys from before OTLP 0.15, which Tempo still writes, and today's key for each.
const OLD_KEYS: [(&str, &str); 3] = [
    ("batches", "resourceSpans"),
    ("instrumentationLibrarySpans", "scopeSpans"),
    ("instrumentationLibrary", "scope"),
];

/// Appends the protobuf form of one OTLP/JSON `ExportTraceServiceRequest`, which then passes
/// [`validate`](crate::otlp::validate). After an error `out` is as it was.
///
/// Beyond what the specification allows, it takes what real files have: ids in base64, names for
/// enums, `snake_case` and older keys, any number as a string, bare `NaN` and `Infinity`, lone
/// surrogates, and a byte order mark. Unknown keys are ignored.
pub fn read_request(json: &[u8], out: &mut Vec<u8>) -> std::result::Result<(), JsonError> {
    let start = out.len();
    let mut reader = Reader::new(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
    let read = reader
        .part(Part::Request, out)
        .and_then(|()| reader.finish());
    read.inspect_err(|_| out.truncate(start))
}

/// Whether `key` is a spelling of the OTLP/JSON key `name`.
pub fn is_key(key: &str, name: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        let letters = key.bytes().filter(|&byte| byte != b'_');
        letters.map(|byte| byte.to_ascii_lowercase())
    }
    let spells = |name| letters(key).eq(letters(name));
    spells(name)
        || OLD_KEYS
            .iter()
            .any(|&(old, new)| new == name && spells(old))
}

impl Reader<'_> {
    /// Appends the fields of the message that the next object spells. After an error `out` may
    /// hold some of them.
    pub fn part(&mut self, part: Part, out: &mut Vec<u8>) -> Result<()> {
        let (message, depth) = part.shape();
        self.message(message, depth, &mut Vec::new(), out)
    }

    fn message(
        &mut self,
        message: &'static Message,
        depth: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if depth >= MAX_DEPTH {
            return Err(self.too_deep());
        }
        if self.take_null()? {
            return Ok(());
        }
        let start = out.len();
        let mut key = self.first_key(|key| named(message, key))?;
        while let Some(field) = key {
            match field {
                None => drop(self.skip()?),
                Some(_) if self.take_null()? => {}
                Some(field) => {
                    if message.one_of {
                        out.truncate(start);
                    }
                    self.field(field, message.one_of, depth, scratch, out)?;
                }
            }
            key = self.next_key(|key| named(message, key))?;
        }
        Ok(())
    }

    #[inline]
    fn field(
        &mut self,
        field: &Field,
        keep_default: bool,
        depth: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if !matches!(field.kind, Kind::Many(_) | Kind::Texts) {
            return self.value(field, keep_default, depth, scratch, out);
        }
        if self.peek()? != b'[' {
            return Err(self.misfit(field, self.position()));
        }
        let holds_attributes = depth + 2 < MAX_DEPTH
            && matches!(field.kind, Kind::Many(inner) if std::ptr::eq(inner, &KEY_VALUE));
        let mut more = self.first_item()?;
        while more {
            if !(holds_attributes && self.common_attribute(field.number, out)) {
                self.value(field, true, depth, scratch, out)?;
            }
            more = self.next_item()?;
        }
        Ok(())
    }

    #[inline]
    fn value(
        &mut self,
        field: &Field,
        keep_default: bool,
        depth: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let first = self.peek()?;
        let start = self.position();
        let kind = field.kind;
        let is_text = matches!(kind, Kind::Text | Kind::Texts | Kind::Bytes);
        let fits = match (kind, first) {
            (Kind::One(inner) | Kind::Many(inner), b'{' | b'n') => {
                return wire::put_message(out, field.number, |out| {
                    self.message(inner, depth + 1, scratch, out)
                });
            }
            (_, b'{' | b'[') => false,
            _ if is_text && first != b'"' => false,
            _ => self.scalar(|text| match scalar::parse(kind, text, scratch) {
                Some(payload) => {
                    if keep_default || !field.is_default(payload) {
                        put(out, field.number, payload);
                    }
                    true
                }
                // An empty id or number is an absent one.
                None => text.is_empty(),
            })?,
        };
        match fits {
            true => Ok(()),
            false => Err(self.misfit(field, start)),
        }
    }

    #[cold]
    fn misfit(&self, field: &Field, offset: usize) -> JsonError {
        let expected = scalar::expected(field.kind);
        self.error_at(offset, format!("`{}` must be {expected}", field.name))
    }
}

#[inline]
fn named(message: &'static Message, key: &str) -> Option<&'static Field> {
    let exact = message.fields.iter().find(|field| field.name == key);
    exact.or_else(|| message.fields.iter().find(|field| is_key(key, field.name)))
}

#[inline]
fn put(out: &mut Vec<u8>, number: u32, payload: Payload<'_>) {
    match payload {
        Payload::Varint(value) => wire::put_varint(out, number, value),
        Payload::Fixed64(value) => wire::put_fixed64(out, number, value),
        Payload::Fixed32(value) => wire::put_fixed32(out, number, value),
        Payload::Bytes(bytes) => wire::put_bytes(out, number, bytes),
    }
}
