//! Memory and disk at their limits.

use std::sync::atomic::{AtomicBool, Ordering};

use runtail::settings::ContentLevel;
use runtail::{Cause, Failure, Flagged, Loss, Run, ToolCall, TraceId};
use runtail_tests::{Attributes, Sink, Spans, completed_run, failed_run, wait_until};

use super::{Instance, PATIENCE, Site, files_under, steps, terminations};

const MIB: u64 = 1 << 20;

/// Lets the journal catch up, as it does between the steps of a real agent.
fn breathe(instance: &Instance, limit: u64) {
    assert!(instance.runtail.stats().memory_bytes <= limit);
    wait_until("memory is freed", || {
        instance.runtail.stats().memory_bytes < limit * 5 / 8
    });
}

fn big_step(run: &Run, number: usize, bytes: usize) {
    run.tool(&ToolCall::new("read", format!("{number}")))
        .start()
        .finish(&"x".repeat(bytes));
}

#[test]
fn open_runs_past_the_memory_limit_live_in_the_journal_and_are_read_back() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| {
        (settings.limits.memory, settings.content.tools) = (2 * MIB, ContentLevel::Full)
    });
    let runs: Vec<_> = (0..100).map(|_| instance.agent.start()).collect();
    for step in 0..10 {
        for run in &runs {
            big_step(run, step, 10_000);
            breathe(&instance, 2 * MIB);
        }
    }
    assert_eq!(sink.span_count(), 0, "nothing is exported unjudged");
    let flagged = runs[1].trace_id();
    for (index, run) in runs.into_iter().enumerate() {
        if index % 10 == 0 {
            run.fail(Failure::new("broken", ""))
        } else {
            run.finish()
        }
        breathe(&instance, 2 * MIB);
    }
    assert_eq!(
        instance.runtail.flag(flagged, "wrong").wait(),
        Flagged::BroughtBack
    );
    instance.runtail.shutdown().unwrap();
    let spans = sink.spans();
    assert_eq!(
        (
            spans.named("invoke_agent").len(),
            spans.named("execute_tool").len()
        ),
        (11, 110)
    );
    assert!(
        spans.named("execute_tool").iter().all(|span| span
            .text("gen_ai.tool.call.result")
            .unwrap()
            .len()
            >= 10_000)
    );
}

#[test]
fn a_spilled_run_that_cannot_be_read_back_is_marked_and_counted() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| {
        (settings.limits.memory, settings.content.tools) = (MIB, ContentLevel::Full)
    });
    let run = instance.agent.start();
    for step in 0..100 {
        big_step(&run, step, 10_000);
        breathe(&instance, MIB);
    }
    std::fs::File::options()
        .write(true)
        .open(&site.files("live")[0])
        .unwrap()
        .set_len(50_000)
        .unwrap();
    run.fail(Failure::new("broken", ""));
    let lost = instance.runtail.flush(PATIENCE).unwrap_err().lost;
    assert_eq!(
        (
            lost + sink.span_count() as u64,
            instance.runtail.stats().total.spans_lost[&Loss::Damaged]
        ),
        (101, lost)
    );
    assert_eq!(
        sink.spans().only("invoke_agent").int("runtail.spans_lost"),
        Some(lost as i64)
    );
}

#[test]
fn with_no_journal_undecided_runs_are_exported_early_and_not_discarded() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| {
        (
            settings.limits.memory,
            settings.content.tools,
            settings.journal.enabled,
        ) = (MIB, ContentLevel::Full, false)
    });
    let runs: Vec<_> = (0..110).map(|_| instance.agent.start()).collect();
    for step in 0..5 {
        for run in &runs {
            big_step(run, step, 10_000);
            assert!(instance.runtail.stats().memory_bytes <= MIB);
            wait_until("the exporter catches up", || {
                instance.runtail.stats().spans_waiting < 10
            });
        }
    }
    let oldest = runs[0].trace_id();
    for run in runs {
        if run.trace_id() == oldest {
            run.fail(Failure::new("broken", ""))
        } else {
            run.finish()
        }
    }
    instance.runtail.flush(PATIENCE).unwrap();
    let (total, spans) = (instance.runtail.stats().total, sink.spans());
    assert_eq!(spans.of_trace(oldest).len(), 6);
    assert!(total.runs_kept[&Cause::Overload] > 50);
    assert_eq!(
        spans.len() as u64,
        6 * (110 - total.runs_dropped),
        "a run is whole or absent"
    );
    assert!(!site.dir.exists());
}

#[test]
fn a_loop_of_a_gigabyte_stays_within_the_limit_and_starves_no_other_run() {
    let sink = Sink::builder().counts_only().start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| settings.content.tools = ContentLevel::Full);
    let endless = instance.agent.start();
    for step in 0..100_000 {
        big_step(&endless, step, 10_000);
        if step % 100 == 0 {
            failed_run(&instance.agent, |run| steps(run, 1));
            breathe(&instance, 64 * MIB);
        }
    }
    endless.finish();
    instance.runtail.shutdown().unwrap();
    assert_eq!(sink.span_count(), 100_000 + 1 + 3000);
}

