//! Messages and tool definitions from JSON. Frameworks pass on whatever their provider uses, so the
//! form is told from the shape: the conventions', OpenAI's, Anthropic's, Bedrock's, Gemini's,
//! Vercel's or LangChain's. What has no known shape is kept as text.

use std::borrow::Cow;

use super::OTHER_PART;
use super::json::{Json, Object};
use crate::{Media, Message, Part, Role, ToolCall, ToolDefinition};

/// How many wrappers are looked through.
const MAX_DEPTH: usize = 6;

pub(crate) fn messages(text: &str, from: Role) -> Vec<Message> {
    match structured(Json::new(text), from, 0) {
        Some(messages) => messages,
        None if text.is_empty() => Vec::new(),
        None => match part(Json::new(text)) {
            // A reply that is one item of OpenAI's Responses API.
            call @ Part::ToolCall(_) if from == Role::Assistant => {
                vec![Message::new(from, vec![call])]
            }
            _ => vec![Message::new(from, vec![Part::text(text)])],
        },
    }
}

fn structured(json: Json, from: Role, depth: usize) -> Option<Vec<Message>> {
    if depth > MAX_DEPTH {
        return None;
    }
    if let Some(items) = json.items() {
        let messages: Option<Vec<_>> = items
            .iter()
            .map(|&it| structured(it, from, depth + 1))
            .collect();
        return match messages {
            Some(messages) => Some(messages.concat()),
            None => list_of_parts(&items, from, depth),
        };
    }
    let object = json.object()?;
    if let Some(message) = message(&object, from, depth) {
        return Some(vec![message]);
    }
    // A whole request or reply.
    let body = object.any(&[
        "messages",
        "contents",
        "choices",
        "generations",
        "candidates",
        "prompt",
    ])?;
    let body = match body.string() {
        Some(text) => vec![Message::new(from, vec![Part::text(text)])],
        None => structured(body, from, depth + 1)?,
    };
    let system = object.any(&["system", "instructions"]);
    let system = system.or_else(|| object.inner(&["config"])?.get("system_instruction"));
    let system = system.map(|system| Message::new(Role::System, parts(system)));
    Some(system.into_iter().chain(body).collect())
}

/// Parts with no message around them, perhaps among messages as in OpenAI's Responses API.
fn list_of_parts(items: &[Json], from: Role, depth: usize) -> Option<Vec<Message>> {
    let (mut messages, mut loose) = (Vec::new(), Vec::new());
    let mut is_understood = false;
    for &item in items {
        match structured(item, from, depth + 1) {
            Some(inner) => {
                messages.extend(
                    (!loose.is_empty()).then(|| Message::new(from, std::mem::take(&mut loose))),
                );
                messages.extend(inner);
                is_understood = true;
            }
            None => {
                let part = part(item);
                is_understood |= item.raw().starts_with('{') && !matches!(part, Part::Other { .. });
                loose.push(part);
            }
        }
    }
    messages.extend((!loose.is_empty()).then(|| Message::new(from, loose)));
    is_understood.then_some(messages)
}

fn role(name: &str) -> Option<Role> {
    match name.to_ascii_lowercase().as_str() {
        "system" | "developer" => Some(Role::System),
        "user" | "human" => Some(Role::User),
        "assistant" | "ai" | "model" | "aimessagechunk" => Some(Role::Assistant),
        "tool" | "function" => Some(Role::Tool),
        _ => None,
    }
}

fn message(object: &Object, from: Role, depth: usize) -> Option<Message> {
    let stated = object.text(&["role"]);
    let body = object.any(&["parts", "contents", "content"]);
    let calls = object.any(&["tool_calls", "function_call"]);
    if stated.is_none() && depth < MAX_DEPTH {
        let inner = object.inner(&["message", "kwargs", "data", "content"]);
        if let Some(message) = inner.and_then(|inner| message(&inner, from, depth + 1)) {
            return Some(message);
        }
    }
    let role = match (stated, object.text(&["type"])) {
        (Some(name), _) => role(&name).unwrap_or(from),
        (None, Some(kind)) => role(&kind).filter(|_| body.is_some())?,
        (None, None)
            if object
                .any(&["tool_calls", "parts", "finish_reason"])
                .is_some() =>
        {
            from
        }
        (None, None) => return None,
    };
    let answered = object.text(&["tool_call_id"]);
    let is_plain = |body: Json| body.raw().starts_with('"');
    let mut all = match body {
        Some(body) if answered.is_some() || (role == Role::Tool && is_plain(body)) => {
            let id = answered.or_else(|| object.text(&["id"]));
            vec![Part::ToolResult {
                id,
                result: result(body),
            }]
        }
        Some(body) => parts(body),
        None => Vec::new(),
    };
    if let Some(calls) = calls {
        let calls = calls.items().unwrap_or(vec![calls]);
        // Some instrumentations list a call among the content as well.
        if !all.iter().any(|part| matches!(part, Part::ToolCall(_))) {
            all.extend(calls.iter().filter_map(|call| tool_call(&call.object()?)));
        }
    }
    Some(match object.text(&["name"]) {
        Some(name) => Message::named(role, name, all),
        None => Message::new(role, all),
    })
}

