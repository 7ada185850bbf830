//! What OpenAI's two formats share: content parts and token counts.

use runtail_mapping::{Part, Usage};

use super::{media, other};
use crate::draft::Draft;
use crate::json::{Raw, sum, wire};

wire! {
    struct ContentPart {
        r#type: Raw, text: Raw, refusal: Raw, image_url: Raw, input_audio: Raw, file: Raw,
    }
    struct Source { url | "file_url": Raw, file_id: Raw, file_data: Raw, data: Raw, format: Raw }
    pub(super) struct Counts {
        prompt_tokens: Raw, completion_tokens: Raw, input_tokens: Raw, output_tokens: Raw, total_tokens: Raw,
        prompt_tokens_details: Details, completion_tokens_details: Details,
        input_tokens_details: Details, output_tokens_details: Details,
        prompt_cache_hit_tokens: Raw, cost: Raw,
    }
    struct Details { cached_tokens: Raw, cache_write_tokens: Raw, reasoning_tokens: Raw }
}

pub(super) fn part(raw: Raw) -> Option<Part> {
    let part: ContentPart = raw.object();
    let linked = |modality, source: Raw| {
        let source: Source = source.object();
        match (
            source.file_id.string(),
            source.url.or(source.file_data).or(part.image_url).text(),
        ) {
            (Some(id), _) => Some(Part::File(media(modality, None, id))),
            (_, Some(url)) if source.file_data.is_some() && !url.starts_with("data:") => {
                Some(Part::Blob(media(modality, None, url)))
            }
            (_, Some(url)) => Some(from_url(modality, &url)),
            _ => other(raw),
        }
    };
    match &*part.r#type.word() {
        "text" | "input_text" | "output_text" | "refusal" => {
            part.text.or(part.refusal).string().map(Part::text)
        }
        "image_url" => linked(Some("image"), part.image_url),
        "input_image" => linked(Some("image"), raw),
        "file" | "input_file" => linked(None, part.file.or(raw)),
        "input_audio" => {
            let audio: Source = part.input_audio.object();
            let mime_type = audio.format.text().map(|format| format!("audio/{format}"));
            Some(Part::Blob(media(
                Some("audio"),
                mime_type,
                audio.data.word(),
            )))
        }
        _ => other(raw),
    }
}

fn from_url(modality: Option<&str>, url: &str) -> Part {
    match url
        .strip_prefix("data:")
        .and_then(|rest| rest.split_once(";base64,"))
    {
        Some((mime_type, data)) => Part::Blob(media(modality, Some(mime_type.into()), data)),
        None => Part::Uri(media(modality, None, url)),
    }
}

pub(super) fn usage(counts: &Counts, draft: &mut Draft) {
    let (chat, responses) = (&counts.prompt_tokens_details, &counts.input_tokens_details);
    let reasoning = counts.completion_tokens_details.reasoning_tokens;
    let mut usage = Usage {
        input: counts.prompt_tokens.or(counts.input_tokens).count(),
        output: counts.completion_tokens.or(counts.output_tokens).count(),
        cache_read: chat
            .cached_tokens
            .or(responses.cached_tokens)
            .or(counts.prompt_cache_hit_tokens)
            .count(),
        cache_write: chat
            .cache_write_tokens
            .or(responses.cache_write_tokens)
            .count(),
        reasoning: reasoning
            .or(counts.output_tokens_details.reasoning_tokens)
            .count(),
    };
    if usage.is_unknown() {
        return;
    }
    // Some compatible servers leave reasoning out of the output, which their total gives away.
    if counts.total_tokens.count() == sum([usage.input, usage.output, usage.reasoning]) {
        usage.output = sum([usage.output, usage.reasoning]);
    }
    (draft.usage, draft.cost_usd) = (usage, counts.cost.number());
}
