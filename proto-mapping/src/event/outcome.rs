//! How a run, a model call and a tool call can end.

use serde::{Deserialize, Serialize};

/// Declares an enum whose variants have one spelling in attributes, settings and JSON.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The name used in attributes, settings and JSON.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            /// The inverse of [`as_str`](Self::as_str).
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)+ _ => None }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
pub(super) use named_enum;

named_enum! {
    /// Why a run ended. Variants are ordered from best to worst.
    Termination {
        /// The agent finished its task.
        Completed = "completed",
        /// A person stopped the run, or its future was dropped.
        Aborted = "aborted",
        /// The run's end never came, or it was open at a clean shutdown.
        Incomplete = "incomplete",
        /// The harness stopped the run at its step limit.
        StepCap = "step_cap",
        /// The run returned an error or panicked.
        Error = "error",
        /// The process died during the run.
        Crashed = "crashed",
    }
}

impl Termination {
    /// Whether a run that ends this way has failed. Failed runs are always kept.
    pub const fn is_failure(self) -> bool {
        matches!(self, Self::StepCap | Self::Error | Self::Crashed)
    }
}

named_enum! {
    /// Why the model stopped, whatever the provider calls it.
    FinishReason {
        /// The reply is complete.
        Stop = "stop",
        /// The reply was cut at a token limit.
        Length = "length",
        /// The model asked for tools.
        ToolCall = "tool_call",
        /// The model declined.
        Refusal = "refusal",
        /// The provider's content filter stopped the reply.
        Filter = "filter",
        /// The call failed.
        Error = "error",
        /// Anything else, such as a pause. The provider's own value says what.
        Other = "other",
    }
}

named_enum! {
    /// How a tool call ended.
    ToolOutcome {
        /// The tool returned a result.
        Success = "success",
        /// The tool returned an error or panicked.
        Error = "error",
        /// The call was dropped, denied or skipped before it had a result.
        Cancelled = "cancelled",
    }
}
