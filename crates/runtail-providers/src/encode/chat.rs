//! OpenAI Chat Completions.

use runtail_mapping::Part;

use super::{Json, NOTHING, Outgoing, call_id, event};

pub(super) fn whole(out: &Outgoing) -> Json {
    let choice =
        object! { "index": 0, "message": message(out, false), "finish_reason": out.finish_reason };
    completion(out, "chat.completion", [choice], usage(out))
}

pub(super) fn stream(out: &Outgoing) -> Vec<String> {
    let choices = [
        object! { "index": 0, "delta": message(out, true) },
        object! { "index": 0, "delta": object! {}, "finish_reason": out.finish_reason },
    ];
    let kind = "chat.completion.chunk";
    let chunks = choices
        .into_iter()
        .map(|choice| completion(out, kind, [choice], None));
    let chunks = chunks.chain(usage(out).map(|usage| completion(out, kind, NOTHING, Some(usage))));
    chunks
        .map(|chunk| event(None, chunk))
        .chain([event(None, "[DONE]")])
        .collect()
}

fn completion(
    out: &Outgoing,
    kind: &str,
    choices: impl serde::Serialize,
    usage: Option<Json>,
) -> Json {
    object! { "id": out.id, "object": kind, "created": 0, "model": out.model, "choices": choices, "usage": usage }
}

fn message(out: &Outgoing, is_delta: bool) -> Json {
    let reasoning = out
        .reply
        .message
        .parts()
        .iter()
        .filter_map(|part| match part {
            Part::Reasoning { text } => Some(text.as_str()),
            _ => None,
        });
    let calls = out.reply.tool_calls().enumerate().map(|(index, call)| {
        object! {
            "index": is_delta.then_some(index),
            "id": call_id(call, index),
            "type": "function",
            "function": object! { "name": call.name, "arguments": call.arguments },
        }
    });
    let text = out.reply.text();
    object! {
        "role": "assistant",
        "content": (!out.is_refusal() && (!text.is_empty() || out.reply.is_final())).then_some(&text),
        "refusal": out.is_refusal().then_some(&text),
        "reasoning_content": Some(reasoning.collect::<String>()).filter(|text| !text.is_empty()),
        "tool_calls": (!out.reply.is_final()).then(|| calls.collect::<Vec<_>>()),
    }
}

fn usage(out: &Outgoing) -> Option<Json> {
    let ((input, output, total), usage) = (out.tokens()?, out.reply.usage);
    let cache =
        object! { "cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write };
    Some(object! {
        "prompt_tokens": input,
        "completion_tokens": output,
        "total_tokens": total,
        "prompt_tokens_details": usage.cache_read.or(usage.cache_write).map(|_| cache),
        "completion_tokens_details": usage.reasoning.map(|tokens| object! { "reasoning_tokens": tokens }),
        "cost": out.reply.cost_usd,
    })
}
