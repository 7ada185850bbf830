//! What the recording API puts on spans.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::{
    Decision, Failure, FinishReason, Json, Message, Part, Reply, Role, Run, ToolCall,
    ToolDefinition, Toolset, Usage,
};
use runtail_tests::{Attributes, Pipeline, Received, Spans, alone, chat, completed_run, tool};

fn record(work: impl FnOnce(&Run)) -> Vec<Received> {
    let pipeline = Pipeline::start();
    completed_run(&pipeline.agent("support"), work);
    pipeline.finish()
}

#[test]
fn a_new_users_first_run_arrives_as_a_tree() {
    let pipeline = Pipeline::start();
    completed_run(&pipeline.agent("support"), |run| {
        chat(run);
        tool(run, "search", "{}");
    });
    let spans = pipeline.finish();

    assert_eq!(spans.len(), 3);
    let root = spans.only("invoke_agent support");
    assert!(root.is_root());
    assert_eq!(root.texts("runtail.keep.reasons"), ["warmup"]);
    assert_eq!(root.resource.text("service.name"), Some("test"));
    assert!(spans.only("chat gpt-4o-mini").is_child_of(root));
    assert!(spans.only("execute_tool search").is_child_of(root));
}

#[test]
fn a_step_has_every_field() {
    let tools: Toolset = ["search", "book"]
        .map(ToolDefinition::new)
        .into_iter()
        .collect();
    let usage = Usage::new(1000, 200)
        .with_cache_read(600)
        .with_cache_write(300)
        .with_reasoning(50);
    let reply = Reply::new(Message::assistant("Hello"))
        .with_model("claude-sonnet-4-5-20250929")
        .with_id("msg_1")
        .with_usage(usage)
        .with_finish_reason(FinishReason::Length, "max_tokens")
        .with_time_to_first_token(Duration::from_millis(250));
    let spans = record(|run| {
        chat(run);
        run.chat("anthropic", "claude-sonnet-4-5")
            .messages(&[Message::system("Be brief"), Message::user("Hi")])
            .tools(&tools)
            .call_sync(|| Ok::<_, Failure>(reply))
            .unwrap();
    });

    let step = spans.only("chat claude-sonnet-4-5");
    assert_eq!(step.kind(), SpanKind::Client);
    for (key, text) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", "claude-sonnet-4-5"),
        ("gen_ai.response.model", "claude-sonnet-4-5-20250929"),
        ("gen_ai.response.id", "msg_1"),
        ("runtail.raw_finish_reason", "max_tokens"),
    ] {
        assert_eq!(step.text(key), Some(text), "{key}");
    }
    for (key, number) in [
        ("runtail.step", 2),
        ("gen_ai.usage.input_tokens", 1000),
        ("gen_ai.usage.output_tokens", 200),
        ("gen_ai.usage.cache_read.input_tokens", 600),
        ("gen_ai.usage.cache_creation.input_tokens", 300),
        ("gen_ai.usage.reasoning.output_tokens", 50),
        ("runtail.context.messages", 2),
        ("runtail.context.bytes", 10),
    ] {
        assert_eq!(step.int(key), Some(number), "{key}");
    }
    assert_eq!(step.texts("gen_ai.response.finish_reasons"), ["length"]);
    assert_eq!(step.texts("runtail.tools.offered"), ["search", "book"]);
    assert_eq!(
        step.double("gen_ai.response.time_to_first_chunk"),
        Some(0.25)
    );
    // A million tokens cost $3, $0.30 from the cache, $3.75 into it, and $15 out.
    assert!((step.double("runtail.cost.usd").unwrap() - 0.004_605).abs() < 1e-9);
}

#[test]
fn finish_reasons_are_told_apart() {
    use FinishReason::{Error, Filter, Length, Refusal, Stop, ToolCall};
    let spans = record(|run| {
        for reason in [Stop, Length, ToolCall, Refusal, Filter, Error] {
            let reply = Reply::new(Message::assistant("")).with_finish_reason(reason, "RAW");
            run.chat("openai", "gpt-4o").start().finish(&reply);
        }
    });
    let steps = spans.named("chat");
    let written: Vec<_> = steps
        .iter()
        .flat_map(|step| step.texts("gen_ai.response.finish_reasons"))
        .collect();
    assert_eq!(
        written,
        [
            "stop",
            "length",
            "tool_call",
            "refusal",
            "content_filter",
            "error"
        ]
    );
    assert!(
        steps
            .iter()
            .all(|step| step.text("runtail.raw_finish_reason") == Some("RAW"))
    );
}

