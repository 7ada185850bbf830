//! A short cut for attributes as exporters spell them, which are most of any trace file.

use super::tokens::Reader;
use crate::otlp::field::{key_value, value};
use crate::otlp::wire::{put_bytes, put_message, put_varint};
use crate::otlp::write::put_text_attribute;

impl Reader<'_> {
    /// Appends the next attribute as field `number`, if it is a string or an integer written with
    /// no spaces. Otherwise it does nothing, and the general reader takes over.
    #[inline]
    pub(super) fn common_attribute(&mut self, number: u32, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let read = self.attempt(|json| {
            let (key, rest) = plain_text(json.rest().strip_prefix(br#"{"key":""#)?)?;
            let rest = rest.strip_prefix(br#","value":{""#)?;
            let rest = if let Some(rest) = rest.strip_prefix(br#"stringValue":"#) {
                json.resume_at(rest);
                json.string(|text| put_text_attribute(out, number, key, text))
                    .ok()?;
                json.rest()
            } else {
                let (digits, rest) = plain_text(rest.strip_prefix(br#"intValue":""#)?)?;
                let int: i64 = str::from_utf8(digits).ok()?.parse().ok()?;
                put_message(out, number, |out| {
                    put_bytes(out, key_value::KEY, key);
                    put_message(out, key_value::VALUE, |out| {
                        put_varint(out, value::INT, int as u64)
                    });
                });
                rest
            };
            json.resume_at(rest.strip_prefix(b"}}")?);
            Some(())
        });
        if read.is_none() {
            out.truncate(start);
        }
        read.is_some()
    }
}

/// The rest of a string of printable ASCII with no escapes, and what follows its closing quote.
#[inline]
fn plain_text(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let len = memchr::memchr(b'"', text)?;
    let is_plain = |all, &byte: &u8| all & (b' '..=b'~').contains(&byte) & (byte != b'\\');
    // Not stopping early lets the compiler check many bytes at once.
    text[..len]
        .iter()
        .fold(true, is_plain)
        .then(|| (&text[..len], &text[len + 1..]))
}
