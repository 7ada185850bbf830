//! runtail behind a head sampler.

use std::process::Command;

use opentelemetry::trace::{
    SpanContext, TraceContextExt, TraceFlags, TraceState, Tracer, TracerProvider,
};
use opentelemetry::{Context, SpanId, TraceId};
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use runtail_tests::{Pipeline, Spans, chat, completed_run, failed_run};

fn provider_with_wrapped(pipeline: &Pipeline, sampler: Sampler) -> SdkTracerProvider {
    SdkTracerProvider::builder()
        .with_sampler(pipeline.sampler(Sampler::ParentBased(Box::new(sampler))))
        .with_span_processor(pipeline.processor())
        .build()
}

fn unsampled_caller() -> Context {
    let state = TraceState::from_key_value([("vendor", "1")]).unwrap();
    let parent = SpanContext::new(
        TraceId::from(7),
        SpanId::from(7),
        TraceFlags::NOT_SAMPLED,
        true,
        state,
    );
    Context::new().with_remote_span_context(parent)
}

#[test]
fn a_failure_in_an_unsampled_request_is_kept_whole_and_the_propagated_flag_stays_off() {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    let provider = provider_with_wrapped(&pipeline, Sampler::AlwaysOn);
    let (tracer, agent) = (
        provider.tracer("test"),
        pipeline.runtail.agent(&provider, "support"),
    );
    let _caller = unsampled_caller().attach();
    tracer.in_span("request", |request| {
        assert!(!request.span().span_context().is_sampled());
        tracer.in_span("query", |_| {});
        failed_run(&agent, |run| {
            assert!(!run.context().span().span_context().is_sampled());
            chat(run);
        });
    });
    let spans = pipeline.finish();
    assert_eq!(spans.of_trace(TraceId::from(7)).len(), 4);
    for span in &spans {
        assert_eq!(
            (span.flags & 1, &*span.trace_state),
            (1, "ot=th:0,vendor=1")
        );
    }
}

#[test]
fn ordinary_traces_pass_at_the_head_rate_and_runs_are_all_judged() {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    let provider = provider_with_wrapped(&pipeline, Sampler::TraceIdRatioBased(0.5));
    let (tracer, agent) = (
        provider.tracer("test"),
        pipeline.runtail.agent(&provider, "support"),
    );
    let mut sampled = 0;
    for _ in 0..100 {
        tracer.in_span("request", |request| {
            sampled += usize::from(request.span().span_context().is_sampled());
            tracer.in_span("query", |_| {});
        });
        completed_run(&agent, chat);
        failed_run(&agent, chat);
    }
    assert_eq!(pipeline.stats().total.runs_seen, 200);
    let spans = pipeline.finish();
    assert!((1..100).contains(&sampled));
    assert_eq!(
        [spans.named("request").len(), spans.named("query").len()],
        [sampled; 2]
    );
    assert_eq!(spans.named("invoke_agent").len(), 100);
}

#[test]
fn without_the_wrapper_runs_under_an_unsampled_parent_warn_once() {
    const IN_CHILD: &str = "RUNTAIL_TEST_UNSAMPLED";
    // The warning comes from runtail's own thread, and goes to the process's standard error.
    if std::env::var_os(IN_CHILD).is_some() {
        let pipeline = Pipeline::start();
        let _caller = unsampled_caller().attach();
        for _ in 0..3 {
            failed_run(&pipeline.agent("support"), chat);
        }
        return assert_eq!(pipeline.finish(), []);
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&child.stderr);
    assert!(child.status.success(), "{child:?}");
    assert_eq!(
        stderr.matches("`runtail.sampler(...)`").count(),
        1,
        "{stderr}"
    );
}
