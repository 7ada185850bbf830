//! Protobuf fields, on prost's varints.

use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

/// Bytes that are not the protobuf message expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const DELIMITED: u32 = 2;
const FIXED32: u32 = 5;

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// An integer, boolean or enum.
    Varint(u64),
    /// A time or a double.
    Fixed64(u64),
    /// A string, bytes or a message.
    Bytes(&'a [u8]),
    /// Flags.
    Fixed32(u32),
}

/// The fields of a message, in order. Iteration stops at a fault, which [`finish`](Self::finish) reports.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    /// Starts at the first field of `message`.
    #[inline]
    pub fn new(message: &'a [u8]) -> Self {
        Self { rest: message }
    }

    /// The bytes not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Checks that iteration reached the end of the message.
    #[inline]
    pub fn finish(&self) -> Result<(), Malformed> {
        match self.rest {
            [] => Ok(()),
            _ => Err(Malformed(
                "a protobuf field is cut short or has an unknown wire type",
            )),
        }
    }

    /// The next field, with all of its bytes, so that it can be copied unchanged.
    #[inline]
    pub fn next_raw(&mut self) -> Option<(u32, Payload<'a>, &'a [u8])> {
        let before = self.rest;
        let (number, payload) = self.next()?;
        Some((number, payload, &before[..before.len() - self.rest.len()]))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (u32, Payload<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (tag, rest) = take_varint(self.rest)?;
        let (payload, rest) = match tag as u32 & 7 {
            DELIMITED => {
                let (len, rest) = take_varint(rest)?;
                let (bytes, rest) = rest.split_at_checked(usize::try_from(len).ok()?)?;
                (Payload::Bytes(bytes), rest)
            }
            VARINT => take_varint(rest).map(|(value, rest)| (Payload::Varint(value), rest))?,
            FIXED64 => {
                let (bytes, rest) = rest.split_first_chunk()?;
                (Payload::Fixed64(u64::from_le_bytes(*bytes)), rest)
            }
            FIXED32 => {
                let (bytes, rest) = rest.split_first_chunk()?;
                (Payload::Fixed32(u32::from_le_bytes(*bytes)), rest)
            }
            _ => return None,
        };
        let number = Some(u32::try_from(tag).ok()? >> 3).filter(|&number| number > 0)?;
        self.rest = rest;
        Some((number, payload))
    }
}

/// Every occurrence of one length-delimited field.
#[inline]
pub fn repeated(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> + Clone {
    Fields::new(message).filter_map(move |field| match field {
        (found, Payload::Bytes(bytes)) if found == number => Some(bytes),
        _ => None,
    })
}

/// A length-delimited field, which is empty if absent. The last occurrence wins.
#[inline]
pub fn bytes(message: &[u8], number: u32) -> &[u8] {
    repeated(message, number).last().unwrap_or_default()
}

/// The text of a string field, up to the first byte that is not UTF-8.
#[inline]
pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_else(|_| bytes.utf8_chunks().next().map_or("", |c| c.valid()))
}

/// Splits a varint from the front of `bytes`.
#[inline(always)]
pub fn take_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    match bytes {
        [] => None,
        [byte @ ..0x80, rest @ ..] => Some((u64::from(*byte), rest)),
        _ => decode_varint(&mut bytes).ok().map(|value| (value, bytes)),
    }
}

/// Appends a varint with no tag.
#[inline(always)]
pub(crate) fn put_raw_varint(out: &mut Vec<u8>, value: u64) {
    match value {
        ..0x80 => out.push(value as u8),
        0x80..0x4000 => out.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8]),
        _ => encode_varint(value, out),
    }
}

#[inline(always)]
fn put_tag(out: &mut Vec<u8>, number: u32, wire_type: u32) {
    put_raw_varint(out, u64::from(number << 3 | wire_type));
}

/// Appends an integer, boolean or enum field.
#[inline(always)]
pub fn put_varint(out: &mut Vec<u8>, number: u32, value: u64) {
    put_tag(out, number, VARINT);
    put_raw_varint(out, value);
}

/// Appends a time or the bits of a double.
#[inline(always)]
pub fn put_fixed64(out: &mut Vec<u8>, number: u32, value: u64) {
    put_tag(out, number, FIXED64);
    out.extend_from_slice(&value.to_le_bytes());
}

/// Appends flags.
#[inline(always)]
pub(crate) fn put_fixed32(out: &mut Vec<u8>, number: u32, value: u32) {
    put_tag(out, number, FIXED32);
    out.extend_from_slice(&value.to_le_bytes());
}

/// Appends the tag and length of a field whose `len` bytes the caller appends next.
#[inline(always)]
pub(crate) fn put_header(out: &mut Vec<u8>, number: u32, len: usize) {
    put_tag(out, number, DELIMITED);
    put_raw_varint(out, len as u64);
}

/// Appends a string, bytes or an encoded message.
#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

/// Appends a message of unknown length. One of 128 bytes or more is moved once, to fit its length in.
#[inline(always)]
pub fn put_message<T>(out: &mut Vec<u8>, number: u32, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_header(out, number, 0);
    let start = out.len();
    let result = body(out);
    match out.len() - start {
        len @ ..0x80 => out[start - 1] = len as u8,
        len => widen_length(out, start, len),
    }
    result
}

/// As [`put_message`], with the length padded to five bytes so that a long message need not be moved.
#[inline]
pub(crate) fn put_long_message(out: &mut Vec<u8>, number: u32, body: impl FnOnce(&mut Vec<u8>)) {
    put_tag(out, number, DELIMITED);
    out.extend_from_slice(&[0x80, 0x80, 0x80, 0x80, 0]);
    let start = out.len();
    body(out);
    let len = (out.len() - start) as u64;
    for (index, byte) in out[start - 5..start].iter_mut().enumerate() {
        *byte |= (len >> (7 * index)) as u8 & 0x7f;
    }
}

fn widen_length(out: &mut Vec<u8>, start: usize, len: usize) {
    let extra = encoded_len_varint(len as u64) - 1;
    out.resize(start + len + extra, 0);
    out.copy_within(start..start + len, start + extra);
    encode_varint(len as u64, &mut &mut out[start - 1..start + extra]);
}

/// The encoded size of a length-delimited field numbered below 16.
#[inline(always)]
pub fn delimited_len(len: usize) -> usize {
    if len < 0x80 {
        2 + len
    } else {
        1 + encoded_len_varint(len as u64) + len
    }
}
