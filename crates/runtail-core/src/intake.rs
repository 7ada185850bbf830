//! Everything that is done to a span before the sampler's lock is taken: it is read, priced, and put
//! under the content rule.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use runtail_mapping::{
    Content, Facts, Mapping, Message, Part, Role, Scalar, SpanRole, SpanSource, ValueSource, keys,
};

use crate::content::{self, ContentRule, CustomFinder, RedactorError};
use crate::cost::Prices;
use crate::otlp::{Origin, SpanView, SpanWriter, ValueView};
use crate::parcel::Conversation;
use crate::settings::{ContentLevel, Settings};
use crate::summary::{Reader, Reading, SpanHead};
use crate::translate::translate;

/// Prepares spans for the [`Sampler`](crate::sampler::Sampler). Any number of threads can share one.
#[derive(Debug)]
pub struct Intake {
    /// Reads and prices.
    pub reader: Reader,
    /// Says what content may leave.
    pub rule: ContentRule,
    translate: bool,
    keep_attributes: BTreeMap<String, Vec<String>>,
}

/// A finished span, ready for the sampler.
pub struct Arrival<'a> {
    pub(crate) reading: Reading<'a>,
    pub(crate) origin: &'a Arc<Origin>,
    pub(crate) name: &'a str,
    pub(crate) trace_state: &'a str,
    pub(crate) bytes: Cow<'a, [u8]>,
    /// The span with its error text as it came, for a trace that turns out to have no agent.
    pub(crate) unscrubbed: Option<Cow<'a, [u8]>>,
    pub(crate) has_error_text: bool,
    pub(crate) has_content: bool,
    /// The attribute, as `key = value`, for which its run is to be kept.
    pub(crate) matched: Option<String>,
    pub(crate) conversation: Option<Conversation<'a>>,
    /// Messages of the conversation as they may be exported, sorted by the digest of the original.
    /// `None` if all may go unchanged.
    pub(crate) exportable: Option<Vec<(u128, Message)>>,
    /// What the rule does to content that it adds to a recorded span.
    mark: Option<&'static str>,
    /// Whether the rule took content out of it.
    pub content_removed: bool,
}

/// A span from runtail's own recording API.
pub struct Recorded<'a> {
    /// Its place.
    pub head: SpanHead,
    /// Its name.
    pub name: &'a str,
    /// Its W3C `tracestate`.
    pub trace_state: &'a str,
    /// The facts that it was written from, with any tool's arguments and result.
    pub facts: &'a Facts<'a>,
    /// Its messages.
    pub conversation: Conversation<'a>,
    /// Whether it says no more than `facts`, so that it need not be read.
    pub says_only_facts: bool,
}

impl Intake {
    /// An intake for these settings. `mapping` is the one that they name.
    pub fn new(
        settings: &Settings,
        mapping: Mapping,
        redaction: Option<CustomFinder>,
    ) -> Result<Self, RedactorError> {
        Ok(Self {
            reader: Reader {
                mapping,
                prices: Prices::new(settings.prices.clone()),
            },
            rule: ContentRule::new(
                &settings.content,
                redaction,
                settings.limits.memory as usize / 32,
            )?,
            translate: settings.translate,
            keep_attributes: settings.keep.attributes.clone(),
        })
    }

