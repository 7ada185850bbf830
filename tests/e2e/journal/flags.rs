//! Second thoughts: flags and late errors.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, Tracer, TracerProvider};
use runtail::settings::{ContentLevel, StoreSettings};
use runtail::{Failure, Flag, Flagged, Message, Reply, ToolCall, TraceId};
use runtail_tests::{
    Attributes, Received, Sink, Spans, completed_run, failed_run, runtail_binary, wait_until,
};

use super::{PATIENCE, Site, steps, text};

fn flag_span(spans: &[Received]) -> &Received {
    spans.only("runtail.verdict")
}

#[test]
fn a_flag_brings_back_a_dropped_run_whole_and_once() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| settings.content.messages = ContentLevel::Full);
    let trace_id = completed_run(&instance.agent, |run| {
        steps(run, 3);
        let question = [Message::user("Where is my refund?")];
        run.chat("openai", "gpt-4o")
            .messages(&question)
            .start()
            .finish(&Reply::new(Message::assistant("Gone.")));
    });
    completed_run(&instance.agent, |run| steps(run, 3));
    let flag = Flag::new("thumbs down")
        .with_score(0.5)
        .with_comment("rude; write to ann@example.com");
    assert_eq!(
        instance.runtail.flag(trace_id, flag).wait(),
        Flagged::BroughtBack
    );
    instance.runtail.flush(PATIENCE).unwrap();

    let spans = sink.spans();
    assert_eq!((spans.len(), spans.of_trace(trace_id).len()), (9, 9));
    let (root, note) = (spans.only("invoke_agent"), flag_span(&spans));
    assert_eq!(
        (
            root.texts("runtail.keep.reasons"),
            root.texts("runtail.keep.details")
        ),
        (vec!["flagged"], vec!["thumbs down"])
    );
    assert_eq!(root.int("runtail.total.model_calls"), Some(4));
    assert!(
        spans
            .iter()
            .all(|span| span.int("runtail.weight") == Some(0) && !span.trace_state.contains("th:"))
    );
    assert!(
        spans.named("chat")[3]
            .text("gen_ai.input.messages")
            .unwrap()
            .contains("Where is my refund?")
    );
    assert!(note.is_child_of(root) && note.double("runtail.flag.score") == Some(0.5));
    let comment = note.text("runtail.flag.comment").unwrap();
    assert!(
        comment.starts_with("rude") && !comment.contains("ann@"),
        "{comment}"
    );

    assert_eq!(
        instance.runtail.flag(trace_id, "again").wait(),
        Flagged::AlreadyKept
    );
    instance.runtail.shutdown().unwrap();
    let next = site.start();
    assert_eq!(
        next.runtail.flag(trace_id, "and again").wait(),
        Flagged::AlreadyKept
    );
    next.runtail.shutdown().unwrap();
    assert_eq!(sink.span_count(), 11);
}

#[tokio::test]
async fn the_caller_learns_what_was_found_and_the_flag_is_always_exported() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start();
    let (open, kept, elsewhere) = (
        instance.agent.start(),
        failed_run(&instance.agent, |_| {}),
        TraceId::from(7),
    );
    let expected = [
        (open.trace_id(), Flagged::Open, 2),
        (kept, Flagged::AlreadyKept, 2),
        (elsewhere, Flagged::Unknown, 1),
    ];
    for (trace_id, found, _) in expected {
        assert_eq!(instance.runtail.flag(trace_id, "wrong").await, found);
    }
    open.finish();
    instance.runtail.shutdown().unwrap();
    for (trace_id, _, at_least) in expected {
        let spans = sink.spans().of_trace(trace_id);
        assert!(
            spans.len() >= at_least
                && spans
                    .iter()
                    .any(|span| span.text("runtail.flag") == Some("wrong"))
        );
    }
}

