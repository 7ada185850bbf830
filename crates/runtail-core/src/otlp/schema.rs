//! The shape of a trace request, as a table that the JSON codec and the validator walk.

use super::field::{
    entity, event, group, key_value, link, request, resource, scope, span, status, value as any,
};
use super::wire::Payload;

/// How deep messages may nest. It is protobuf's usual limit, so what passes here passes a collector.
pub const MAX_DEPTH: usize = 100;
/// No message has more fields than this.
pub(super) const MAX_FIELDS: usize = 16;

/// A request, or one of the messages in it that a reader which streams takes one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// An `ExportTraceServiceRequest`.
    Request,
    /// A `Resource`.
    Resource,
    /// An `InstrumentationScope`.
    Scope,
    /// A `Span`.
    Span,
}

impl Part {
    /// Its fields, and how many messages enclose it in a request.
    pub(super) fn shape(self) -> (&'static Message, usize) {
        match self {
            Self::Request => (&REQUEST, 0),
            Self::Resource => (&RESOURCE, 2),
            Self::Scope => (&SCOPE, 3),
            Self::Span => (&SPAN, 3),
        }
    }
}

pub(super) struct Message {
    /// In the order that they are written.
    pub(super) fields: &'static [Field],
    /// Whether it holds one field only, which is then written even if it has its default value.
    pub(super) one_of: bool,
}