    /// Prepares a span and hands it to `take`.
    pub fn take<T>(
        &self,
        span: &SpanView<'_>,
        origin: &Arc<Origin>,
        take: impl FnOnce(&mut Arrival<'_>) -> T,
    ) -> T {
        let facts = self.reader.mapping.read(span);
        let mut arrival = self.prepare(span, origin, &facts);
        if self.translate && facts.role != SpanRole::Other {
            arrival.change(|span| {
                let mut out = Vec::new();
                translate(
                    &self.reader.mapping,
                    span,
                    &self.reader.mapping.read(span),
                    &mut out,
                );
                Some(out)
            });
        }
        take(&mut arrival)
    }

    /// Prepares a recorded span, encoded in `bytes`, and hands it to `take`.
    #[inline]
    pub fn take_recorded<T>(
        &self,
        bytes: &[u8],
        span: &Recorded<'_>,
        origin: &Arc<Origin>,
        take: impl FnOnce(&mut Arrival<'_>) -> T,
    ) -> T {
        let given = span.facts;
        let view = (!span.says_only_facts || !self.keep_attributes.is_empty())
            .then(|| SpanView::parse(bytes).ok())
            .flatten();
        let (read, result);
        let mut arrival = match &view {
            None => Arrival::new(
                self.reader.read_known(span.head, origin, given),
                origin,
                span.name,
                span.trace_state,
                bytes,
            ),
            Some(view) => {
                let Facts {
                    tool,
                    tool_result,
                    called,
                    ..
                } = given.clone();
                let mut facts = self.reader.mapping.read(view);
                // The SDK's limits may have cut attributes that the run's verdict depends on.
                if view.dropped_attributes > 0 {
                    facts = Facts {
                        has_content: facts.has_content,
                        ..given.clone()
                    };
                }
                read = Facts {
                    tool,
                    tool_result,
                    called,
                    last_tool_result: given.last_tool_result,
                    ..facts
                };
                self.prepare(view, origin, &read)
            }
        };
        let is_marked = view.is_some() && arrival.facts().has_content;
        if given.role == SpanRole::Tool {
            if self.rule.tools != ContentLevel::Off {
                result = self.result_as_message(given);
                self.add_tool_content(&mut arrival, given, result.is_none());
                if result.is_some() {
                    arrival.conversation = Some(Conversation {
                        result: result.as_ref(),
                        ..Conversation::default()
                    });
                    arrival.exportable = (self.rule.tools != ContentLevel::Full).then(Vec::new);
                }
                arrival.mark = self.rule.mark(given.role).filter(|_| !is_marked);
            }
        } else if self.rule.messages != ContentLevel::Off
            && span.conversation.messages().next().is_some()
        {
            arrival.conversation = Some(span.conversation);
            arrival.exportable = (self.rule.mixed() != ContentLevel::Full).then(Vec::new);
            arrival.has_content = true;
            arrival.mark = self.rule.mark(given.role).filter(|_| !is_marked);
        }
        take(&mut arrival)
    }

    /// Where one level covers both, a long result is held and redacted once for its span and the history.
    fn result_as_message(&self, facts: &Facts<'_>) -> Option<Message> {
        const LONG: usize = 128;
        let is_shared = !facts.failed && self.rule.messages == self.rule.tools;
        let result = facts
            .tool_result
            .as_deref()
            .filter(|result| is_shared && result.len() >= LONG)?;
        let part = Part::ToolResult {
            id: facts.tool_call_id.as_deref().map(Into::into),
            result: result.into(),
        };
        Some(Message::new(Role::Tool, vec![part]))
    }

    fn add_tool_content(&self, arrival: &mut Arrival<'_>, facts: &Facts<'_>, with_result: bool) {
        let exportable =
            |text: Option<&str>| Some(self.rule.text(self.rule.tools, text?)?.into_owned());
        let content = Content {
            arguments: exportable(facts.tool.arguments.as_deref()),
            result: exportable(
                facts
                    .tool_result
                    .as_deref()
                    .filter(|_| with_result && !facts.failed),
            ),
            ..Content::default()
        };
        let mut attributes = Vec::new();
        self.reader
            .mapping
            .write_content(SpanRole::Tool, &content, &mut attributes);
        let len = [&content.arguments, &content.result]
            .into_iter()
            .flatten()
            .map(String::len)
            .sum::<usize>();
        let mut bytes = Vec::with_capacity(arrival.bytes.len() + len + 128);
        bytes.extend_from_slice(&arrival.bytes);
        SpanWriter(&mut bytes).attributes(&attributes);
        (arrival.bytes, arrival.has_content) = (bytes.into(), true);
    }

    fn prepare<'a>(
        &self,
        span: &SpanView<'a>,
        origin: &'a Arc<Origin>,
        facts: &'a Facts<'a>,
    ) -> Arrival<'a> {
        let reading = self.reader.read(span, origin, facts);
        let mut arrival =
            Arrival::new(reading, origin, span.name(), span.trace_state(), span.bytes);
        arrival.matched = self.matching_attribute(span);
        if facts.has_content {
            let level = if facts.role == SpanRole::Tool {
                self.rule.tools
            } else {
                self.rule.messages
            };
            arrival.has_content = level != ContentLevel::Off;
            arrival.content_removed = !arrival.has_content;
            arrival.change(|_| self.rule.apply(&self.reader.mapping, span, facts));
        }
        let may_have_error_text = facts.failed || span.has_events() || facts.role == SpanRole::Tool;
        if may_have_error_text && content::has_error_text(span) {
            arrival.has_error_text = true;
            arrival.has_content |= self.rule.tools != ContentLevel::Off;
            let before = arrival.change(|span| self.rule.apply_to_errors(span, facts.role));
            arrival.unscrubbed = before.filter(|_| !facts.role.makes_run());
        }
        arrival
    }

