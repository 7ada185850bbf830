//! Protobuf files: requests one after another, bare or each behind its length.
//!
//! The outer levels are walked here a field at a time, so only one span need be in memory.

use runtail_core::otlp::field::{group, request};
use runtail_core::otlp::wire::{self, Fields};
use runtail_core::otlp::{Malformed, Part};

use super::groups::Groups;
use super::window::Window;
use super::{Fault, MAX_PIECE};

/// A tag and a length or a number take at most this many bytes.
const MAX_HEADER: usize = 20;
/// The wire type of messages and strings.
const DELIMITED: u64 = 2;

type Step<T = ()> = Result<T, Fault>;

/// Reads requests that were simply joined, which makes one request.
pub(super) fn read_requests(window: &mut Window, groups: &mut Groups) -> Step<()> {
    let mut file = ProtobufFile { window, groups };
    while !file.window.at_least(1)?.is_empty() {
        file.request_field(u64::MAX)?;
        file.groups.end_request()?;
    }
    Ok(())
}

/// Reads what the Collector's file exporter writes: each request after its big-endian length.
pub(super) fn read_length_prefixed(window: &mut Window, groups: &mut Groups) -> Step<()> {
    let mut file = ProtobufFile { window, groups };
    while !file.window.at_least(1)?.is_empty() {
        let len = file.take(4, |bytes| {
            Ok(bytes
                .iter()
                .fold(0, |len, &byte| len << 8 | u64::from(byte)))
        })?;
        let end = file.window.offset() + len;
        while file.window.offset() < end {
            file.request_field(end)?;
        }
        file.groups.end_request()?;
    }
    Ok(())
}

struct ProtobufFile<'a, 'bytes> {
    window: &'a mut Window<'bytes>,
    groups: &'a mut Groups,
}

impl ProtobufFile<'_, '_> {
    fn request_field(&mut self, end: u64) -> Step {
        match self.header(end)? {
            (request::RESOURCE_SPANS, len) => self.resource_spans(len),
            (_, len) => self.take(len, |_| Ok(())),
        }
    }

    fn resource_spans(&mut self, len: u64) -> Step {
        let end = self.window.offset() + len;
        while self.window.offset() < end {
            match self.header(end)? {
                (group::HEADER, len) => {
                    self.groups.origin.resource = self.part(Part::Resource, len)?
                }
                (group::MEMBERS, len) => self.scope_spans(len)?,
                (group::SCHEMA_URL, len) => {
                    self.groups.origin.resource_schema_url = self.text(len)?
                }
                (_, len) => self.take(len, |_| Ok(()))?,
            }
        }
        self.groups.end_resource()
    }

    fn scope_spans(&mut self, len: u64) -> Step {
        let end = self.window.offset() + len;
        while self.window.offset() < end {
            match self.header(end)? {
                (group::HEADER, len) => self.groups.origin.scope = self.part(Part::Scope, len)?,
                (group::MEMBERS, len) => {
                    let len =
                        self.check(len, |span| Part::Span.validate(span).map(|()| span.len()))?;
                    self.groups.push(&self.window.bytes()[..len])?;
                    self.window.advance(len);
                }
                (group::SCHEMA_URL, len) => self.groups.origin.scope_schema_url = self.text(len)?,
                (_, len) => self.take(len, |_| Ok(()))?,
            }
        }
        self.groups.end_scope();
        Ok(())
    }

    fn part(&mut self, part: Part, len: u64) -> Step<Vec<u8>> {
        self.take(len, |bytes| part.validate(bytes).map(|()| bytes.to_vec()))
    }

    fn text(&mut self, len: u64) -> Step<String> {
        self.take(len, |bytes| Ok(wire::text(bytes).to_owned()))
    }

    /// Reads the number and length of a field that must stop by offset `end`. A numeric field,
    /// which these levels do not have, is given as an unknown one of no length.
    fn header(&mut self, end: u64) -> Step<(u32, u64)> {
        let bytes = self.window.at_least(MAX_HEADER)?;
        let read = wire::take_varint(bytes).and_then(|(tag, rest)| {
            if tag & 7 == DELIMITED {
                let (len, rest) = wire::take_varint(rest)?;
                return Some((u32::try_from(tag >> 3).ok().filter(|&n| n > 0)?, len, rest));
            }
            let mut fields = Fields::new(bytes);
            fields.next().map(|_| (0, 0, fields.rest()))
        });
        let Some((number, len, rest)) = read else {
            return Err(match bytes.len() < MAX_HEADER {
                true => self.cut_off(),
                false => self.fault("a field has no valid tag"),
            });
        };
        let header_len = bytes.len() - rest.len();
        self.window.advance(header_len);
        match self.window.offset().checked_add(len) {
            Some(field_end) if field_end <= end => Ok((number, len)),
            _ => Err(self.fault("a field is longer than the message around it")),
        }
    }

    /// Passes the next `len` bytes to `read`, and moves past them.
    fn take<T>(&mut self, len: u64, read: impl FnOnce(&[u8]) -> Result<T, Malformed>) -> Step<T> {
        let value = self.check(len, read)?;
        self.window.advance(len as usize);
        Ok(value)
    }

    fn check<T>(&mut self, len: u64, read: impl FnOnce(&[u8]) -> Result<T, Malformed>) -> Step<T> {
        if len > MAX_PIECE as u64 {
            let limit = MAX_PIECE >> 20;
            return Err(self.fault(&format!(
                "a span or other field is over the limit of {limit} MiB"
            )));
        }
        match self.window.at_least(len as usize)?.get(..len as usize) {
            Some(bytes) => read(bytes).map_err(|cause| self.fault(cause.0)),
            None => Err(self.cut_off()),
        }
    }

    fn cut_off(&self) -> Fault {
        let end = self.window.offset() + self.window.bytes().len() as u64;
        Fault::CutOff(format!("the last request is cut off at byte {end}"))
    }

    fn fault(&self, cause: &str) -> Fault {
        let offset = self.window.offset();
        Fault::Damaged(format!(
            "byte {offset}: not OTLP traces in protobuf: {cause}"
        ))
    }
}
