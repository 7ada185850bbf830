//! End-to-end tests, through the public API and real sockets.

mod recording;
mod trajectories;