#[test]
fn a_flag_just_before_shutdown_is_served() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start();
    let trace_id = completed_run(&instance.agent, |run| steps(run, 2));
    drop(instance.runtail.flag(trace_id, "wrong"));
    instance.runtail.shutdown().unwrap();
    assert_eq!(sink.span_count(), 6);
}

#[test]
fn a_late_error_brings_back_its_run() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start();
    let mut handle = None;
    completed_run(&instance.agent, |run| {
        steps(run, 2);
        handle = Some(run.clone());
    });
    handle
        .unwrap()
        .tool(&ToolCall::new("send_mail", "{}"))
        .start()
        .fail(Failure::new("bounced", ""));
    instance.runtail.shutdown().unwrap();
    let spans = sink.spans();
    assert_eq!(
        (spans.named("chat").len(), spans.named("execute_tool").len()),
        (2, 3)
    );
    assert_eq!(
        spans.only("invoke_agent").texts("runtail.keep.reasons"),
        ["late_error"]
    );
}

#[test]
fn a_run_is_found_among_many_segments_and_forgotten_after_the_hold() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| settings.limits.disk = 4 << 20);
    let long = instance.agent.start();
    for _ in 0..20 {
        steps(&long, 1);
        (0..5).for_each(|_| _ = completed_run(&instance.agent, |run| steps(run, 12)));
        let _ = instance
            .runtail
            .flag(TraceId::from(1), "makes the journal write")
            .wait();
    }
    let trace_id = long.trace_id();
    long.set_termination(runtail::Termination::Completed);
    long.finish();
    wait_until("the long run is copied forward", || {
        site.files("held").len() > 5 && site.files("live").len() <= 5
    });
    instance.runtail.flag(trace_id, "wrong").wait();
    instance.runtail.shutdown().unwrap();
    assert_eq!(sink.spans().of_trace(trace_id).named("chat").len(), 20);

    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| settings.limits.hold = Duration::from_secs(1));
    let trace_id = completed_run(&instance.agent, |run| steps(run, 1));
    wait_until("it is written", || {
        !site.files("live").is_empty() || !site.files("held").is_empty()
    });
    wait_until("it expires", || {
        site.files("live").is_empty() && site.files("held").is_empty()
    });
    assert_eq!(
        instance.runtail.flag(trace_id, "wrong").wait(),
        Flagged::Unknown
    );
}

#[test]
fn another_process_flags_dropped_open_kept_and_unknown_runs() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start();
    let (dropped, kept) = (
        completed_run(&instance.agent, |run| steps(run, 2)),
        failed_run(&instance.agent, |_| {}),
    );
    let open = instance.agent.start();
    steps(&open, 1);
    std::thread::sleep(super::crash::SETTLE);
    for (trace_id, words, code) in [
        (dropped, "brought back", 0),
        (kept, "already kept", 0),
        (open.trace_id(), "open", 0),
        (TraceId::from(u128::MAX), "unknown", 1),
    ] {
        let output = site.command(&[
            "flag",
            &trace_id.to_string(),
            "--reason",
            "wrong",
            "--score",
            "-1",
        ]);
        assert!(
            text(&output.stdout).starts_with(words),
            "{}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        assert_eq!(output.status.code(), Some(code));
    }
    wait_until("the open run streams out", || {
        sink.spans().of_trace(open.trace_id()).len() == 3
    });
    let spans = sink.spans().of_trace(dropped);
    assert_eq!(
        (spans.len(), flag_span(&spans).double("runtail.flag.score")),
        (6, Some(-1.0))
    );
    assert!(
        spans
            .iter()
            .all(|span| span.resource.text("service.name") == Some("shop"))
    );
    assert_eq!(site.command(&["flag", "4bf92f35"]).status.code(), Some(2));
}

