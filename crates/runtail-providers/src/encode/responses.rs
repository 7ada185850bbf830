//! OpenAI Responses.

use runtail_mapping::Part;

use super::{Json, NOTHING, Outgoing, call_id, event};

pub(super) fn whole(out: &Outgoing) -> Json {
    let status = status(out);
    let items: Vec<Json> = parts(out)
        .filter_map(|(index, part)| item(out, index, part, true))
        .collect();
    let usage = out.tokens().map(|(input, output, total)| {
        let usage = out.reply.usage;
        object! {
            "input_tokens": input,
            "input_tokens_details": object! { "cached_tokens": usage.cache_read.unwrap_or(0), "cache_write_tokens": usage.cache_write },
            "output_tokens": output,
            "output_tokens_details": object! { "reasoning_tokens": usage.reasoning.unwrap_or(0) },
            "total_tokens": total,
            "cost": out.reply.cost_usd,
        }
    });
    response(out, status, &items, usage)
}

pub(super) fn stream(out: &Outgoing) -> Vec<String> {
    let mut events = Vec::new();
    let mut emit = |name: &str, members: Json| {
        let (name, number) = (format!("response.{name}"), events.len());
        let members = &members.get()[1..];
        events.push(event(
            Some(&name),
            format_args!(r#"{{"type":"{name}","sequence_number":{number},{members}"#),
        ));
    };
    emit(
        "created",
        object! { "response": response(out, "in_progress", &[], None) },
    );
    for (index, part) in parts(out) {
        let id = item_id(index);
        emit(
            "output_item.added",
            object! { "output_index": index, "item": item(out, index, part, false) },
        );
        match part {
            Part::Text { text } => {
                let at = |part: Option<Json>, delta: Option<&str>, done: Option<&str>| {
                    object! {
                        "item_id": id, "output_index": index, "content_index": 0, "part": part, "delta": delta,
                        "text": done.filter(|_| !out.is_refusal()), "refusal": done.filter(|_| out.is_refusal()),
                        "logprobs": NOTHING,
                    }
                };
                let kind = if out.is_refusal() {
                    "refusal"
                } else {
                    "output_text"
                };
                emit(
                    "content_part.added",
                    at(Some(text_part(out, "")), None, None),
                );
                emit(&format!("{kind}.delta"), at(None, Some(text), None));
                emit(&format!("{kind}.done"), at(None, None, Some(text)));
                emit(
                    "content_part.done",
                    at(Some(text_part(out, text)), None, None),
                );
            }
            Part::ToolCall(call) => {
                emit(
                    "function_call_arguments.delta",
                    object! { "item_id": id, "output_index": index, "delta": call.arguments },
                );
                emit(
                    "function_call_arguments.done",
                    object! { "item_id": id, "output_index": index, "name": call.name, "arguments": call.arguments },
                );
            }
            _ => {}
        }
        emit(
            "output_item.done",
            object! { "output_index": index, "item": item(out, index, part, true) },
        );
    }
    emit(status(out), object! { "response": whole(out) });
    events
}

fn status<'a>(out: &Outgoing<'a>) -> &'a str {
    match out.finish_reason {
        status @ ("completed" | "failed") => status,
        _ => "incomplete",
    }
}

fn parts<'a>(out: &Outgoing<'a>) -> impl Iterator<Item = (usize, &'a Part)> {
    let is_written = |part: &&Part| {
        matches!(
            part,
            Part::Text { .. } | Part::Reasoning { .. } | Part::ToolCall(_)
        )
    };
    out.reply
        .message
        .parts()
        .iter()
        .filter(is_written)
        .enumerate()
}

fn response(out: &Outgoing, status: &str, items: &[Json], usage: Option<Json>) -> Json {
    object! {
        "id": out.id,
        "object": "response",
        "created_at": 0,
        "status": status,
        "incomplete_details": (status == "incomplete").then(|| object! { "reason": out.finish_reason }),
        "model": out.model,
        "output": items,
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": NOTHING,
        "usage": usage,
    }
}

fn item_id(index: usize) -> String {
    format!("item_{index}")
}

fn item(out: &Outgoing, index: usize, part: &Part, is_done: bool) -> Option<Json> {
    let (id, status) = (
        item_id(index),
        if is_done { "completed" } else { "in_progress" },
    );
    Some(match part {
        Part::Text { text } => {
            let content = Vec::from_iter(is_done.then(|| text_part(out, text)));
            object! { "type": "message", "id": id, "role": "assistant", "status": status, "content": content }
        }
        Part::Reasoning { text } => {
            let summary =
                Vec::from_iter(is_done.then(|| object! { "type": "summary_text", "text": text }));
            object! { "type": "reasoning", "id": id, "summary": summary }
        }
        Part::ToolCall(call) => object! {
            "type": "function_call", "id": id, "status": status, "call_id": call_id(call, index), "name": call.name,
            "arguments": if is_done { &call.arguments } else { "" },
        },
        _ => return None,
    })
}

fn text_part(out: &Outgoing, text: &str) -> Json {
    if out.is_refusal() {
        object! { "type": "refusal", "refusal": text }
    } else {
        object! { "type": "output_text", "text": text, "annotations": NOTHING, "logprobs": NOTHING }
    }
}
