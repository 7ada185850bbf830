//! The content rule: what may leave the process, for every span whoever wrote it.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};

use runtail_mapping::{
    Content, Decision, Facts, Mapping, Media, Message, Part, Role, SpanRole, ToolCall,
    ToolDefinition,
};

use super::rewrite::{self, Treatment};
use super::{CustomFinder, Redactor, RedactorError};
use crate::keys;
use crate::otlp::{SpanView, SpanWriter};
use crate::recent::Recent;
use crate::settings::ContentLevel::{self, Full, Off, Redacted};
use crate::settings::{ContentRuns, ContentSettings};

/// What stands for a tool's arguments or result in a message when only messages are exported.
const REMOVED: &str = "[removed]";

// What `keys::CONTENT` can say.
pub(crate) const REMOVED_MARK: &str = "removed";
const REDACTED_MARK: &str = "redacted";
const PARTIAL_MARK: &str = "partial";

/// The content settings, ready to apply.
pub struct ContentRule {
    /// The level for prompts, replies and tool definitions.
    pub messages: ContentLevel,
    /// The level for tool arguments, results and error text.
    pub tools: ContentLevel,
    /// Which kept runs go out with their content.
    pub runs: ContentRuns,
    /// Finds and replaces secrets.
    pub redactor: Redactor,
    /// What became of recent messages, by digest; `None` if nothing changed. System prompts recur in
    /// every run, and a streaming run stores its history afresh for each parcel.
    cleaned: Mutex<Recent<u128, Option<Message>>>,
}

impl ContentRule {
    /// Checks the user's patterns. The rule takes up at most about `memory` bytes.
    pub fn new(
        settings: &ContentSettings,
        custom: Option<CustomFinder>,
        memory: usize,
    ) -> Result<Self, RedactorError> {
        let random = || {
            format!(
                "{:x?}",
                [0, 1, 2, 3].map(|word| RandomState::new().hash_one(word))
            )
        };
        let key = Redactor::key_from(&settings.redaction_key.clone().unwrap_or_else(random));
        Ok(Self {
            messages: settings.messages,
            tools: settings.tools,
            runs: settings.runs,
            redactor: Redactor::new(key, &settings.redact, custom)?,
            cleaned: Mutex::new(Recent::within(memory)),
        })
    }

    /// The level for text that can quote both messages and tools.
    #[inline]
    pub fn mixed(&self) -> ContentLevel {
        self.messages.min(self.tools)
    }

