//! The names by which mapping files refer to what a span says.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;

use crate::{Facts, SpanRole};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fact {
    Agent,
    Provider,
    RequestModel,
    Step,
    ToolsOffered,
    ContextMessages,
    ContextBytes,
    ToolName,
    ToolCallId,
    ConversationId,

    ResponseModel,
    /// The served model if known, else the requested one.
    Model,
    ResponseId,
    InputTokens,
    OutputTokens,
    TotalTokens,
    CacheReadTokens,
    CacheWriteTokens,
    ReasoningTokens,
    CostUsd,
    FinishReason,
    RawFinishReason,
    TimeToFirstToken,
    ToolOutcome,
    Tags,
    Termination,
    Resolved,
    Flag,
    ErrorType,

    Input,
    Output,
    Tools,
    Arguments,
    Result,

    Instructions,
    /// Input that was neither read from a cache nor written to one.
    UncachedTokens,
    ExceptionType,
    ExceptionMessage,
    Decision,
    Repeat,
    RepeatOf,
    SameResult,
    CalledTools,
    CalledRepeatOf,
}

/// The value of a fact.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Datum<'a> {
    Text(&'a str),
    /// A variant of one of our enums.
    Name(&'static str),
    Texts(&'a [Cow<'a, str>]),
    Count(u64),
    Number(f64),
    Bool(bool),
    Time(Duration),
}

impl Fact {
    pub(crate) const COUNT: usize = Self::CalledRepeatOf as usize + 1;

    pub(crate) fn is_known_at_start(self, role: SpanRole) -> bool {
        self < Self::ConversationId || (self == Self::ConversationId && role != SpanRole::Agent)
    }

    /// Whether a program has only a few values of it.
    #[inline]
    pub(crate) fn recurs(self) -> bool {
        use Fact::{
            Agent, Model, Provider, RawFinishReason, RequestModel, ResponseModel, ToolName,
            ToolsOffered,
        };
        matches!(
            self,
            Agent
                | Provider
                | RequestModel
                | ResponseModel
                | Model
                | ToolName
                | ToolsOffered
                | RawFinishReason
        )
    }

    pub(crate) fn is_content(self) -> bool {
        (Self::Input..=Self::Instructions).contains(&self)
    }

    pub(crate) fn is_writable(self) -> bool {
        self < Self::Instructions
    }

    #[inline(always)]
    pub(crate) fn of<'a>(self, facts: &'a Facts) -> Option<Datum<'a>> {
        let text = |text: &'a Option<Cow<str>>| text.as_deref().map(Datum::Text);
        let texts = |texts: &'a [Cow<str>]| (!texts.is_empty()).then_some(Datum::Texts(texts));
        let usage = &facts.usage;
        match self {
            Self::Agent => text(&facts.agent),
            Self::Provider => text(&facts.provider),
            Self::RequestModel => text(&facts.request_model),
            Self::Step => facts.step.map(|step| Datum::Count(step.into())),
            Self::ToolsOffered => texts(&facts.tools_offered),
            Self::ContextMessages => facts.context_messages.map(Datum::Count),
            Self::ContextBytes => facts.context_bytes.map(Datum::Count),
            Self::ToolName => (!facts.tool.name.is_empty()).then(|| Datum::Text(&facts.tool.name)),
            Self::ToolCallId => text(&facts.tool_call_id),
            Self::ConversationId => text(&facts.conversation_id),
            Self::ResponseModel => text(&facts.response_model),
            Self::Model => text(&facts.response_model).or(text(&facts.request_model)),
            Self::ResponseId => text(&facts.response_id),
            Self::InputTokens => usage.input.map(Datum::Count),
            Self::OutputTokens => usage.output.map(Datum::Count),
            Self::TotalTokens => Some(Datum::Count(usage.input?.saturating_add(usage.output?))),
            Self::CacheReadTokens => usage.cache_read.map(Datum::Count),
            Self::CacheWriteTokens => usage.cache_write.map(Datum::Count),
            Self::ReasoningTokens => usage.reasoning.map(Datum::Count),
            Self::CostUsd => facts.cost_usd.map(Datum::Number),
            Self::FinishReason => facts.finish_reason.map(|it| Datum::Name(it.as_str())),
            Self::RawFinishReason => text(&facts.raw_finish_reason),
            Self::TimeToFirstToken => facts.time_to_first_token.map(Datum::Time),
            Self::ToolOutcome => facts.tool_outcome.map(|it| Datum::Name(it.as_str())),
            Self::Tags => texts(&facts.tags),
            Self::Termination => facts.termination.map(|it| Datum::Name(it.as_str())),
            Self::Resolved => facts.resolved.map(Datum::Bool),
            Self::Flag => match facts.flag.as_deref()? {
                "" | "false" => Some(Datum::Bool(true)),
                reason => Some(Datum::Text(reason)),
            },
            Self::ErrorType => text(&facts.error_type),
            _ => None,
        }
    }
}
