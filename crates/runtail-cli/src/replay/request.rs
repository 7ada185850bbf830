//! A conversation as the body of a Chat Completions request.

use std::collections::VecDeque;

use runtail::{Message, Part, ToolDefinition};
use serde_json::{Value, json};

pub(super) fn body(model: &str, messages: &[Message], tools: &[ToolDefinition]) -> Value {
    let mut writer = Writer::default();
    messages.iter().for_each(|message| writer.add(message));
    let mut body = json!({ "model": model, "messages": writer.messages });
    if !tools.is_empty() {
        body["tools"] = tools.iter().map(tool).collect();
    }
    body
}

#[derive(Default)]
struct Writer {
    messages: Vec<Value>,
    /// The format needs an id on every call and result, and other formats have none.
    unanswered: VecDeque<String>,
}

impl Writer {
    fn add(&mut self, message: &Message) {
        let (mut calls, mut images, mut has_results) = (Vec::new(), Vec::new(), false);
        for part in message.parts() {
            match part {
                Part::ToolCall(call) => {
                    let id = call
                        .id
                        .clone()
                        .unwrap_or_else(|| format!("call_{}_{}", self.messages.len(), calls.len()));
                    calls.push(json!({ "id": id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } }));
                    self.unanswered.push_back(id);
                }
                Part::ToolResult { id, result } => {
                    let next = self.unanswered.pop_front();
                    self.messages.push(json!({ "role": "tool", "tool_call_id": id.clone().or(next), "content": result }));
                    has_results = true;
                }
                Part::Uri(media) | Part::Blob(media)
                    if media.modality == "image" && !matches!(&*media.source, "" | "data:,") =>
                {
                    let url = match part {
                        Part::Blob(_) => format!(
                            "data:{};base64,{}",
                            media.mime_type.as_deref().unwrap_or("image/png"),
                            media.source
                        ),
                        _ => media.source.clone(),
                    };
                    images.push(json!({ "type": "image_url", "image_url": { "url": url } }));
                }
                _ => {}
            }
        }
        let text = message.text();
        if has_results && text.is_empty() {
            return;
        }
        let mut written = json!({ "role": if has_results { "user" } else { message.role().as_str() }, "content": text });
        if !images.is_empty() {
            written["content"] = [json!({ "type": "text", "text": text })]
                .into_iter()
                .chain(images)
                .collect();
        }
        if !calls.is_empty() {
            written["tool_calls"] = calls.into();
            if text.is_empty() {
                written["content"] = Value::Null;
            }
        }
        self.messages.push(written);
    }
}

fn tool(tool: &ToolDefinition) -> Value {
    let schema = tool
        .parameters
        .as_deref()
        .and_then(|schema| serde_json::from_str(schema).ok());
    let schema: Value = schema.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
    let description = tool.description.as_deref().unwrap_or_default();
    json!({ "type": "function", "function": { "name": tool.name, "description": description, "parameters": schema } })
}
