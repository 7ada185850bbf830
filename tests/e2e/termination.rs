//! Every run ends with a reason, and the bad ones are kept.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Waker};

use runtail::{Agent, Failure, Termination, ToolCall};
use runtail_tests::{Attributes, Pipeline, Received, Spans, chat, completed_run, failed_run};

/// What is kept for a cause, after checking the run's termination and its first reason.
#[track_caller]
fn ends(termination: &str, reason: &str, work: impl FnOnce(&Agent)) -> Vec<Received> {
    let pipeline = Pipeline::builder().keep_for_cause().start();
    work(&pipeline.agent("support"));
    let spans = pipeline.finish();
    let root = spans.only("invoke_agent support");
    assert_eq!(root.text("runtail.termination"), Some(termination));
    assert_eq!(root.texts("runtail.keep.reasons"), [reason]);
    assert_eq!(root.is_error(), reason == "failed");
    spans
}

#[test]
fn an_early_return_is_an_error() {
    let spans = ends("error", "failed", |agent| {
        let result = agent.run_sync(|run| {
            run.chat("openai", "gpt-4o")
                .call_sync(|| Err(Failure::new("500", "oops")))?;
            Ok::<_, Failure>(())
        });
        assert_eq!(result.unwrap_err().kind(), "500");
    });
    assert_eq!(spans.only("invoke_agent").text("error.type"), Some("500"));
}

#[test]
fn a_panic_is_an_error_and_goes_on_to_the_host() {
    let spans = ends("error", "failed", |agent| {
        let call = ToolCall::new("search", "{}");
        let tool = || -> Result<String, Failure> { panic!("a bug in the tool") };
        let work = || agent.run_sync(|run| run.tool(&call).call_sync(tool));
        assert!(catch_unwind(AssertUnwindSafe(work)).is_err());
    });
    assert_eq!(spans.only("invoke_agent").text("error.type"), Some("panic"));
    assert_eq!(spans.only("execute_tool").text("error.type"), Some("panic"));
}

#[test]
fn a_panic_in_a_spawned_run_is_an_error() {
    ends("error", "failed", |agent| {
        let agent = agent.clone();
        let task = async move {
            let work = async |_| -> Result<(), Failure> {
                tokio::task::yield_now().await;
                panic!("a bug in the agent")
            };
            agent.run(work).await
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        assert!(
            runtime
                .block_on(runtime.spawn(task))
                .unwrap_err()
                .is_panic()
        );
    });
}

#[test]
fn a_dropped_future_is_aborted() {
    let spans = ends("aborted", "aborted", |agent| {
        let mut task = Box::pin(agent.run(async |run| {
            let call = ToolCall::new("search", "{}");
            run.tool(&call)
                .call(pending::<Result<String, Failure>>)
                .await
        }));
        assert!(
            task.as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
    });
    assert_eq!(
        spans.only("execute_tool").text("runtail.tool.outcome"),
        Some("cancelled")
    );
}

#[test]
fn the_step_cap_is_a_failure_even_with_an_answer() {
    ends("step_cap", "failed", |agent| {
        completed_run(agent, |run| run.set_termination(Termination::StepCap));
    });
}

#[test]
fn nothing_said_earlier_makes_an_error_a_success() {
    ends("error", "failed", |agent| {
        failed_run(agent, |run| run.set_termination(Termination::Completed));
    });
}

#[test]
fn a_guard_that_is_dropped_is_incomplete() {
    ends("incomplete", "incomplete", |agent| drop(agent.start()));
}

#[test]
fn a_run_that_is_open_at_shutdown_is_incomplete_and_whole() {
    let mut open = None;
    let spans = ends("incomplete", "incomplete", |agent| {
        chat(open.insert(agent.start()))
    });
    assert_eq!(
        spans.only("invoke_agent").flag("runtail.unfinished"),
        Some(true)
    );
    assert!(spans.only("chat").is_child_of(spans.only("invoke_agent")));
    // Recording after the shutdown does no harm.
    open.unwrap().finish();
}

#[test]
fn a_subagents_failure_that_was_recovered_from_does_not_fail_the_run() {
    let pipeline = Pipeline::builder().keep_all().start();
    completed_run(&pipeline.agent("lead"), |run| {
        _ = failed_run(&run.subagent("helper"), chat)
    });
    let spans = pipeline.finish();
    assert!(spans.only("invoke_agent helper").is_error());
    assert_eq!(
        spans
            .only("invoke_agent lead")
            .text("runtail.total.termination"),
        Some("completed")
    );
}
