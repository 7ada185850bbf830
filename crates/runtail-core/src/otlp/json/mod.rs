//! OTLP/JSON, straight to and from protobuf bytes.

mod write;

pub use write::write_request;
