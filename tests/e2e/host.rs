//! Loads and hosts under which the SDK's batch processor loses spans or hangs.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::{Span, Tracer};
use runtail_tests::{
    Attributes, Pipeline, Reply, Sink, Spans, Way, alone, chat, completed_run, failed_run,
};
use tokio::runtime;
use tracing_subscriber::layer::SubscriberExt;

const PATIENCE: Duration = Duration::from_secs(60);

fn sending(sink: &Sink, way: Way) -> Pipeline {
    Pipeline::builder()
        .destination(way.to(sink.url()))
        .keep_all()
        .start()
}

#[test]
fn one_run_of_ten_thousand_spans_arrives_at_a_slow_receiver() {
    for way in Way::ALL {
        let sink = Sink::start();
        sink.delay(Duration::from_millis(100));
        let pipeline = sending(&sink, way);
        completed_run(&pipeline.agent("support"), |run| {
            (1..10_000).for_each(|_| chat(run))
        });
        pipeline.flush(PATIENCE).unwrap();

        let spans = sink.spans();
        let steps: HashSet<_> = spans
            .iter()
            .filter_map(|span| span.int("runtail.step"))
            .collect();
        assert_eq!(
            (spans.named("chat").len(), steps.len()),
            (9999, 9999),
            "{way:?}"
        );
        assert_eq!(
            spans.only("invoke_agent").int("runtail.total.model_calls"),
            Some(9999)
        );
    }
}

#[test]
fn recording_goes_on_while_the_receiver_never_answers() {
    let sink = Sink::start();
    sink.always(Reply::Never);
    let destination = sink.otlp(runtail::Protocol::Grpc).timeout(Duration::ZERO);
    let pipeline = Pipeline::builder().destination(destination).start();
    let agent = pipeline.agent("support");
    failed_run(&agent, chat);
    runtail_tests::wait_until("a request hangs", || sink.request_count() > 0);
    failed_run(&agent, |run| (0..10_000).for_each(|_| chat(run)));
    assert_eq!(pipeline.stats().total.runs_seen, 2);
    assert!(
        pipeline
            .provider
            .shutdown_with_timeout(Duration::from_millis(100))
            .is_err()
    );
}

#[test]
fn large_spans_get_past_a_size_limit_and_only_one_that_cannot_fit_is_cut() {
    for way in Way::ALL {
        let sink = Sink::builder().size_limit(4 << 20).start();
        let pipeline = sending(&sink, way);
        let large = |name, bytes| {
            let mut span = pipeline.tracer().start(name);
            span.set_attribute(KeyValue::new("payload", "x".repeat(bytes)));
        };
        completed_run(&pipeline.agent("support"), |_| {
            (0..200).for_each(|_| large("large", 100_000));
            large("huge", 6 << 20);
        });
        pipeline.flush(PATIENCE).unwrap();

        let spans = sink.spans();
        let whole =
            |span: &&runtail_tests::Received| span.text("payload").map(str::len) == Some(100_000);
        assert_eq!(spans.iter().filter(whole).count(), 200, "{way:?}");
        assert_eq!(
            spans.only("huge").texts("runtail.shortened.keys"),
            ["payload"]
        );
        assert_eq!(pipeline.stats().total.spans_shortened, 1);
    }
}

fn burst(way: Way, journal: bool) {
    let sink = Sink::builder().counts_only().start();
    let pipeline = Pipeline::builder()
        .destination(way.to(sink.url()))
        .keep_all()
        .configure(move |settings| settings.journal.enabled = journal)
        .start();
    let agent = pipeline.agent("support");
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..1250 {
                    completed_run(&agent, |run| (1..20).for_each(|_| chat(run)));
                }
            });
        }
    });
    pipeline.flush(PATIENCE * 5).unwrap();
    assert_eq!(sink.span_count(), 100_000);
}

#[test]
fn a_burst_of_a_hundred_thousand_spans_arrives() {
    burst(Way::ALL[0], true);
}

#[test]
fn a_burst_arrives_with_no_journal() {
    burst(Way::ALL[1], false);
}

