//! How well the default settings pick the runs that really failed, when they are not told which did.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use runtail::{Cause, RunSummary, SpanFile, Verdict};
use runtail_examples::{Trajectory, load_airline, load_coding};
use runtail_tests::{Pipeline, shared};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const WARMUP: usize = 20;

/// A run after the warm-up.
struct Judged {
    run: RunSummary,
    suspicious: bool,
    failed: bool,
}

/// Plays the runs in the order that `seed` gives, with their outcomes hidden.
fn judge(runs: &[Trajectory], seed: u64) -> Vec<Judged> {
    let mut order: Vec<usize> = (0..runs.len()).collect();
    order.sort_by_key(|&index| xxh3_64_with_seed(&(index as u64).to_le_bytes(), seed));
    let finished = Arc::<Mutex<Vec<(RunSummary, Verdict)>>>::default();
    let observer = Arc::clone(&finished);
    let folder = tempfile::tempdir().unwrap();
    let pipeline = Pipeline::builder()
        .destination(SpanFile::new(folder.path().join("spans.jsonl")))
        .with(|builder| {
            builder.on_run(move |run, verdict| observer.lock().push((run.clone(), verdict.clone())))
        })
        .start();
    let agent = pipeline.agent("agent");
    let (mut warmup, mut failed) = (HashSet::new(), HashSet::new());
    for index in order {
        let mut run = runs[index].clone();
        let resolved = run.resolved.take().unwrap();
        let trace_id = run.record(&agent);
        warmup.extend((warmup.len() < WARMUP).then_some(trace_id));
        failed.extend((!resolved).then_some(trace_id));
    }
    pipeline.finish();
    let finished = std::mem::take(&mut *finished.lock());
    assert_eq!(finished.len(), runs.len());
    let judged = finished
        .into_iter()
        .filter(|(run, _)| !warmup.contains(&run.trace_id));
    judged
        .map(|(run, verdict)| Judged {
            suspicious: verdict
                .reasons
                .iter()
                .any(|reason| reason.cause == Cause::Suspicious),
            failed: failed.contains(&run.trace_id),
            run,
        })
        .collect()
}

/// The means, over orderings, of the share of runs that a method keeps and the share of those that failed.
#[derive(Debug)]
struct Figures {
    share: f64,
    precision: f64,
}

/// Prints the figures of each method, and gives runtail's.
fn compare(runs: &[Trajectory], orderings: u64) -> Figures {
    let orderings: Vec<_> = (0..orderings).map(|seed| judge(runs, seed)).collect();
    let measure = |name: &str, pick: fn(&[Judged]) -> Vec<&Judged>| {
        let (mut share, mut precision) = (0.0, 0.0);
        for runs in &orderings {
            let kept = pick(runs);
            let failed = kept.iter().filter(|run| run.failed).count();
            share += kept.len() as f64 / runs.len() as f64 / orderings.len() as f64;
            precision += failed as f64 / kept.len().max(1) as f64 / orderings.len() as f64;
        }
        println!(
            "{name:<16} keeps {:4.1}%, of which {:4.1}% failed",
            share * 100.0,
            precision * 100.0
        );
        Figures { share, precision }
    };
    // On average, a random sample has the failures of the whole.
    measure("all, or random", |runs| runs.iter().collect());
    measure("errors only", |runs| {
        runs.iter().filter(|it| it.run.failed()).collect()
    });
    measure("any tool error", |runs| {
        runs.iter().filter(|it| it.run.tool_errors > 0).collect()
    });
    measure("most steps", |runs| {
        let mut longest: Vec<_> = runs.iter().collect();
        longest.sort_by_key(|it| std::cmp::Reverse(it.run.model_calls));
        longest.truncate(runs.len() / 10);
        longest
    });
    measure("suspicious", |runs| {
        runs.iter().filter(|it| it.suspicious).collect()
    })
}

#[test]
#[ignore = "needs ../shared"]
fn most_suspicious_airline_runs_really_failed() {
    let runs = load_airline(shared("data/trajectories/tau-airline-gpt-4o.jsonl")).unwrap();
    let figures = compare(&runs, 20);
    assert!(figures.precision >= 0.8, "{figures:?}");
    assert!((0.07..=0.13).contains(&figures.share), "{figures:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn coding_runs_stay_within_the_budget_though_nearly_all_repeat_a_call() {
    let runs = load_coding(shared(
        "data/trajectories/mini-swe-agent-gemini-3-pro.jsonl",
    ))
    .unwrap();
    let repeated: Vec<_> = runs.iter().cycle().take(300).cloned().collect();
    let figures = compare(&repeated, 5);
    assert!(figures.share > 0.0 && figures.share < 0.15, "{figures:?}");
}
