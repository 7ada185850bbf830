//! What is counted.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::trace::{TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use runtail::intercept::{Form, Interceptor, ModelRequest, Ruling};
use runtail::{Decision, Failure, FinishReason, Message, Reply, Run, Termination, ToolCall, Usage};
use runtail_examples::load_airline;
use runtail_tests::{Pipeline, chat, completed_run, failed_run, shared, tool};
use serde_json::Value;

use super::meters::metrics_of;

fn failing_tool(run: &Run, name: &str) {
    let _ = run
        .tool(&ToolCall::new(name, "{}"))
        .call_sync(|| Err::<String, _>(Failure::new("no_such_tool", "")));
}

/// Counts what the metrics should say straight from the file's JSON.
fn count_airline(text: &str) -> BTreeMap<(&'static str, String), f64> {
    let mut counts = BTreeMap::new();
    let mut add = |name, attribute: &str, count: bool| {
        *counts.entry((name, attribute.into())).or_default() += f64::from(count)
    };
    for line in text.lines() {
        let run: Value = serde_json::from_str(line).unwrap();
        add("runtail.runs", "runtail.termination=completed", true);
        add("runtail.run.steps:count", "runtail.agent=airline", true);
        add(
            "runtail.tasks",
            &format!("runtail.resolved={}", run["reward"] == 1.0),
            true,
        );
        let (mut made, mut tool) = (HashSet::new(), String::new());
        for message in run["traj"].as_array().unwrap() {
            add(
                "runtail.steps",
                "runtail.model=gpt-4o",
                message["role"] == "assistant",
            );
            add(
                "runtail.run.steps:sum",
                "runtail.agent=airline",
                message["role"] == "assistant",
            );
            for call in message["tool_calls"].as_array().into_iter().flatten() {
                tool = format!(
                    "runtail.tool={}",
                    call["function"]["name"].as_str().unwrap()
                );
                let mut arguments: Value =
                    serde_json::from_str(call["function"]["arguments"].as_str().unwrap()).unwrap();
                arguments.sort_all_objects();
                add("runtail.tool.calls", &tool, true);
                add(
                    "runtail.tool.repeats",
                    &tool,
                    !made.insert((tool.clone(), arguments.to_string())),
                );
            }
            if message["role"] == "tool" {
                add(
                    "runtail.tool.errors",
                    &tool,
                    message["content"]
                        .as_str()
                        .is_some_and(|text| text.starts_with("Error")),
                );
            }
        }
    }
    counts
}

#[test]
#[ignore = "needs ../shared"]
fn airline_counts_equal_the_files_however_few_runs_are_kept() {
    let path = shared("data/trajectories/tau-airline-gpt-4o.jsonl");
    let runs = load_airline(&path).unwrap();
    let [few, all] = [0.01, 1.0].map(|share| {
        let pipeline = Pipeline::builder().keep_all().configure(move |settings| {
            settings.keep.baseline = share;
            settings.keep.always.clear();
        });
        metrics_of(pipeline, |pipeline| {
            let agent = pipeline.agent("airline");
            runs.iter().for_each(|run| _ = run.record(&agent));
        })
    });
    assert!(few.sum("runtail.health.runs.kept", &[]) < 20.0);
    assert_eq!(all.sum("runtail.health.runs.kept", &[]), 200.0);

    let [few, all] = [few, all].map(|mut export| {
        export.0.retain(|(name, _), _| {
            !name.starts_with("runtail.health.") && !name.ends_with("duration:sum")
        });
        export
    });
    assert_eq!(few.0, all.0);
    for ((name, attribute), count) in count_airline(&std::fs::read_to_string(path).unwrap()) {
        assert_eq!(few.sum(name, &[&attribute]), count, "{name} {attribute}");
    }
    few.assert_sums(&[
        ("runtail.runs", &[], 200.0),
        ("runtail.steps", &[], 2454.0),
        ("runtail.tool.calls", &[], 1164.0),
        ("runtail.tool.errors", &[], 73.0),
    ]);
}

