//! Facts while they are being read: the best value of each so far, and what follows from them.

use std::borrow::Cow;
use std::time::Duration;

use super::Reader;
use super::table::Source;
use super::value::{Found, boolean, count, number, spelled, unqualified};
use crate::content::UNKNOWN_FINISH;
use crate::fact::Fact;
use crate::{
    CalledTool, DecisionKind, Facts, FinishReason, Occurrence, SpanRole, Termination, ToolOutcome,
    ValueSource,
};

type Text<'a> = Option<Cow<'a, str>>;

pub(super) struct Draft<'d, 'a> {
    reader: &'d Reader,
    pub(super) facts: &'d mut Facts<'a>,
    ranks: [u32; Fact::COUNT],
    model: Text<'a>,
    finish_word: Text<'a>,
    exception_type: Text<'a>,
    exception_message: Text<'a>,
    total_tokens: Option<u64>,
    uncached_tokens: Option<u64>,
    input_is_exclusive: bool,
    output_is_exclusive: bool,
    is_repeat: Option<bool>,
    repeat_of: Option<u64>,
    called_tools: Vec<Cow<'a, str>>,
    called_repeat_of: Vec<Cow<'a, str>>,
}

impl<'d, 'a> Draft<'d, 'a> {
    #[inline]
    pub(super) fn new(reader: &'d Reader, facts: &'d mut Facts<'a>) -> Self {
        Self {
            reader,
            facts,
            ranks: [u32::MAX; Fact::COUNT],
            model: None,
            finish_word: None,
            exception_type: None,
            exception_message: None,
            total_tokens: None,
            uncached_tokens: None,
            input_is_exclusive: false,
            output_is_exclusive: false,
            is_repeat: None,
            repeat_of: None,
            called_tools: Vec::new(),
            called_repeat_of: Vec::new(),
        }
    }

    /// An equal rank is a duplicate key, of which the last counts.
    #[inline]
    pub(super) fn wants(&self, source: &Source) -> bool {
        source.rank <= self.ranks[source.fact as usize]
    }

