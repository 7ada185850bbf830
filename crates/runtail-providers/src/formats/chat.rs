//! OpenAI Chat Completions, and the servers that copy it.

use runtail_mapping::{FinishReason, Message, Part, Role};

use super::openai::Counts;
use super::{Parsed, Reader, content, openai, role, tool_call, tool_result};
use crate::draft::{Draft, Prose};
use crate::json::{Raw, wire};
use crate::{Detail, Request};

pub(super) const READER: Reader = Reader {
    messages_key: "messages",
    request,
    result_in,
    reply,
    event: reply,
    finish_reasons: &[
        (FinishReason::Stop, &["stop", "eos", "end_turn"]),
        (FinishReason::ToolCall, &["tool_calls", "function_call"]),
        (
            FinishReason::Length,
            &["length", "model_length", "max_tokens"],
        ),
        (FinishReason::Filter, &["content_filter"]),
        (FinishReason::Error, &["error"]),
    ],
};

wire! {
    struct Body {
        model: Raw, stream: Raw, max_tokens: Raw, max_completion_tokens: Raw, temperature: Raw, top_p: Raw,
        messages: [Raw], tools: [Tool], functions: [Function],
    }
    struct Tool { r#type: Raw, function | "custom": Function }
    #[derive(Clone, Copy)]
    struct Function { name: Raw, description: Raw, parameters: Raw, arguments | "input": Raw }
    struct Turn {
        role: Raw, name: Raw, content: Raw, refusal: Raw, reasoning: Raw, reasoning_content: Raw,
        tool_calls: [Call], function_call: Raw, tool_call_id: Raw,
    }
    #[derive(Clone, Copy)]
    struct Call { index: Raw, id: Raw, function | "custom": Function }
    struct Completion { id: Raw, model: Raw, choices: [Choice], usage: Counts, x_groq: Raw, error: Raw }
    struct Said { role: Raw, content: Raw }
    struct Groq { usage: Counts }
    struct Choice { index: Raw, message: Turn, delta: Turn, finish_reason: Raw, error: Raw }
}

impl Turn<'_> {
    fn speaks(&self) -> bool {
        self.role.or(self.content).is_some() || !self.tool_calls.is_empty()
    }
}

fn request(json: &str, detail: Detail) -> Parsed<Request> {
    let body: Body = serde_json::from_str(json)?;
    let mut request = Request {
        model: body.model.string(),
        stream: body.stream.is_true(),
        max_tokens: body.max_completion_tokens.or(body.max_tokens).count(),
        temperature: body.temperature.number(),
        top_p: body.top_p.number(),
        ..Request::default()
    };
    let tools = body
        .tools
        .iter()
        .map(|tool| (tool.function.name.or(tool.r#type), &tool.function));
    for (name, function) in tools.chain(
        body.functions
            .iter()
            .map(|function| (function.name, function)),
    ) {
        request.offer(name, function.description, function.parameters, detail);
    }
    for turn in body.messages {
        if request.count(turn, detail) {
            request.messages.push(message(&turn.object()));
        }
    }
    Ok(request)
}

fn result_in(message: &str) -> Option<Raw<'_>> {
    let turn: Said = serde_json::from_str(message).ok()?;
    (role(turn.role) == Role::Tool).then_some(turn.content)
}

fn message(turn: &Turn) -> Message {
    let role = role(turn.role);
    if role == Role::Tool {
        return Message::new(
            role,
            vec![tool_result(turn.tool_call_id, turn.content, openai::part)],
        );
    }
    let reasoning = turn.reasoning_content.or(turn.reasoning).string();
    let mut parts = Vec::from_iter(reasoning.map(|text| Part::Reasoning { text }));
    parts.extend(content(turn.content, openai::part));
    parts.extend(turn.refusal.string().map(Part::text));
    parts.extend(
        calls(turn).map(|call| tool_call(call.id, call.function.name, call.function.arguments)),
    );
    match turn.name.string() {
        Some(name) => Message::named(role, name, parts),
        None => Message::new(role, parts),
    }
}

/// A turn's tool calls, in today's form or the older one.
fn calls<'a>(turn: &Turn<'a>) -> impl Iterator<Item = Call<'a>> {
    let older = Some(turn.function_call).filter(|call| call.is_some());
    let older = older.map(|call| Call {
        function: call.object(),
        ..Call::default()
    });
    turn.tool_calls.iter().copied().chain(older)
}

/// A whole reply has the shape of one chunk.
fn reply(json: &str, draft: &mut Draft) -> Parsed {
    let completion: Completion = serde_json::from_str(json)?;
    draft.identify(completion.id, completion.model);
    draft.fail(completion.error);
    openai::usage(&completion.usage, draft);
    if completion.x_groq.is_some() {
        openai::usage(&completion.x_groq.object::<Groq>().usage, draft);
    }
    let Some(choice) = completion
        .choices
        .iter()
        .find(|choice| choice.index.count().unwrap_or(0) == 0)
    else {
        return Ok(());
    };
    draft.finish(choice.finish_reason);
    draft.fail(choice.error);
    // Servers that stream both put everything so far in `message`.
    let is_delta = choice.delta.speaks() || !choice.message.speaks();
    let turn = if is_delta {
        &choice.delta
    } else {
        &choice.message
    };
    draft.append(Prose::Reasoning, turn.reasoning_content.or(turn.reasoning));
    draft.append(Prose::Text, turn.content);
    if draft.detail == Detail::Content {
        for item in turn.content.items() {
            draft.push(None, item.len(), openai::part(item));
        }
    }
    draft.append(Prose::Refusal, turn.refusal);
    for call in calls(turn) {
        let (index, function) = (call.index.count(), &call.function);
        // Some servers give every call the same index, or none, so a new name and id start one too.
        let goes_on = is_delta
            && draft.call(index).is_some_and(|open| {
                !function.name.has_text()
                    || (index.is_some() && call.id.string().is_none_or(|id| open.id == Some(id)))
            });
        if goes_on {
            draft.append_arguments(index, function.arguments);
        } else {
            draft.push(
                index.or(Some(0)),
                call.id.len() + function.name.len() + function.arguments.len(),
                Some(tool_call(call.id, function.name, function.arguments)),
            );
        }
    }
    Ok(())
}
