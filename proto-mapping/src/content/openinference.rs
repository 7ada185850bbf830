//! OpenInference's indexed keys. They are for display: they keep neither the order of parts nor
//! every kind, so the JSON form is always written as well.

use opentelemetry::KeyValue;

use super::encode::{Tool, to_json};
use crate::{Media, Message, Part, ToolDefinition};

pub(super) fn messages(key: &str, messages: &[Message], out: &mut Vec<KeyValue>) {
    let mut index = 0;
    let mut begin = |role: &'static str, out: &mut Vec<KeyValue>| {
        let prefix = format!("{key}.{index}.message");
        index += 1;
        out.push(KeyValue::new(format!("{prefix}.role"), role));
        prefix
    };
    for message in messages {
        // A message there answers one call at most.
        let mut rest = Vec::new();
        for part in message.parts() {
            let Part::ToolResult { id, result } = part else {
                rest.push(part);
                continue;
            };
            let prefix = begin("tool", out);
            out.push(KeyValue::new(format!("{prefix}.content"), result.clone()));
            out.extend(
                id.clone()
                    .map(|id| KeyValue::new(format!("{prefix}.tool_call_id"), id)),
            );
        }
        if !rest.is_empty() {
            let prefix = begin(message.role().as_str(), out);
            let mut put = |key: &str, text: &str| {
                out.push(KeyValue::new(format!("{prefix}.{key}"), text.to_owned()))
            };
            if let Some(name) = message.name() {
                put("name", name);
            }
            parts(message, rest, put);
        }
    }
}

fn parts(message: &Message, mut parts: Vec<&Part>, mut put: impl FnMut(&str, &str)) {
    for (index, call) in message.tool_calls().enumerate() {
        let prefix = format!("tool_calls.{index}.tool_call");
        if let Some(id) = &call.id {
            put(&format!("{prefix}.id"), id);
        }
        put(&format!("{prefix}.function.name"), &call.name);
        put(&format!("{prefix}.function.arguments"), &call.arguments);
    }
    parts.retain(|part| !matches!(part, Part::ToolCall(_)));
    if let [Part::Text { text }] = parts[..] {
        return put("content", text);
    }
    let contents = parts.iter().filter_map(|part| match part {
        Part::Text { text } => Some(("text", "text", text.clone())),
        Part::Reasoning { text } => Some(("reasoning", "text", text.clone())),
        Part::Uri(media) if media.modality == "image" => {
            Some(("image", "image.image.url", media.source.clone()))
        }
        Part::Blob(Media {
            modality,
            mime_type: Some(mime_type),
            source,
        }) if modality == "image" => Some((
            "image",
            "image.image.url",
            format!("data:{mime_type};base64,{source}"),
        )),
        _ => None,
    });
    for (index, (kind, key, text)) in contents.enumerate() {
        put(&format!("contents.{index}.message_content.type"), kind);
        put(&format!("contents.{index}.message_content.{key}"), &text);
    }
}

pub(super) fn tools(key: &str, tools: &[ToolDefinition], out: &mut Vec<KeyValue>) {
    for (index, tool) in tools.iter().enumerate() {
        let function = to_json(&Tool::new(tool, None), 256);
        let json = format!(r#"{{"type":"function","function":{function}}}"#);
        out.push(KeyValue::new(
            format!("{key}.{index}.tool.json_schema"),
            json,
        ));
    }
}
