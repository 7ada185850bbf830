//! Spans as OTLP protobuf bytes: written once, read in place, and sent by concatenation.

mod batch;
pub mod json;
mod schema;
mod validate;
mod view;
pub mod wire;
mod write;

pub use batch::{Batch, Origin, read_request};
pub use schema::{MAX_DEPTH, Part};
pub use validate::validate;
pub use view::{EventView, SpanView, ValueView, attribute};
pub use wire::Malformed;
pub use write::{SpanWriter, put_attribute, unix_nanos};

/// Field numbers of `opentelemetry.proto.trace.v1` and `common.v1`.
#[allow(missing_docs)]
pub mod field {
    pub mod span {
        pub const TRACE_ID: u32 = 1;
        pub const SPAN_ID: u32 = 2;
        pub const TRACE_STATE: u32 = 3;
        pub const PARENT_SPAN_ID: u32 = 4;
        pub const NAME: u32 = 5;
        pub const KIND: u32 = 6;
        pub const START_TIME: u32 = 7;
        pub const END_TIME: u32 = 8;
        pub const ATTRIBUTES: u32 = 9;
        pub const DROPPED_ATTRIBUTES: u32 = 10;
        pub const EVENTS: u32 = 11;
        pub const DROPPED_EVENTS: u32 = 12;
        pub const LINKS: u32 = 13;
        pub const DROPPED_LINKS: u32 = 14;
        pub const STATUS: u32 = 15;
        pub const FLAGS: u32 = 16;
    }
    pub mod event {
        pub const TIME: u32 = 1;
        pub const NAME: u32 = 2;
        pub const ATTRIBUTES: u32 = 3;
        pub const DROPPED_ATTRIBUTES: u32 = 4;
    }
    pub mod link {
        pub const TRACE_ID: u32 = 1;
        pub const SPAN_ID: u32 = 2;
        pub const TRACE_STATE: u32 = 3;
        pub const ATTRIBUTES: u32 = 4;
        pub const DROPPED_ATTRIBUTES: u32 = 5;
        pub const FLAGS: u32 = 6;
    }
    pub mod status {
        pub const MESSAGE: u32 = 2;
        pub const CODE: u32 = 3;
    }
    pub mod key_value {
        pub const KEY: u32 = 1;
        pub const VALUE: u32 = 2;
        pub const KEY_INDEX: u32 = 3;
    }
    pub mod value {
        pub const STRING: u32 = 1;
        pub const BOOL: u32 = 2;
        pub const INT: u32 = 3;
        pub const DOUBLE: u32 = 4;
        pub const LIST: u32 = 5;
        pub const MAP: u32 = 6;
        pub const BYTES: u32 = 7;
        pub const STRING_INDEX: u32 = 8;
        /// The repeated field of a list or a map.
        pub const MEMBERS: u32 = 1;
    }
    pub mod resource {
        pub const ATTRIBUTES: u32 = 1;
        pub const DROPPED_ATTRIBUTES: u32 = 2;
        pub const ENTITY_REFS: u32 = 3;
    }
    pub mod entity {
        pub const SCHEMA_URL: u32 = 1;
        pub const TYPE: u32 = 2;
        pub const ID_KEYS: u32 = 3;
        pub const DESCRIPTION_KEYS: u32 = 4;
    }
    pub mod scope {
        pub const NAME: u32 = 1;
        pub const VERSION: u32 = 2;
        pub const ATTRIBUTES: u32 = 3;
        pub const DROPPED_ATTRIBUTES: u32 = 4;
    }
    /// `ResourceSpans` and `ScopeSpans` have the same shape.
    pub mod group {
        pub const HEADER: u32 = 1;
        pub const MEMBERS: u32 = 2;
        pub const SCHEMA_URL: u32 = 3;
    }
    pub mod request {
        pub const RESOURCE_SPANS: u32 = 1;
    }
}

/// `Status.code` of a span that succeeded.
pub const STATUS_OK: u64 = 1;
/// `Status.code` of a span that failed.
pub const STATUS_ERROR: u64 = 2;
/// The bit of `Span.flags` that says the span was sampled.
pub const FLAG_SAMPLED: u32 = 0x1;
/// The bit of `Span.flags` that says [`FLAG_REMOTE`] is known.
pub const FLAG_KNOWS_REMOTE: u32 = 0x100;
/// The bit of `Span.flags` that says the parent is in another process.
pub const FLAG_REMOTE: u32 = 0x200;

#[cfg(test)]
mod tests;
