//! Stopping a run while it is going on.

use std::sync::{Arc, OnceLock};

use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use parking_lot::Mutex;
use runtail::{Alarm, AlarmKind, Alarms, Handle, Message, Reply, ToolCall, Usage};
use runtail_tests::{Pipeline, Spans, chat, completed_run, tool};

fn watching(alarms: Alarms) -> (Pipeline, Arc<Mutex<Vec<Alarm>>>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&heard);
    let alarms = alarms.on_alarm(move |alarm| log.lock().push(alarm.clone()));
    (
        Pipeline::builder()
            .keep_for_cause()
            .with(|builder| builder.alarms(alarms))
            .start(),
        heard,
    )
}

fn kinds_and_steps(heard: &Mutex<Vec<Alarm>>) -> Vec<(AlarmKind, u64)> {
    heard
        .lock()
        .iter()
        .map(|alarm| (alarm.kind, alarm.steps))
        .collect()
}

#[test]
fn a_harness_stops_a_loop_before_its_next_step() {
    let (pipeline, heard) = watching(Alarms::default());
    let stopped = pipeline.agent("support").run_sync(|run| {
        for _ in 0..50 {
            run.alarm().map_or(Ok(()), Err)?;
            chat(&run);
            tool(&run, "search", r#"{"q":"refund"}"#);
        }
        Ok::<_, Alarm>(())
    });
    let alarm = stopped.unwrap_err();
    assert_eq!(
        (alarm.kind, alarm.tool.as_deref()),
        (AlarmKind::Loop, Some("search"))
    );
    assert_eq!(*heard.lock(), [alarm]);
    assert_eq!(pipeline.finish().named("chat").len(), 3);
}

#[test]
fn polling_that_makes_progress_is_no_loop() {
    let (pipeline, heard) = watching(Alarms::default());
    completed_run(&pipeline.agent("support"), |run| {
        for percent in ["10", "10", "20", "20", "30"] {
            run.tool(&ToolCall::new("status", "{}"))
                .start()
                .finish(percent);
        }
        ["a", "b", "a", "b", "a"]
            .iter()
            .for_each(|name| tool(run, name, "{}"));
        assert_eq!(run.alarm(), None);
    });
    assert_eq!(*heard.lock(), []);
}

#[test]
fn each_threshold_fires_once_at_the_call_that_crosses_it() {
    let (pipeline, heard) = watching(
        Alarms::default()
            .loops(false)
            .steps_over(2)
            .tokens_over(440)
            .cost_usd_over(1.5),
    );
    let reply = Reply::new(Message::assistant("Hi"))
        .with_usage(Usage::new(100, 10))
        .with_cost_usd(0.25);
    let trace_id = completed_run(&pipeline.agent("support"), |run| {
        for step in 1..=10 {
            run.chat("openai", "gpt-4o").start().finish(&reply);
            tool(run, "search", "{}");
            assert_eq!(
                run.alarm().map(|alarm| alarm.kind),
                (step > 2).then_some(AlarmKind::Steps)
            );
        }
    });
    assert_eq!(
        kinds_and_steps(&heard),
        [
            (AlarmKind::Steps, 3),
            (AlarmKind::Tokens, 5),
            (AlarmKind::Cost, 7)
        ]
    );
    assert!(heard.lock().iter().all(|alarm| alarm.trace_id == trace_id));
}

#[test]
fn subagents_share_a_budget_and_neighbours_in_a_trace_do_not() {
    let (pipeline, heard) = watching(Alarms::default().steps_over(2));
    pipeline.tracer().in_span("batch", |_| {
        let [first, second] = [(); 2].map(|()| pipeline.agent("support").start());
        [&first, &second, &first, &second]
            .into_iter()
            .for_each(|run| chat(run));
        assert_eq!(*heard.lock(), []);
        completed_run(&first.subagent("helper"), |helper| {
            chat(helper);
            assert!(helper.alarm().is_some());
        });
        assert!(first.alarm().is_some() && second.alarm().is_none());
    });
}

/// A span of another instrumentation, which ends when its context is dropped.
fn foreign(
    pipeline: &Pipeline,
    scope: &'static str,
    parent: &Context,
    operation: &'static str,
) -> Context {
    let attributes = match operation {
        "chat" => vec![KeyValue::new("gen_ai.usage.input_tokens", 100)],
        "execute_tool" => vec![
            KeyValue::new("gen_ai.tool.name", "search"),
            KeyValue::new("gen_ai.tool.call.arguments", "{}"),
            KeyValue::new("gen_ai.tool.call.result", "nothing"),
        ],
        _ => Vec::new(),
    };
    let context = parent.with_span(
        pipeline
            .provider
            .tracer(scope)
            .start_with_context(operation, parent),
    );
    context.span().set_attributes(attributes);
    context
        .span()
        .set_attribute(KeyValue::new("gen_ai.operation.name", operation));
    context
}

#[test]
fn foreign_calls_count_once_however_many_spans_describe_them() {
    for nested in [true, false] {
        let (pipeline, heard) = watching(Alarms::default().tokens_over(350));
        let agent = foreign(&pipeline, "framework", &Context::new(), "invoke_agent");
        for step in 1..=4 {
            for operation in ["chat", "execute_tool"] {
                let outer = foreign(&pipeline, "framework", &agent, operation);
                foreign(
                    &pipeline,
                    "client",
                    if nested { &outer } else { &agent },
                    operation,
                );
            }
            assert_eq!(
                pipeline.alarm(&agent).is_some(),
                step >= 3,
                "step {step}, nested: {nested}"
            );
        }
        assert_eq!(
            kinds_and_steps(&heard),
            [(AlarmKind::Loop, 3), (AlarmKind::Tokens, 4)]
        );
    }
}

#[test]
fn a_call_counts_in_full_if_the_first_of_its_spans_saw_no_input() {
    let (pipeline, heard) = watching(Alarms::default().tokens_over(500));
    let agent = foreign(&pipeline, "framework", &Context::new(), "invoke_agent");
    let spans = [("client", 0), ("framework", 1000)].map(|(scope, input)| {
        let call = foreign(&pipeline, scope, &agent, "chat");
        call.span().set_attributes([
            KeyValue::new("gen_ai.usage.input_tokens", input),
            KeyValue::new("gen_ai.usage.output_tokens", 20),
        ]);
        call
    });
    drop(spans);
    let heard = heard.lock();
    assert_eq!((heard[0].steps, heard[0].tokens), (1, 1020));
}

#[test]
fn foreign_invocations_of_one_request_start_afresh() {
    let (pipeline, heard) = watching(Alarms::default().steps_over(2));
    pipeline.tracer().in_span("batch", |batch| {
        for steps in [2, 2, 3, 1] {
            let agent = foreign(&pipeline, "framework", &batch, "invoke_agent");
            (0..steps).for_each(|_| _ = foreign(&pipeline, "framework", &agent, "chat"));
            assert_eq!(pipeline.alarm(&agent).is_some(), steps > 2);
        }
    });
    assert_eq!(heard.lock().len(), 1);
}

#[test]
fn a_hook_may_call_runtail_and_may_panic() {
    let handle = Arc::new(OnceLock::<Handle>::new());
    let in_hook = Arc::clone(&handle);
    let (pipeline, heard) = watching(Alarms::default().steps_over(0).on_alarm(move |alarm| {
        drop(in_hook.get().unwrap().flag(alarm.trace_id, "over budget"));
        panic!("a hook's own bug");
    }));
    handle.set(pipeline.runtail.handle()).unwrap();
    completed_run(&pipeline.agent("support"), chat);
    assert_eq!(heard.lock().len(), 1);
    assert_eq!(pipeline.finish().named("chat").len(), 1);
}

#[test]
fn a_cost_that_can_never_be_crossed_is_refused() {
    let pipeline = Pipeline::builder()
        .with(|builder| builder.alarms(Alarms::default().cost_usd_over(f64::NAN)));
    let error = pipeline.try_start().err().unwrap();
    assert!(error.to_string().contains("cost_usd_over"), "{error}");
}