#[test]
fn a_full_journal_gives_up_held_runs_then_healthy_ones_and_never_passes_its_limit() {
    let mut sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    sink.stop();
    let instance = site.start_with(|settings| {
        (settings.limits.memory, settings.limits.disk) = (MIB, 2 * MIB);
        settings.keep.tags = vec!["sample".into()];
    });
    let record = |count: usize, how: &dyn Fn() -> TraceId| {
        (0..count)
            .map(|_| (how(), breathe(&instance, MIB)).0)
            .collect::<Vec<_>>()
    };
    let is_done = AtomicBool::new(false);
    let (dropped, failed, most_bytes) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let bytes = || {
                files_under(&site.dir)
                    .iter()
                    .filter_map(|file| Some(file.metadata().ok()?.len()))
                    .sum::<u64>()
            };
            let sizes = std::iter::repeat_with(|| {
                (
                    std::thread::sleep(std::time::Duration::from_millis(2)),
                    bytes(),
                )
                    .1
            });
            sizes
                .take_while(|_| !is_done.load(Ordering::Relaxed))
                .max()
                .unwrap()
        });
        let dropped = record(50, &|| completed_run(&instance.agent, |run| steps(run, 12)));
        let mut failed = record(50, &|| failed_run(&instance.agent, |run| steps(run, 12)));
        record(300, &|| {
            completed_run(&instance.agent, |run| (run.tag("sample"), steps(run, 12)).1)
        });
        failed.extend(record(50, &|| {
            failed_run(&instance.agent, |run| steps(run, 12))
        }));
        is_done.store(true, Ordering::Relaxed);
        (dropped, failed, watcher.join().unwrap())
    });
    assert!(
        (3 * MIB / 2..=2 * MIB).contains(&most_bytes),
        "{most_bytes}"
    );
    assert_eq!(
        instance.runtail.flag(dropped[0], "wrong").wait(),
        Flagged::Unknown
    );

    sink.restart();
    let lost = instance.runtail.flush(PATIENCE).unwrap_err().lost;
    let (total, spans) = (instance.runtail.stats().total, sink.spans());
    assert_eq!(
        (total.spans_lost[&Loss::Disk], lost + spans.len() as u64),
        (lost, 400 * 25 + 1)
    );
    assert!(
        failed
            .iter()
            .all(|&trace_id| spans.of_trace(trace_id).len() == 25)
    );
    assert!(terminations(&spans).contains(&"completed"));
    let is_gone =
        |&&trace_id: &&TraceId| instance.runtail.flag(trace_id, "wrong").wait() == Flagged::Unknown;
    let gone = dropped[1..].iter().filter(is_gone).count() as u64;
    assert!(
        gone > 0 && instance.runtail.stats().total.runs_not_held > gone,
        "{gone} of {total:?}"
    );
}

#[test]
fn open_runs_that_outgrow_the_disk_too_are_exported_and_the_journal_recovers() {
    let sink = Sink::start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| {
        (
            settings.limits.memory,
            settings.limits.disk,
            settings.content.tools,
        ) = (MIB, MIB, ContentLevel::Full)
    });
    let runs: Vec<_> = (0..20).map(|_| instance.agent.start()).collect();
    for step in 0..20 {
        for run in &runs {
            big_step(run, step, 10_000);
            std::thread::sleep(std::time::Duration::from_millis(2));
            wait_until("the exporter catches up", || {
                instance.runtail.stats().spans_waiting < 10
            });
        }
    }
    runs.into_iter()
        .for_each(|run| run.fail(Failure::new("broken", "")));
    let flushed = instance.runtail.flush(PATIENCE);
    assert_eq!(
        (flushed, sink.span_count()),
        (Ok(()), 20 * 21),
        "{:?}",
        instance.runtail.stats()
    );
    wait_until("a dropped run is held again", || {
        let trace_id = completed_run(&instance.agent, |run| steps(run, 1));
        instance.runtail.flag(trace_id, "wrong").wait() == Flagged::BroughtBack
    });
}

#[test]
fn memory_levels_off_and_nothing_stays_open_once_runs_are_over() {
    let sink = Sink::builder().counts_only().start();
    let (site, _folder) = Site::new(sink.url());
    let instance = site.start_with(|settings| settings.limits.memory = MIB);
    let run_and_rest = || {
        for _ in 0..50 {
            (0..99).for_each(|_| _ = completed_run(&instance.agent, |_| {}));
            failed_run(&instance.agent, |run| steps(run, 1));
            instance.runtail.flush(PATIENCE).unwrap();
        }
        wait_until("only recent verdicts are held", || {
            instance.runtail.stats().memory_bytes < MIB / 8
        });
        let stats = instance.runtail.stats();
        assert_eq!((stats.open_traces, stats.spans_waiting), (0, 0));
    };
    run_and_rest();
    run_and_rest();
    assert_eq!(sink.span_count(), 300);
}
