//! The sampler, on virtual time.

mod harness;
mod interleavings;
mod late;
mod long_runs;
mod receiver;
mod shutdown;
mod unusual;
mod weights;
