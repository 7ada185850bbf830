//! OTLP/JSON, straight to and from protobuf bytes.

mod attribute;
mod read;
mod scalar;
mod tokens;
mod write;

pub use read::{is_key, read_request};
pub use tokens::{JsonError, Reader};
pub use write::write_request;
