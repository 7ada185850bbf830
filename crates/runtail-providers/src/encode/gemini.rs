//! Gemini `generateContent`, where a stream may be one chunk that holds the whole reply.

use runtail_mapping::Part;

use super::{Json, Outgoing, arguments_object};

pub(super) fn whole(out: &Outgoing) -> Json {
    let parts = out.reply.message.parts().iter().filter_map(|part| {
        Some(match part {
            Part::Text { text } => object! { "text": text },
            Part::Reasoning { text } => object! { "text": text, "thought": true },
            Part::ToolCall(call) => {
                object! { "functionCall": object! { "id": call.id, "name": call.name, "args": arguments_object(call) } }
            }
            Part::Blob(media) => object! { "inlineData": object! { "mimeType": media.mime_type, "data": media.source } },
            _ => return None,
        })
    });
    let usage = out.reply.usage;
    let counts = out.tokens().map(|(input, output, total)| {
        object! {
            "promptTokenCount": input,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": output.saturating_sub(usage.reasoning.unwrap_or(0)),
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": total,
        }
    });
    let content = object! { "role": "model", "parts": parts.collect::<Vec<_>>() };
    let candidate = object! { "index": 0, "content": content, "finishReason": out.finish_reason };
    object! { "candidates": [candidate], "usageMetadata": counts, "modelVersion": out.model, "responseId": out.id }
}
