//! runtail's sampling engine. It does no I/O, starts no threads, and takes time as an argument.
//!
//! Applications use the `runtail` crate. This one is shared by its processor and its command line,
//! and its API may change in any release.

pub mod content;
pub mod cost;
pub mod otlp;
pub mod translate;
