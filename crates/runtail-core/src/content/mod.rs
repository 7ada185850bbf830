//! What may leave the process of prompts, replies, tool arguments and results.

mod redact;
mod rewrite;
mod rule;
mod shorten;

pub use redact::{CustomFinder, Redactor, RedactorError};
pub(crate) use rewrite::has_error_text;
pub use rule::ContentRule;
pub(crate) use rule::{mark_removed, without_content, without_error_text};
pub use shorten::shorten_span;