#[test]
fn a_flag_with_no_endpoint_is_left_for_the_service_to_deliver() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start();
    let dropped = completed_run(&instance.agent, |run| steps(run, 2));
    std::thread::sleep(super::crash::SETTLE);
    let mut command = Command::new(runtail_binary());
    let output = command
        .env_clear()
        .env("RUNTAIL_DIR", &site.dir)
        .args(["flag", &dropped.to_string()])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert_eq!(sink.span_count(), 6);
}

#[test]
fn a_flag_from_inside_the_runs_trace_brings_it_back_in_another_process() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let first = site.start();
    let mut run_span = SpanContext::NONE;
    let trace_id = completed_run(&first.agent, |run| {
        run_span = run.context().span().span_context().clone();
        steps(run, 2);
    });
    first.runtail.shutdown().unwrap();

    let second = site.start();
    let caller = Context::new().with_remote_span_context(run_span);
    let tracer = second.provider.tracer("web");
    let request = tracer.start_with_context("POST /feedback", &caller);
    second.runtail.flag(trace_id, "thumbs down").wait();
    drop(request);
    second.runtail.shutdown().unwrap();
    assert_eq!(sink.spans().named("chat").len(), 2);
}

#[test]
fn a_late_flag_does_not_lengthen_its_run() {
    let sink = Sink::start();
    let (site, folder) = Site::new(sink.url());
    let instance = site.start();
    let long_ago = SystemTime::now() - Duration::from_mins(10);
    let agent = instance.agent.clone().with_clock(move || long_ago);
    let trace_id = completed_run(&agent, |run| steps(run, 1)).to_string();
    instance.runtail.shutdown().unwrap();

    let file = folder.path().join("flagged.jsonl").display().to_string();
    assert!(
        site.command(&["flag", &trace_id, "--out", &file])
            .status
            .success()
    );
    let row: serde_json::Value =
        serde_json::from_slice(&site.command(&["runs", "--json", &file]).stdout).unwrap();
    assert_eq!(
        (&row["spans"], &row["duration_s"]),
        (&4.into(), &0.0.into())
    );
}

#[test]
fn a_command_exports_in_the_services_mapping_and_to_its_content_store() {
    let sink = Sink::start();
    let (site, folder) = Site::new(sink.url());
    let drop_a_run = |store: Option<PathBuf>| {
        let instance = site.start_with(|settings| {
            settings.mapping = vec!["openinference".into()];
            settings.content.messages = ContentLevel::Full;
            settings.content.tools = ContentLevel::Full;
            settings.content.store =
                store.map(|dir| StoreSettings::new(dir, Duration::from_hours(1)));
        });
        let trace_id = completed_run(&instance.agent, |run| {
            let question = [Message::user("my canary")];
            let step = run.chat("openai", "gpt-4o").messages(&question).start();
            step.finish(&Reply::new(Message::assistant("your canary")));
            let call = ToolCall::new("search", "{}");
            run.tool(&call).start().fail("no such canary");
        });
        instance.runtail.shutdown().unwrap();
        trace_id.to_string()
    };
    let flag = |trace_id: &str| {
        let file = folder.path().join(trace_id);
        let output = site.command(&["flag", trace_id, "--out", file.to_str().unwrap()]);
        (output, std::fs::read_to_string(file).unwrap_or_default())
    };

    let (_, inline) = flag(&drop_a_run(None));
    assert!(inline.contains("my canary") && inline.contains("llm.input_messages"));
    assert!(!inline.contains("gen_ai.input.messages"));

    let (store, moved) = (folder.path().join("store"), folder.path().join("moved"));
    let trace_id = drop_a_run(Some(store.clone()));
    std::fs::rename(&store, &moved).unwrap();
    let (refused, written) = flag(&trace_id);
    assert_eq!((refused.status.code(), &*written), (Some(2), ""));
    assert!(text(&refused.stderr).contains("set content.store"));

    std::fs::rename(&moved, &store).unwrap();
    let (_, stored) = flag(&trace_id);
    assert!(
        stored.contains("runtail.content_ref") && !stored.contains("canary"),
        "{stored}"
    );
}