    fn matching_attribute(&self, span: &SpanView<'_>) -> Option<String> {
        fn is(value: ValueView<'_>, wanted: &str) -> bool {
            match value.scalar() {
                Scalar::Str(text) => text == wanted,
                Scalar::Bool(flag) => wanted.parse() == Ok(flag),
                Scalar::Int(int) => wanted.parse() == Ok(int),
                Scalar::Double(double) => wanted.parse() == Ok(double),
                _ => false,
            }
        }
        self.keep_attributes.iter().find_map(|(key, values)| {
            let found = span.get(key)?;
            let wanted = values
                .iter()
                .find(|wanted| is(found, wanted) || found.items().any(|item| is(item, wanted)))?;
            Some(format!("{key} = {wanted}"))
        })
    }

    /// Puts under the rule the messages that the sampler asked for.
    pub fn clean_messages(&self, arrival: &mut Arrival<'_>, wanted: Vec<Message>) {
        let exportable = arrival.exportable.get_or_insert_default();
        exportable.extend(
            wanted
                .iter()
                .map(|message| (message.digest(), self.rule.message(message))),
        );
        exportable.sort_unstable_by_key(|(digest, _)| *digest);
    }
}

impl<'a> Arrival<'a> {
    #[inline]
    fn new(
        reading: Reading<'a>,
        origin: &'a Arc<Origin>,
        name: &'a str,
        trace_state: &'a str,
        bytes: &'a [u8],
    ) -> Self {
        Self {
            reading,
            origin,
            name,
            trace_state,
            bytes: bytes.into(),
            unscrubbed: None,
            has_error_text: false,
            has_content: false,
            matched: None,
            conversation: None,
            exportable: None,
            mark: None,
            content_removed: false,
        }
    }

    /// What the span says.
    pub fn facts(&self) -> &Facts<'a> {
        self.reading.facts
    }

    /// What the span was priced at, or says that it cost.
    pub fn cost_usd(&self) -> Option<f64> {
        self.facts().cost_usd.or(self.reading.price)
    }

    /// Replaces the span if `change` gives a new one, and gives back the old.
    fn change(
        &mut self,
        change: impl FnOnce(&SpanView<'_>) -> Option<Vec<u8>>,
    ) -> Option<Cow<'a, [u8]>> {
        let changed = change(&SpanView::parse(&self.bytes).ok()?)?;
        Some(std::mem::replace(&mut self.bytes, changed.into()))
    }

    /// Appends the price, for a span that states no cost, and what became of its content.
    #[inline]
    pub(crate) fn stamp(&self, span: &mut SpanWriter<'_>) {
        if let Some(mark) = self.mark {
            span.text(crate::keys::CONTENT, mark);
        }
        if let Some(usd) = self
            .reading
            .price
            .filter(|_| self.facts().role == SpanRole::Model)
        {
            span.value(keys::COST_USD, usd);
        }
    }

    /// A message as it may be exported, if that is known yet.
    pub(crate) fn exportable<'m>(&'m self, message: &'m Message) -> Option<&'m Message> {
        let Some(exportable) = &self.exportable else {
            return Some(message);
        };
        let index = exportable
            .binary_search_by_key(&message.digest(), |(digest, _)| *digest)
            .ok()?;
        Some(&exportable[index].1)
    }
}