#[test]
fn a_dropped_run_is_counted_in_full() {
    let export = metrics_of(Pipeline::builder().keep_for_cause(), |pipeline| {
        completed_run(&pipeline.agent("support"), |run| {
            let usage = Usage {
                cache_read: Some(600),
                reasoning: Some(5),
                ..Usage::new(64_000, 20)
            };
            let reply = Reply::new(Message::assistant("Hello"))
                .with_model("gpt-4o-2024-08-06")
                .with_usage(usage)
                .with_cost_usd(0.25)
                .with_finish_reason(FinishReason::ToolCall, "tool_calls")
                .with_time_to_first_token(Duration::from_millis(300));
            let history = [Message::user("Hi")];
            run.chat("openai", "gpt-4o")
                .messages(&history)
                .start()
                .finish(&reply);
            tool(run, "search", r#"{"q":1}"#);
            tool(run, "search", r#"{ "q": 1 }"#);
            failing_tool(run, "book");
            run.decision(Decision::retry_injected(1, "bad call"));
            run.chat("openai", "gpt-4o").start().finish(
                &reply
                    .with_model("gpt-4o-mini")
                    .with_finish_reason(FinishReason::Stop, "stop"),
            );
            run.set_resolved(true);
        });
    });
    export.assert_sums(&[
        ("runtail.health.runs.dropped", &[], 1.0),
        (
            "runtail.runs",
            &["runtail.agent=support", "runtail.termination=completed"],
            1.0,
        ),
        ("runtail.runs", &["runtail.termination=step_cap"], 0.0),
        ("runtail.tasks", &["runtail.resolved=true"], 1.0),
        ("runtail.run.steps:sum", &[], 2.0),
        ("runtail.run.cost_usd:sum", &[], 0.5),
        ("runtail.run.duration:count", &[], 1.0),
        ("runtail.cost_usd", &["runtail.model=gpt-4o"], 0.5),
        ("runtail.tokens", &["runtail.token_type=input"], 128_000.0),
        ("runtail.tokens", &["runtail.token_type=output"], 40.0),
        ("runtail.tokens", &["runtail.token_type=cache_read"], 1200.0),
        ("runtail.tokens", &["runtail.token_type=reasoning"], 10.0),
        ("runtail.steps", &["runtail.finish_reason=tool_call"], 1.0),
        ("runtail.steps", &["runtail.finish_reason=stop"], 1.0),
        ("runtail.steps.substituted", &["runtail.snapshot=true"], 1.0),
        (
            "runtail.steps.substituted",
            &["runtail.snapshot=false", "runtail.served_model=gpt-4o-mini"],
            1.0,
        ),
        ("runtail.step.context_tokens:sum", &[], 128_000.0),
        ("runtail.step.context_size:count", &[], 1.0),
        ("runtail.step.context_share:sum", &[], 1.0),
        ("runtail.step.time_to_first_token:sum", &[], 0.6),
        ("runtail.step.duration:count", &[], 2.0),
        ("runtail.tool.calls", &["runtail.tool=search"], 2.0),
        ("runtail.tool.repeats", &["runtail.tool=search"], 1.0),
        ("runtail.tool.errors", &["runtail.tool=search"], 0.0),
        ("runtail.tool.errors", &["runtail.tool=book"], 1.0),
        (
            "runtail.decisions",
            &["runtail.decision=retry_injected"],
            1.0,
        ),
        (
            "gen_ai.client.token.usage:sum",
            &["gen_ai.token.type=output", "gen_ai.provider.name=openai"],
            40.0,
        ),
        (
            "gen_ai.client.operation.duration:count",
            &["gen_ai.response.model=gpt-4o-mini"],
            1.0,
        ),
        ("gen_ai.client.operation.time_to_first_chunk:sum", &[], 0.6),
    ]);
}

#[test]
fn an_unknown_cost_is_not_counted_as_zero() {
    let export = metrics_of(Pipeline::builder(), |pipeline| {
        completed_run(&pipeline.agent("support"), |run| {
            let reply = Reply::new(Message::assistant("Hi")).with_usage(Usage::new(1, 1));
            run.chat("own", "home-made").start().finish(&reply);
        });
    });
    assert_eq!(export.sum("runtail.runs.unpriced", &[]), 1.0);
    assert_eq!(export.sum("runtail.run.cost_usd:count", &[]), 0.0);
}

#[test]
fn each_outermost_invocation_of_a_trace_counts_and_a_subagent_does_not() {
    let export = metrics_of(
        Pipeline::builder().env("RUNTAIL_MAPPING", "latest"),
        |pipeline| {
            pipeline.tracer().in_span("request", |_| {
                completed_run(&pipeline.agent("planner"), |run| {
                    chat(run);
                    tool(run, "plan", "{}");
                    completed_run(&run.subagent("helper"), |helper| {
                        (0..3).for_each(|_| chat(helper))
                    });
                });
                failed_run(&pipeline.agent("writer"), chat);
            });
        },
    );
    assert!(
        export
            .values("runtail.runs", &["runtail.agent=helper"])
            .is_empty()
    );
    export.assert_sums(&[
        (
            "runtail.runs",
            &["runtail.agent=planner", "runtail.termination=completed"],
            1.0,
        ),
        (
            "runtail.runs",
            &["runtail.agent=writer", "runtail.termination=error"],
            1.0,
        ),
        ("runtail.run.steps:sum", &["runtail.agent=planner"], 4.0),
        ("runtail.tokens", &["runtail.token_type=input"], 500.0),
        ("runtail.health.runs.seen", &[], 1.0),
        // The conventions leave a subagent's calls out of its parent's.
        (
            "gen_ai.invoke_agent.inference_calls:sum",
            &["gen_ai.agent.name=planner"],
            1.0,
        ),
        (
            "gen_ai.invoke_agent.inference_calls:sum",
            &["gen_ai.agent.name=helper"],
            3.0,
        ),
        (
            "gen_ai.invoke_agent.tool_calls:sum",
            &["gen_ai.agent.name=planner"],
            1.0,
        ),
        (
            "gen_ai.execute_tool.duration:count",
            &["gen_ai.tool.name=plan", "gen_ai.agent.name=planner"],
            1.0,
        ),
    ]);
}

fn foreign(
    pipeline: &Pipeline,
    parent: &Context,
    operation: &'static str,
    input_tokens: Option<i64>,
) -> Context {
    let mut attributes = vec![
        KeyValue::new("gen_ai.operation.name", operation),
        KeyValue::new("gen_ai.agent.name", "theirs"),
    ];
    attributes.extend(input_tokens.map(|count| KeyValue::new("gen_ai.usage.input_tokens", count)));
    let tracer = pipeline.tracer();
    parent.with_span(
        tracer
            .span_builder(operation)
            .with_attributes(attributes)
            .start_with_context(&tracer, parent),
    )
}

#[test]
fn foreign_runs_get_run_metrics_and_no_standard_ones() {
    let export = metrics_of(Pipeline::builder(), |pipeline| {
        let agent = foreign(pipeline, &Context::new(), "invoke_agent", None);
        foreign(pipeline, &agent, "chat", Some(10));
        agent.span().end();
        // A call that comes after its run is over.
        foreign(pipeline, &agent, "chat", Some(200));
        // An agent that gives tokens only for itself.
        foreign(pipeline, &Context::new(), "invoke_agent", Some(3000));
    });
    export.assert_sums(&[
        ("runtail.runs", &[], 2.0),
        ("runtail.steps", &[], 2.0),
        ("runtail.tokens", &["runtail.agent=theirs"], 3210.0),
    ]);
    assert!(!export.has_prefix("gen_ai."));
}

#[test]
fn invented_names_are_capped_and_leave_room_for_real_tools() {
    let export = metrics_of(
        Pipeline::builder().env("RUNTAIL_MAPPING", "latest"),
        |pipeline| {
            completed_run(&pipeline.agent("support"), |run| {
                failing_tool(run, &"long".repeat(1000));
                (0..499).for_each(|number| failing_tool(run, &format!("made_up_{number}")));
                tool(run, "search", "{}");
                for number in 0..300 {
                    let reply =
                        Reply::new(Message::assistant("Hi")).with_model(format!("served-{number}"));
                    run.chat("openai", "router").start().finish(&reply);
                }
            });
            (0..150).for_each(|number| {
                _ = completed_run(&pipeline.agent(&format!("user-{number}")), |_| {})
            });
        },
    );
    export.assert_sums(&[
        ("runtail.tool.calls", &[], 501.0),
        ("runtail.tool.calls", &["runtail.tool=_OTHER"], 500.0 - 64.0),
        ("runtail.tool.calls", &["runtail.tool=search"], 1.0),
        ("gen_ai.execute_tool.duration:count", &[], 501.0),
        (
            "gen_ai.execute_tool.duration:count",
            &["gen_ai.tool.name=search"],
            1.0,
        ),
        ("runtail.runs", &[], 151.0),
    ]);
    for (name, series) in [
        ("runtail.tool.calls", 66),
        ("gen_ai.execute_tool.duration:count", 66),
        ("runtail.steps.substituted", 17),
        ("gen_ai.client.operation.duration:count", 101),
        ("runtail.run.steps:count", 101),
    ] {
        assert_eq!(export.values(name, &[]).len(), series, "{name}");
    }
}

struct Replay;

impl Interceptor for Replay {
    fn start_run(&self, _: &str) -> Arc<dyn Interceptor> {
        Arc::new(Self)
    }
    fn end_run(&self, _: &Run, _: Termination) {}
    fn model(&self, _: ModelRequest<'_>) -> Ruling<Reply> {
        Ruling::Answer(Ok(Reply::new(Message::assistant("Hi"))))
    }
    fn reply_ignored(&self) {}
    fn tool(&self, _: &ToolCall, _: Form) -> Ruling<String> {
        Ruling::Answer(Ok("ok".into()))
    }
    fn user_turn(&self, _: Form) -> Ruling<Message> {
        Ruling::Answer(Ok(Message::user("Hi")))
    }
}

#[test]
fn replays_are_left_out() {
    let export = metrics_of(Pipeline::builder(), |pipeline| {
        let agent = pipeline.agent("support");
        completed_run(&agent.intercepted_by(Arc::new(Replay)), chat);
        completed_run(&agent, chat);
    });
    export.assert_sums(&[
        ("runtail.runs", &[], 1.0),
        ("runtail.steps", &[], 1.0),
        ("gen_ai.client.operation.duration:count", &[], 1.0),
    ]);
}
