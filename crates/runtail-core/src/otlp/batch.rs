//! Export requests: taken apart into spans, and put together from them.

use std::fmt;
use std::sync::Arc;

use super::field::{group, request, resource};
use super::view::{ValueView, attribute};
use super::wire::{self, Fields, Malformed, Payload, delimited_len};

/// Where spans come from: their resource and instrumentation scope.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// An encoded `Resource`.
    pub resource: Vec<u8>,
    /// The resource's schema URL, or nothing.
    pub resource_schema_url: String,
    /// An encoded `InstrumentationScope`.
    pub scope: Vec<u8>,
    /// The scope's schema URL, or nothing.
    pub scope_schema_url: String,
}

impl Origin {
    /// The value of one of the resource's attributes.
    pub fn resource_attribute(&self, key: &str) -> Option<ValueView<'_>> {
        let attributes = wire::repeated(&self.resource, resource::ATTRIBUTES).map(attribute);
        attributes
            .filter(|(found, _)| *found == key.as_bytes())
            .last()
            .map(|(_, value)| value)
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.resource.len()
            + self.resource_schema_url.len()
            + self.scope.len()
            + self.scope_schema_url.len()
    }
}

/// Calls `each` with every span of an encoded `ExportTraceServiceRequest`, in order.
pub fn read_request<'a, E: From<Malformed>>(
    request: &'a [u8],
    mut each: impl FnMut(&Arc<Origin>, &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let schema_url = |group| wire::text(wire::bytes(group, group::SCHEMA_URL)).to_owned();
    for_each(request, request::RESOURCE_SPANS, |resource_spans| {
        let resource = wire::bytes(resource_spans, group::HEADER);
        let resource_schema_url = schema_url(resource_spans);
        for_each(resource_spans, group::MEMBERS, |scope_spans| {
            let origin = Arc::new(Origin {
                resource: resource.to_vec(),
                resource_schema_url: resource_schema_url.clone(),
                scope: wire::bytes(scope_spans, group::HEADER).to_vec(),
                scope_schema_url: schema_url(scope_spans),
            });
            for_each(scope_spans, group::MEMBERS, |span| each(&origin, span))
        })
    })
}

fn for_each<'a, E: From<Malformed>>(
    message: &'a [u8],
    number: u32,
    mut each: impl FnMut(&'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut fields = Fields::new(message);
    for field in fields.by_ref() {
        match field {
            (found, Payload::Bytes(member)) if found == number => each(member)?,
            _ => {}
        }
    }
    Ok(fields.finish()?)
}

/// Encoded spans on their way to one export request.
#[derive(Clone, Default)]
pub struct Batch {
    groups: Vec<Group>,
    span_count: usize,
    len: usize,
}

#[derive(Clone)]
struct Group {
    origin: Arc<Origin>,
    /// The `spans` fields of a `ScopeSpans`.
    spans: Vec<u8>,
}

/// At most this many bytes of tags and lengths surround one group.
const GROUP_FRAMING: usize = 36;
/// How far back to look for a span's group, so that many origins cannot make batching quadratic.
const RECENT_GROUPS: usize = 32;

impl Batch {
    /// Adds a span.
    pub fn push(&mut self, origin: &Arc<Origin>, span: &[u8]) {
        self.push_joined(origin, span, &[]);
    }

    /// Adds a span made of `span` and more fields after it.
    pub(crate) fn push_joined(&mut self, origin: &Arc<Origin>, span: &[u8], appended: &[u8]) {
        let mut recent = self.groups.iter().enumerate().rev().take(RECENT_GROUPS);
        let index = recent
            .find(|(_, group)| group.origin == *origin)
            .map(|(index, _)| index);
        let index = index.unwrap_or_else(|| {
            self.len += origin.size() + GROUP_FRAMING;
            self.groups.push(Group {
                origin: Arc::clone(origin),
                spans: Vec::new(),
            });
            self.groups.len() - 1
        });
        let out = &mut self.groups[index].spans;
        wire::put_header(out, group::MEMBERS, span.len() + appended.len());
        out.extend_from_slice(span);
        out.extend_from_slice(appended);
        self.len += delimited_len(span.len() + appended.len());
        self.span_count += 1;
    }

    /// How many spans it holds.
    pub fn span_count(&self) -> usize {
        self.span_count
    }

    /// Whether it holds no span.
    pub fn is_empty(&self) -> bool {
        self.span_count == 0
    }

    /// A close upper bound on the size of the request.
    pub fn request_len(&self) -> usize {
        self.len
    }

    /// The spans of each origin.
    pub fn groups(&self) -> impl Iterator<Item = (&Arc<Origin>, impl Iterator<Item = &[u8]>)> {
        self.groups
            .iter()
            .map(|group| (&group.origin, wire::repeated(&group.spans, group::MEMBERS)))
    }

    /// Every span, with its origin.
    pub fn spans(&self) -> impl Iterator<Item = (&Arc<Origin>, &[u8])> {
        self.groups()
            .flat_map(|(origin, spans)| spans.map(move |span| (origin, span)))
    }

    /// Two batches of about half the bytes each, or nothing if there are fewer than two spans.
    pub fn split(&self) -> Option<(Self, Self)> {
        let (mut first, mut second) = (Self::default(), Self::default());
        for (origin, span) in self.spans() {
            let fits = second.is_empty() && first.len + span.len() <= self.len / 2;
            let is_last = first.span_count + 1 == self.span_count;
            let half = if first.is_empty() || (fits && !is_last) {
                &mut first
            } else {
                &mut second
            };
            half.push(origin, span);
        }
        (!second.is_empty()).then_some((first, second))
    }

    /// The pieces that, joined in order, are the `ExportTraceServiceRequest`. Span bytes are not copied.
    pub fn for_each_piece(&self, mut piece: impl FnMut(&[u8])) {
        let mut framing = Vec::new();
        for Group { origin, spans } in &self.groups {
            let scope_len = header_len(&origin.scope, &origin.scope_schema_url) + spans.len();
            let resource_len = header_len(&origin.resource, &origin.resource_schema_url)
                + delimited_len(scope_len);
            framing.clear();
            wire::put_header(&mut framing, request::RESOURCE_SPANS, resource_len);
            put_group_header(&mut framing, &origin.resource, &origin.resource_schema_url);
            wire::put_header(&mut framing, group::MEMBERS, scope_len);
            put_group_header(&mut framing, &origin.scope, &origin.scope_schema_url);
            piece(&framing);
            piece(spans);
        }
    }

    /// The encoded `ExportTraceServiceRequest`.
    pub fn to_request(&self) -> Vec<u8> {
        let mut request = Vec::with_capacity(self.len);
        self.for_each_piece(|piece| request.extend_from_slice(piece));
        request
    }
}

fn header_len(header: &[u8], schema_url: &str) -> usize {
    delimited_len(header.len())
        + if schema_url.is_empty() {
            0
        } else {
            delimited_len(schema_url.len())
        }
}

fn put_group_header(out: &mut Vec<u8>, header: &[u8], schema_url: &str) {
    wire::put_bytes(out, group::HEADER, header);
    if !schema_url.is_empty() {
        wire::put_bytes(out, group::SCHEMA_URL, schema_url.as_bytes());
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} spans, {} bytes)", self.span_count, self.len)
    }
}
