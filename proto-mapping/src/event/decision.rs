//! What the harness decided between model calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::outcome::named_enum;

/// A choice that the harness made, and the model did not.
///
/// Decisions are exported whatever the content settings, so keep prompts and results out of them.
/// Reasons and details are redacted unless all content is `full`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// Messages were taken out of the context.
    ContextPruned {
        /// Their indexes in the history before the change.
        removed: Vec<usize>,
        /// The size of the context before, in the unit that the harness budgets in.
        size_before: u64,
        /// The size after.
        size_after: u64,
    },
    /// Messages were replaced by a summary.
    ContextSummarized {
        /// Their indexes in the history before the change.
        removed: Vec<usize>,
        /// The size of the context before, in the unit that the harness budgets in.
        size_before: u64,
        /// The size after.
        size_after: u64,
    },
    /// A model was chosen for the next steps.
    ModelSelected {
        /// The model.
        model: String,
        /// Why.
        reason: String,
    },
    /// The harness gave up on one model for another.
    ModelFallback {
        /// The model given up.
        from: String,
        /// The model used instead.
        to: String,
        /// Why.
        reason: String,
    },
    /// The harness refused to run a tool that the model asked for.
    ToolRejected {
        /// The tool's name.
        tool: String,
        /// Why.
        reason: String,
    },
    /// The harness made the model try again.
    RetryInjected {
        /// Which retry this is, from 1.
        attempt: u32,
        /// Why.
        reason: String,
    },
    /// Anything else.
    Custom {
        /// A short, fixed name.
        name: String,
        /// Details.
        details: BTreeMap<String, String>,
    },
}

named_enum! {
    /// The variant of a [`Decision`], without its details.
    DecisionKind {
        /// [`Decision::ContextPruned`].
        ContextPruned = "context_pruned",
        /// [`Decision::ContextSummarized`].
        ContextSummarized = "context_summarized",
        /// [`Decision::ModelSelected`].
        ModelSelected = "model_selected",
        /// [`Decision::ModelFallback`].
        ModelFallback = "model_fallback",
        /// [`Decision::ToolRejected`].
        ToolRejected = "tool_rejected",
        /// [`Decision::RetryInjected`].
        RetryInjected = "retry_injected",
        /// [`Decision::Custom`].
        Custom = "custom",
    }
}

impl Decision {
    /// The messages at these indexes were taken out, which changed the context's size.
    pub fn context_pruned(
        removed: impl IntoIterator<Item = usize>,
        size_before: u64,
        size_after: u64,
    ) -> Self {
        Self::ContextPruned {
            removed: removed.into_iter().collect(),
            size_before,
            size_after,
        }
    }

    /// The messages at these indexes were replaced by a summary, which changed the context's size.
    pub fn context_summarized(
        removed: impl IntoIterator<Item = usize>,
        size_before: u64,
        size_after: u64,
    ) -> Self {
        Self::ContextSummarized {
            removed: removed.into_iter().collect(),
            size_before,
            size_after,
        }
    }

    /// A model was chosen.
    pub fn model_selected(model: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::ModelSelected {
            model: model.into(),
            reason: reason.into(),
        }
    }

    /// One model was given up for another.
    pub fn model_fallback(
        from: impl Into<String>,
        to: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self::ModelFallback {
            from: from.into(),
            to: to.into(),
            reason: reason.into(),
        }
    }

    /// A tool call was refused.
    pub fn tool_rejected(tool: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::ToolRejected {
            tool: tool.into(),
            reason: reason.into(),
        }
    }

    /// The model was made to try again.
    pub fn retry_injected(attempt: u32, reason: impl Into<String>) -> Self {
        Self::RetryInjected {
            attempt,
            reason: reason.into(),
        }
    }

    /// A decision of the harness's own kind, with details as key and value.
    pub fn custom<'a>(
        name: impl Into<String>,
        details: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let details = details
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        Self::Custom {
            name: name.into(),
            details,
        }
    }

    /// The variant, without its details.
    pub fn kind(&self) -> DecisionKind {
        match self {
            Self::ContextPruned { .. } => DecisionKind::ContextPruned,
            Self::ContextSummarized { .. } => DecisionKind::ContextSummarized,
            Self::ModelSelected { .. } => DecisionKind::ModelSelected,
            Self::ModelFallback { .. } => DecisionKind::ModelFallback,
            Self::ToolRejected { .. } => DecisionKind::ToolRejected,
            Self::RetryInjected { .. } => DecisionKind::RetryInjected,
            Self::Custom { .. } => DecisionKind::Custom,
        }
    }
}
