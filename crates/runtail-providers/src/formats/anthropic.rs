//! Anthropic Messages.

use runtail_mapping::{FinishReason, Part, Role};

use super::{Parsed, Reader, content, media, other, role, tool_call, tool_result};
use crate::draft::{Draft, Prose};
use crate::json::{Raw, sum, wire};
use crate::{Detail, Request};

pub(super) const READER: Reader = Reader {
    messages_key: "messages",
    request,
    result_in,
    reply,
    event,
    finish_reasons: &[
        (FinishReason::Stop, &["end_turn", "stop_sequence"]),
        (FinishReason::ToolCall, &["tool_use"]),
        (
            FinishReason::Length,
            &["max_tokens", "model_context_window_exceeded"],
        ),
        (FinishReason::Refusal, &["refusal"]),
        (
            FinishReason::Error,
            &["schema_enforcement_failed", "server_timeout"],
        ),
        (FinishReason::Other, &["pause_turn"]),
    ],
};

wire! {
    struct Body {
        model: Raw, stream: Raw, max_tokens: Raw, temperature: Raw, top_p: Raw,
        system: Raw, messages: [Raw], tools: [Tool],
    }
    struct Tool { name: Raw, description: Raw, input_schema: Raw }
    struct Turn { role: Raw, content: Raw }
    struct Blocks { content: [Block] }
    struct Block {
        r#type: Raw, text: Raw, thinking: Raw, id: Raw, name: Raw, input: Raw,
        tool_use_id: Raw, content: Raw, source: Raw,
    }
    struct Source { r#type: Raw, media_type: Raw, data: Raw, url: Raw, file_id: Raw }
    struct Answer { id: Raw, model: Raw, content: [Raw], stop_reason: Raw, usage: Counts, error: Raw }
    struct Counts {
        r#type: Raw, input_tokens: Raw, output_tokens: Raw, cache_read_input_tokens: Raw,
        cache_creation_input_tokens: Raw, output_tokens_details: Details, iterations: Raw,
    }
    struct Details { thinking_tokens: Raw }
    struct Event { r#type: Raw, message: Raw, index: Raw, content_block: Raw, delta: Delta, usage: Raw, error: Raw }
    struct Delta { text: Raw, thinking: Raw, partial_json: Raw, stop_reason: Raw }
}

fn request(json: &str, detail: Detail) -> Parsed<Request> {
    let body: Body = serde_json::from_str(json)?;
    let mut request = Request {
        max_tokens: body.max_tokens.count(),
        model: body.model.string(),
        stream: body.stream.is_true(),
        temperature: body.temperature.number(),
        top_p: body.top_p.number(),
        ..Request::default()
    };
    for tool in body.tools {
        request.offer(tool.name, tool.description, tool.input_schema, detail);
    }
    if request.count(body.system, detail) {
        request.say(Role::System, content(body.system, part));
    }
    for turn in body.messages {
        if request.count(turn, detail) {
            let turn: Turn = turn.object();
            request.say(role(turn.role), content(turn.content, part));
        }
    }
    Ok(request)
}

fn result_in(message: &str) -> Option<Raw<'_>> {
    let turn: Blocks = serde_json::from_str(message).ok()?;
    let result = turn
        .content
        .iter()
        .rfind(|block| block.tool_use_id.is_some());
    result.map(|block| block.content)
}

fn part(raw: Raw) -> Option<Part> {
    let block: Block = raw.object();
    match &*block.r#type.word() {
        "text" => Some(Part::text(block.text.word())),
        "thinking" => Some(Part::Reasoning {
            text: block.thinking.word().into(),
        }),
        "tool_use" => Some(tool_call(block.id, block.name, block.input)),
        "tool_result" => Some(tool_result(block.tool_use_id, block.content, |item| {
            let item: Block = item.object();
            item.text.text().map(Part::text)
        })),
        modality @ ("image" | "document") => {
            let source: Source = block.source.object();
            let media = |from: Raw| media(Some(modality), source.media_type.string(), from.word());
            match &*source.r#type.word() {
                "base64" => Some(Part::Blob(media(source.data))),
                "url" => Some(Part::Uri(media(source.url))),
                "file" => Some(Part::File(media(source.file_id))),
                _ => other(raw),
            }
        }
        _ => other(raw),
    }
}

fn block(index: Option<u64>, raw: Raw, draft: &mut Draft) {
    if draft.detail == Detail::Content || raw.object::<Block>().r#type.word() == "tool_use" {
        draft.push(index, raw.len(), part(raw));
    }
}

fn reply(json: &str, draft: &mut Draft) -> Parsed {
    serde_json::from_str(json).map(|body| answer(&body, draft))
}

fn answer(answer: &Answer, draft: &mut Draft) {
    draft.identify(answer.id, answer.model);
    draft.finish(answer.stop_reason);
    draft.fail(answer.error);
    usage(&answer.usage, draft);
    for &raw in &answer.content {
        block(None, raw, draft);
    }
}

/// Counts replace earlier ones. The input leaves out the cache, and both leave out compaction.
fn usage(counts: &Counts, draft: &mut Draft) {
    let mut compactions: Vec<Counts> = counts
        .iterations
        .items()
        .into_iter()
        .map(Raw::object)
        .collect();
    compactions.retain(|iteration| iteration.r#type.word() == "compaction");
    let total = |field: for<'a> fn(&Counts<'a>) -> Raw<'a>| {
        field(counts).count()?;
        sum(compactions
            .iter()
            .chain([counts])
            .map(|counts| field(counts).count()))
    };
    let usage = &mut draft.usage;
    let cached = sum([usage.cache_read, usage.cache_write]).unwrap_or(0);
    let fresh = total(|counts| counts.input_tokens)
        .or(usage.input.map(|input| input.saturating_sub(cached)));
    usage.cache_read = total(|counts| counts.cache_read_input_tokens).or(usage.cache_read);
    usage.cache_write = total(|counts| counts.cache_creation_input_tokens).or(usage.cache_write);
    usage.input = fresh.and(sum([fresh, usage.cache_read, usage.cache_write]));
    usage.output = total(|counts| counts.output_tokens).or(usage.output);
    usage.reasoning = counts
        .output_tokens_details
        .thinking_tokens
        .count()
        .or(usage.reasoning);
}

fn event(json: &str, draft: &mut Draft) -> Parsed {
    let event: Event = serde_json::from_str(json)?;
    let index = event.index.count();
    match &*event.r#type.word() {
        "message_start" => answer(&event.message.object(), draft),
        "content_block_start" => {
            block(index, event.content_block, draft);
            // The empty object stands in for the fragments to come.
            if let Some(call) = draft.call(index).filter(|call| call.arguments == "{}") {
                call.arguments.clear();
            }
        }
        "content_block_delta" => {
            draft.append(Prose::Text, event.delta.text);
            draft.append(Prose::Reasoning, event.delta.thinking);
            draft.append_arguments(index, event.delta.partial_json);
        }
        "message_delta" => {
            draft.finish(event.delta.stop_reason);
            usage(&event.usage.object(), draft);
        }
        "message_stop" => draft.ended = true,
        _ => draft.fail(event.error),
    }
    Ok(())
}
