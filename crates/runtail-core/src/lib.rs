//! runtail's sampling engine. It does no I/O, starts no threads, and takes time as an argument.
//!
//! A span goes through [`intake`], which reads it and applies the [`content`] rule, to the [`sampler`].
//! That adds up a [`summary`] of its run, asks the [`policy`], and queues a [`parcel`] if the run is kept.
//!
//! Applications use the `runtail` crate. This one is shared by its processor and its command line,
//! and its API may change in any release.

pub mod content;
pub mod cost;
pub mod intake;
pub mod journal;
pub mod keys;
pub mod otlp;
pub mod parcel;
pub mod policy;
mod recent;
pub mod sampler;
pub mod settings;
pub mod summary;
pub mod translate;

/// The bytes that a hash table of `T` with this capacity takes up.
#[inline]
fn table_footprint<T>(capacity: usize) -> usize {
    (capacity + capacity.div_ceil(7)) * (size_of::<T>() + 1)
}
