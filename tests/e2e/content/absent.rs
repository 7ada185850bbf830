//! Under default settings, content goes nowhere.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use runtail::settings::ContentLevel;
use runtail::{Protocol, SpanFile};
use runtail_tests::foreign::{Shape, Span, agent, chat, tool};
use runtail_tests::{
    Attributes, Encoding, Pipeline, PipelineBuilder, Port, Relay, Sink, Spans, read_span_file,
};
use tempfile::TempDir;

use super::canaries::{self, DIALECTS, REMARK, SAID, TOOL, address, found};
use super::{exported, text_in, with_content};

#[track_caller]
pub(super) fn assert_no_content(text: &str) {
    assert_eq!(found(text, "canary-"), [""; 0]);
    assert!(!text.contains("@example.com"));
}

#[test]
fn every_canary_is_exported_when_all_content_is_wanted() {
    let pipeline = with_content(ContentLevel::Full).start();
    canaries::record(&pipeline);
    canaries::instrument(&pipeline);
    let text = exported(&pipeline.finish());

    let said = "system name blob uri file reasoning description parameters reply turn in-reply gen_ai.choice";
    let tool =
        "arguments other result text error in-reply in-state status parent exception.stacktrace";
    let ours = [
        (SAID, said),
        (TOOL, tool),
        (REMARK, "comment model-error reason details"),
    ];
    let ours = ours
        .into_iter()
        .flat_map(|(class, places)| places.split(' ').map(move |place| (class, place)));
    let theirs = DIALECTS
        .iter()
        .flat_map(|(_, class, keys)| keys.iter().map(|key| (*class, *key)));
    for (class, place) in ours.chain(theirs) {
        assert!(
            text.contains(&format!("{class}/{place} {}", address(class))),
            "{class}/{place}"
        );
    }
}

#[test]
fn no_canary_is_exported_and_the_facts_are() {
    for mode in ["on", "dry-run", "off"] {
        let pipeline = Pipeline::builder().env("RUNTAIL_MODE", mode).start();
        let (ours, _) = canaries::record(&pipeline);
        canaries::instrument(&pipeline);
        let spans = pipeline.finish();
        assert_no_content(&exported(&spans));

        assert!(spans.only("request").is_error());
        assert!(
            spans
                .iter()
                .any(|span| span.text("error.type") == Some("ValueError"))
        );
        let ours = spans.of_trace(ours);
        let agent = ours.only("invoke_agent");
        assert_eq!(agent.text("error.type"), Some("not_found"));
        assert_eq!(
            ours.named("chat")[0].int("runtail.context.messages"),
            Some(5)
        );
        if mode == "on" {
            assert!(agent.texts("runtail.keep.reasons").contains(&"loop"));
            assert_eq!(found(&exported(&ours), REMARK).len(), 4);
        }
    }
}

#[test]
fn no_canary_reaches_a_span_file() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("spans.jsonl");
    let pipeline = Pipeline::builder()
        .destination(SpanFile::new(&file))
        .start();
    canaries::record(&pipeline);
    canaries::instrument(&pipeline);
    pipeline.finish();
    assert!(read_span_file(&file).len() > DIALECTS.len());
    assert_no_content(&text_in(folder.path()));
}

#[test]
fn no_canary_reaches_the_journal() {
    let journal_in_an_outage = |pipeline: PipelineBuilder| {
        let nobody = Port::reserve();
        let pipeline = pipeline.destination(nobody.otlp(Protocol::Grpc)).start();
        canaries::record(&pipeline);
        canaries::instrument(&pipeline);
        let undelivered = pipeline
            .provider
            .shutdown_with_timeout(Duration::from_millis(100));
        assert_no_content(&format!(
            "{:?} {:?}",
            undelivered.unwrap_err(),
            pipeline.stats()
        ));
        text_in(&pipeline.journal())
    };
    assert!(journal_in_an_outage(with_content(ContentLevel::Full)).contains(SAID));
    let journal = journal_in_an_outage(Pipeline::builder());
    assert!(journal.contains("execute_tool search") && journal.contains("ValueError"));
    assert_no_content(&journal);
}

#[test]
fn no_canary_is_in_debug_output_even_when_content_is_wanted() {
    let seen = Arc::new(Mutex::new(String::new()));
    let observed = Arc::clone(&seen);
    let pipeline = with_content(ContentLevel::Full)
        .env("RUNTAIL_REDACTION_KEY", "canary-key")
        .with(|builder| {
            builder.on_run(move |run, verdict| *observed.lock() += &format!("{run:?} {verdict:?}"))
        })
        .configure(|settings| assert_no_content(&format!("{settings:?}")))
        .start();
    let (_, debug) = canaries::record(&pipeline);
    canaries::instrument(&pipeline);
    pipeline.finish();
    assert_no_content(&debug);
    assert!(seen.lock().contains("search"));
    assert_no_content(&seen.lock());
}

#[test]
fn no_canary_is_logged() {
    // runtail logs on its own threads, so only a process of its own shows all of it.
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "content::absent::no_canary_is_exported_and_the_facts_are",
            "--nocapture",
        ])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        log.contains("were removed from another instrumentation"),
        "{log}"
    );
    assert_no_content(&log);
}

#[test]
fn a_tools_error_text_is_removed_in_whatever_order_spans_reach_the_relay() {
    let sink = Sink::start();
    let mut relay = Relay::to(&sink.url(), "").option("--grace", "30s").start();
    let sender = relay.sender(Encoding::Protobuf);
    let quoting = |span: Span| {
        let span = span.failing_if(true).with("error", "canary-field");
        span.with("exception.message", "canary-arguments")
    };
    for request_len in [3, 1] {
        let root = quoting(agent("a"));
        let call = chat()
            .under(&root)
            .failing_if(true)
            .with("error.message", "overloaded");
        let failed = quoting(tool("search").under(&root));
        for spans in [root, call, failed].chunks(request_len) {
            sender.send(spans);
        }
    }
    relay.stop();
    let text = exported(&sink.spans());
    assert_no_content(&text);
    assert_eq!(text.matches("overloaded").count(), 2);
}
