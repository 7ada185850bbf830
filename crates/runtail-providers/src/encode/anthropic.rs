//! Anthropic Messages.

use runtail_mapping::Part;

use super::{Json, Outgoing, arguments_object, call_id, event};
use crate::json::sum;

pub(super) fn whole(out: &Outgoing) -> Json {
    let parts = out.reply.message.parts().iter().enumerate();
    let blocks: Vec<Json> = parts
        .filter_map(|(index, part)| block(index, part, true))
        .collect();
    message(out, &blocks, Some(out.finish_reason))
}

pub(super) fn stream(out: &Outgoing) -> Vec<String> {
    let mut events = Vec::new();
    macro_rules! emit {
        ($name:literal $($members:tt)*) => { events.push(event(Some($name), object! { "type": $name $($members)* })) };
    }
    emit!("message_start", "message": message(out, &[], None));
    let parts = out.reply.message.parts().iter().enumerate();
    let blocks = parts.filter_map(|(place, part)| Some((block(place, part, false)?, part)));
    for (index, (start, part)) in blocks.enumerate() {
        let delta = match part {
            Part::Text { text } => object! { "type": "text_delta", "text": text },
            Part::Reasoning { text } => object! { "type": "thinking_delta", "thinking": text },
            Part::ToolCall(call) => {
                object! { "type": "input_json_delta", "partial_json": call.arguments }
            }
            _ => continue,
        };
        emit!("content_block_start", "index": index, "content_block": start);
        emit!("content_block_delta", "index": index, "delta": delta);
        emit!("content_block_stop", "index": index);
    }
    emit!("message_delta", "delta": object! { "stop_reason": out.finish_reason }, "usage": usage(out));
    emit!("message_stop");
    events
}

fn message(out: &Outgoing, blocks: &[Json], stop_reason: Option<&str>) -> Json {
    object! {
        "id": out.id, "type": "message", "role": "assistant", "model": out.model, "content": blocks,
        "stop_reason": stop_reason, "usage": usage(out),
    }
}

/// A block with its content, or as a stream opens it.
fn block(index: usize, part: &Part, is_filled: bool) -> Option<Json> {
    let filling = |text: &str| {
        if is_filled {
            text.to_owned()
        } else {
            String::new()
        }
    };
    Some(match part {
        Part::Text { text } => object! { "type": "text", "text": filling(text) },
        Part::Reasoning { text } => {
            object! { "type": "thinking", "thinking": filling(text), "signature": "" }
        }
        Part::ToolCall(call) => {
            let input = if is_filled {
                arguments_object(call)
            } else {
                object! {}
            };
            object! { "type": "tool_use", "id": call_id(call, index), "name": call.name, "input": input }
        }
        _ => return None,
    })
}

/// Clients require these counts, so unknown ones are written as zero.
fn usage(out: &Outgoing) -> Json {
    let ((input, output, _), usage) = (out.tokens().unwrap_or_default(), out.reply.usage);
    object! {
        "input_tokens": input.saturating_sub(sum([usage.cache_read, usage.cache_write]).unwrap_or(0)),
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": output,
        "output_tokens_details": usage.reasoning.map(|tokens| object! { "thinking_tokens": tokens }),
    }
}
