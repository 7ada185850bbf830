//! Every span of a run is in its tree, whatever made it and wherever it ran.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, Tracer};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use runtail::{Failure, Message, Reply, Run, ToolCall};
use runtail_tests::{Attributes, Pipeline, Received, Spans, chat, completed_run, failed_run, tool};
use tokio::sync::Barrier;
use tokio::task::{JoinSet, yield_now};
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

/// Checks that each of these spans is the child of the one before.
#[track_caller]
fn assert_chain(spans: &[Received], names: &[&str]) {
    for pair in names.windows(2) {
        assert!(
            spans.only(pair[1]).is_child_of(spans.only(pair[0])),
            "{pair:?}"
        );
    }
}

async fn use_tool(
    run: &Run,
    name: &str,
    work: impl Future<Output = ()>,
) -> Result<String, Failure> {
    let work = || async {
        work.await;
        Ok::<_, Failure>(String::new())
    };
    run.tool(&ToolCall::new(name, "{}")).call(work).await
}

#[tokio::test]
async fn a_run_nests_under_an_otel_span_and_spans_nest_under_its_calls() {
    let pipeline = Pipeline::start();
    let (agent, tracer) = (pipeline.agent("support"), pipeline.tracer());
    let span = async |name: &'static str| {
        yield_now().await;
        tracer.in_span(name, |_| {});
    };
    let request = Context::new().with_span(tracer.start("request"));
    let task = agent.run(async |run| {
        let model = async || {
            span("http").await;
            Ok::<_, Failure>(Reply::new(Message::assistant("")))
        };
        run.chat("openai", "gpt-4o").call(model).await?;
        use_tool(&run, "search", span("query")).await?;
        let user = async || {
            span("socket").await;
            Ok::<_, Failure>(Message::user("Thanks"))
        };
        run.user_turn().call(user).await
    });
    task.with_context(request).await.unwrap();
    let spans = pipeline.finish();

    assert_chain(&spans, &["request", "invoke_agent", "chat", "http"]);
    assert_chain(&spans, &["invoke_agent", "execute_tool", "query"]);
    assert_chain(&spans, &["invoke_agent", "user_turn", "socket"]);
    assert_eq!(
        spans.only("invoke_agent").texts("runtail.keep.reasons"),
        ["warmup"]
    );
}

#[tokio::test]
async fn tracing_spans_nest_both_ways_across_awaits() {
    let pipeline = Pipeline::start();
    let layer = tracing_opentelemetry::layer().with_tracer(pipeline.tracer());
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let (agent, tracer) = (pipeline.agent("support"), pipeline.tracer());
    let query = async {
        let inner = async {
            yield_now().await;
            tracer.in_span("driver", |_| {});
        };
        inner.instrument(info_span!("query")).await;
    };
    let task = agent.run(async |run| {
        yield_now().await;
        use_tool(&run, "search", query).await
    });
    task.instrument(info_span!("request")).await.unwrap();
    let spans = pipeline.finish();

    assert_chain(
        &spans,
        &["request", "invoke_agent", "execute_tool", "query", "driver"],
    );
}

#[test]
fn a_run_continues_a_remote_trace() {
    let pipeline = Pipeline::start();
    let header = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let headers = HashMap::from([("traceparent".to_owned(), header.to_owned())]);
    let _remote = TraceContextPropagator::new().extract(&headers).attach();
    let trace_id = completed_run(&pipeline.agent("support"), chat);
    let spans = pipeline.finish();

    assert_eq!(trace_id.to_string(), header[3..35]);
    assert_eq!(spans.of_trace(trace_id).len(), 2);
    assert_eq!(
        spans.only("invoke_agent").parent_span_id,
        0x00f0_67aa_0ba9_02b7_u64.to_be_bytes()
    );
}

#[tokio::test]
async fn parallel_tools_are_siblings_with_their_own_children() {
    let pipeline = Pipeline::start();
    let (tracer, both) = (pipeline.tracer(), Barrier::new(2));
    let work = async |name: &'static str| {
        both.wait().await;
        tracer.in_span(name, |_| {});
    };
    let agent = pipeline.agent("support");
    let task = agent.run(async |run| {
        tokio::try_join!(
            use_tool(&run, "a", work("in a")),
            use_tool(&run, "b", work("in b"))
        )
    });
    task.await.unwrap();
    let spans = pipeline.finish();

    assert_chain(&spans, &["invoke_agent", "execute_tool a", "in a"]);
    assert_chain(&spans, &["invoke_agent", "execute_tool b", "in b"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn spawned_tasks_and_threads_stay_in_the_tree() {
    let pipeline = Pipeline::start();
    let (agent, tracer) = (pipeline.agent("support"), pipeline.tracer());
    let task = async move {
        agent
            .run(async |run| {
                let (mut tasks, all) = (JoinSet::new(), Arc::new(Barrier::new(8)));
                for nth in 0..8 {
                    let (run, all) = (run.clone(), Arc::clone(&all));
                    tasks.spawn(async move {
                        let wait = async { _ = all.wait().await };
                        use_tool(&run, &format!("tool {nth}"), wait).await.unwrap();
                    });
                }
                let (for_task, for_thread, same_run) =
                    (tracer.clone(), tracer.clone(), run.clone());
                tasks.spawn(run.attach(async move { for_task.in_span("task", |_| {}) }));
                tasks.spawn_blocking(move || {
                    same_run.in_scope(|| for_thread.in_span("thread", |_| {}))
                });
                tasks.join_all().await;
                Ok::<_, Failure>(())
            })
            .await
    };
    tokio::spawn(task).await.unwrap().unwrap();
    let spans = pipeline.finish();

    let root = spans.only("invoke_agent");
    assert_eq!(
        spans.iter().filter(|span| span.is_child_of(root)).count(),
        10
    );
    assert_eq!(root.int("runtail.total.tool_calls"), Some(8));
}

#[test]
fn a_run_inside_a_tool_is_a_subagent() {
    let pipeline = Pipeline::start();
    let helper = pipeline.agent("helper");
    completed_run(&pipeline.agent("lead"), |run| {
        let delegate = || Ok::<_, Failure>(completed_run(&helper, chat).to_string());
        run.tool(&ToolCall::new("delegate", "{}"))
            .call_sync(delegate)
            .unwrap();
        let remote = run.subagent("threaded");
        std::thread::spawn(move || completed_run(&remote, |_| {}))
            .join()
            .unwrap();
    });
    let handle = pipeline.runtail.handle();
    let spans = pipeline.finish();

    assert_chain(
        &spans,
        &[
            "invoke_agent lead",
            "execute_tool",
            "invoke_agent helper",
            "chat",
        ],
    );
    assert_chain(&spans, &["invoke_agent lead", "invoke_agent threaded"]);
    assert_eq!(handle.stats().total.runs_seen, 1);
}

#[test]
fn work_that_starts_after_its_run_ended_follows_the_verdict() {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    let (agent, mut runs) = (pipeline.agent("support"), Vec::new());
    let kept = failed_run(&agent, |run| runs.push(run.clone()));
    completed_run(&agent, |run| runs.push(run.clone()));
    runs.iter().for_each(|run| tool(run, "late", "{}"));
    let spans = pipeline.finish();

    assert_eq!(spans.of_trace(kept).len(), spans.len());
    assert_chain(&spans, &["invoke_agent", "execute_tool late"]);
}
