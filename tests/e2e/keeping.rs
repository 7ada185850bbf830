//! Which recorded runs leave, when, and what becomes of other traces.

use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::trace::{Span, TraceContextExt, Tracer};
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::{
    Destination, FinishReason, Flag, Message, Reply, Run, Runtail, Termination, ToolCall,
};
use runtail_tests::{
    Attributes, Pipeline, Spans, chat, completed_run, failed_run, read_span_file, tool,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Why a completed run is kept under these `[keep]` settings. There is no reason if nothing arrives.
fn reasons(keep: &str, work: impl FnOnce(&Run)) -> String {
    let pipeline = Pipeline::builder()
        .toml(&format!("[keep]\n{keep}"))
        .keep_for_cause()
        .start();
    completed_run(&pipeline.agent("support"), work);
    let spans = pipeline.finish();
    if spans.is_empty() {
        return String::new();
    }
    let root = spans.only("invoke_agent");
    assert!(spans.iter().all(|span| span.trace_state == "ot=th:0"));
    assert!(!root.texts("runtail.keep.details").is_empty());
    root.texts("runtail.keep.reasons").join(" ")
}

fn finishing(reason: FinishReason) -> impl Fn(&Run) {
    move |run| {
        let reply = Reply::new(Message::assistant("")).with_finish_reason(reason, reason.as_str());
        run.chat("openai", "gpt-4o").start().finish(&reply);
    }
}

fn repeating(times: usize) -> impl Fn(&Run) {
    move |run| (0..times).for_each(|_| tool(run, "search", "{}"))
}

#[test]
fn each_entry_of_the_always_list_keeps_its_runs() {
    type Work<'a> = &'a dyn Fn(&Run);
    let cases: [(&str, Work<'_>); 7] = [
        ("unresolved", &|run| run.set_resolved(false)),
        ("aborted", &|run| run.set_termination(Termination::Aborted)),
        ("incomplete", &|run| {
            run.set_termination(Termination::Incomplete)
        }),
        ("truncated", &finishing(FinishReason::Length)),
        ("refused", &finishing(FinishReason::Refusal)),
        ("filtered", &finishing(FinishReason::Filter)),
        ("loop", &repeating(3)),
    ];
    for (reason, work) in cases {
        assert_eq!(reasons("", work), reason);
        assert_eq!(reasons("always = []", work), "");
    }
    assert_eq!(reasons("", repeating(2)), "");
}

#[test]
fn a_threshold_keeps_only_runs_past_it() {
    let steps = |count| move |run: &Run| (0..count).for_each(|_| chat(run));
    for keep in [
        "steps_over = 2",
        "tokens_over = 220",
        "cost_usd_over = 0.00005",
    ] {
        assert_eq!(reasons(keep, steps(2)), "");
        assert_eq!(reasons(keep, steps(3)), keep.split(' ').next().unwrap());
    }
    assert_eq!(reasons("repeats_over = 0", repeating(2)), "repeats_over");
    let slow = |_: &Run| std::thread::sleep(Duration::from_millis(20));
    assert_eq!(reasons("duration_over = '10ms'", slow), "duration_over");
}

#[test]
fn a_run_can_flag_itself_or_be_flagged_by_its_trace_id() {
    assert_eq!(reasons("always = []", |run| run.flag("odd")), "flagged");

    let pipeline = Pipeline::builder().keep_for_cause().start();
    completed_run(&pipeline.agent("support"), |run| {
        chat(run);
        pipeline.flag(run.trace_id(), Flag::new("thumbs down").with_score(0.0));
    });
    let spans = pipeline.finish();
    assert!(spans.only("chat").is_child_of(spans.only("invoke_agent")));
    assert_eq!(
        spans.only("invoke_agent").texts("runtail.keep.details"),
        ["thumbs down"]
    );
    assert!(
        spans
            .iter()
            .any(|span| span.double("runtail.flag.score") == Some(0.0))
    );
}

#[test]
fn the_warm_up_and_the_baseline_keep_whole_runs() {
    let pipeline = Pipeline::builder()
        .toml("[keep]\nwarmup = 3\nbaseline = 0.25\nsuspicious = 0")
        .start();
    let agent = pipeline.agent("support");
    let ids: Vec<_> = (0..300).map(|_| completed_run(&agent, chat)).collect();
    let spans = pipeline.finish();

    for (nth, id) in ids.into_iter().enumerate() {
        // The last 56 bits of a trace id are its randomness.
        let (reason, threshold) = match id.to_bytes()[9] {
            _ if nth < 3 => ("warmup", "ot=th:0"),
            0xc0.. => ("baseline", "ot=th:c"),
            _ => {
                assert_eq!(spans.of_trace(id), []);
                continue;
            }
        };
        let run = spans.of_trace(id);
        assert_eq!(
            run.only("invoke_agent").texts("runtail.keep.reasons"),
            [reason]
        );
        assert_eq!(run.only("chat").trace_state, threshold);
    }
}

#[test]
fn a_run_is_judged_when_its_last_open_span_ends() {
    let pipeline = Pipeline::builder().keep_all().start();
    let mut background = None;
    completed_run(&pipeline.agent("support"), |run| {
        background = Some(run.tool(&ToolCall::new("upload", "{}")).start());
    });
    pipeline.flush(PATIENCE).unwrap();
    assert_eq!(
        (
            pipeline.stats().total.runs_seen,
            pipeline.sink().span_count()
        ),
        (0, 0)
    );

    background.unwrap().finish("ok");
    assert_eq!(pipeline.stats().total.runs_seen, 1);
    let spans = pipeline.sink().wait_for_spans(2);
    assert_eq!(
        spans.only("invoke_agent").int("runtail.total.tool_calls"),
        Some(1)
    );
}

#[test]
fn an_ordinary_trace_passes_through_untouched_but_one_with_a_run_shares_its_fate() {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    let (tracer, agent) = (pipeline.tracer(), pipeline.agent("support"));
    tracer.in_span("GET /chat", |_| {
        tracer.in_span("auth", |_| {});
        completed_run(&agent, chat);
    });
    tracer.in_span("GET /health", |_| tracer.in_span("ping", |_| {}));
    pipeline.sink().wait_for_spans(2);
    let spans = pipeline.finish();

    assert_eq!(spans.len(), 2);
    assert!(spans.only("ping").is_child_of(spans.only("GET /health")));
    assert!(
        spans
            .iter()
            .all(|span| span.attributes.is_empty() && span.trace_state.is_empty())
    );
}

#[test]
fn a_span_that_never_ends_holds_nothing_up() {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    let tracer = pipeline.tracer();
    let connection = Context::new().with_span(tracer.start("connection"));
    for _ in 0..2000 {
        tracer.start_with_context("frame", &connection).end();
    }
    let failed = failed_run(&pipeline.agent("support"), chat);

    let spans = pipeline.sink().wait_for_spans(2002);
    assert_eq!(spans.of_trace(failed).len(), 2);
    pipeline.flush(PATIENCE).unwrap();
    assert!(
        pipeline.stats().memory_bytes < 64 << 10,
        "{:?}",
        pipeline.stats()
    );
}

#[test]
fn a_main_that_just_returns_loses_nothing() {
    for provider_goes_first in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("spans.jsonl");
        let runtail = Runtail::builder()
            .environment([(
                "RUNTAIL_DIR",
                folder.path().join("journal").to_str().unwrap(),
            )])
            .destination(Destination::file(&file))
            .build()
            .unwrap();
        let provider = SdkTracerProvider::builder()
            .with_span_processor(runtail.processor())
            .build();
        failed_run(&runtail.agent(&provider, "support"), chat);
        // A global provider is never dropped.
        match provider_goes_first {
            true => drop(provider),
            false => drop(runtail),
        }
        assert_eq!(read_span_file(file).len(), 2);
    }
}
