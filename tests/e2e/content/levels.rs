//! Each setting lets through what it says, and no more.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::trace::{Span, Status, Tracer};
use parking_lot::Mutex;
use runtail::Message;
use runtail::settings::ContentLevel::{Full, Off, Redacted};
use runtail::settings::ContentRuns;
use runtail_tests::{Attributes, Pipeline, Spans, completed_run, failed_run};

use super::canaries::{self, REMARK, SAID, TOOL, address, found};
use super::{ask, content_of, exported, steps, with_content};

#[test]
fn messages_and_tools_each_follow_their_own_level() {
    let levels = [Off, Redacted, Full];
    for (messages, tools) in levels
        .into_iter()
        .flat_map(|it| levels.map(|tools| (it, tools)))
    {
        let pipeline = Pipeline::builder()
            .configure(move |settings| {
                (settings.content.messages, settings.content.tools) = (messages, tools)
            })
            .start();
        let (trace_id, _) = canaries::record(&pipeline);
        canaries::instrument(&pipeline);
        let (ours, theirs): (Vec<_>, Vec<_>) = pipeline
            .finish()
            .into_iter()
            .partition(|span| span.trace_id == trace_id.to_bytes());

        for (whose, text) in [("ours", exported(&ours)), ("theirs", exported(&theirs))] {
            for (class, level) in [(SAID, messages), (TOOL, tools)] {
                let places = found(&text, class);
                let case = format!("{whose}, {messages:?} and {tools:?}: {places:?}");
                assert_eq!(places.is_empty(), level == Off, "{case}");
                assert_eq!(text.contains(&address(class)), level == Full, "{case}");
            }
        }
        assert_eq!(
            exported(&ours).contains(&address(REMARK)),
            messages.min(tools) == Full
        );
        let mark = match (messages, tools) {
            (Off, _) | (Full, Full) => None,
            _ if messages > tools => Some("partial"),
            _ => Some("redacted"),
        };
        assert_eq!(steps(&ours)[0].text("runtail.content"), mark);
    }
}

#[test]
fn only_runs_kept_for_a_cause_have_content_if_so_asked() {
    for level in [Redacted, Full] {
        let pipeline = with_content(level)
            .configure(|settings| settings.content.runs = ContentRuns::Bad)
            .start();
        let agent = pipeline.agent("support");
        let work = |run: &runtail::Run| {
            ask(
                run,
                &[Message::user("private question")],
                &Message::assistant("private answer"),
            );
            runtail_tests::tool(run, "search", "private arguments");
            run.tool(&runtail::ToolCall::new("fetch", "{}"))
                .start()
                .fail("private error");
        };
        let (good, bad) = (completed_run(&agent, work), failed_run(&agent, work));
        let mut ordinary = pipeline.tracer().start("GET /health");
        ordinary.set_status(Status::error("the database is down"));
        ordinary.end();
        let spans = pipeline.finish();

        assert_eq!(exported(&spans.of_trace(bad)).matches("private").count(), 4);
        let good = spans.of_trace(good);
        assert!(!exported(&good).contains("private"));
        for span in [good.only("chat"), good.only("execute_tool search")] {
            let marks = span
                .attributes
                .iter()
                .filter(|pair| pair.key == "runtail.content");
            assert_eq!(
                (marks.count(), span.text("runtail.content")),
                (1, Some("removed"))
            );
        }
        assert_eq!(
            spans.only("GET").status.as_ref().unwrap().message,
            "the database is down"
        );
    }
}

#[test]
fn our_variable_beats_the_standard_one_which_beats_the_file() {
    for (file, standard, ours, expected) in [
        ("off", "", "", Off),
        ("redacted", "", "", Redacted),
        ("off", "SPAN_ONLY", "", Full),
        ("off", "span_and_event", "", Full),
        ("full", "NO_CONTENT", "", Off),
        ("off", "EVENT_ONLY", "", Off),
        ("off", "true", "", Off),
        ("full", "SPAN_ONLY", "off", Off),
        ("off", "NO_CONTENT", "redacted", Redacted),
    ] {
        let pipeline = Pipeline::builder()
            .toml(&format!("[content]\nmessages = {file:?}\ntools = {file:?}"))
            .env(
                "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
                standard,
            )
            .env("RUNTAIL_CONTENT", ours)
            .start();
        canaries::record(&pipeline);
        let text = exported(&pipeline.finish());
        for class in [SAID, TOOL] {
            let seen = (text.contains(class), text.contains(&address(class)));
            assert_eq!(
                seen,
                (expected != Off, expected == Full),
                "{file} {standard} {ours}"
            );
        }
    }
}

#[test]
fn placeholders_are_the_same_in_two_processes_only_under_one_key() {
    let redacted = |key| {
        let pipeline = with_content(Redacted)
            .env("RUNTAIL_REDACTION_KEY", key)
            .start();
        let message = Message::user("ada@example.com");
        completed_run(&pipeline.agent("support"), |run| ask(run, &[], &message));
        content_of(pipeline.finish().only("chat"), None).output[0]
            .text()
            .into_owned()
    };
    assert!(redacted("one").starts_with("[email:"));
    assert_eq!(redacted("one"), redacted("one"));
    assert_ne!(redacted("one"), redacted("two"));
    assert_ne!(redacted(""), redacted(""));
}

#[test]
fn each_message_is_redacted_once_however_often_it_is_passed() {
    let searches = Arc::new(Mutex::new(HashMap::<String, u32>::new()));
    let counted = Arc::clone(&searches);
    let count = move |text: &str| {
        *counted.lock().entry(text.into()).or_default() += 1;
        Vec::new()
    };
    let pipeline = with_content(Redacted)
        .with(|builder| builder.redact_with(count))
        .start();
    completed_run(&pipeline.agent("support"), |run| {
        for step in 0..40 {
            // Built anew at every step, as by a client that converts its own types.
            let message = |number| Message::assistant(format!("message {number}"));
            ask(
                run,
                &(step / 2..step).map(message).collect::<Vec<_>>(),
                &message(step),
            );
        }
    });
    assert_eq!(steps(&pipeline.finish()).len(), 40);
    assert_eq!(searches.lock().values().collect::<Vec<_>>(), [&1; 40]);
}

#[test]
fn a_tool_call_that_an_instrumentation_wrote_as_text_follows_the_level_of_tools() {
    use opentelemetry::KeyValue;
    use opentelemetry::trace::{Span, Tracer, TracerProvider};

    let pipeline = Pipeline::builder()
        .configure(|settings| settings.content.messages = Full)
        .start();
    let parts = [
        r#"{"answer":"canary-said"}"#,
        r#"{"type":"tool_use","input":"canary-tool"}"#,
    ]
    .map(|text| serde_json::json!({ "type": "text", "content": text }));
    let reply = serde_json::json!([{ "role": "assistant", "parts": parts }]);
    let mut span = pipeline.provider.tracer("framework").start("chat");
    span.set_attributes([
        KeyValue::new("gen_ai.operation.name", "chat"),
        KeyValue::new("gen_ai.output.messages", reply.to_string()),
    ]);
    span.end();
    let text = exported(&pipeline.finish());
    assert!(text.contains(SAID) && !text.contains(TOOL));
}
