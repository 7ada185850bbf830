//! Freeze a recorded run of an agent, and replay it as a test.
//!
//! `runtail freeze` turns a trace into a [`Case`]. A [`Replay`] runs your agent's own code against it: the
//! case answers its model calls, tool calls and user turns, and no real tool runs unless you allow it by
//! name. A [`Suite`] makes a named test of each case in a folder.
//!
//! ```no_run
//! # async fn support(_: &runtail::Agent, _: &str) -> Result<String, runtail::Failure> { unimplemented!() }
//! // tests/cases.rs, with `harness = false`
//! fn main() -> std::process::ExitCode {
//!     runtail_replay::Suite::new("tests/cases")
//!         .run(async |session| support(&session.agent(), &session.task()).await)
//! }
//! ```

mod case;
mod difference;
mod driver;
mod expect;
mod freeze;
mod json;
mod mask;
mod matching;
mod recording;
mod replay;
mod scrub;
mod suite;
mod totals;
mod tracing;

pub use case::{Case, CaseError};
pub use replay::{Answer, Finding, FindingKind, OnMiss, Replay, Report, Session};
pub use suite::Suite;
pub use totals::Totals;
pub use tracing::Tracing;

/// What the `runtail` command is built on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::driver::{Model, Prompt, converse, play_back};
    pub use crate::freeze::{FreezeError, Frozen, RecordedSpan, freeze};
    pub use crate::scrub::Scrubber;
}
