//! Agent events to and from OpenTelemetry span names and attributes, by swappable convention files.

mod event;
mod facts;
mod source;

pub use event::{
    Content, Decision, DecisionKind, FinishReason, Media, Message, Part, Reply, Role, Termination,
    ToolCall, ToolDefinition, ToolOutcome, Usage,
};
pub use facts::{CalledTool, Facts, Occurrence, SpanRole};
pub use source::{EventSource, Scalar, SpanSource, ValueSource};
