//! OpenAI Responses.

use runtail_mapping::{FinishReason, Part, Role};

use super::openai::Counts;
use super::{Parsed, Reader, content, openai, other, role, tool_call, tool_result};
use crate::draft::{Draft, Prose};
use crate::json::{Raw, wire};
use crate::{Detail, ProviderError, Request};

pub(super) const READER: Reader = Reader {
    messages_key: "input",
    request,
    result_in,
    reply,
    event,
    finish_reasons: &[
        (FinishReason::Stop, &["completed"]),
        (FinishReason::Length, &["max_output_tokens"]),
        (FinishReason::Filter, &["content_filter"]),
        (FinishReason::Error, &["failed"]),
    ],
};

wire! {
    struct Body {
        model: Raw, stream: Raw, max_output_tokens: Raw, temperature: Raw, top_p: Raw,
        instructions: Raw, tools: [Tool], input: Input,
    }
    struct Tool { r#type: Raw, name: Raw, description: Raw, parameters: Raw }
    struct Item {
        r#type: Raw, role: Raw, content: Raw, summary: [Piece], call_id: Raw, name: Raw,
        arguments | "input": Raw, output: Raw,
    }
    struct Piece { text: Raw, refusal: Raw }
    struct Response {
        id: Raw, model: Raw, status: Raw, incomplete_details: Incomplete, output: [Raw], usage: Counts, error: Raw,
    }
    struct Incomplete { reason: Raw }
    struct Event { r#type: Raw, response: Response, output_index: Raw, item: Raw, delta: Raw, error: Raw }
}

/// One text or a list of items, told apart without a second pass over a long list.
#[derive(Default)]
struct Input<'a> {
    text: Option<String>,
    items: Vec<Raw<'a>>,
}

impl<'de: 'a, 'a> serde::Deserialize<'de> for Input<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de: 'a, 'a> serde::de::Visitor<'de> for Input<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("text or a list")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self {
            text: Some(text.into()),
            ..self
        })
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.items.push(item);
        }
        Ok(self)
    }
}

fn request(json: &str, detail: Detail) -> Parsed<Request> {
    let body: Body = serde_json::from_str(json)?;
    let mut request = Request {
        model: body.model.string(),
        stream: body.stream.is_true(),
        max_tokens: body.max_output_tokens.count(),
        temperature: body.temperature.number(),
        top_p: body.top_p.number(),
        ..Request::default()
    };
    for tool in body.tools {
        request.offer(
            tool.name.or(tool.r#type),
            tool.description,
            tool.parameters,
            detail,
        );
    }
    if request.count(body.instructions, detail) {
        request.say(Role::System, content(body.instructions, openai::part));
    }
    if let Some(text) = body.input.text {
        request.message_count += 1;
        request.context_bytes += text.len();
        if detail == Detail::Content {
            request.say(Role::User, vec![Part::text(text)]);
        }
    }
    // The model's items in a row were one reply, and so are one message.
    let mut turn = Vec::new();
    for raw in body.input.items {
        if !request.count(raw, detail) {
            continue;
        }
        match parts(raw, &raw.object()) {
            (Role::Assistant, parts) => turn.extend(parts),
            (role, parts) => {
                end_turn(&mut request, &mut turn);
                request.say(role, parts);
            }
        }
    }
    end_turn(&mut request, &mut turn);
    Ok(request)
}

fn result_in(message: &str) -> Option<Raw<'_>> {
    let item: Item = serde_json::from_str(message).ok()?;
    item.r#type
        .word()
        .ends_with("_call_output")
        .then_some(item.output)
}

fn end_turn(request: &mut Request, turn: &mut Vec<Part>) {
    if !turn.is_empty() {
        request.say(Role::Assistant, std::mem::take(turn));
    }
}

fn parts(raw: Raw, item: &Item) -> (Role, Vec<Part>) {
    match &*item.r#type.word() {
        "message" | "" => (role(item.role), content(item.content, openai::part)),
        "function_call" | "custom_tool_call" => (
            Role::Assistant,
            vec![tool_call(item.call_id, item.name, item.arguments)],
        ),
        "function_call_output" | "custom_tool_call_output" => (
            Role::Tool,
            vec![tool_result(item.call_id, item.output, openai::part)],
        ),
        "reasoning" => {
            let full = item
                .content
                .items()
                .into_iter()
                .map(|piece| piece.object::<Piece>().text);
            let texts = item
                .summary
                .iter()
                .map(|piece| piece.text)
                .chain(full)
                .filter_map(Raw::string);
            (
                Role::Assistant,
                texts.map(|text| Part::Reasoning { text }).collect(),
            )
        }
        kind if kind.ends_with("_output") => (Role::Tool, Vec::from_iter(other(raw))),
        _ => (Role::Assistant, Vec::from_iter(other(raw))),
    }
}

fn output_item(index: Option<u64>, raw: Raw, draft: &mut Draft) {
    let item: Item = raw.object();
    draft.refused |= item
        .content
        .items()
        .iter()
        .any(|piece| piece.object::<Piece>().refusal.has_text());
    if draft.detail == Detail::Content || item.name.is_some() {
        let mut len = raw.len();
        for part in parts(raw, &item).1 {
            let is_wanted = draft.detail == Detail::Content || matches!(part, Part::ToolCall(_));
            draft.push(index, std::mem::take(&mut len), is_wanted.then_some(part));
        }
    }
}

fn reply(json: &str, draft: &mut Draft) -> Parsed {
    serde_json::from_str(json).map(|response| finished(&response, draft))
}

/// The finished response replaces what its events built up.
fn finished(response: &Response, draft: &mut Draft) {
    draft.identify(response.id, response.model);
    draft.finish(response.incomplete_details.reason.or(response.status));
    draft.fail(response.error);
    draft.ended = true;
    openai::usage(&response.usage, draft);
    if !response.output.is_empty() {
        draft.clear_parts();
    }
    for &item in &response.output {
        output_item(None, item, draft);
    }
}

fn event(json: &str, draft: &mut Draft) -> Parsed {
    let event: Event = serde_json::from_str(json)?;
    let index = event.output_index.count();
    match event.r#type.word().trim_start_matches("response.") {
        "completed" | "incomplete" | "failed" => finished(&event.response, draft),
        "output_item.added" => output_item(index, event.item, draft),
        "output_text.delta" => draft.append(Prose::Text, event.delta),
        "refusal.delta" => draft.append(Prose::Refusal, event.delta),
        "reasoning_summary_text.delta" | "reasoning_text.delta" => {
            draft.append(Prose::Reasoning, event.delta)
        }
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
            draft.append_arguments(index, event.delta)
        }
        "error" => draft.error = Some(ProviderError::read(draft.status, json)),
        _ => {
            draft.identify(event.response.id, event.response.model);
            draft.fail(event.error);
        }
    }
    Ok(())
}
