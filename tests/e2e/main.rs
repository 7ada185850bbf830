//! End-to-end tests, through the public API and real sockets.

mod export;
mod host;
mod keeping;
mod content;
mod journal;
mod mappings;
mod nesting;
mod alarms;
mod mappings;
mod metrics;
mod recording;
mod settings;
mod termination;
mod sampling;
mod trajectories;
