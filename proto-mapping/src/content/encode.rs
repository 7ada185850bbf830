//! Messages and tool definitions as the conventions' JSON, serialised straight from their parts.

use std::borrow::Cow;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::json::{self, Json};
use super::{OTHER_PART, decode};
use crate::{Media, Message, Part, ToolDefinition};

pub(super) fn to_json(value: &impl Serialize, size: usize) -> String {
    let mut json = Vec::with_capacity(size);
    // Neither step can fail: keys are strings, the sink is memory, and JSON is UTF-8.
    let _ = serde_json::to_writer(&mut json, value);
    String::from_utf8(json).unwrap_or_default()
}

pub(super) fn messages(messages: &[Message], finish_reason: Option<&str>) -> String {
    #[derive(Serialize)]
    struct Encoded<'a, P> {
        role: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        parts: P,
        #[serde(skip_serializing_if = "Option::is_none")]
        finish_reason: Option<&'a str>,
    }
    let encode = |message: &Message| {
        let size = message.text_len() + 64 * message.parts().len() + 32;
        let encoded = Encoded {
            role: message.role().as_str(),
            name: message.name(),
            parts: List(message.parts().iter().map(EncodedPart)),
            finish_reason,
        };
        to_json(&encoded, size + size / 8)
    };
    let mut pieces: Vec<Cow<str>> = Vec::with_capacity(2 * messages.len() + 1);
    for message in messages {
        pieces.push(if pieces.is_empty() { "[" } else { "," }.into());
        pieces.push(match finish_reason {
            None => message.encoded(|| encode(message)).into(),
            Some(_) => encode(message).into(),
        });
    }
    pieces.push(if pieces.is_empty() { "[]" } else { "]" }.into());
    pieces.concat()
}

pub(super) fn tools(tools: &[ToolDefinition]) -> String {
    to_json(
        &List(tools.iter().map(|tool| Tool::new(tool, Some("function")))),
        256 * tools.len(),
    )
}

#[derive(Serialize)]
pub(super) struct Tool<'a> {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'a str>,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Verbatim<'a>>,
}

impl<'a> Tool<'a> {
    pub(super) fn new(tool: &'a ToolDefinition, kind: Option<&'a str>) -> Self {
        Self {
            kind,
            name: &tool.name,
            description: tool.description.as_deref(),
            parameters: tool.parameters.as_deref().map(Verbatim),
        }
    }
}

struct List<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for List<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// A JSON object byte for byte, and any other text as a string.
struct Verbatim<'a>(&'a str);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_braced = self.0.starts_with('{') && self.0.ends_with('}');
        match is_braced.then(|| serde_json::from_str::<&RawValue>(self.0)) {
            Some(Ok(object)) => object.serialize(serializer),
            _ => serializer.serialize_str(self.0),
        }
    }
}

struct EncodedPart<'a>(&'a Part);

impl Serialize for EncodedPart<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, key, text): (_, _, &str) = match self.0 {
            Part::Text { text } => ("text", "content", text),
            Part::Reasoning { text } => ("reasoning", "content", text),
            Part::ToolCall(call) => ("tool_call", "name", &call.name),
            Part::ToolResult { result, .. } => ("tool_call_response", "response", result),
            Part::Blob(media) => ("blob", "content", &media.source),
            Part::File(media) => ("file", "file_id", &media.source),
            Part::Uri(media) => ("uri", "uri", &media.source),
            Part::Other { json } if stands_alone(json, self.0) => {
                return Verbatim(json).serialize(serializer);
            }
            Part::Other { json } => (OTHER_PART, "json", json),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", kind)?;
        match self.0 {
            Part::ToolCall(crate::ToolCall { id: Some(id), .. })
            | Part::ToolResult { id: Some(id), .. } => {
                map.serialize_entry("id", id)?;
            }
            Part::Blob(media) | Part::File(media) | Part::Uri(media) => {
                let Media {
                    modality,
                    mime_type,
                    ..
                } = media;
                map.serialize_entry("modality", modality)?;
                if let Some(mime_type) = mime_type {
                    map.serialize_entry("mime_type", mime_type)?;
                }
            }
            _ => {}
        }
        map.serialize_entry(key, text)?;
        if let Part::ToolCall(call) = self.0 {
            map.serialize_entry("arguments", &Verbatim(&call.arguments))?;
        }
        map.end()
    }
}

/// Whether a part of an unlisted kind is valid as it is, and would be read back as itself.
fn stands_alone(text: &str, part: &Part) -> bool {
    let kind = Json::new(text)
        .object()
        .and_then(|object| object.get("type")?.string());
    json::is_object(text) && kind.is_some() && decode::part(Json::new(text)) == *part
}