pub(super) struct Field {
    pub(super) number: u32,
    /// Its key in OTLP/JSON.
    pub(super) name: &'static str,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Texts,
    Bytes,
    /// This many bytes, or none.
    Id(usize),
    Bool,
    Int,
    Count,
    /// The names of its values, in order.
    Enum(&'static [&'static str]),
    Flags,
    Time,
    Double,
    One(&'static Message),
    Many(&'static Message),
}

impl Message {
    /// The field with this number, and its place in the table.
    pub(super) fn numbered(&self, number: u32) -> Option<(usize, &'static Field)> {
        let mut fields = self.fields.iter().enumerate();
        fields.find(|(_, field)| field.number == number)
    }
}

impl Field {
    /// Whether `payload` says no more than leaving the field out would.
    #[inline]
    pub(super) fn is_default(&self, payload: Payload<'_>) -> bool {
        !matches!(self.kind, Kind::One(_) | Kind::Many(_) | Kind::Texts)
            && matches!(
                payload,
                Payload::Varint(0) | Payload::Fixed64(0) | Payload::Fixed32(0) | Payload::Bytes([])
            )
    }
}

impl Kind {
    /// Whether `payload` has this kind's wire type.
    pub(super) fn admits(self, payload: Payload<'_>) -> bool {
        use Kind::*;
        matches!(
            (self, payload),
            (
                Text | Texts | Bytes | Id(_) | One(_) | Many(_),
                Payload::Bytes(_)
            ) | (Bool | Int | Count | Enum(_), Payload::Varint(_))
                | (Time | Double, Payload::Fixed64(_))
                | (Flags, Payload::Fixed32(_))
        )
    }
}

macro_rules! messages {
    ($($message:ident, one_of: $one_of:literal { $($name:literal $number:path: $kind:expr,)* })*) => {$(
        pub(super) static $message: Message = {
            use Kind::*;
            Message {
                fields: &[$(Field { number: $number, name: $name, kind: $kind }),*],
                one_of: $one_of,
            }
        };
    )*};
}

const SPAN_KINDS: &[&str] = &[
    "SPAN_KIND_UNSPECIFIED",
    "SPAN_KIND_INTERNAL",
    "SPAN_KIND_SERVER",
    "SPAN_KIND_CLIENT",
    "SPAN_KIND_PRODUCER",
    "SPAN_KIND_CONSUMER",
];
const STATUS_CODES: &[&str] = &["STATUS_CODE_UNSET", "STATUS_CODE_OK", "STATUS_CODE_ERROR"];

messages! {
    REQUEST, one_of: false {
        "resourceSpans" request::RESOURCE_SPANS: Many(&RESOURCE_SPANS),
    }
    RESOURCE_SPANS, one_of: false {
        "resource" group::HEADER: One(&RESOURCE),
        "scopeSpans" group::MEMBERS: Many(&SCOPE_SPANS),
        "schemaUrl" group::SCHEMA_URL: Text,
    }
    RESOURCE, one_of: false {
        "attributes" resource::ATTRIBUTES: Many(&KEY_VALUE),
        "droppedAttributesCount" resource::DROPPED_ATTRIBUTES: Count,
        "entityRefs" resource::ENTITY_REFS: Many(&ENTITY_REF),
    }
    ENTITY_REF, one_of: false {
        "schemaUrl" entity::SCHEMA_URL: Text,
        "type" entity::TYPE: Text,
        "idKeys" entity::ID_KEYS: Texts,
        "descriptionKeys" entity::DESCRIPTION_KEYS: Texts,
    }
    SCOPE_SPANS, one_of: false {
        "scope" group::HEADER: One(&SCOPE),
        "spans" group::MEMBERS: Many(&SPAN),
        "schemaUrl" group::SCHEMA_URL: Text,
    }
    SCOPE, one_of: false {
        "name" scope::NAME: Text,
        "version" scope::VERSION: Text,
        "attributes" scope::ATTRIBUTES: Many(&KEY_VALUE),
        "droppedAttributesCount" scope::DROPPED_ATTRIBUTES: Count,
    }
    SPAN, one_of: false {
        "traceId" span::TRACE_ID: Id(16),
        "spanId" span::SPAN_ID: Id(8),
        "traceState" span::TRACE_STATE: Text,
        "parentSpanId" span::PARENT_SPAN_ID: Id(8),
        "flags" span::FLAGS: Flags,
        "name" span::NAME: Text,
        "kind" span::KIND: Enum(SPAN_KINDS),
        "startTimeUnixNano" span::START_TIME: Time,
        "endTimeUnixNano" span::END_TIME: Time,
        "attributes" span::ATTRIBUTES: Many(&KEY_VALUE),
        "droppedAttributesCount" span::DROPPED_ATTRIBUTES: Count,
        "events" span::EVENTS: Many(&EVENT),
        "droppedEventsCount" span::DROPPED_EVENTS: Count,
        "links" span::LINKS: Many(&LINK),
        "droppedLinksCount" span::DROPPED_LINKS: Count,
        "status" span::STATUS: One(&STATUS),
    }
    EVENT, one_of: false {
        "timeUnixNano" event::TIME: Time,
        "name" event::NAME: Text,
        "attributes" event::ATTRIBUTES: Many(&KEY_VALUE),
        "droppedAttributesCount" event::DROPPED_ATTRIBUTES: Count,
    }
    LINK, one_of: false {
        "traceId" link::TRACE_ID: Id(16),
        "spanId" link::SPAN_ID: Id(8),
        "traceState" link::TRACE_STATE: Text,
        "attributes" link::ATTRIBUTES: Many(&KEY_VALUE),
        "droppedAttributesCount" link::DROPPED_ATTRIBUTES: Count,
        "flags" link::FLAGS: Flags,
    }
    STATUS, one_of: false {
        "message" status::MESSAGE: Text,
        "code" status::CODE: Enum(STATUS_CODES),
    }
    KEY_VALUE, one_of: false {
        "key" key_value::KEY: Text,
        "value" key_value::VALUE: One(&VALUE),
        "keyStrindex" key_value::KEY_INDEX: Count,
    }
    VALUE, one_of: true {
        "stringValue" any::STRING: Text,
        "intValue" any::INT: Int,
        "boolValue" any::BOOL: Bool,
        "doubleValue" any::DOUBLE: Double,
        "arrayValue" any::LIST: One(&LIST),
        "kvlistValue" any::MAP: One(&MAP),
        "bytesValue" any::BYTES: Bytes,
        "stringValueStrindex" any::STRING_INDEX: Count,
    }
    LIST, one_of: false {
        "values" any::MEMBERS: Many(&VALUE),
    }
    MAP, one_of: false {
        "values" any::MEMBERS: Many(&KEY_VALUE),
    }
}