    fn treatment(&self, level: ContentLevel) -> Treatment<'_> {
        match level {
            Off => Treatment::Remove,
            Redacted => Treatment::Redact(&self.redactor),
            Full => Treatment::Keep,
        }
    }

    /// Text at a level, or nothing if the level is off.
    pub fn text<'a>(&self, level: ContentLevel, text: &'a str) -> Option<Cow<'a, str>> {
        self.treatment(level).text(text)
    }

    /// Free text that is exported whatever the settings, such as a flag's comment. It is redacted unless
    /// all content is `full`.
    pub fn remark<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mixed() {
            Full => text.into(),
            _ => self.redactor.redact(text),
        }
    }

    /// A decision with its reason or details treated as [remarks](Self::remark).
    pub fn decision(&self, mut decision: Decision) -> Decision {
        let scrub = |text: &mut String| {
            if let Cow::Owned(changed) = self.remark(text) {
                *text = changed;
            }
        };
        match &mut decision {
            Decision::ModelSelected { reason, .. }
            | Decision::ModelFallback { reason, .. }
            | Decision::ToolRejected { reason, .. }
            | Decision::RetryInjected { reason, .. } => scrub(reason),
            Decision::Custom { details, .. } => details.values_mut().for_each(scrub),
            _ => {}
        }
        decision
    }

    /// What a span with content in this role is to say became of it, unless nothing did.
    #[inline]
    pub(crate) fn mark(&self, role: SpanRole) -> Option<&'static str> {
        let (own, least) = match role {
            SpanRole::Tool => (self.tools, self.tools),
            _ => (self.messages, self.mixed()),
        };
        match least {
            Full => None,
            _ if own > least => Some(PARTIAL_MARK),
            Redacted => Some(REDACTED_MARK),
            Off => Some(REMOVED_MARK),
        }
    }

    /// A message as it may be exported, given that messages may.
    pub fn message(&self, message: &Message) -> Message {
        if self.mixed() == Full {
            return message.clone();
        }
        let cache = || self.cleaned.lock().unwrap_or_else(PoisonError::into_inner);
        let known = cache().get(&message.digest()).cloned();
        let changed = known.unwrap_or_else(|| {
            let changed = self.clean(message);
            cache().insert(
                message.digest(),
                changed.clone(),
                changed
                    .as_ref()
                    .map_or(0, |message| message.text_len() + 256),
            );
            changed
        });
        changed.unwrap_or_else(|| message.clone())
    }

    fn clean(&self, message: &Message) -> Option<Message> {
        let level = if message.role() == Role::Tool {
            self.mixed()
        } else {
            self.messages
        };
        let changes: Vec<Option<Part>> = message
            .parts()
            .iter()
            .map(|part| self.clean_part(part, level))
            .collect();
        let new_name = message
            .name()
            .and_then(|name| self.changed(self.messages, name));
        if new_name.is_none() && changes.iter().all(Option::is_none) {
            return None;
        }
        let parts = changes
            .into_iter()
            .zip(message.parts())
            .map(|(new, old)| new.unwrap_or_else(|| old.clone()));
        Some(match new_name.or(message.name().map(str::to_owned)) {
            Some(name) => Message::named(message.role(), name, parts.collect()),
            None => Message::new(message.role(), parts.collect()),
        })
    }

    fn clean_part(&self, part: &Part, level: ContentLevel) -> Option<Part> {
        let with_source = |media: &Media, source| Media {
            modality: media.modality.clone(),
            mime_type: media.mime_type.clone(),
            source,
        };
        match part {
            Part::Text { text } => self.changed(level, text).map(|text| Part::Text { text }),
            Part::Reasoning { text } => self
                .changed(level, text)
                .map(|text| Part::Reasoning { text }),
            Part::ToolCall(call) => self
                .changed(self.mixed(), &call.arguments)
                .map(|arguments| {
                    Part::ToolCall(ToolCall {
                        id: call.id.clone(),
                        name: call.name.clone(),
                        arguments,
                    })
                }),
            Part::ToolResult { id, result } => {
                self.changed(self.mixed(), result)
                    .map(|result| Part::ToolResult {
                        id: id.clone(),
                        result,
                    })
            }
            // No pattern can see into an image, so only `full` lets one through.
            Part::Blob(media) => {
                (level != Full).then(|| Part::Blob(with_source(media, String::new())))
            }
            Part::Uri(media) if media.source.starts_with("data:") => {
                (level != Full).then(|| Part::Uri(with_source(media, "data:,".into())))
            }
            Part::Uri(media) => self
                .changed(level, &media.source)
                .map(|source| Part::Uri(with_source(media, source))),
            Part::File(media) => self
                .changed(level, &media.source)
                .map(|source| Part::File(with_source(media, source))),
            // These include the calls and results of tools that the provider runs.
            Part::Other { .. } if self.mixed() == Off => Some(Part::text(REMOVED)),
            Part::Other { json } => self
                .changed(self.mixed(), json)
                .map(|json| Part::Other { json }),
        }
    }

    /// The text at a level, if that is not the text itself.
    fn changed(&self, level: ContentLevel, text: &str) -> Option<String> {
        match self.text(level, text) {
            None => Some(REMOVED.into()),
            Some(Cow::Owned(changed)) => Some(changed),
            Some(Cow::Borrowed(_)) => None,
        }
    }

    /// Applies the rule to the content of a span that has some. Gives nothing if the span may go as it is.
    pub(crate) fn apply(
        &self,
        mapping: &Mapping,
        span: &SpanView<'_>,
        facts: &Facts<'_>,
    ) -> Option<Vec<u8>> {
        let level = if facts.role == SpanRole::Tool {
            self.tools
        } else {
            self.mixed()
        };
        if level == Full {
            return None;
        }
        // Messages may go out more fully than the tool calls within them, so they are taken apart.
        // A framework's inner spans hold its state, in which the two cannot be told apart.
        let has_messages = !matches!(facts.role, SpanRole::Tool | SpanRole::Other);
        if !has_messages || self.messages == level {
            let mark = if level == Off {
                REMOVED_MARK
            } else {
                REDACTED_MARK
            };
            let treatment = self.treatment(level);
            return Some(rewrite::content(
                mapping,
                span,
                facts,
                treatment,
                Some(mark),
            ));
        }
        let mut out = rewrite::content(mapping, span, facts, Treatment::Remove, Some(PARTIAL_MARK));
        let content = mapping.read_content(span, facts.role);
        let clean = |messages: &[Message]| {
            let clean = |message| self.foreign_message(message, facts.role);
            messages.iter().map(clean).collect()
        };
        let content = Content {
            input: clean(&content.input),
            output: clean(&content.output),
            tools: self.tool_definitions(content.tools),
            ..Content::default()
        };
        let mut attributes = Vec::new();
        mapping.write_content_of(facts, &content, &mut attributes);
        SpanWriter(&mut out).attributes(&attributes);
        Some(out)
    }

    /// JSON of no known shape is read as text, and may have tool calls or results in it: any on an
    /// agent's span, and elsewhere that which names them.
    fn foreign_message(&self, message: &Message, role: SpanRole) -> Message {
        const TOOL_WORDS: [&str; 11] = [
            "tool_use",
            "tool_call",
            "tool_result",
            "tool-call",
            "tool-result",
            "toolUse",
            "toolResult",
            "function_call",
            "function_response",
            "functionCall",
            "functionResponse",
        ];
        let may_hold_tools = |text: &str| {
            text.trim_start().starts_with(['{', '['])
                && (role == SpanRole::Agent || TOOL_WORDS.iter().any(|word| text.contains(word)))
        };
        let message = self.message(message);
        let parts = message.parts().iter().map(|part| match part {
            Part::Text { text } if may_hold_tools(text) => self
                .changed(self.mixed(), text)
                .map_or_else(|| part.clone(), Part::text),
            _ => part.clone(),
        });
        message.with_parts(parts.collect())
    }

    fn tool_definitions(&self, mut tools: Vec<ToolDefinition>) -> Vec<ToolDefinition> {
        for text in tools
            .iter_mut()
            .flat_map(|tool| [&mut tool.description, &mut tool.parameters])
            .flatten()
        {
            if let Some(changed) = self.changed(self.messages, text) {
                *text = changed;
            }
        }
        tools
    }

    /// Applies the rule to a span's error text, as far as the span alone can say. Gives nothing if the
    /// span may go as it is.
    pub(crate) fn apply_to_errors(&self, span: &SpanView<'_>, role: SpanRole) -> Option<Vec<u8>> {
        let level = if role == SpanRole::Tool {
            self.tools
        } else {
            self.mixed().max(Redacted)
        };
        match level {
            Off => without_error_text(span),
            _ => rewrite::error_text(span, self.treatment(level)),
        }
    }
}

