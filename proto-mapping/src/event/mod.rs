//! What happens in an agent run, as plain serialisable data.

mod decision;
mod message;
mod outcome;
mod reply;

pub use decision::{Decision, DecisionKind};
pub use message::{Content, Media, Message, Part, Role, ToolCall, ToolDefinition};
pub use outcome::{FinishReason, Termination, ToolOutcome};
pub use reply::{Reply, Usage};