fn parts(body: Json) -> Vec<Part> {
    match body.items() {
        Some(items) => items.into_iter().map(part).collect(),
        None if body.raw() == "\"\"" => Vec::new(),
        None => vec![part(body)],
    }
}

pub(super) fn part(json: Json) -> Part {
    if let Some(text) = json.string() {
        return Part::text(text);
    }
    let known = json
        .object()
        .and_then(|object| known_part(&object.inner(&["message_content"]).unwrap_or(object)));
    known.unwrap_or_else(|| Part::Other {
        json: json.raw().into(),
    })
}

fn known_part(object: &Object) -> Option<Part> {
    let Some(kind) = object.text(&["type"]) else {
        return untyped_part(object);
    };
    let media = |source| {
        Some(Media {
            modality: object.text(&["modality"])?,
            mime_type: object.text(&["mime_type"]),
            source: object.text(&[source])?,
        })
    };
    match kind.as_str() {
        "text" | "input_text" | "output_text" => object.text(&["content", "text"]).map(Part::text),
        "reasoning" | "thinking" => Some(Part::Reasoning {
            text: object.text(&["content", "text", "thinking"])?,
        }),
        "tool_call" | "tool-call" | "tool_use" | "function" | "function_call" => tool_call(object),
        "tool_call_response" | "tool-result" | "tool_result" | "function_call_output" => {
            tool_result(object)
        }
        "blob" => media("content").map(Part::Blob),
        "file" => media("file_id").map(Part::File),
        "uri" => media("uri").map(Part::Uri),
        "image" | "image_url" => {
            let image = object.inner(&["image", "image_url"])?;
            let source = image.inner(&["image"]).unwrap_or(image).text(&["url"])?;
            Some(Part::Uri(Media {
                modality: "image".into(),
                mime_type: None,
                source,
            }))
        }
        OTHER_PART => Some(Part::Other {
            json: object.text(&["json"])?,
        }),
        _ => None,
    }
}

fn untyped_part(object: &Object) -> Option<Part> {
    if let Some(call) = object.inner(&["toolUse", "function_call", "functionCall"]) {
        tool_call(&call)
    } else if let Some(answer) =
        object.inner(&["toolResult", "function_response", "functionResponse"])
    {
        tool_result(&answer)
    } else if object.get("toolName").is_some() {
        tool_call(object)
    } else {
        let text = object.get("text")?.string()?.into_owned();
        let is_thought = object.get("thought").is_some_and(|it| it.raw() == "true");
        Some(if is_thought {
            Part::Reasoning { text }
        } else {
            Part::Text { text }
        })
    }
}

const CALL_ID: &[&str] = &["call_id", "toolCallId", "toolUseId", "tool_use_id", "id"];

fn tool_call(object: &Object) -> Option<Part> {
    let wrapped = object.inner(&["tool_call"]);
    let call = wrapped.as_ref().unwrap_or(object);
    let function = call.inner(&["function"]);
    let function = function.as_ref().unwrap_or(call);
    Some(Part::ToolCall(ToolCall {
        id: call.text(CALL_ID),
        name: function.text(&["name", "toolName"])?,
        arguments: function
            .text(&["arguments", "args", "input"])
            .unwrap_or_default(),
    }))
}

fn tool_result(object: &Object) -> Option<Part> {
    let result = object
        .any(&["response", "result", "output", "content"])
        .map(result)
        .unwrap_or_default();
    Some(Part::ToolResult {
        id: object.text(CALL_ID),
        result,
    })
}

/// A result out of the block or the typed value that holds it.
fn result(json: Json) -> String {
    let inner = match json.items().as_deref() {
        Some([block]) => block
            .object()
            .and_then(|block| block.any(&["text", "json"])),
        Some(_) => None,
        None => json
            .object()
            .and_then(|typed| typed.get("type").and(typed.get("value"))),
    };
    inner.unwrap_or(json).text().into_owned()
}

pub(crate) fn tools(text: &str) -> Vec<ToolDefinition> {
    let mut tools = Vec::new();
    for_each_tool(Json::new(text), 0, &mut |name, tool| {
        let schema = [
            "parameters",
            "inputSchema",
            "input_schema",
            "parameters_json_schema",
        ];
        tools.push(ToolDefinition {
            name,
            description: tool.text(&["description"]),
            parameters: tool.text(&schema),
        });
    });
    tools
}

pub(crate) fn tool_names(text: &str) -> Vec<Cow<'static, str>> {
    let mut names = Vec::new();
    for_each_tool(Json::new(text), 0, &mut |name, _| names.push(name.into()));
    names
}

fn for_each_tool(json: Json, depth: usize, visit: &mut impl FnMut(String, &Object)) {
    if depth > MAX_DEPTH {
        return;
    }
    if let Some(items) = json.items() {
        items
            .into_iter()
            .for_each(|item| for_each_tool(item, depth + 1, visit));
    } else if let Some(text) = json.string() {
        for_each_tool(Json::new(&text), depth + 1, visit);
    } else if let Some(tool) = json.object() {
        let wrappers = [
            "tool",
            "json_schema",
            "function",
            "function_declarations",
            "toolSpec",
        ];
        match (tool.text(&["name"]), tool.any(&wrappers)) {
            (Some(name), _) => visit(name, &tool),
            (None, Some(inner)) => for_each_tool(inner, depth + 1, visit),
            (None, None) => {}
        }
    }
}