#[test]
fn a_burst_arrives_through_a_wrapped_exporter() {
    burst(Way::ALL[2], true);
}

fn set_up_flush_and_shut_down(sink: &Sink, way: Way) {
    let before = sink.span_count();
    let pipeline = sending(sink, way);
    completed_run(&pipeline.agent("support"), chat);
    pipeline.provider.force_flush().unwrap();
    assert_eq!(sink.span_count(), before + 2, "{way:?}");
    completed_run(&pipeline.agent("support"), chat);
    pipeline.finish();
    assert_eq!(sink.span_count(), before + 4, "{way:?}");
}

#[test]
fn any_runtime_or_none_will_do() {
    let sink = Sink::start();
    let current_thread = runtime::Builder::new_current_thread().build().unwrap();
    let one_worker = runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .build()
        .unwrap();
    for way in Way::ALL {
        set_up_flush_and_shut_down(&sink, way);
        current_thread.block_on(async { set_up_flush_and_shut_down(&sink, way) });
        let own_sink = Sink::start();
        let task = one_worker.spawn(async move {
            set_up_flush_and_shut_down(&own_sink, way);
            own_sink
        });
        one_worker.block_on(task).unwrap();
    }
}

#[test]
fn shutdown_from_a_task_or_a_panic_hook_gives_up_on_a_silent_receiver() {
    alone(|| {
        let sink = Sink::start();
        sink.always(Reply::Never);
        let runtime = runtime::Builder::new_current_thread().build().unwrap();
        for way in Way::ALL {
            let stuck = || {
                let pipeline = sending(&sink, way);
                failed_run(&pipeline.agent("support"), chat);
                let provider = pipeline.provider.clone();
                (pipeline, move || {
                    provider.shutdown_with_timeout(Duration::from_millis(200))
                })
            };
            let (_pipeline, shut_down) = stuck();
            let from_task = runtime
                .block_on(runtime.spawn(async move { shut_down() }))
                .unwrap();

            let ((_pipeline, shut_down), (tell, told)) = (stuck(), mpsc::channel());
            std::panic::set_hook(Box::new(move |_| _ = tell.send(shut_down())));
            let panicked = std::panic::catch_unwind(|| panic!("a bug"));
            drop((std::panic::take_hook(), panicked));
            for result in [from_task, told.recv().unwrap()] {
                let error = result.unwrap_err().to_string();
                assert!(error.contains("2 spans"), "{way:?}: {error}");
            }
        }
    });
}

#[test]
fn an_unfiltered_tracing_layer_causes_no_feedback_loop() {
    alone(|| {
        let sinks = Way::ALL.map(|_| Sink::start());
        let [a, b, c, d] = std::array::from_fn(|nth| sending(&sinks[nth], Way::ALL[nth]));
        // All four exporters' spans would reach the first pipeline, and its own would loop.
        let layer = tracing_opentelemetry::layer().with_tracer(a.tracer());
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
            .unwrap();
        for _ in 0..3 {
            for pipeline in [&a, &b, &c, &d] {
                tracing::info_span!("request").in_scope(|| {});
                completed_run(&pipeline.agent("support"), chat);
                pipeline.flush(PATIENCE).unwrap();
            }
        }
        for pipeline in [d, c, b, a] {
            pipeline.finish();
        }
        let names: HashSet<_> = sinks[0]
            .spans()
            .into_iter()
            .map(|span| span.span.name)
            .collect();
        assert_eq!(
            sinks.each_ref().map(Sink::span_count),
            [18, 6, 6, 6],
            "{names:?}"
        );
    });
}

#[test]
fn a_guard_that_is_dropped_too_early_gets_one_warning() {
    let stderr = alone(|| {
        let pipeline = Pipeline::start();
        let agent = pipeline.agent("support");
        drop(pipeline.runtail);
        failed_run(&agent, chat);
        failed_run(&agent, chat);
        // The warning comes from a thread of its own.
        std::thread::sleep(Duration::from_millis(200));
    });
    if let Some(stderr) = stderr {
        let warnings = stderr.matches("after runtail has shut down").count();
        assert_eq!(warnings, 1, "{stderr}");
    }
}
