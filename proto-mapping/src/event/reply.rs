//! What a model call returns.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FinishReason, Message, ToolCall};

/// Token counts of a model call. `None` means that the provider did not say, which is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// All input tokens, cache reads and writes included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<u64>,
    /// All output tokens, reasoning included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<u64>,
    /// The part of `input` that was read from the provider's cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<u64>,
    /// The part of `input` that was written to the provider's cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<u64>,
    /// The part of `output` that was reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<u64>,
}

impl Usage {
    /// `input` includes cache reads and writes; `output` includes reasoning.
    pub const fn new(input: u64, output: u64) -> Self {
        Self {
            input: Some(input),
            output: Some(output),
            cache_read: None,
            cache_write: None,
            reasoning: None,
        }
    }

    /// Says how many of the input tokens were read from the cache.
    #[must_use]
    pub const fn with_cache_read(mut self, tokens: u64) -> Self {
        self.cache_read = Some(tokens);
        self
    }

    /// Says how many of the input tokens were written to the cache.
    #[must_use]
    pub const fn with_cache_write(mut self, tokens: u64) -> Self {
        self.cache_write = Some(tokens);
        self
    }

    /// Says how many of the output tokens were reasoning.
    #[must_use]
    pub const fn with_reasoning(mut self, tokens: u64) -> Self {
        self.reasoning = Some(tokens);
        self
    }

    /// Whether there is neither an input nor an output count.
    pub const fn is_unknown(&self) -> bool {
        self.input.is_none() && self.output.is_none()
    }
}

/// A model's reply, with what the provider said about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// What the model said, ready to be added to the history.
    pub message: Message,
    /// Why the model stopped.
    pub finish_reason: FinishReason,
    /// The provider's own word for why the model stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw_finish_reason: Option<String>,
    /// The model that served the call, which may not be the one requested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The provider's id for the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Token counts.
    #[serde(default)]
    pub usage: Usage,
    /// The cost that the provider reported. It wins over the price table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// Time from the request to the first output of a streamed reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_to_first_token: Option<Duration>,
}

impl Reply {
    /// A reply that finished with a tool call if `message` has one, and otherwise with a stop.
    pub fn new(message: Message) -> Self {
        let finish_reason = match message.tool_calls().next() {
            Some(_) => FinishReason::ToolCall,
            None => FinishReason::Stop,
        };
        Self {
            message,
            finish_reason,
            raw_finish_reason: None,
            model: None,
            id: None,
            usage: Usage::default(),
            cost_usd: None,
            time_to_first_token: None,
        }
    }

    /// Sets why the model stopped, and the provider's own word for it.
    #[must_use]
    pub fn with_finish_reason(mut self, reason: FinishReason, raw: impl Into<String>) -> Self {
        self.finish_reason = reason;
        self.raw_finish_reason = Some(raw.into());
        self
    }

    /// Sets the model that served the call.
    #[must_use]
    pub fn with_model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Sets the provider's id for the reply.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Sets the token counts.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = usage;
        self
    }

    /// Sets the cost that the provider reported.
    #[must_use]
    pub fn with_cost_usd(mut self, cost: f64) -> Self {
        self.cost_usd = Some(cost);
        self
    }

    /// Sets the time to the first token, for a caller that measured it.
    #[must_use]
    pub fn with_time_to_first_token(mut self, time: Duration) -> Self {
        self.time_to_first_token = Some(time);
        self
    }

    /// The reply's text.
    pub fn text(&self) -> Cow<'_, str> {
        self.message.text()
    }

    /// The tools that the model asks for.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.message.tool_calls()
    }

    /// Whether the model asks for no tool.
    pub fn is_final(&self) -> bool {
        self.tool_calls().next().is_none()
    }
}
