//! From spans to a run's totals, with each call counted once whoever wrote it.
//!
//! A [`Reader`] turns a span into a [`Reading`], a [`Tally`] collects the readings of one trace, and
//! [`Tally::summary`] gives the [`RunSummary`].

mod arithmetic;
mod closure;
mod fingerprint;
mod merge;
mod packed;
mod progress;
mod reading;
mod repeats;
mod run;
mod tally;
mod termination;
mod totals;
mod tree;
mod turn;

pub(crate) use closure::Closure;
pub use fingerprint::of_call as call_fingerprint;
pub(crate) use progress::Progress;
pub use reading::{Reader, Reading, SpanHead};
pub use repeats::RepeatStamps;
pub use run::{RunSummary, Step, ToolUse};
pub use tally::Tally;
pub use termination::Ending;