#[test]
fn a_stream_is_timed_to_its_first_token_and_to_its_end() {
    let (pipeline, seconds) = (Pipeline::start(), Arc::new(AtomicU64::new(100)));
    let clock = Arc::clone(&seconds);
    let agent = (pipeline.agent("support"))
        .with_clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::Relaxed)));
    completed_run(&agent, |run| {
        let mut stream = run.chat("openai", "gpt-4o").start();
        for _ in 0..3 {
            seconds.fetch_add(2, Ordering::Relaxed);
            stream.first_token();
        }
        stream.finish(&Reply::new(Message::assistant("Hello")));
    });
    let spans = pipeline.finish();

    let step = spans.only("chat");
    assert_eq!(
        step.double("gen_ai.response.time_to_first_chunk"),
        Some(2.0)
    );
    assert_eq!(step.start_time_unix_nano, 100_000_000_000);
    assert_eq!(step.end_time_unix_nano, 106_000_000_000);
    assert_eq!(
        step.int("gen_ai.usage.input_tokens"),
        None,
        "unknown is not zero"
    );
}

#[test]
fn a_failed_call_has_its_error_type_and_gives_the_error_back() {
    let spans = record(|run| {
        let failure = run
            .chat("openai", "typed")
            .call_sync(|| Err(std::fmt::Error));
        assert!(
            failure
                .unwrap_err()
                .downcast_ref::<std::fmt::Error>()
                .is_some()
        );
        let _ = run
            .chat("openai", "named")
            .call_sync(|| Err(Failure::new("429", "slow down")));
        drop(run.chat("openai", "dropped").start());
    });
    for (name, kind) in [
        ("chat typed", "core::fmt::Error"),
        ("chat named", "429"),
        ("chat dropped", "cancelled"),
    ] {
        assert!(spans.only(name).is_error());
        assert_eq!(spans.only(name).text("error.type"), Some(kind));
    }
    let root = spans.only("invoke_agent");
    assert_eq!(
        root.text("runtail.total.termination"),
        Some("completed"),
        "it recovered"
    );
}

