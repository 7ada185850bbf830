//! A run with a marked text in every place that content can be.
//!
//! Each text names its class and its place, and is followed by an e-mail address that does too.

use std::fmt::Write;

use opentelemetry::trace::{Span, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, TraceId};
use runtail::{
    Decision, Failure, Flag, Media, Message, Part, Reply, Role, ToolCall, ToolDefinition, Toolset,
};
use runtail_tests::Pipeline;
use serde_json::json;

/// Text that `content.messages` covers.
pub(super) const SAID: &str = "canary-said";
/// Text that `content.tools` covers.
pub(super) const TOOL: &str = "canary-tool";
/// Free text that is exported whatever the settings, redacted.
pub(super) const REMARK: &str = "plain-remark";

fn canary(class: &str, place: &str) -> String {
    format!("{class}/{place} {}", address(class))
}

/// The address that follows each text of a class.
pub(super) fn address(class: &str) -> String {
    format!("{}@example.com", class.replace('-', "."))
}

/// Records a failed run through our own API. Gives its id and the `Debug` output of all that it handled.
pub(super) fn record(pipeline: &Pipeline) -> (TraceId, String) {
    let mut debug = String::new();
    let mut show = |value: &dyn std::fmt::Debug| writeln!(debug, "{value:?} {value:#?}").unwrap();
    let media = |place| Media {
        modality: "image".into(),
        mime_type: None,
        source: canary(SAID, place),
    };
    let arguments = |place| json!({ "query": canary(TOOL, place) }).to_string();
    let call = ToolCall::new("search", arguments("arguments")).with_id("call-1");
    let other = Part::Other {
        json: json!({ "type": "server_tool_call", "input": canary(TOOL, "other") }).to_string(),
    };
    let reasoning = Part::Reasoning {
        text: canary(SAID, "reasoning"),
    };
    let attachments = [
        Part::Blob(media("blob")),
        Part::Uri(media("uri")),
        Part::File(media("file")),
    ];
    let history = [
        Message::system(canary(SAID, "system")),
        Message::named(Role::User, canary(SAID, "name"), attachments.into()),
        Message::new(
            Role::Assistant,
            vec![reasoning, Part::ToolCall(call.clone()), other],
        ),
        Message::tool_result(&call, canary(TOOL, "result")),
        Message::new(Role::Tool, vec![Part::text(canary(TOOL, "text"))]),
    ];
    let tools = Toolset::new([ToolDefinition::new("search")
        .with_description(canary(SAID, "description"))
        .with_parameters(&json!({ "description": canary(SAID, "parameters") }))]);
    let reply = Reply::new(Message::assistant(canary(SAID, "reply")));
    let failure = Failure::new("not_found", canary(TOOL, "error"));
    let flag = Flag::new("thumbs down").with_comment(canary(REMARK, "comment"));
    let agent = pipeline.agent("canary");
    let run = agent.start();
    show(&(
        &history,
        &tools,
        &reply,
        &failure,
        &flag,
        &call,
        media("media"),
        &agent,
        &run,
    ));

    let chat = run
        .chat("openai", "gpt-4o-mini")
        .messages(&history)
        .tools(&tools);
    show(&chat);
    let step = chat.start();
    show(&step);
    step.finish(&reply);
    let refusal = Failure::new("400", canary(REMARK, "model-error"));
    run.chat("openai", "gpt-4o-mini")
        .messages(&history)
        .start()
        .fail(refusal, Some(&reply));
    let turn = run.user_turn().start();
    show(&turn);
    turn.finish(&Message::user(canary(SAID, "turn")));
    let tool = run.tool(&call);
    show(&tool);
    let execution = tool.start();
    show(&execution);
    execution.finish(&canary(TOOL, "result"));
    for _ in 0..3 {
        run.tool(&call).start().fail(failure.clone());
    }
    run.decision(Decision::tool_rejected("search", canary(REMARK, "reason")));
    run.decision(Decision::custom(
        "guard",
        [("why", &*canary(REMARK, "details"))],
    ));
    let trace_id = run.trace_id();
    run.fail(failure);
    show(&pipeline.flag(trace_id, flag));
    show(&(
        &pipeline.runtail,
        pipeline.runtail.handle(),
        pipeline.stats(),
    ));
    (trace_id, debug)
}

