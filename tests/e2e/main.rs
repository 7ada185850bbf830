//! End-to-end tests, through the public API and real sockets.

mod mappings;
mod recording;
mod trajectories;
