//! The wire formats of OpenAI Chat Completions, OpenAI Responses, Anthropic Messages and Gemini,
//! to and from runtail's events.
//!
//! [`RecordLayer`] goes in an HTTP client, and records its model calls as steps of the current run. The
//! decoders under it do no I/O, and can be given a body directly:
//!
//! ```
//! use runtail_providers::{Detail, Endpoint};
//!
//! let endpoint = Endpoint::recognize("POST", "/v1/messages").unwrap();
//! let body = br#"{"content":[{"type":"text","text":"Hi"}],"stop_reason":"end_turn",
//!     "usage":{"input_tokens":4,"cache_read_input_tokens":1000,"output_tokens":2}}"#;
//! let reply = endpoint.decode_reply(200, body, Detail::Content).into_result()?;
//! assert_eq!((&*reply.text(), reply.usage.input), ("Hi", Some(1004)));
//! # Ok::<(), runtail_providers::Failure>(())
//! ```

mod decoder;
mod draft;
mod encode;
mod endpoint;
mod error;
mod formats;
mod json;
mod layer;
mod outline;
mod request;

pub use decoder::{Decoded, ReplyDecoder};
pub use encode::Encoded;
pub use endpoint::{Endpoint, Format};
pub use error::{DecodeError, Failure, ProviderError};
pub use layer::{Building, Record, RecordLayer, RecordedBody, RequestBody, ResponseFuture};
pub use request::Request;

/// How much of a body to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Models, counts, sizes, tool names, and the reply's tool calls. No text is copied.
    Facts,
    /// Also messages, the reply's text and the tools' definitions.
    Content,
}
