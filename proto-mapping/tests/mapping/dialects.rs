//! Quirks of other instrumentations that the recorded captures do not show.

use std::time::Duration;

use opentelemetry::{Array, Value};
use runtail_core::otlp::{SpanWriter, field, wire};
use runtail_mapping::*;

use crate::{Span, lasting, writable};

fn operation(name: &'static str) -> Span {
    Span::new(name).with("gen_ai.operation.name", name)
}

fn list(texts: &[&'static str]) -> Value {
    Value::Array(Array::String(
        texts.iter().map(|&text| text.into()).collect(),
    ))
}

/// Adds an attribute whose `AnyValue` is written by `value`.
fn with_raw(mut span: Span, key: &str, value: impl FnOnce(&mut Vec<u8>)) -> Span {
    wire::put_message(&mut span.0, field::span::ATTRIBUTES, |out| {
        wire::put_bytes(out, field::key_value::KEY, key.as_bytes());
        wire::put_message(out, field::key_value::VALUE, value);
    });
    span
}

fn put_json(out: &mut Vec<u8>, json: &serde_json::Value) {
    use field::value::{LIST, MAP, MEMBERS, STRING};
    match json {
        serde_json::Value::Array(items) => wire::put_message(out, LIST, |out| {
            items
                .iter()
                .for_each(|item| wire::put_message(out, MEMBERS, |out| put_json(out, item)));
        }),
        serde_json::Value::Object(members) => wire::put_message(out, MAP, |out| {
            for (key, value) in members {
                wire::put_message(out, MEMBERS, |out| {
                    wire::put_bytes(out, field::key_value::KEY, key.as_bytes());
                    wire::put_message(out, field::key_value::VALUE, |out| put_json(out, value));
                });
            }
        }),
        text => wire::put_bytes(out, STRING, text.as_str().unwrap().as_bytes()),
    }
}

#[test]
fn numbers_as_text_the_last_duplicate_and_null_as_absent() {
    let span = operation("embeddings")
        .with("gen_ai.operation.name", "chat")
        .with("gen_ai.usage.input_tokens", "7")
        .with("gen_ai.usage.input_tokens", "1200")
        .with("gen_ai.usage.prompt_tokens", 5)
        .with("gen_ai.usage.output_tokens", 21.0)
        .with("gen_ai.usage.cache_read.input_tokens", -1)
        .with("gen_ai.conversation.id", "");
    let span = with_raw(
        with_raw(span, "gen_ai.usage.output_tokens", |_| {}),
        "gen_ai.input.messages",
        |_| {},
    );
    assert_eq!(
        span.facts(),
        Facts {
            role: SpanRole::Model,
            usage: Usage::new(1200, 21),
            ..Facts::default()
        }
    );
}

#[test]
fn only_generation_is_a_model_call() {
    let model = |span: Span| span.with("gen_ai.request.model", "m").facts().role;
    for name in [
        "embeddings",
        "retrieval",
        "rerank",
        "create_agent",
        "agent_step",
        "image_generation",
    ] {
        assert_eq!(model(operation(name)), SpanRole::Other, "{name}");
    }
    assert_eq!(
        model(Span::new("x").with("llm.request.type", "embedding")),
        SpanRole::Other
    );
    assert_eq!(
        model(Span::new("x").with("ai.operationId", "ai.embed.doEmbed")),
        SpanRole::Other
    );
    assert_eq!(model(Span::new("call_llm")), SpanRole::Model);
    assert_eq!(model(operation("chat_streaming")), SpanRole::Model);
    assert_eq!(
        operation("execute_tool")
            .with("gen_ai.tool.name", "(merged tools)")
            .facts()
            .role,
        SpanRole::Other
    );
}

#[test]
fn everyday_keys_are_content_only_on_an_instrumentations_span() {
    let plain = Span::new("GET /")
        .with("events", "3")
        .with("prompt", "login")
        .with("agent_name", "ci");
    let plain = plain.event("log", &[("content", "x")]);
    assert_eq!(plain.facts(), Facts::default());
    assert!(operation("chat").with("events", "[]").facts().has_content);
    let agent = Span::new("agent run")
        .with("agent_name", "a")
        .with("logfire.msg", "a run")
        .with("final_result", "secret");
    assert_eq!(
        (agent.facts().role, agent.facts().has_content),
        (SpanRole::Agent, true)
    );
    assert!(
        Span::new("x")
            .with("final_result", "secret")
            .with("logfire.msg", "a run")
            .facts()
            .has_content
    );
    assert!(
        !operation("chat")
            .with("gen_ai.prompt.name", "triage")
            .facts()
            .has_content
    );
}

#[test]
fn placeholders_are_not_arguments() {
    let hidden = Span::new("t")
        .with("openinference.span.kind", "TOOL")
        .with("input.value", "__REDACTED__");
    assert_eq!(
        (hidden.facts().tool.arguments, hidden.facts().has_content),
        (None, false)
    );
    let adk = |result| {
        operation("execute_tool")
            .with("gcp.vertex.agent.llm_request", "{}")
            .with("gcp.vertex.agent.tool_call_args", "{}")
            .with("gcp.vertex.agent.tool_response", result)
    };
    assert_eq!(
        (adk("{}").content(), adk("{}").facts().tool.arguments),
        (Content::default(), None)
    );
    assert_eq!(
        adk(r#"{"result":1}"#).facts().tool.arguments.as_deref(),
        Some("{}")
    );
}

#[test]
fn rig_shows_failure_in_attributes_and_content_in_log_lines() {
    let tool = |outcome| operation("execute_tool").with("gen_ai.tool.call.outcome", outcome);
    let failed = tool("error").with("gen_ai.tool.error.type", "timeout");
    let facts = failed.facts();
    assert_eq!(
        (facts.failed, facts.tool_outcome, facts.error_type),
        (true, Some(ToolOutcome::Error), Some("timeout".into()))
    );
    assert_eq!(
        (
            tool("denied").facts().failed,
            tool("denied").facts().tool_outcome
        ),
        (false, Some(ToolOutcome::Cancelled))
    );
    for line in [
        "executed tool add with args {}. result: 3",
        "DeepSeek completion request: {}",
    ] {
        assert!(tool("success").event(line, &[]).facts().has_content);
    }
    for mapping in writable() {
        assert_eq!(failed.translated(&mapping).facts(), failed.facts());
    }
}

#[test]
fn an_error_type_can_imply_the_termination() {
    for (kind, termination) in [
        (
            "langgraph.errors.GraphRecursionError",
            Some(Termination::StepCap),
        ),
        (
            "pydantic_ai.exceptions.UsageLimitExceeded",
            Some(Termination::StepCap),
        ),
        (
            "asyncio.exceptions.CancelledError",
            Some(Termination::Aborted),
        ),
        ("ValueError", None),
    ] {
        let recovered = operation("invoke_agent").event("exception", &[("exception.type", kind)]);
        assert_eq!(
            recovered.facts(),
            Facts {
                role: SpanRole::Agent,
                ..Facts::default()
            }
        );
        let span = recovered.failed("");
        assert_eq!(
            (span.facts().termination, span.facts().error_type),
            (termination, Some(kind.into()))
        );
    }
}

#[test]
fn tokens_counted_apart_are_added_in() {
    let usage = |counts: [i64; 5]| {
        let keys = [
            "input_tokens",
            "output_tokens",
            "cache_read_input_tokens",
            "reasoning_tokens",
            "total_tokens",
        ];
        let pairs = keys.iter().zip(counts);
        let span = pairs.fold(operation("chat"), |span, (key, count)| {
            span.with(&format!("gen_ai.usage.{key}"), count)
        });
        (
            span.facts().usage.input.unwrap(),
            span.facts().usage.output.unwrap(),
        )
    };
    assert_eq!(usage([100, 20, 60, 5, 120]), (100, 20));
    assert_eq!(usage([10, 20, 60, 0, 30]), (70, 20));
    assert_eq!(usage([100, 20, 60, 0, 180]), (160, 20));
    assert_eq!(usage([100, 20, 60, 5, 125]), (100, 25));
    // Gemini's total, where the cached count happens to equal the reasoning.
    assert_eq!(usage([100, 20, 5, 5, 125]), (100, 25));
}

#[test]
fn finish_reasons_and_providers_in_any_spelling() {
    for (value, reason) in [
        (list(&["stop", "MAX_TOKENS"]), FinishReason::Length),
        (r#"["tool-calls"]"#.into(), FinishReason::ToolCall),
        ("FinishReason.SAFETY".into(), FinishReason::Filter),
        (list(&["pause_turn"]), FinishReason::Other),
    ] {
        assert_eq!(
            operation("chat")
                .with("gen_ai.response.finish_reasons", value)
                .facts()
                .finish_reason,
            Some(reason)
        );
    }
    for (theirs, ours) in [
        ("OpenAI", "openai"),
        ("google.vertex.chat", "gcp.vertex_ai"),
        ("xai", "x_ai"),
        ("Acme", "Acme"),
    ] {
        assert_eq!(
            operation("chat")
                .with("gen_ai.system", theirs)
                .facts()
                .provider,
            Some(ours.into())
        );
    }
}

#[test]
fn time_to_first_token_in_any_unit_or_as_an_event() {
    let time = |span: Span| span.facts().time_to_first_token;
    assert_eq!(
        time(operation("chat").with("ai.response.msToFirstChunk", 1.5)),
        Some(Duration::from_micros(1500))
    );
    assert_eq!(
        time(operation("chat").event("llm.content.completion.chunk", &[])),
        Some(Duration::from_nanos(2000))
    );
}

#[test]
fn structured_messages_in_an_event_give_the_calls_and_the_stamps() {
    let reply = r#"[{"role":"assistant","finish_reason":"length","parts":[{"type":"tool_call","name":"f","arguments":{"a":"b"}}]}]"#;
    let structured = with_raw(operation("chat"), "gen_ai.output.messages", |out| {
        put_json(out, &serde_json::from_str(reply).unwrap())
    });
    let in_event = operation("chat").event(
        "gen_ai.client.inference.operation.details",
        &[("gen_ai.output.messages", reply)],
    );
    for span in [structured, in_event] {
        let call = CalledTool {
            name: "f".into(),
            arguments: Some(r#"{"a":"b"}"#.into()),
            occurrence: None,
        };
        assert_eq!(
            (span.facts().called, span.facts().finish_reason),
            (vec![call], Some(FinishReason::Length))
        );
        assert_eq!(span.stripped().facts(), lasting(span.facts()));
    }
}

#[test]
fn stamps_are_trusted_over_content() {
    let tool = operation("execute_tool").with(keys::TOOL_REPEAT, false);
    assert_eq!(tool.facts().tool.occurrence, Some(Occurrence::First));
    let tool = tool
        .with(keys::TOOL_REPEAT_OF, "00000000000000ff")
        .with(keys::TOOL_SAME_RESULT, true);
    assert_eq!(
        (tool.facts().tool.occurrence, tool.facts().same_result),
        (Some(Occurrence::RepeatOf(255)), Some(true))
    );

    let mut chat = operation("chat")
        .with("operation.cost", 1.0)
        .with(keys::COST_USD, 2.0);
    SpanWriter(&mut chat.0)
        .texts(keys::CALLED_TOOLS, ["a", "b"])
        .texts(keys::CALLED_REPEAT_OF, ["", "0000000000000010"]);
    let called: Vec<_> = chat
        .facts()
        .called
        .into_iter()
        .map(|call| (call.name, call.occurrence.unwrap()))
        .collect();
    assert_eq!(
        called,
        [
            ("a".into(), Occurrence::First),
            ("b".into(), Occurrence::RepeatOf(16))
        ]
    );
    assert_eq!(chat.facts().cost_usd, Some(2.0));

    let plain = Span::new("GET /")
        .with(keys::FLAG, true)
        .with(keys::TAGS, list(&["a"]))
        .with(keys::CONVERSATION_ID, "c");
    let plain = plain.with(keys::TERMINATION, "crashed");
    let Facts {
        flag,
        tags,
        conversation_id,
        termination,
        ..
    } = plain.facts();
    assert_eq!(
        (flag.is_some(), tags.len(), conversation_id, termination),
        (true, 1, Some("c".into()), Some(Termination::Crashed))
    );
    assert_eq!(plain.clone().with(keys::FLAG, false).facts().flag, None);
}

#[test]
fn deep_or_broken_content_is_kept_as_text() {
    let wrapped = format!("{}1{}", r#"{"message":"#.repeat(5_000), "}".repeat(5_000));
    for text in [
        "[".repeat(50_000) + &"]".repeat(50_000),
        wrapped,
        r#"[{"role":"user","parts":[{"ty"#.into(),
    ] {
        let span = operation("chat").with("gen_ai.output.messages", text.clone());
        assert_eq!(span.content().output, [Message::assistant(text)]);
        assert!(span.facts().called.is_empty());
    }
    let indexed = operation("chat").with(
        &format!("gen_ai.completion{}", ".99999999999".repeat(9_000)),
        "x",
    );
    assert_eq!(indexed.content().output.len(), 1);
}

#[test]
fn a_path_follows_names_and_positions() {
    let json = r#"{"a":[{"b":1},7,{"b":2,"b":3}],"c":[{"b":4}],"d":null}"#;
    let span = Span::new("call").with("acme.reply", json);
    for (path, expected) in [
        ("a.0.b", Some(1)),
        ("a.1", Some(7)),
        ("a.last.b", Some(3)),
        ("c.only.b", Some(4)),
        ("a.only.b", None),
        ("a.1.b", None),
        ("a.3", None),
        ("d", None),
    ] {
        let rule = format!("read.step = {{ key = 'acme.reply', path = '{path}' }}");
        let mapping = crate::load_text(&format!("extends = '1.41'\n{rule}")).unwrap();
        assert_eq!(mapping.read(&span.view()).step, expected, "{path}");
    }
}

#[test]
fn langfuse_counts_are_made_inclusive() {
    let span = Span::new("answer")
        .with("langfuse.observation.type", "generation")
        .with("langfuse.observation.model.name", "gpt-4o")
        .with(
            "langfuse.observation.usage_details",
            r#"{"input":100,"input_cached_tokens":60,"output":20}"#,
        );
    assert_eq!(span.facts().usage, Usage::new(160, 20).with_cache_read(60));
    for mapping in writable() {
        assert_eq!(span.translated(&mapping).facts(), span.facts());
    }
}

#[test]
fn vercel_counts_anthropics_cache_once_whether_or_not_its_input_has_it() {
    let metadata = r#"{"anthropic":{"usage":{"input_tokens":700,"cache_read_input_tokens":200},"cacheCreationInputTokens":100}}"#;
    for stated in [700, 1000] {
        let span = Span::new("call")
            .with("ai.operationId", "ai.generateText.doGenerate")
            .with("gen_ai.usage.input_tokens", stated)
            .with("ai.response.providerMetadata", metadata);
        for span in [span.stripped(), span.translated(&Mapping::default()), span] {
            assert_eq!(span.facts().usage.input, Some(1000));
        }
    }
}

#[test]
fn langfuse_passes_on_the_providers_own_usage_and_reply() {
    for usage in [
        r#"{"input_tokens":1000,"input_tokens_details":{"cached_tokens":200},"output_tokens":20}"#,
        r#"{"input_tokens":700,"cache_read_input_tokens":200,"cache_creation_input_tokens":100,"output_tokens":20}"#,
    ] {
        let span = Span::new("call")
            .with("langfuse.observation.type", "generation")
            .with("langfuse.observation.usage_details", usage)
            .with(
                "langfuse.observation.output",
                r#"{"type":"function_call","name":"search","arguments":"{}"}"#,
            );
        let Facts { usage, called, .. } = span.facts();
        assert_eq!(
            (usage.input, usage.cache_read, usage.output),
            (Some(1000), Some(200), Some(20))
        );
        assert_eq!(called[0].name, "search");
    }
}

#[test]
fn anthropics_sdk_has_a_key_of_its_own_for_the_finish_reason() {
    let span = operation("chat").with("anthropic.message.stop_reason", "max_tokens");
    assert_eq!(span.facts().finish_reason, Some(FinishReason::Length));
}

#[test]
fn logfires_plainest_keys_are_content_only_on_a_call() {
    let logged = |name: &'static str| {
        Span::new(name)
            .with("logfire.msg", name)
            .with("logfire.msg_template", name)
            .with("name", "search")
            .with("input", "{}")
            .with("output", "found")
    };
    assert!(!logged("parsing a file").facts().has_content);
    let span = logged("Function: {name}").with("gen_ai.system", "openai");
    let facts = span.facts();
    assert_eq!((facts.role, &*facts.tool.name), (SpanRole::Tool, "search"));
    assert_eq!(facts.tool_result.as_deref(), Some("found"));
    assert!(
        !span
            .stripped()
            .keys()
            .iter()
            .any(|key| key.ends_with("put"))
    );
}

#[test]
fn a_users_file_can_make_an_everyday_word_content_everywhere() {
    let mapping =
        crate::load_text("extends = '1.41'\n[content]\nkeys = ['input', 'prompt']").unwrap();
    for key in ["input", "prompt"] {
        let span = Span::new("retrieve").with(key, "text");
        assert!(mapping.read(&span.view()).has_content && !span.facts().has_content);
    }
}
