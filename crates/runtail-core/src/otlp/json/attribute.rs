//! A short cut for attributes as exporters spell them, which are most of any trace file.

use super::tokens::Reader;
use crate::otlp::field::{key_value, value};
use crate::otlp::wire::{put_bytes, put_message, put_varint};
use crate::otlp::write::put_text_attribute;

impl<'a> Reader<'a> {
    /// Appends the next attribute as field `number`, if it is a string, an integer or a list of plain
    /// strings, on one line. Otherwise it does nothing, and the general reader takes over.
    #[inline]
    pub(super) fn common_attribute(&mut self, number: u32, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let read = self.attempt(|json| {
            let (key, rest) = plain_text(after(json.rest(), br#"{"key":"#)?)?;
            let rest = after(after(after(rest, b",")?, br#""value":"#)?, b"{")?;
            let rest = match after(rest, br#""stringValue":"#) {
                Some(rest) => json.text_attribute(rest, number, key, out),
                None => put_message(out, number, |out| {
                    put_bytes(out, key_value::KEY, key);
                    put_message(out, key_value::VALUE, |out| {
                        integer(rest, out).or_else(|| texts(rest, out))
                    })
                }),
            };
            json.resume_at(rest?.strip_prefix(b"}}")?);
            Some(())
        });
        if read.is_none() {
            out.truncate(start);
        }
        read.is_some()
    }

    #[inline]
    fn text_attribute(
        &mut self,
        json: &'a [u8],
        number: u32,
        key: &[u8],
        out: &mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if let Some((text, rest)) = plain_text(json) {
            put_text_attribute(out, number, key, text);
            return Some(rest);
        }
        self.resume_at(json);
        let read = self.string(|text| put_text_attribute(out, number, key, text));
        read.ok().map(|()| self.rest())
    }
}

/// What follows `token`. Like the two below, it gives nothing if `json` starts otherwise.
#[inline(always)]
fn after<'a, const N: usize>(json: &'a [u8], token: &[u8; N]) -> Option<&'a [u8]> {
    let rest = json.strip_prefix(token)?;
    // Python puts a space after each comma and colon.
    Some(rest.strip_prefix(b" ").unwrap_or(rest))
}

#[inline]
fn integer<'a>(json: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let json = after(json, br#""intValue":"#)?;
    let (digits, rest) = match json {
        // JavaScript's exporter writes a bare number.
        [b'1'..=b'9', ..] => json.split_at(json.iter().position(|it| !it.is_ascii_digit())?),
        _ => plain_text(json)?,
    };
    let int: i64 = str::from_utf8(digits).ok()?.parse().ok()?;
    put_varint(out, value::INT, int as u64);
    Some(rest)
}

#[inline]
fn texts<'a>(json: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let list = after(after(json, br#""arrayValue":"#)?, br#"{"values":"#)?;
    let mut item = after(list, b"[")?;
    put_message(out, value::LIST, |out| {
        loop {
            let (text, rest) = plain_text(after(item, br#"{"stringValue":"#)?)?;
            put_message(out, value::MEMBERS, |out| {
                put_bytes(out, value::STRING, text)
            });
            match after(rest, b"},") {
                Some(next) => item = next,
                None => return rest.strip_prefix(b"}]}"),
            }
        }
    })
}

/// A string of ASCII with no escapes or control characters, and what follows it.
#[inline(always)]
fn plain_text(json: &[u8]) -> Option<(&[u8], &[u8])> {
    const ONES: u64 = u64::MAX / 0xff;
    let text = json.strip_prefix(b"\"")?;
    // Most strings are too short to repay a call to `memchr`, so eight bytes are tested at once here.
    // Subtraction sets the top bit of the first byte that is below the number subtracted.
    for (nth, word) in text.as_chunks::<8>().0.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equals = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let is_control = word.wrapping_sub(ONES * 0x20);
        let stops = (equals(b'"') | equals(b'\\') | is_control | word) & (ONES << 7);
        if stops != 0 {
            let (plain, rest) = text.split_at(8 * nth + stops.trailing_zeros() as usize / 8);
            return Some((plain, rest.strip_prefix(b"\"")?));
        }
    }
    None
}
