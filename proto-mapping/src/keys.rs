//! Names under `runtail.` that are the same in every mapping.

/// The name of a harness decision's event, or of its span.
pub const DECISION: &str = "runtail.decision";
/// On any span, asks for its run to be kept: `true`, or the reason as text.
pub const FLAG: &str = "runtail.flag";
/// How an agent invocation ended.
pub const TERMINATION: &str = "runtail.termination";
/// The cost of a call in US dollars.
pub const COST_USD: &str = "runtail.cost.usd";
/// The user's labels for a run, as a list of texts.
pub const TAGS: &str = "runtail.tags";
/// The tag of a replayed run, which metrics and the sampler's history leave out.
pub const REPLAY_TAG: &str = "runtail.replay";
/// The conversation id, where the convention has no key for it.
pub const CONVERSATION_ID: &str = "runtail.conversation.id";
/// Whether a tool call has the same name and arguments as an earlier one.
pub const TOOL_REPEAT: &str = "runtail.tool.repeat";
/// The first call that a tool call repeats, as 16 hex digits.
pub const TOOL_REPEAT_OF: &str = "runtail.tool.repeat_of";
/// Whether a repeated tool call had the same result as the time before.
pub const TOOL_SAME_RESULT: &str = "runtail.tool.same_result";
/// Names of the tools that a model's reply asks for.
pub const CALLED_TOOLS: &str = "runtail.called.tools";
/// For each of [`CALLED_TOOLS`], the first call that it repeats as 16 hex digits, or an empty text.
pub const CALLED_REPEAT_OF: &str = "runtail.called.repeat_of";
