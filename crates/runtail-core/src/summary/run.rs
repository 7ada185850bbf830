//! What is known about a run.

use std::time::Duration;

use compact_str::CompactString;
use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{DecisionKind, FinishReason, Termination, Usage};

/// A run's outcome and totals. It holds no prompt, reply, argument or result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's trace.
    pub trace_id: TraceId,
    /// The outermost agent span, or the root: the span that stands for the run.
    pub span_id: SpanId,
    /// The outermost agent's name. Without one, the name of the root span.
    pub agent: String,
    /// The conversation that the run belongs to.
    pub conversation_id: Option<String>,
    /// The user's labels.
    pub tags: Vec<String>,
    /// How the run ended.
    pub termination: Termination,
    /// The kind of error that ended it.
    pub error_type: Option<String>,
    /// Whether the task was resolved, if anyone said.
    pub resolved: Option<bool>,
    /// Why the run was flagged, if it was.
    pub flags: Vec<String>,
    /// Whether a request in the trace ended in an error, whatever became of the agent.
    pub request_failed: bool,
    /// The start of the first span, in Unix nanoseconds.
    pub start: u64,
    /// The end of the last span, in Unix nanoseconds.
    pub end: u64,
    /// Spans of every kind.
    pub spans: u64,
    /// Model calls, failed ones and subagents' included.
    pub model_calls: u64,
    /// Tool calls.
    pub tool_calls: u64,
    /// Tool calls that failed.
    pub tool_errors: u64,
    /// Tool calls with the same name and arguments as an earlier one.
    pub repeated_calls: u64,
    /// A tool that was called the same way, with the same result, three times in a row.
    pub looping_tool: Option<String>,
    /// Whether a reply was cut at a token limit.
    pub truncated: bool,
    /// Whether the model declined a request.
    pub refused: bool,
    /// Whether a content filter stopped a reply.
    pub filtered: bool,
    /// Input tokens, cache reads and writes included.
    pub input_tokens: u64,
    /// Output tokens, reasoning included.
    pub output_tokens: u64,
    /// Input tokens read from the cache.
    pub cache_read_tokens: u64,
    /// Input tokens written to the cache.
    pub cache_write_tokens: u64,
    /// Output tokens spent on reasoning.
    pub reasoning_tokens: u64,
    /// The cost, unless that of any call is unknown.
    pub cost_usd: Option<f64>,
    /// The cost of the calls whose cost is known.
    pub known_cost_usd: f64,
    /// Whether the SDK dropped attributes of a call, so that the totals may be short.
    pub uncertain: bool,
    /// How many decisions of each kind the harness made.
    pub decisions: Vec<(DecisionKind, u64)>,
    /// The model calls, in order of their start. Of an endless trace, only the latest.
    pub steps: Vec<Step>,
    /// The tool calls, in order of their start. Of an endless trace, only the latest.
    pub tools: Vec<ToolUse>,
    /// Where the trace has several outermost agent invocations, a summary of each. Otherwise empty.
    pub invocations: Vec<RunSummary>,
}

impl RunSummary {
    /// Whether the run ended in an error, at its step cap, or in a crash.
    pub fn failed(&self) -> bool {
        self.termination.is_failure()
    }

    /// From the start of the first span to the end of the last.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.end.saturating_sub(self.start))
    }

    /// Input and output tokens together.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// One model call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// Its span; the innermost, where several describe it.
    pub span_id: SpanId,
    /// The agent span nearest above it, if any.
    pub agent_span_id: Option<SpanId>,
    /// How long the call took.
    pub duration: Duration,
    /// Time to the first output of a streamed reply.
    pub time_to_first_token: Option<Duration>,
    /// Token counts. `input` is the size of the context.
    pub usage: Usage,
    /// The size of the context in bytes.
    pub context_bytes: Option<u64>,
    /// The most tokens that the model takes.
    pub context_window: Option<u64>,
    /// Its cost.
    pub cost_usd: Option<f64>,
    /// Why the model stopped.
    pub finish_reason: Option<FinishReason>,
    /// Whether the call failed.
    pub failed: bool,
    pub(super) request_model: CompactString,
    pub(super) served_model: CompactString,
}

impl Step {
    /// The model asked for.
    pub fn request_model(&self) -> Option<&str> {
        Some(self.request_model.as_str()).filter(|name| !name.is_empty())
    }

    /// The model that served the call.
    pub fn served_model(&self) -> Option<&str> {
        Some(self.served_model.as_str()).filter(|name| !name.is_empty())
    }
}

/// One tool call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolUse {
    /// Its span, or that of the model call that asked for it where the run has no tool spans.
    pub span_id: SpanId,
    /// How long the call took.
    pub duration: Duration,
    /// Whether the call failed.
    pub failed: bool,
    /// The position in [`RunSummary::tools`] of the first call with the same name and arguments,
    /// unless this is that call.
    pub repeat_of: Option<usize>,
    /// Whether it is a repeat that got the same result as the time before.
    pub same_result: bool,
    pub(super) name: CompactString,
}

impl ToolUse {
    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
