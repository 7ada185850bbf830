//! Metrics, and the rules and dashboard that read them.

mod command;
mod meters;
mod monitoring;
mod runs;
mod set_up;
