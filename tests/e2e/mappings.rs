//! Choosing a convention, and what the processor does to other instrumentations' spans.

use std::process::Command;

use opentelemetry::trace::{Span, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use runtail_tests::{
    Attributes, Pipeline, PipelineBuilder, Received, Spans, chat, completed_run, tool,
};

const OPT_IN: (&str, &str) = (
    "OTEL_SEMCONV_STABILITY_OPT_IN",
    "http, gen_ai_latest_experimental",
);

/// The spans of a recorded run.
fn recorded(pipeline: PipelineBuilder) -> Vec<Received> {
    let pipeline = pipeline.start();
    completed_run(&pipeline.agent("support"), |run| {
        chat(run);
        tool(run, "search", "{}");
    });
    pipeline.finish()
}

/// The convention that spans are in, by what only it does.
fn convention(spans: &[Received]) -> &'static str {
    let (chat, agent) = (spans.named("chat")[0], spans.iter().find(|it| it.is_root()));
    let names_agent = |tool: &Received| tool.get("gen_ai.agent.name").is_some();
    if chat.get("llm.token_count.prompt").is_some() {
        "openinference"
    } else if chat.get("gen_ai.system").is_some() {
        "1.36"
    } else if names_agent(spans.named("execute_tool")[0]) {
        "latest"
    } else if agent.unwrap().kind().as_str_name() == "SPAN_KIND_CLIENT" {
        "1.37"
    } else {
        "1.41"
    }
}

#[test]
fn the_variable_beats_the_file_which_beats_the_standard_opt_in() {
    let opted_in = || Pipeline::builder().env(OPT_IN.0, OPT_IN.1);
    let with_file = || opted_in().toml("mapping = '1.36'");
    let with_variable = || with_file().env("RUNTAIL_MAPPING", "openinference");
    let in_code = with_variable().configure(|settings| settings.mapping = vec!["1.37".into()]);
    for (pipeline, expected) in [
        (Pipeline::builder(), "1.41"),
        (opted_in(), "latest"),
        (with_file(), "1.36"),
        (with_variable(), "openinference"),
        (in_code, "1.37"),
    ] {
        assert_eq!(convention(&recorded(pipeline)), expected);
    }
}

#[test]
fn a_list_writes_several_conventions_at_once() {
    let spans = recorded(Pipeline::builder().env("RUNTAIL_MAPPING", "1.41, openinference"));
    let chat = spans.named("chat")[0];
    let tokens = chat.int("gen_ai.usage.input_tokens");
    assert!(tokens.is_some());
    assert_eq!(chat.int("llm.token_count.prompt"), tokens);
}

/// A run in OpenInference's keys, with a reply that was cut short and a call made twice.
fn foreign(pipeline: PipelineBuilder) -> Vec<Received> {
    let pipeline = pipeline.start();
    let tracer = pipeline.tracer();
    let start = |name: &'static str, kind, pairs: &[(&'static str, &'static str)], parent| {
        let mut span = tracer.start_with_context(name, parent);
        span.set_attribute(KeyValue::new("openinference.span.kind", kind));
        span.set_attributes(pairs.iter().map(|&(key, text)| KeyValue::new(key, text)));
        span
    };
    let outside = Context::new();
    let graph = start(
        "graph",
        "CHAIN",
        &[("input.value", "private state")],
        &outside,
    );
    let within = outside.with_span(graph);
    let reply = r#"{"id":"r1","choices":[{"finish_reason":"length","message":{"role":"assistant","content":"private reply"}}]}"#;
    let call = [
        ("llm.model_name", "gpt-4o-mini"),
        ("llm.token_count.prompt", "120"),
        ("llm.input_messages.0.message.role", "user"),
        ("llm.input_messages.0.message.content", "private prompt"),
        ("output.value", reply),
        ("shop.tenant", "blue"),
    ];
    start("ChatCompletion", "LLM", &call, &within).end();
    for _ in 0..2 {
        let payloads = [
            ("input.value", "private query"),
            ("output.value", "private result"),
        ];
        start("search", "TOOL", &payloads, &within).end();
    }
    within.span().end();
    pipeline.finish()
}

fn has_content(span: &Received) -> bool {
    format!("{span:?}").contains("private")
}

#[test]
fn foreign_content_is_removed_by_default_and_its_facts_stay() {
    let spans = foreign(Pipeline::builder());
    assert_eq!(spans.len(), 4);
    for span in &spans {
        assert!(!has_content(span), "{span:?}");
        assert_eq!(span.text("runtail.content"), Some("removed"));
    }
    let chat = spans.only("ChatCompletion");
    assert_eq!(chat.text("runtail.finish_reason"), Some("length"));
    assert_eq!(chat.text("runtail.response.id"), Some("r1"));
    assert_eq!(chat.text("llm.token_count.prompt"), Some("120"));
    let repeats = spans
        .named("search")
        .into_iter()
        .map(|it| it.flag("runtail.tool.repeat"));
    assert_eq!(repeats.collect::<Vec<_>>(), [Some(false), Some(true)]);
}

#[test]
fn full_lets_foreign_content_through() {
    let spans = foreign(Pipeline::builder().env("RUNTAIL_CONTENT", "full"));
    assert_eq!(spans.iter().filter(|span| has_content(span)).count(), 4);
}

/// runtail logs on its own thread, so each case runs alone in a process whose output is read.
#[test]
fn one_log_line_names_the_setting() {
    let lines = |test: &str| {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", &format!("mappings::{test}")])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
        let log = String::from_utf8_lossy(&output.stderr);
        log.lines()
            .filter(|line| line.contains("RUNTAIL_CONTENT"))
            .count()
    };
    assert_eq!(
        lines("foreign_content_is_removed_by_default_and_its_facts_stay"),
        1
    );
    assert_eq!(lines("full_lets_foreign_content_through"), 0);
}

#[test]
fn the_translate_setting_rewrites_foreign_spans_under_the_content_rule() {
    for content in ["off", "full"] {
        let pipeline = Pipeline::builder().toml("translate = true");
        let spans = foreign(pipeline.env("RUNTAIL_CONTENT", content));
        let chat = spans.only("chat");
        assert_eq!(chat.int("gen_ai.usage.input_tokens"), Some(120));
        assert_eq!(chat.texts("gen_ai.response.finish_reasons"), ["length"]);
        assert_eq!(chat.get("llm.token_count.prompt"), None);
        assert_eq!(chat.text("shop.tenant"), Some("blue"));
        assert_eq!(
            chat.get("gen_ai.input.messages").is_some(),
            content == "full"
        );
        assert_eq!(spans.iter().any(has_content), content == "full");
        let repeat = spans.named("execute_tool search")[1];
        assert_eq!(repeat.flag("runtail.tool.repeat"), Some(true));
    }
}