/// A span with neither content nor, unless it is a model call, error text; or nothing if it had none.
pub(crate) fn without_content(mapping: &Mapping, span: &SpanView<'_>) -> Option<Vec<u8>> {
    let facts = mapping.read(span);
    let stripped = without_content_attributes(mapping, span, &facts);
    if facts.role == SpanRole::Model {
        return stripped;
    }
    let view = stripped
        .as_deref()
        .map_or(Ok(*span), SpanView::parse)
        .ok()?;
    without_error_text(&view).or(stripped)
}

/// A span with its error text and no content, or nothing if it had none.
pub(crate) fn without_content_attributes(
    mapping: &Mapping,
    span: &SpanView<'_>,
    facts: &Facts<'_>,
) -> Option<Vec<u8>> {
    // A mark without content speaks of messages that travelled beside the span.
    (facts.has_content || span.get(keys::CONTENT).is_some())
        .then(|| rewrite::content(mapping, span, facts, Treatment::Remove, Some(REMOVED_MARK)))
}

/// A span without the error text that may quote a tool, or nothing if it had none.
pub(crate) fn without_quotes(mapping: &Mapping, span: &[u8]) -> Option<Vec<u8>> {
    let span = SpanView::parse(span).ok()?;
    let may_quote = rewrite::has_error_text(&span) && mapping.read(&span).role != SpanRole::Model;
    may_quote.then(|| without_error_text(&span))?
}

/// A span with no error text, or nothing if it had none.
pub(crate) fn without_error_text(span: &SpanView<'_>) -> Option<Vec<u8>> {
    let mut out = rewrite::error_text(span, Treatment::Remove)?;
    SpanWriter(&mut out).text(keys::ERROR_TEXT, REMOVED_MARK);
    Some(out)
}

impl fmt::Debug for ContentRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ContentRule(messages: {:?}, tools: {:?})",
            self.messages, self.tools
        )
    }
}
