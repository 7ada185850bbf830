//! What may leave the process of prompts, replies, tool arguments and results.

mod shorten;

pub use shorten::shorten_span;
