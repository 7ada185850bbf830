//! The `runtail` binary, run as a user runs it.

mod content;
mod demo;
mod frame;
mod harness;
mod input;
mod recorded;
mod report;
mod runs;
mod sample;
mod show;
mod spans;
mod stats;
mod steps;
mod translate;
