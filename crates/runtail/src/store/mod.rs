//! The content store: a directory of values, each in a file named by its keyed hash. A span carries the
//! name of one value, which refers to the rest. docs/content.md describes the format.
//!
//! This module is shared with the command line, and is no part of the public API.

mod cut;
mod expiry;
mod files;
mod format;
mod read;
mod write;

pub use read::{Resolved, StoreReader, Unresolved};
pub use write::StoreWriter;
