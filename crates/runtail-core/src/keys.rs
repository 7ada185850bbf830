//! The attributes that the engine writes. Those that describe agent events belong to the mapping.

/// The causes for which a run was kept.
pub const KEEP_REASONS: &str = "runtail.keep.reasons";
/// The same in words, one for each cause.
pub const KEEP_DETAILS: &str = "runtail.keep.details";
/// In a dry run, `keep` or `drop`.
pub const KEEP_VERDICT: &str = "runtail.keep.verdict";
/// 0 on a run that was brought back after its drop, and so stands for no other.
pub const WEIGHT: &str = "runtail.weight";
/// How many of a run's spans were given up or could not be read back.
pub const SPANS_LOST: &str = "runtail.spans_lost";
/// True on a stand-in for a span that never ended.
pub const UNFINISHED: &str = "runtail.unfinished";
/// What became of a span's content: `removed`, `redacted` or `partial`.
pub const CONTENT: &str = "runtail.content";
/// The name under which the content store has a span's content.
pub const CONTENT_REF: &str = "runtail.content_ref";
/// `removed` on a span whose error text could quote a tool's arguments.
pub const ERROR_TEXT: &str = "runtail.error_text";
/// The score that came with a flag.
pub const FLAG_SCORE: &str = "runtail.flag.score";
/// The comment that came with a flag.
pub const FLAG_COMMENT: &str = "runtail.flag.comment";
/// The name of the span that carries a verdict or a flag when the run's own span has left.
pub const VERDICT_SPAN: &str = "runtail.verdict";

/// A run's totals, under keys of their own so that no back end adds them to its calls' counts.
#[allow(missing_docs)]
pub mod total {
    pub const TERMINATION: &str = "runtail.total.termination";
    pub const MODEL_CALLS: &str = "runtail.total.model_calls";
    pub const TOOL_CALLS: &str = "runtail.total.tool_calls";
    pub const TOOL_ERRORS: &str = "runtail.total.tool_errors";
    pub const REPEATED_CALLS: &str = "runtail.total.repeated_calls";
    pub const INPUT_TOKENS: &str = "runtail.total.input_tokens";
    pub const OUTPUT_TOKENS: &str = "runtail.total.output_tokens";
    pub const CACHE_READ_TOKENS: &str = "runtail.total.cache_read_tokens";
    pub const CACHE_WRITE_TOKENS: &str = "runtail.total.cache_write_tokens";
    pub const REASONING_TOKENS: &str = "runtail.total.reasoning_tokens";
    pub const COST_USD: &str = "runtail.total.cost_usd";
    pub const UNCERTAIN: &str = "runtail.total.uncertain";
}
