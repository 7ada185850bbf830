//! Agent events to and from OpenTelemetry span names and attributes, by swappable convention files.
//!
//! A [`Mapping`] writes the [`Facts`] and [`Content`] of a span in the conventions that it was
//! loaded with, and reads them from spans in any dialect that it knows.

mod content;
mod decision;
mod event;
mod fact;
mod facts;
mod file;
mod intern;
pub mod keys;
mod load;
mod mapping;
mod metric;
mod read;
mod source;
mod write;

pub use event::{
    Content, Decision, DecisionKind, FinishReason, Media, Message, Part, Reply, Role, Termination,
    ToolCall, ToolDefinition, ToolOutcome, Usage,
};
pub use facts::{CalledTool, Facts, Occurrence, SpanRole};
pub use load::{MappingError, read_text};
pub use mapping::Mapping;
pub use metric::{Instrument, Measure, StandardMetric};
pub use source::{EventSource, Scalar, SpanSource, ValueSource};
