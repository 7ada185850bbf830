//! Gemini `generateContent`. Requests may spell their members in either case.

use runtail_mapping::{FinishReason, Part, Role, Usage};

use super::{Parsed, Reader, media, role, tool_call};
use crate::draft::{Draft, Prose};
use crate::json::{Raw, sum, wire};
use crate::{Detail, Request};

pub(super) const READER: Reader = Reader {
    messages_key: "contents",
    request,
    result_in,
    reply,
    event: reply,
    finish_reasons: &[
        (FinishReason::Stop, &["STOP"]),
        (FinishReason::Length, &["MAX_TOKENS"]),
        (
            FinishReason::Filter,
            &[
                "SAFETY",
                "RECITATION",
                "BLOCKLIST",
                "PROHIBITED_CONTENT",
                "SPII",
                "MODEL_ARMOR",
                "IMAGE_SAFETY",
                "IMAGE_PROHIBITED_CONTENT",
                "IMAGE_RECITATION",
                "JAILBREAK",
                PROMPT_BLOCKED,
            ],
        ),
        (
            FinishReason::Error,
            &[
                "MALFORMED_RESPONSE",
                "MALFORMED_FUNCTION_CALL",
                "UNEXPECTED_TOOL_CALL",
                "TOO_MANY_TOOL_CALLS",
                "MISSING_THOUGHT_SIGNATURE",
            ],
        ),
        (FinishReason::Other, &["OTHER"]),
    ],
};

/// Stands for a prompt that was blocked for a reason not listed above.
const PROMPT_BLOCKED: &str = "PROMPT_BLOCKED";

wire! {
    struct Body {
        contents: [Raw], tools: [Tool], system_instruction | "systemInstruction": Raw,
        generation_config | "generationConfig": Config,
    }
    struct Config { max_output_tokens | "maxOutputTokens": Raw, temperature: Raw, top_p | "topP": Raw }
    struct Tool { function_declarations | "functionDeclarations": [Function] }
    struct Function { name: Raw, description: Raw, parameters: Raw, parameters_json_schema | "parametersJsonSchema": Raw }
    struct Turn { role: Raw, parts: Raw }
    struct Pieces { parts: [Piece] }
    struct Piece {
        text: Raw, thought: Raw, function_call | "functionCall": Call, function_response | "functionResponse": Call,
        inline_data | "inlineData": Data, file_data | "fileData": Data, thought_signature | "thoughtSignature": Raw,
    }
    struct Call { id: Raw, name: Raw, args: Raw, response: Raw }
    struct Data { mime_type | "mimeType": Raw, data: Raw, file_uri | "fileUri": Raw }
    struct Answer {
        candidates: [Candidate], error: Raw, usage | "usageMetadata": Counts, model | "modelVersion": Raw,
        id | "responseId": Raw, feedback | "promptFeedback": Feedback,
    }
    struct Candidate { index: Raw, content: Output, finish_reason | "finishReason": Raw }
    struct Output { parts: [Raw] }
    struct Feedback { block_reason | "blockReason": Raw }
    struct Counts {
        prompt | "promptTokenCount": Raw, tool_prompt | "toolUsePromptTokenCount": Raw,
        cached | "cachedContentTokenCount": Raw, candidates | "candidatesTokenCount": Raw,
        thoughts | "thoughtsTokenCount": Raw,
    }
}

