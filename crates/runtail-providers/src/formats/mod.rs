//! Reading each format, and what they share.

mod anthropic;
mod chat;
mod gemini;
mod openai;
mod responses;

use runtail_mapping::{FinishReason, Media, Part, Role, ToolCall};

use crate::draft::Draft;
use crate::json::Raw;
use crate::{Detail, Format, Request};

type Parsed<T = ()> = serde_json::Result<T>;

/// How one format is read.
pub(crate) struct Reader {
    /// The member of a request that lists its messages.
    pub(crate) messages_key: &'static str,
    pub(crate) request: fn(&str, Detail) -> Parsed<Request>,
    /// The last tool result in one message of a request.
    pub(crate) result_in: fn(&str) -> Option<Raw>,
    pub(crate) reply: fn(&str, &mut Draft) -> Parsed,
    pub(crate) event: fn(&str, &mut Draft) -> Parsed,
    /// The format's words for each reason. The first is the one to write.
    pub(crate) finish_reasons: &'static [(FinishReason, &'static [&'static str])],
}

impl Format {
    pub(crate) fn reader(self) -> &'static Reader {
        match self {
            Self::OpenAiChat => &chat::READER,
            Self::OpenAiResponses => &responses::READER,
            Self::Anthropic => &anthropic::READER,
            Self::Gemini => &gemini::READER,
        }
    }
}

impl Reader {
    pub(crate) fn finish_reason(&self, raw: &str) -> FinishReason {
        let listed = self
            .finish_reasons
            .iter()
            .find(|(_, words)| words.contains(&raw));
        listed.map_or(FinishReason::Other, |(reason, _)| *reason)
    }
}

fn role(name: Raw) -> Role {
    match &*name.word() {
        "system" | "developer" => Role::System,
        "assistant" | "model" => Role::Assistant,
        "tool" | "function" => Role::Tool,
        _ => Role::User,
    }
}

/// Content that is one string or a list of parts.
fn content(content: Raw, part: impl Fn(Raw) -> Option<Part>) -> Vec<Part> {
    match content.string() {
        Some(text) => vec![Part::text(text)],
        None => content.items().into_iter().filter_map(part).collect(),
    }
}

fn tool_call(id: Raw, name: Raw, arguments: Raw) -> Part {
    Part::ToolCall(ToolCall {
        id: id.string(),
        name: name.word().into(),
        arguments: arguments.text_or_json().into(),
    })
}

/// A result made of text parts is their text. Any other is kept as it was sent.
fn tool_result(id: Raw, result: Raw, part: impl Fn(Raw) -> Option<Part>) -> Part {
    let texts = result.items().into_iter().map(|item| match part(item) {
        Some(Part::Text { text }) => Some(text),
        _ => None,
    });
    let text = texts
        .collect::<Option<Vec<_>>>()
        .filter(|texts| !texts.is_empty());
    let result = text.map_or_else(|| result.text_or_json().into(), |texts| texts.concat());
    Part::ToolResult {
        id: id.string(),
        result,
    }
}

fn other(part: Raw) -> Option<Part> {
    part.json().map(|json| Part::Other { json: json.into() })
}

/// With no `modality`, the media type tells it.
fn media(modality: Option<&str>, mime_type: Option<String>, source: impl Into<String>) -> Media {
    let family = mime_type
        .as_deref()
        .and_then(|mime_type| mime_type.split('/').next());
    let told = family.filter(|family| ["image", "audio", "video"].contains(family));
    Media {
        modality: modality.or(told).unwrap_or("document").into(),
        mime_type,
        source: source.into(),
    }
}