#[test]
fn tool_calls_have_a_name_an_id_an_outcome_and_say_if_they_repeat() {
    let call = |id, arguments| ToolCall::new("search", arguments).with_id(id);
    let spans = record(|run| {
        chat(run);
        let found = run
            .tool(&call("a", r#"{"q":1,"n":2}"#))
            .call_sync(|| Ok::<_, Failure>(Json(7)));
        assert_eq!(found.unwrap(), Json(7));
        run.tool(&call("a", r#"{"q":2}"#))
            .start()
            .fail(Failure::new("timeout", ""));
        run.tool(&call("b", r#"{ "n": 2, "q": 1 }"#))
            .start()
            .finish("7");
        drop(run.tool(&call("c", "{}")).start());
    });

    let tools = spans.named("execute_tool search");
    let column = |key| {
        tools
            .iter()
            .map(|tool| tool.text(key).unwrap_or("-"))
            .collect::<Vec<_>>()
    };
    assert_eq!(column("gen_ai.tool.name"), ["search"; 4]);
    assert_eq!(column("gen_ai.tool.call.id"), ["a", "a", "b", "c"]);
    assert_eq!(
        column("runtail.tool.outcome"),
        ["success", "error", "success", "cancelled"]
    );
    assert_eq!(column("error.type"), ["-", "timeout", "-", "-"]);
    let repeats = tools.iter().map(|tool| tool.flag("runtail.tool.repeat"));
    assert_eq!(
        repeats.collect::<Vec<_>>(),
        [false, false, true, false].map(Some)
    );
    assert_eq!(tools[2].flag("runtail.tool.same_result"), Some(true));
    assert!(tools.iter().all(|tool| tool.int("runtail.step") == Some(1)));
}

#[test]
fn no_content_is_exported_by_default() {
    let call = ToolCall::new("search", r#"{"q":"PRIVATE"}"#);
    let spans = record(|run| {
        let asks = Message::new(
            Role::Assistant,
            vec![Part::text("PRIVATE"), Part::ToolCall(call.clone())],
        );
        let tools = Toolset::new([ToolDefinition::new("search").with_description("PRIVATE")]);
        let history = [Message::user("PRIVATE")];
        run.chat("openai", "gpt-4o")
            .messages(&history)
            .tools(&tools)
            .start()
            .finish(&Reply::new(asks));
        run.tool(&call).start().finish("PRIVATE");
        run.tool(&call).start().fail("PRIVATE");
        run.user_turn().start().finish(&history[0]);
    });
    assert_eq!(spans.len(), 5);
    assert!(!format!("{spans:?}").contains("PRIVATE"));
}

#[test]
fn the_root_has_totals_that_no_back_end_adds_to_the_calls() {
    let spans = record(|run| {
        run.set_conversation_id("chat-7");
        run.tag("beta");
        run.set_resolved(true);
        chat(run);
        tool(run, "search", "{}");
        tool(run, "search", "{}");
        completed_run(&run.subagent("helper"), chat);
    });

    let root = spans.only("invoke_agent support");
    for (total, number) in [
        ("model_calls", 2),
        ("tool_calls", 2),
        ("tool_errors", 0),
        ("repeated_calls", 1),
        ("input_tokens", 200),
        ("output_tokens", 20),
    ] {
        assert_eq!(
            root.int(&format!("runtail.total.{total}")),
            Some(number),
            "{total}"
        );
    }
    let sum: i64 = spans
        .iter()
        .filter_map(|span| span.int("gen_ai.usage.input_tokens"))
        .sum();
    assert_eq!(sum, 200);
    let cost: f64 = spans
        .iter()
        .filter_map(|span| span.double("runtail.cost.usd"))
        .sum();
    assert!((root.double("runtail.total.cost_usd").unwrap() - cost).abs() < 1e-12);
    assert_eq!(root.texts("runtail.tags"), ["beta"]);
    assert_eq!(root.flag("runtail.resolved"), Some(true));
    for span in [spans.named("invoke_agent"), spans.named("chat")].concat() {
        assert_eq!(span.text("gen_ai.conversation.id"), Some("chat-7"));
    }
}

#[test]
fn decisions_are_typed_events() {
    let spans = record(|run| {
        run.decision(Decision::context_pruned([2, 3], 9000, 4000));
        run.decision(Decision::context_summarized([4], 4000, 1000));
        run.decision(Decision::model_selected("small", "easy"));
        run.decision(Decision::model_fallback("small", "large", "throttled"));
        run.decision(Decision::tool_rejected("shell", "policy"));
        run.decision(Decision::retry_injected(2, "bad JSON"));
        run.decision(Decision::custom("cache", [("hit", "yes")]));
    });

    let events = &spans.only("invoke_agent").events;
    let expected = [
        ("context_pruned", None),
        ("context_summarized", None),
        ("model_selected", Some(("model", "small"))),
        ("model_fallback", Some(("to", "large"))),
        ("tool_rejected", Some(("tool", "shell"))),
        ("retry_injected", Some(("reason", "bad JSON"))),
        ("custom", Some(("details.hit", "yes"))),
    ];
    assert_eq!(events.len(), expected.len());
    for (event, (kind, detail)) in events.iter().zip(expected) {
        assert_eq!(event.name, "runtail.decision");
        assert_eq!(event.text("runtail.decision.kind"), Some(kind));
        if let Some((key, text)) = detail {
            assert_eq!(event.text(&format!("runtail.decision.{key}")), Some(text));
        }
    }
    assert_eq!(events[0].int("runtail.decision.size_before"), Some(9000));
    assert_eq!(events[0].int("runtail.decision.size_after"), Some(4000));
    let Some(Value::ArrayValue(removed)) = events[0].get("runtail.decision.removed") else {
        panic!("no indexes");
    };
    let removed: Vec<_> = removed
        .values
        .iter()
        .map(|index| index.value.clone())
        .collect();
    assert_eq!(removed, [2, 3].map(|index| Some(Value::IntValue(index))));
}

fn retry(run: &Run, times: u32) {
    (1..=times).for_each(|attempt| run.decision(Decision::retry_injected(attempt, "again")));
}

#[test]
fn five_hundred_decisions_arrive_whatever_the_sdks_event_limit() {
    for limit in [128, 0] {
        let pipeline = Pipeline::start();
        let provider = SdkTracerProvider::builder()
            .with_max_events_per_span(limit)
            .with_span_processor(pipeline.processor())
            .build();
        completed_run(&pipeline.runtail.agent(&provider, "support"), |run| {
            retry(run, 500)
        });
        let spans = pipeline.finish();

        let root = spans.only("invoke_agent");
        let attempts = root
            .events
            .iter()
            .filter_map(|event| event.int("runtail.decision.attempt"));
        assert!(attempts.eq(1..=500));
        assert_eq!(root.dropped_events_count, 0);
    }
}

#[test]
fn decisions_past_a_thousand_become_spans() {
    let spans = record(|run| retry(run, 1010));
    assert_eq!(spans.only("invoke_agent").events.len(), 1000);
    assert_eq!(spans.named("runtail.decision").len(), 10);
}

#[test]
fn a_setting_makes_decisions_spans() {
    let pipeline = Pipeline::builder().toml("decisions = 'spans'").start();
    completed_run(&pipeline.agent("support"), |run| retry(run, 500));
    let spans = pipeline.finish();

    let (root, decisions) = (spans.only("invoke_agent"), spans.named("runtail.decision"));
    assert!(root.events.is_empty());
    assert!(decisions.iter().all(|decision| decision.is_child_of(root)));
    let attempts = decisions
        .iter()
        .filter_map(|span| span.int("runtail.decision.attempt"));
    assert!(attempts.eq(1..=500));
}

#[test]
fn a_long_history_does_not_push_usage_out_of_the_span() {
    let pipeline = Pipeline::builder()
        .env("RUNTAIL_CONTENT", "full")
        .env("RUNTAIL_MAPPING", "openinference")
        .start();
    let history: Vec<_> = (0..200)
        .map(|nth| Message::user(format!("message {nth}")))
        .collect();
    completed_run(&pipeline.agent("support"), |run| {
        let reply = Reply::new(Message::assistant("Done")).with_usage(Usage::new(900, 9));
        run.chat("openai", "gpt-4o")
            .messages(&history)
            .start()
            .finish(&reply);
    });
    let spans = pipeline.finish();

    let step = spans.iter().find(|span| !span.is_root()).unwrap();
    assert_eq!(step.int("llm.token_count.prompt"), Some(900));
    assert_eq!(step.dropped_attributes_count, 0);
    assert!(format!("{step:?}").contains("message 199"));
}

#[test]
fn totals_are_uncertain_when_the_sdk_dropped_a_calls_attributes() {
    use opentelemetry::KeyValue;
    use opentelemetry::trace::{Span, Tracer};
    let pipeline = Pipeline::start();
    completed_run(&pipeline.agent("support"), |_| {
        let mut call = pipeline.tracer().start("chat");
        call.set_attribute(KeyValue::new("gen_ai.operation.name", "chat"));
        call.set_attributes((0..200).map(|nth| KeyValue::new(format!("message.{nth}"), "")));
        call.set_attribute(KeyValue::new("gen_ai.usage.input_tokens", 900));
    });
    let spans = pipeline.finish();
    assert_eq!(
        spans.only("invoke_agent").flag("runtail.total.uncertain"),
        Some(true)
    );
}

#[test]
fn a_provider_that_records_nothing_gets_a_warning() {
    let stderr = alone(|| {
        let pipeline = Pipeline::start();
        let (unset, bare) = (
            opentelemetry::global::tracer_provider(),
            SdkTracerProvider::builder().build(),
        );
        completed_run(&pipeline.runtail.agent(&unset, "support"), chat);
        completed_run(&pipeline.runtail.agent(&bare, "support"), chat);
        assert_eq!(pipeline.finish(), []);
    });
    if let Some(stderr) = stderr {
        assert!(
            stderr.contains("its tracer provider is a no-op"),
            "{stderr}"
        );
        assert!(
            stderr.contains("lacks this runtail's processor"),
            "{stderr}"
        );
    }
}