    #[inline(always)]
    pub(super) fn offer<V: ValueSource<'a>>(&mut self, source: &Source, found: Found<'a, V>) {
        if self.wants(source) && self.set(source, found).is_some() {
            self.ranks[source.fact as usize] = source.rank;
        }
    }

    /// Gives `None` if the value is absent or unusable, which leaves the fact as it was.
    #[inline(always)]
    fn set<V: ValueSource<'a>>(&mut self, source: &Source, found: Found<'a, V>) -> Option<()> {
        let (reader, facts) = (self.reader, &mut *self.facts);
        let is_present = |text: &Cow<str>| !text.is_empty() && !reader.is_placeholder(text);
        let text = |found: Found<'a, V>| found.text().filter(is_present);
        match source.fact {
            Fact::Agent => facts.agent = Some(text(found)?),
            Fact::Provider => facts.provider = Some(reader.provider(text(found)?)),
            Fact::RequestModel => facts.request_model = Some(text(found)?),
            Fact::Step => facts.step = Some(count(found.scalar())?.try_into().ok()?),
            Fact::ToolsOffered => facts.tools_offered = found.texts(),
            Fact::ContextMessages => facts.context_messages = Some(count(found.scalar())?),
            Fact::ContextBytes => facts.context_bytes = Some(count(found.scalar())?),
            Fact::ToolName => facts.tool.name = text(found)?,
            Fact::ToolCallId => facts.tool_call_id = Some(text(found)?),
            Fact::ConversationId => facts.conversation_id = Some(text(found)?),
            Fact::ResponseModel => facts.response_model = Some(text(found)?),
            Fact::Model => self.model = Some(text(found)?),
            Fact::ResponseId => facts.response_id = Some(text(found)?),
            Fact::InputTokens => {
                facts.usage.input = Some(count(found.scalar())?);
                self.input_is_exclusive = source.rule.exclusive;
            }
            Fact::OutputTokens => {
                facts.usage.output = Some(count(found.scalar())?);
                self.output_is_exclusive = source.rule.exclusive;
            }
            Fact::TotalTokens => self.total_tokens = Some(count(found.scalar())?),
            Fact::UncachedTokens => self.uncached_tokens = Some(count(found.scalar())?),
            Fact::CacheReadTokens => facts.usage.cache_read = Some(count(found.scalar())?),
            Fact::CacheWriteTokens => facts.usage.cache_write = Some(count(found.scalar())?),
            Fact::ReasoningTokens => facts.usage.reasoning = Some(count(found.scalar())?),
            Fact::CostUsd => facts.cost_usd = Some(number(found.scalar())?),
            Fact::FinishReason => {
                // Of several choices, one that did not simply stop says the most.
                let mut chosen = None;
                found.for_each_text(|word| {
                    if is_present(&word)
                        && word != UNKNOWN_FINISH
                        && matches!(chosen, None | Some((FinishReason::Stop, _)))
                    {
                        chosen = Some((reader.finish_reason(&word), word));
                    }
                });
                let (reason, word) = chosen?;
                (facts.finish_reason, self.finish_word) = (Some(reason), Some(word));
            }
            Fact::RawFinishReason => facts.raw_finish_reason = Some(text(found)?),
            Fact::TimeToFirstToken => {
                let nanos = number(found.scalar())? * source.rule.unit.unwrap_or_default().nanos();
                facts.time_to_first_token = Some(Duration::from_nanos(nanos.round() as u64));
            }
            Fact::ToolOutcome => {
                facts.tool_outcome = Some(spelled(&reader.tool_outcomes, &text(found)?)?)
            }
            Fact::Tags => facts.tags = found.texts(),
            Fact::Termination => facts.termination = Some(Termination::from_name(&text(found)?)?),
            Fact::Resolved => facts.resolved = Some(boolean(found.scalar())?),
            Fact::Flag => {
                facts.flag = match boolean(found.scalar()) {
                    Some(is_set) => is_set.then_some("flagged".into()),
                    None => Some(text(found)?),
                };
            }
            Fact::ErrorType => facts.error_type = Some(text(found)?),
            Fact::ExceptionType => self.exception_type = Some(text(found)?),
            Fact::ExceptionMessage => self.exception_message = Some(text(found)?),
            Fact::Decision => facts
                .decisions
                .push(DecisionKind::from_name(&text(found)?)?),
            Fact::Repeat => self.is_repeat = Some(boolean(found.scalar())?),
            Fact::RepeatOf => self.repeat_of = Some(u64::from_str_radix(&text(found)?, 16).ok()?),
            Fact::SameResult => facts.same_result = Some(boolean(found.scalar())?),
            Fact::CalledTools => self.called_tools = found.texts(),
            Fact::CalledRepeatOf => self.called_repeat_of = found.texts(),
            Fact::Input
            | Fact::Output
            | Fact::Instructions
            | Fact::Tools
            | Fact::Arguments
            | Fact::Result => {}
        }
        Some(())
    }

    /// `error` is the span's status message, if its status is Error.
    #[inline]
    pub(super) fn finish(mut self, error: Option<&'a str>) {
        self.include_all_tokens();
        self.settle_outcome(error);
        self.settle_repeats();
        let facts = self.facts;
        if facts.response_model.is_none() && self.model != facts.request_model {
            facts.response_model = self.model;
        }
        if facts.raw_finish_reason.is_none() {
            facts.raw_finish_reason = self.finish_word;
        }
    }

    /// Some providers count cached input and reasoning apart, and instrumentations pass that on. It
    /// shows where a part exceeds its whole, the input equals its uncached share, or the stated total
    /// only adds up with the part.
    fn include_all_tokens(&mut self) {
        let usage = &mut self.facts.usage;
        let sum = |counts: &[Option<u64>]| {
            counts
                .iter()
                .flatten()
                .fold(0u64, |a, b| a.saturating_add(*b))
        };
        let (cached, reasoning) = (
            sum(&[usage.cache_read, usage.cache_write]),
            sum(&[usage.reasoning]),
        );
        let gap = self
            .total_tokens
            .and_then(|total| total.checked_sub(sum(&[usage.input, usage.output])));
        let both = gap == Some(cached.saturating_add(reasoning));
        let reasoning_is_apart = self.output_is_exclusive || both || gap == Some(reasoning);
        let cache_is_apart = self.input_is_exclusive
            || self.uncached_tokens == usage.input
            || both
            || (gap == Some(cached) && cached != reasoning);
        for (whole, part, is_apart) in [
            (&mut usage.input, cached, cache_is_apart),
            (&mut usage.output, reasoning, reasoning_is_apart),
        ] {
            if let Some(whole) = whole
                && (is_apart || part > *whole)
            {
                *whole = whole.saturating_add(part);
            }
        }
    }

    fn settle_outcome(&mut self, error: Option<&'a str>) {
        let facts = &mut *self.facts;
        if facts.role != SpanRole::Tool {
            facts.tool_outcome = None;
        }
        let is_excused = facts.termination.is_some_and(|it| !it.is_failure())
            || facts.tool_outcome == Some(ToolOutcome::Cancelled);
        facts.failed |= (facts.error_type.is_some() && !is_excused)
            || facts.tool_outcome == Some(ToolOutcome::Error)
            || (facts.role == SpanRole::Model && facts.finish_reason == Some(FinishReason::Error));
        let mut implied = None;
        if facts.failed {
            let types = [&facts.error_type, &self.exception_type]
                .into_iter()
                .flatten();
            implied = types
                .filter_map(|it| spelled(&self.reader.terminations, unqualified(it)))
                .next();
            facts.termination = facts.termination.or(implied);
            facts.error_type = facts.error_type.take().or(self.exception_type.take());
        }
        if facts.role == SpanRole::Tool {
            facts.tool_outcome = Some(match (facts.tool_outcome, facts.failed) {
                (Some(ToolOutcome::Cancelled), _) => ToolOutcome::Cancelled,
                (None, true) if implied == Some(Termination::Aborted) => ToolOutcome::Cancelled,
                (_, true) => ToolOutcome::Error,
                (_, false) => ToolOutcome::Success,
            });
            if facts.failed && facts.tool_result.is_none() {
                let status = error.filter(|text| !text.is_empty()).map(Cow::Borrowed);
                facts.tool_result = self.exception_message.take().or(status);
            }
        }
    }

    fn settle_repeats(&mut self) {
        self.facts.tool.occurrence = match (self.is_repeat, self.repeat_of) {
            (_, Some(first)) => Some(Occurrence::RepeatOf(first)),
            (Some(false), None) => Some(Occurrence::First),
            _ => None,
        };
        if self.called_tools.is_empty() {
            return;
        }
        let mut from_content = std::mem::take(&mut self.facts.called).into_iter();
        let mut stamps = self.called_repeat_of.iter();
        let called = self.called_tools.drain(..).map(|name| CalledTool {
            arguments: from_content
                .next()
                .filter(|call| call.name == name)
                .and_then(|call| call.arguments),
            occurrence: stamps.next().map(|stamp| {
                u64::from_str_radix(stamp, 16).map_or(Occurrence::First, Occurrence::RepeatOf)
            }),
            name,
        });
        self.facts.called = called.collect();
    }
}

impl Reader {
    /// SDKs add the API to the provider's name, as in `openai.chat`.
    #[inline]
    fn provider<'a>(&self, name: Cow<'a, str>) -> Cow<'a, str> {
        if let Some(known) = self.providers.get(&*name) {
            return Cow::Borrowed(known);
        }
        let stems = std::iter::successors(Some(&*name), |stem| Some(stem.rsplit_once('.')?.0));
        let known = stems
            .take(4)
            .find_map(|stem| spelled(&self.providers, stem));
        known.map_or(name, Cow::Borrowed)
    }

    #[inline]
    fn finish_reason(&self, word: &str) -> FinishReason {
        let known = FinishReason::from_name(word)
            .or_else(|| spelled(&self.finish_reasons, unqualified(word)));
        known.unwrap_or(FinishReason::Other)
    }
}
