//! Protobuf to the specification's OTLP/JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::otlp::schema::{self, Kind, MAX_DEPTH, MAX_FIELDS, Message};
use crate::otlp::validate::{TOO_DEEP, WRONG_TYPE};
use crate::otlp::wire::{self, Fields, Malformed, Payload};

/// Appends an encoded `ExportTraceServiceRequest` as one line of OTLP/JSON, with no newline.
///
/// Fields may come in any order, and the last of a repeated singular field wins. After an error
/// `out` is as it was.
pub fn write_request(request: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    let start = out.len();
    write_message(request, &schema::REQUEST, 0, out).inspect_err(|_| out.truncate(start))
}

fn write_message(
    bytes: &[u8],
    message: &Message,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    if depth >= MAX_DEPTH {
        return Err(TOO_DEEP);
    }
    let mut last = [None; MAX_FIELDS];
    let mut fields = Fields::new(bytes);
    for (number, payload) in fields.by_ref() {
        if let Some((index, field)) = message.numbered(number) {
            if !field.kind.admits(payload) {
                return Err(WRONG_TYPE);
            }
            if message.one_of {
                last[..message.fields.len()].fill(None);
            }
            last[index] = Some(payload);
        }
    }
    fields.finish()?;
    if let [_only_a_list] = message.fields {
        // opentelemetry-proto's reader needs it even when it is empty.
        last[0].get_or_insert(Payload::Bytes(&[]));
    }

    let present = message.fields.iter().zip(last);
    let present = present.filter_map(|(field, payload)| Some((field, payload?)));
    let written = present.filter(|&(field, payload)| message.one_of || !field.is_default(payload));
    write_joined(b"{}", written, out, |(field, payload), out| {
        out.push(b'"');
        out.extend_from_slice(field.name.as_bytes());
        out.extend_from_slice(b"\":");
        let members = wire::repeated(bytes, field.number);
        match (field.kind, payload) {
            (Kind::One(inner), Payload::Bytes(bytes)) => {
                write_message(bytes, inner, depth + 1, out)
            }
            (Kind::Many(inner), _) => write_joined(b"[]", members, out, |member, out| {
                write_message(member, inner, depth + 1, out)
            }),
            (Kind::Texts, _) => write_joined(b"[]", members, out, |text, out| {
                write_scalar(Kind::Text, Payload::Bytes(text), out);
                Ok(())
            }),
            (kind, _) => {
                write_scalar(kind, payload, out);
                Ok(())
            }
        }
    })
}

fn write_joined<T>(
    &[open, close]: &[u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}

fn write_scalar(kind: Kind, payload: Payload<'_>, out: &mut Vec<u8>) {
    match (kind, payload) {
        (Kind::Id(_), Payload::Bytes(id)) => put(&const_hex::encode(id), out),
        (Kind::Bytes, Payload::Bytes(bytes)) => put(&BASE64_STANDARD.encode(bytes), out),
        (_, Payload::Bytes(text)) => match str::from_utf8(text) {
            Ok(text) => put(&text, out),
            Err(_) => put(&String::from_utf8_lossy(text), out),
        },
        (Kind::Bool, Payload::Varint(flag)) => put(&(flag != 0), out),
        (Kind::Int, Payload::Varint(int)) => put_quoted(&(int as i64), out),
        (Kind::Enum(_), Payload::Varint(number)) => put(&(number as i32), out),
        (_, Payload::Varint(count)) => put(&(count as u32), out),
        (Kind::Double, Payload::Fixed64(bits)) => match f64::from_bits(bits) {
            f64::INFINITY => put(&"Infinity", out),
            f64::NEG_INFINITY => put(&"-Infinity", out),
            double if double.is_nan() => put(&"NaN", out),
            double => put(&double, out),
        },
        (_, Payload::Fixed64(time)) => put_quoted(&time, out),
        (_, Payload::Fixed32(flags)) => put(&flags, out),
    }
}

fn put(scalar: &impl Serialize, out: &mut Vec<u8>) {
    // Writing a string or a number to memory cannot fail.
    let _ = serde_json::to_writer(out, scalar);
}

/// 64-bit integers are strings, because JavaScript would round them.
fn put_quoted(number: &impl Serialize, out: &mut Vec<u8>) {
    out.push(b'"');
    put(number, out);
    out.push(b'"');
}
