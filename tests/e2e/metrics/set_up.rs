//! Providers, the order of shutdown, health, and the line for each run.

use std::sync::mpsc;
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::metrics::MeterProvider;
use runtail_tests::{Pipeline, Reply, chat, completed_run, failed_run};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::meters::{Latest, metrics_of, start};

#[test]
fn the_last_runs_are_exported_in_any_order_of_shutdown() {
    for order in [
        "runtail first",
        "provider shut down first",
        "provider dropped first",
    ] {
        let latest = Latest::default();
        let provider = latest.provider();
        let pipeline = start(Pipeline::builder(), &provider);
        (0..3).for_each(|_| _ = completed_run(&pipeline.agent("support"), chat));
        match order {
            "runtail first" => drop((pipeline, provider)),
            "provider dropped first" => drop((provider, pipeline)),
            _ => provider.shutdown().unwrap(),
        }
        assert_eq!(latest.get().sum("runtail.runs", &[]), 3.0, "{order}");
        assert_eq!(
            latest.get().sum("runtail.health.runs.seen", &[]),
            3.0,
            "{order}"
        );
    }
}

#[test]
fn deltas_count_each_run_once() {
    let latest = Latest::of_deltas();
    let provider = latest.provider();
    let pipeline = start(Pipeline::builder(), &provider);
    for runs in [2, 5] {
        (0..runs).for_each(|_| _ = completed_run(&pipeline.agent("support"), chat));
        provider.force_flush().unwrap();
        for name in [
            "runtail.runs",
            "runtail.run.steps:count",
            "runtail.health.runs.seen",
        ] {
            assert_eq!(latest.get().sum(name, &[]), f64::from(runs), "{name}");
        }
    }
}

#[test]
fn an_observer_may_make_instruments_during_an_export() {
    let latest = Latest::default();
    let provider = latest.provider();
    let meter = provider.meter("application");
    let count = move |_: &_, _: &_| meter.u64_counter("theirs").build().add(1, &[]);
    let pipeline = start(
        Pipeline::builder().with(|builder| builder.on_run(count)),
        &provider,
    );
    completed_run(&pipeline.agent("support"), chat);
    provider.force_flush().unwrap();
    pipeline.finish();
    provider.shutdown().unwrap();
    assert_eq!(latest.get().sum("theirs", &[]), 1.0);
}

#[test]
fn two_runtails_add_up_in_one_provider() {
    let latest = Latest::default();
    let provider = latest.provider();
    for pipeline in [(); 2].map(|()| start(Pipeline::builder(), &provider)) {
        completed_run(&pipeline.agent("support"), chat);
    }
    provider.shutdown().unwrap();
    latest.get().assert_sums(&[
        ("runtail.runs", &[], 2.0),
        ("runtail.health.spans.seen", &[], 4.0),
    ]);
}

#[test]
fn health_metrics_are_the_figures_of_stats() {
    let mut handle = None;
    let export = metrics_of(Pipeline::builder().keep_for_cause(), |pipeline| {
        let agent = pipeline.agent("support");
        pipeline
            .sink()
            .script([Reply::unavailable(), Reply::invalid()]);
        failed_run(&agent, chat);
        assert_eq!(pipeline.flush(Duration::from_secs(60)).unwrap_err().lost, 2);
        failed_run(&agent, |run| (0..2).for_each(|_| chat(run)));
        completed_run(&agent, |run| (0..3).for_each(|_| chat(run)));
        handle = Some(pipeline.runtail.handle());
    });
    let stats = handle.unwrap().stats();
    for (name, attributes, figure, expected) in [
        ("runs.seen", &[][..], stats.total.runs_seen, 3),
        (
            "runs.kept",
            &["runtail.reason=failed"],
            stats.total.runs_kept.values().sum(),
            2,
        ),
        ("runs.dropped", &[], stats.total.runs_dropped, 1),
        ("spans.seen", &[], stats.total.spans_seen, 9),
        ("spans.exported", &[], stats.total.spans_exported, 3),
        ("spans.dropped", &[], stats.total.spans_dropped, 4),
        (
            "spans.lost",
            &["runtail.cause=rejected"],
            stats.total.total_lost(),
            2,
        ),
        ("spans.not_stored", &[], stats.total.spans_not_stored, 0),
        ("spans.waiting", &[], stats.spans_waiting, 0),
        ("export.failures", &[], stats.total.export_failures, 1),
    ] {
        let metric = export.sum(&format!("runtail.health.{name}"), attributes);
        assert_eq!((metric as u64, figure), (expected, expected), "{name}");
    }
    assert_eq!(
        export.sum("runtail.health.memory.usage", &[]),
        stats.memory_bytes as f64
    );
    assert_eq!(
        export.sum("runtail.health.disk.usage", &[]),
        stats.disk_bytes as f64
    );
}

struct Lines(mpsc::Sender<String>);

impl std::io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        // What a bridge to OpenTelemetry logs does.
        if !Context::is_current_telemetry_suppressed() {
            let _ = self.0.send(String::from_utf8_lossy(line).into());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_dropped_run_gets_one_line_if_asked() {
    let (tell, lines) = mpsc::channel();
    let layer = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(move || Lines(tell.clone()));
    // The event comes from runtail's thread, so only a global subscriber sees it.
    tracing_subscriber::registry()
        .with(layer.with_filter(Targets::new().with_target("runtail::runs", tracing::Level::INFO)))
        .init();

    let silent = Pipeline::start();
    completed_run(&silent.agent("support"), chat);
    silent.finish();
    let pipeline = Pipeline::builder()
        .toml("log_runs = true")
        .keep_for_cause()
        .start();
    let trace_id = completed_run(&pipeline.agent("two\nlines"), chat);

    let line = lines.recv_timeout(Duration::from_secs(60)).unwrap();
    let fields =
        format!(r#"trace_id={trace_id} agent="two\nlines" termination="completed" model_calls=1"#);
    assert!(
        line.contains(&fields) && line.contains("kept=false"),
        "{line}"
    );
    assert!(pipeline.finish().is_empty());
    assert_eq!(lines.try_recv().ok(), None);
}
