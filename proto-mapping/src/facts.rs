//! What one span says about a run, whoever wrote it.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use crate::{DecisionKind, FinishReason, Termination, ToolOutcome, Usage};

/// What a span stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanRole {
    /// An agent invocation.
    Agent,
    /// A call to a generative model: one step.
    Model,
    /// A tool call.
    Tool,
    /// A wait for what the user says next.
    UserTurn,
    /// Anything else, including embeddings, retrieval, reranking and a framework's inner nodes.
    #[default]
    Other,
}

impl SpanRole {
    /// Every role.
    pub const ALL: [Self; 5] = [
        Self::Agent,
        Self::Model,
        Self::Tool,
        Self::UserTurn,
        Self::Other,
    ];

    /// Whether a span of this role makes its trace a run.
    #[inline]
    pub const fn makes_run(self) -> bool {
        matches!(self, Self::Agent | Self::Model | Self::Tool)
    }
}

/// The facts of one span: what a mapping writes, and what it reads back.
#[derive(Clone, Default, PartialEq)]
pub struct Facts<'a> {
    /// What the span stands for.
    pub role: SpanRole,
    /// The agent's name.
    pub agent: Option<Cow<'a, str>>,
    /// The conversation that the run belongs to.
    pub conversation_id: Option<Cow<'a, str>>,
    /// The user's labels for the run.
    pub tags: Vec<Cow<'a, str>>,
    /// How an invocation ended, where the span says so or its error type implies it.
    pub termination: Option<Termination>,
    /// Whether the task was resolved.
    pub resolved: Option<bool>,
    /// Why the span asks for its run to be kept.
    pub flag: Option<Cow<'a, str>>,
    /// Whether the span ended in an error, by its status or by its attributes.
    pub failed: bool,
    /// The kind of error. It has few distinct values and holds no content.
    pub error_type: Option<Cow<'a, str>>,
    /// The harness decisions that the span carries as events, or stands for.
    pub decisions: Vec<DecisionKind>,

    /// The index of a model call within its invocation, from 1. A tool call has that of the model
    /// call before it.
    pub step: Option<u32>,
    /// The model's provider, spelled as conventions 1.41 do.
    pub provider: Option<Cow<'a, str>>,
    /// The model asked for.
    pub request_model: Option<Cow<'a, str>>,
    /// The model that served the call.
    pub response_model: Option<Cow<'a, str>>,
    /// The provider's id for the reply.
    pub response_id: Option<Cow<'a, str>>,
    /// Token counts. On a span that is not a model call they may repeat those below it.
    pub usage: Usage,
    /// The cost that the span states.
    pub cost_usd: Option<f64>,
    /// Why the model stopped.
    pub finish_reason: Option<FinishReason>,
    /// The provider's own word for why the model stopped.
    pub raw_finish_reason: Option<Cow<'a, str>>,
    /// Time to the first output of a streamed reply.
    pub time_to_first_token: Option<Duration>,
    /// Names of the tools on offer.
    pub tools_offered: Vec<Cow<'a, str>>,
    /// How many messages the context held.
    pub context_messages: Option<u64>,
    /// The size of the context in bytes.
    pub context_bytes: Option<u64>,
    /// The tools that a model call's reply asks for.
    pub called: Vec<CalledTool<'a>>,

    /// The tool that a tool span ran.
    pub tool: CalledTool<'a>,
    /// The provider's id for the tool call.
    pub tool_call_id: Option<Cow<'a, str>>,
    /// How the tool call ended.
    pub tool_outcome: Option<ToolOutcome>,
    /// The tool's result, or else its error text, out of any envelope that changes from call to
    /// call. It is content: writing facts leaves it out.
    pub tool_result: Option<Cow<'a, str>>,
    /// The stamp that says whether the result equals that of the same call the time before. On a model
    /// call it is about the tool result that the context ends with.
    pub same_result: Option<bool>,
    /// A hash of the tool result that a model call's context ends with. It is never written.
    pub last_tool_result: Option<u64>,

    /// Whether any attribute or event of the span holds content.
    pub has_content: bool,
}

/// A tool call, as far as telling repeats apart needs it.
#[derive(Clone, Default, PartialEq)]
pub struct CalledTool<'a> {
    /// The tool's name, or nothing if unknown.
    pub name: Cow<'a, str>,
    /// The arguments, out of any envelope. They are content: writing facts leaves them out.
    pub arguments: Option<Cow<'a, str>>,
    /// The stamp that outlives the arguments. Where there is one, it is trusted over them.
    pub occurrence: Option<Occurrence>,
}

/// Whether a tool call has the same name and arguments as an earlier one in its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occurrence {
    /// It does not.
    First,
    /// It does. The number is the span id of the first such call, plus that call's position if it
    /// is known only from a model's reply.
    RepeatOf(u64),
}

impl fmt::Debug for Facts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Facts")
            .field("role", &self.role)
            .field("agent", &self.agent)
            .field("request_model", &self.request_model)
            .field("usage", &self.usage)
            .field("tool", &self.tool)
            .field("failed", &self.failed)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for CalledTool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CalledTool")
            .field("name", &self.name)
            .field("occurrence", &self.occurrence)
            .finish_non_exhaustive()
    }
}
