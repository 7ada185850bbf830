//! The recording API: an [`Agent`] has runs, and a [`Run`] has model calls, tool calls and user turns.
//!
//! Each of those has a closure form, for async and for blocking code, and a guard for streaming.

mod agent;
mod chat;
mod failure;
pub mod intercept;
mod run;
mod span;
mod tool;
mod toolset;
mod user_turn;

pub use agent::{Agent, RunGuard};
pub use chat::{Chat, ChatGuard};
pub use failure::Failure;
pub use run::Run;
pub use tool::{Json, Tool, ToolGuard, ToolOutput, record_tool};
pub use toolset::Toolset;
pub use user_turn::{UserTurn, UserTurnGuard};