/// Makes a failed run with spans in every dialect, as other instrumentations would.
pub(super) fn instrument(pipeline: &Pipeline) {
    let tracer = pipeline.tracer();
    let root = Context::new().with_span(tracer.start("request"));
    let agent = tracer
        .span_builder("invoke_agent")
        .with_attributes([KeyValue::new("gen_ai.operation.name", "invoke_agent")]);
    let agent = root.with_span(agent.start_with_context(&tracer, &root));
    let span = |(key, value): (&'static str, &'static str)| {
        let mut span = tracer.start_with_context(value, &agent);
        span.set_attribute(KeyValue::new(key, value));
        span
    };
    for (mark, class, keys) in DIALECTS {
        let mut span = span(*mark);
        span.set_attributes(
            keys.iter()
                .map(|&key| KeyValue::new(key, canary(class, key))),
        );
    }

    let mut structured = span(CHAT);
    let call = json!({ "type": "tool_call", "name": "search", "arguments": { "query": canary(TOOL, "in-reply") } });
    let text = json!({ "type": "text", "content": canary(SAID, "in-reply") });
    structured.set_attribute(KeyValue::new(
        "gen_ai.output.messages",
        json!([{ "role": "assistant", "parts": [text, call] }]).to_string(),
    ));
    structured.end();
    let mut node = span(("openinference.span.kind", "CHAIN"));
    node.set_attribute(KeyValue::new(
        "input.value",
        json!({ "state": canary(TOOL, "in-state") }).to_string(),
    ));
    node.end();
    let mut events = span(CHAT);
    for (name, key) in [
        ("gen_ai.user.message", "content"),
        ("gen_ai.choice", "message"),
        ("gen_ai.content.prompt", "gen_ai.prompt"),
        (
            "gen_ai.client.inference.operation.details",
            "gen_ai.input.messages",
        ),
    ] {
        events.add_event(name, vec![KeyValue::new(key, canary(SAID, name))]);
    }
    events.end();

    let exception = || {
        let texts = ["exception.message", "exception.stacktrace"]
            .map(|key| KeyValue::new(key, canary(TOOL, key)));
        [KeyValue::new("exception.type", "ValueError")]
            .into_iter()
            .chain(texts)
            .collect()
    };
    let mut tool = span(EXECUTE);
    tool.add_event("exception", exception());
    tool.set_attribute(KeyValue::new("error.type", "ValueError"));
    tool.set_status(Status::error(canary(TOOL, "status")));
    tool.end();
    for parent in [agent.span(), root.span()] {
        parent.add_event("exception", exception());
        parent.set_status(Status::error(canary(TOOL, "parent")));
        parent.end();
    }
}

type Mark = (&'static str, &'static str);
const CHAT: Mark = ("gen_ai.operation.name", "chat");
const EXECUTE: Mark = ("gen_ai.operation.name", "execute_tool");

/// What tells a span's role, and the keys under which such a span has content of a class.
#[rustfmt::skip]
pub(super) const DIALECTS: &[(Mark, &str, &[&str])] = &[
    (CHAT, SAID, &["gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "gen_ai.tool.definitions"]),
    (CHAT, SAID, &["gen_ai.prompt", "gen_ai.completion"]),
    (CHAT, SAID, &["gen_ai.prompt.0.content", "gen_ai.completion.0.content", "llm.request.functions.0.description"]),
    (CHAT, SAID, &["gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"]),
    (CHAT, SAID, &["events", "model_request_parameters", "request_data", "response_data"]),
    (("gen_ai.operation.name", "invoke_agent"), SAID, &["pydantic_ai.all_messages", "final_result", "system_prompt"]),
    (("gen_ai.operation.name", "retrieval"), SAID, &["gen_ai.retrieval.documents", "gen_ai.retrieval.query.text"]),
    (EXECUTE, TOOL, &["gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "error.message"]),
    (EXECUTE, TOOL, &["tool_arguments", "tool_response"]),
    (EXECUTE, TOOL, &["gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"]),
    (("openinference.span.kind", "LLM"), SAID, &[
        "input.value", "output.value", "llm.input_messages.0.message.content", "llm.output_messages.0.message.content",
        "llm.tools.0.tool.json_schema", "llm.prompt_template.variables", "llm.invocation_parameters",
    ]),
    (("openinference.span.kind", "TOOL"), TOOL, &["input.value", "output.value"]),
    (("openinference.span.kind", "RETRIEVER"), SAID, &["input.value", "retrieval.documents.0.document.content"]),
    (("openinference.span.kind", "EMBEDDING"), SAID, &["embedding.embeddings.0.embedding.text"]),
    (("traceloop.span.kind", "workflow"), SAID, &["traceloop.entity.input", "traceloop.entity.output"]),
    (("traceloop.span.kind", "tool"), TOOL, &["traceloop.entity.input", "traceloop.entity.output"]),
    (("ai.operationId", "ai.generateText.doGenerate"), SAID, &["ai.prompt.messages", "ai.prompt.tools", "ai.response.text", "ai.response.reasoning"]),
    (("ai.operationId", "ai.toolCall"), TOOL, &["ai.toolCall.args", "ai.toolCall.result"]),
    (("langfuse.observation.type", "generation"), SAID, &["langfuse.observation.input", "langfuse.observation.output", "langfuse.trace.input"]),
    (("langfuse.observation.type", "tool"), TOOL, &["langfuse.observation.input", "langfuse.observation.output"]),
];

/// The places of a class whose text is in `haystack`.
pub(super) fn found<'a>(haystack: &'a str, class: &str) -> Vec<&'a str> {
    let place = |(at, _)| haystack[at..].split(' ').next().unwrap_or_default();
    haystack.match_indices(class).map(place).collect()
}
