//! End-to-end tests, through the public API and real sockets.

mod alarms;
mod browser;
mod content;
mod demo;
mod export;
mod host;
mod journal;
mod keeping;
mod manual;
mod mappings;
mod metrics;
mod nesting;
mod recording;
#[cfg(unix)]
mod relay;
mod replay;
mod report;
mod sampling;
mod settings;
mod termination;
mod trajectories;
