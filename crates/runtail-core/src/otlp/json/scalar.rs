//! The many spellings of OTLP/JSON's scalars.

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

use crate::otlp::schema::Kind;
use crate::otlp::wire::Payload;

/// The value that `text` spells, which may be kept in `scratch`.
#[inline]
pub(super) fn parse<'a>(
    kind: Kind,
    text: &'a str,
    scratch: &'a mut Vec<u8>,
) -> Option<Payload<'a>> {
    Some(match kind {
        Kind::Text | Kind::Texts => Payload::Bytes(text.as_bytes()),
        Kind::Id(len) if text.len() == 2 * len => {
            scratch.resize(len, 0);
            const_hex::decode_to_slice(text, scratch).ok()?;
            Payload::Bytes(scratch)
        }
        Kind::Id(len) => Payload::Bytes(base64(text, scratch).filter(|id| id.len() == len)?),
        Kind::Bytes => Payload::Bytes(base64(text, scratch)?),
        Kind::Bool => Payload::Varint(text.parse::<bool>().ok()?.into()),
        Kind::Int => Payload::Varint(integer::<i64>(text)? as u64),
        Kind::Count => Payload::Varint(integer::<u32>(text)?.into()),
        Kind::Enum(names) => Payload::Varint(match integer::<i32>(text) {
            Some(number) => number as u64,
            None => names.iter().position(|name| *name == text)? as u64,
        }),
        Kind::Flags => Payload::Fixed32(integer(text)?),
        Kind::Time => Payload::Fixed64(integer(text)?),
        Kind::Double => Payload::Fixed64(text.parse::<f64>().ok()?.to_bits()),
        Kind::One(_) | Kind::Many(_) => return None,
    })
}

/// What a field of this kind must be, for an error.
pub(super) fn expected(kind: Kind) -> String {
    match kind {
        Kind::Text => "a string".into(),
        Kind::Id(len) => format!("{} hex digits, or {len} bytes in base64", 2 * len),
        Kind::Bytes => "base64".into(),
        Kind::Bool => "true or false".into(),
        Kind::Int => "a whole number that fits in 64 bits".into(),
        Kind::Count | Kind::Flags => "a whole number from 0 that fits in 32 bits".into(),
        Kind::Enum(names) => format!("a number or one of {}", names.join(", ")),
        Kind::Time => "a whole number of nanoseconds since 1970".into(),
        Kind::Double => "a number".into(),
        Kind::One(_) => "an object".into(),
        Kind::Many(_) => "a list of objects".into(),
        Kind::Texts => "a list of strings".into(),
    }
}

/// Whole numbers may also be written as `1.0` or `1.5e18`.
#[inline]
fn integer<T: std::str::FromStr + TryFrom<i128>>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| {
        let float: f64 = text
            .contains(['.', 'e', 'E'])
            .then(|| text.parse().ok())??;
        (float.fract() == 0.0).then(|| T::try_from(float as i128).ok())?
    })
}

/// Protobuf's JSON allows either alphabet, with or without padding.
fn base64<'a>(text: &str, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let alphabet = match text.contains(['-', '_']) {
        true => BASE64_URL_SAFE_NO_PAD,
        false => BASE64_STANDARD_NO_PAD,
    };
    scratch.clear();
    let decoded = alphabet.decode_vec(text.trim_end_matches('='), scratch);
    decoded.ok().map(|()| &scratch[..])
}
