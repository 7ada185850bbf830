//! What may leave the process of prompts, replies, tool arguments and results.

mod detach;
mod redact;
mod rewrite;
mod rule;
mod shorten;

pub use detach::{Detached, detach, reattach};
pub use redact::{CustomFinder, Redactor, RedactorError};
pub(crate) use rewrite::{has_error_text, retain_fields};
pub use rule::ContentRule;
pub(crate) use rule::{
    REMOVED_MARK, without_content, without_content_attributes, without_error_text, without_quotes,
};
pub use shorten::shorten_span;
