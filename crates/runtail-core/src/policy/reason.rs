//! Why a run is kept.

use std::fmt;

/// One reason to keep a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// The rule that applied.
    pub cause: Cause,
    /// What it found, in words that a person can act on.
    pub detail: String,
}

impl Reason {
    /// A reason with its explanation.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self {
            cause,
            detail: detail.into(),
        }
    }

    pub(crate) fn request_failed() -> Self {
        Self::new(
            Cause::RequestFailed,
            "a request in this trace ended in an error",
        )
    }

    /// The reason that a span's flag attribute gives, worded as a run's summary has it.
    pub(crate) fn flagged(why: &str) -> Self {
        const MAX_LEN: usize = 256;
        let why = &why[..why.floor_char_boundary(MAX_LEN)];
        Self::new(Cause::Flagged, if why.is_empty() { "flagged" } else { why })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause.as_str(), self.detail)
    }
}

macro_rules! causes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)+) => {
        /// The rule behind a [`Reason`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Cause { $($(#[$doc])* $variant,)+ }

        impl Cause {
            /// Every cause.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The name in `runtail.keep.reasons`.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }
    };
}

causes! {
    /// The run ended in an error, at its step cap, or in a crash.
    Failed = "failed",
    /// Someone asked for the run to be kept.
    Flagged = "flagged",
    /// The agent did not fail, but a request in its trace did.
    RequestFailed = "request_failed",
    /// A span failed after the run's end.
    LateError = "late_error",
    /// The task was not resolved.
    Unresolved = "unresolved",
    /// A person stopped the run, or it was cancelled.
    Aborted = "aborted",
    /// The run's end never came.
    Incomplete = "incomplete",
    /// A reply was cut at a token limit.
    Truncated = "truncated",
    /// The model declined a request.
    Refused = "refused",
    /// A content filter stopped a reply.
    Filtered = "filtered",
    /// The same call gave the same result three times in a row.
    Loop = "loop",
    /// The run passed `steps_over`.
    StepsOver = "steps_over",
    /// The run passed `duration_over`, or stayed open for a day.
    DurationOver = "duration_over",
    /// The run passed `cost_usd_over`.
    CostOver = "cost_usd_over",
    /// The run passed `tokens_over`.
    TokensOver = "tokens_over",
    /// The run passed `repeats_over`.
    RepeatsOver = "repeats_over",
    /// The run has a tag listed in `keep.tags`.
    Tag = "tag",
    /// A span has an attribute listed in `keep.attributes`.
    Attribute = "attribute",
    /// The user's closure asked for the run.
    Rule = "rule",
    /// Memory ran short, so the run was exported before it could be judged.
    Overload = "overload",
    /// An earlier run in the same trace was kept.
    SameTrace = "same_trace",
    /// The run is unusual for its agent.
    Suspicious = "suspicious",
    /// The run is among its agent's first.
    Warmup = "warmup",
    /// The run was picked by its trace id.
    Baseline = "baseline",
}
