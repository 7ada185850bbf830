//! What may leave the process of prompts, replies, tool arguments and results.

mod redact;
mod shorten;

pub use redact::{CustomFinder, Redactor, RedactorError};
pub use shorten::shorten_span;