fn request(json: &str, detail: Detail) -> Parsed<Request> {
    let body: Body = serde_json::from_str(json)?;
    let config = body.generation_config;
    let mut request = Request {
        max_tokens: config.max_output_tokens.count(),
        temperature: config.temperature.number(),
        top_p: config.top_p.number(),
        ..Request::default()
    };
    for function in body
        .tools
        .iter()
        .flat_map(|tool| &tool.function_declarations)
    {
        let parameters = function.parameters.or(function.parameters_json_schema);
        request.offer(function.name, function.description, parameters, detail);
    }
    let turns = body.contents.into_iter().map(|turn| (None, turn));
    for (fixed_role, turn) in [(Some(Role::System), body.system_instruction)]
        .into_iter()
        .chain(turns)
    {
        if request.count(turn, detail) {
            let turn: Turn = turn.object();
            let mut pieces = turn.parts.items();
            // One part may be given without its list.
            pieces.extend(
                Some(turn.parts)
                    .filter(|parts| parts.json().is_some_and(|json| json.starts_with('{'))),
            );
            let parts = pieces
                .into_iter()
                .filter_map(|raw| part(raw, &raw.object()));
            request.say(
                fixed_role.unwrap_or_else(|| role(turn.role)),
                parts.collect(),
            );
        }
    }
    Ok(request)
}

fn result_in(message: &str) -> Option<Raw<'_>> {
    let turn: Pieces = serde_json::from_str(message).ok()?;
    let mut results = turn
        .parts
        .iter()
        .map(|piece| piece.function_response.response);
    results.rfind(|result| result.is_some())
}

fn part(raw: Raw, piece: &Piece) -> Option<Part> {
    let (call, result) = (&piece.function_call, &piece.function_response);
    let (inline, file) = (&piece.inline_data, &piece.file_data);
    if piece.text.is_some() {
        let text = piece.text.string()?;
        Some(if piece.thought.is_true() {
            Part::Reasoning { text }
        } else {
            Part::text(text)
        })
    } else if call.name.is_some() {
        Some(tool_call(
            call.id,
            call.name,
            call.args.or(Raw::parse_text("{}")),
        ))
    } else if result.name.is_some() {
        Some(Part::ToolResult {
            id: result.id.string(),
            result: result.response.text_or_json().into(),
        })
    } else if let Some(data) = inline.data.text() {
        Some(Part::Blob(media(None, inline.mime_type.string(), data)))
    } else if let Some(uri) = file.file_uri.text() {
        Some(Part::Uri(media(None, file.mime_type.string(), uri)))
    } else {
        let json = raw.json().filter(|_| {
            !piece.thought_signature.is_some() || raw.len() > piece.thought_signature.len() + 32
        })?;
        Some(Part::Other {
            json: format!(r#"{{"type":"gemini_part","part":{json}}}"#),
        })
    }
}

/// A whole reply has the shape of one chunk.
fn reply(json: &str, draft: &mut Draft) -> Parsed {
    let answer: Answer = serde_json::from_str(json)?;
    draft.identify(answer.id, answer.model);
    draft.fail(answer.error);
    let counts = answer.usage;
    if counts.prompt.is_some() {
        draft.usage = Usage {
            input: sum([counts.prompt.count(), counts.tool_prompt.count()]),
            // Gemini leaves out a count of zero.
            output: sum([Some(0), counts.candidates.count(), counts.thoughts.count()]),
            cache_read: counts.cached.count(),
            cache_write: None,
            reasoning: counts.thoughts.count(),
        };
    }
    if let Some(reason) = answer.feedback.block_reason.string() {
        let is_listed = READER.finish_reason(&reason) == FinishReason::Filter;
        draft.finish_reason = Some(if is_listed {
            reason
        } else {
            PROMPT_BLOCKED.into()
        });
    }
    for candidate in answer
        .candidates
        .iter()
        .filter(|candidate| candidate.index.count().unwrap_or(0) == 0)
        .take(1)
    {
        draft.finish(candidate.finish_reason);
        for &raw in &candidate.content.parts {
            let piece: Piece = raw.object();
            if piece.text.is_some() {
                draft.append(
                    if piece.thought.is_true() {
                        Prose::Reasoning
                    } else {
                        Prose::Text
                    },
                    piece.text,
                );
            } else if draft.detail == Detail::Content || piece.function_call.name.is_some() {
                draft.push(None, raw.len(), part(raw, &piece));
            } else {
                draft.has_output = true;
            }
        }
    }
    Ok(())
}
