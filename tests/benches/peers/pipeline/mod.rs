//! Cases that record runs in one process and export them to a sink in another.

mod by_hand;
mod ours;
mod stock;
mod trial;
mod workload;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use runtail::settings::ContentLevel::{Full, Redacted};
use runtail_tests::Sink;

use crate::bench::{Bench, median};
use trial::{Door, Outcome, Shape, Stack, Trial};
use workload::Workload;

pub(crate) use trial::run_trial;

/// A figure, from the medians of two trials.
struct Case {
    name: &'static str,
    ours: Trial,
    peer: Trial,
    figure: Figure,
}

#[derive(Clone, Copy)]
enum Figure {
    Cpu,
    CallerMedian,
    CallerP99,
    Memory,
    /// Ours above the peer's, against `limits.memory` and half as much again.
    MemoryAbovePeer,
}

impl Figure {
    fn of(self, outcome: &Outcome) -> (f64, &'static str) {
        match self {
            Self::Cpu => (outcome.cpu_us, "us/span"),
            Self::CallerMedian => (outcome.caller_median_us, "us/span"),
            Self::CallerP99 => (outcome.caller_p99_us, "us/span"),
            Self::Memory | Self::MemoryAbovePeer => (outcome.peak_mib, "MiB"),
        }
    }
}

fn cases() -> Vec<Case> {
    use Figure::{CallerMedian, CallerP99, Cpu, Memory, MemoryAbovePeer};
    let case = |name, ours, peer, figure| Case {
        name,
        ours,
        peer,
        figure,
    };
    let versus = |name, ours: Trial, stack| case(name, ours, ours.as_peer(stack), Cpu);
    let keep5 = Trial::default();
    let content = |workload, spans| Trial {
        workload,
        spans,
        content: Full,
        ..keep5
    };
    let (airline, coding) = (
        content(Workload::Airline, 400_000),
        content(Workload::Coding, 40_000),
    );
    let synthetic = content(Workload::Synthetic, 100_000);
    let open = Trial {
        shape: Shape::AllOpen,
        spans: 250_000,
        ..synthetic
    };
    let first_step = Trial {
        shape: Shape::FirstStep,
        spans: 200_000,
        ..keep5
    };
    let short_runs = |runs: usize| Trial {
        workload: Workload::Short,
        spans: 3 * runs,
        ..keep5
    };
    let ordinary = Trial {
        workload: Workload::Ordinary,
        door: Door::Sdk,
        ..keep5
    };
    vec![
        versus("metadata_keep5", keep5, Stack::Stock),
        versus(
            "metadata_keep100",
            Trial {
                keep_all: true,
                ..keep5
            },
            Stack::Stock,
        ),
        versus(
            "metrics_on",
            Trial {
                metrics: true,
                ..keep5
            },
            Stack::Stock,
        ),
        case(
            "caller_time",
            keep5,
            keep5.as_peer(Stack::Stock),
            CallerMedian,
        ),
        case(
            "caller_time_p99",
            keep5,
            keep5.as_peer(Stack::Stock),
            CallerP99,
        ),
        versus(
            "two_threads",
            Trial {
                threads: 2,
                ..keep5
            },
            Stack::Stock,
        ),
        versus(
            "eight_threads",
            Trial {
                threads: 8,
                ..keep5
            },
            Stack::Stock,
        ),
        versus(
            "one_giant_run",
            Trial {
                shape: Shape::OneRun,
                ..keep5
            },
            Stack::Stock,
        ),
        versus(
            "foreign_keep5",
            Trial {
                door: Door::Sdk,
                ..keep5
            },
            Stack::Stock,
        ),
        versus(
            "tracing_keep5",
            Trial {
                door: Door::Tracing,
                ..keep5
            },
            Stack::Stock,
        ),
        versus("ordinary_traffic", ordinary, Stack::Stock),
        versus(
            "ordinary_head_sampled",
            Trial {
                head_sampled: true,
                ..ordinary
            },
            Stack::Stock,
        ),
        versus("content_keep5", airline, Stack::Stock),
        versus("content_vs_naive", airline, Stack::Naive),
        versus(
            "redacted_keep5",
            Trial {
                content: Redacted,
                ..airline
            },
            Stack::Stock,
        ),
        versus("coding_keep5", coding, Stack::Stock),
        versus("coding_vs_naive", coding, Stack::Naive),
        versus("synthetic_keep5", synthetic, Stack::Stock),
        versus("synthetic_vs_naive", synthetic, Stack::Naive),
        versus("synthetic_vs_cached", synthetic, Stack::Cached),
        case("open_runs_memory", open, open.as_peer(Stack::Naive), Memory),
        case(
            "first_step_memory",
            first_step,
            Trial {
                stack: Stack::Nothing,
                ..first_step
            },
            MemoryAbovePeer,
        ),
        case(
            "million_runs_memory",
            short_runs(1_000_000),
            short_runs(250_000),
            Memory,
        ),
    ]
}

pub(crate) fn run(bench: &Bench) {
    let mut cases = cases();
    cases.retain(|case| bench.wants(case.name));
    let mut outcomes: BTreeMap<Trial, Vec<Outcome>> = BTreeMap::new();
    for round in 0..bench.rounds {
        for case in &cases {
            // Peak memory hardly varies, and takes long to reach.
            let is_measured =
                round == 0 || !matches!(case.figure, Figure::Memory | Figure::MemoryAbovePeer);
            for trial in [case.ours, case.peer] {
                let earlier = outcomes.entry(trial).or_default();
                if is_measured && earlier.len() <= round {
                    earlier.push(measure(Trial {
                        spans: (trial.spans as f64 * bench.scale) as usize,
                        ..trial
                    }));
                }
            }
        }
    }
    for Case {
        name,
        ours,
        peer,
        figure,
    } in cases
    {
        let unit = figure.of(&outcomes[&ours][0]).1;
        let [ours, peer] = [ours, peer]
            .map(|trial| median(outcomes[&trial].iter().map(|outcome| figure.of(outcome).0)));
        match figure {
            Figure::MemoryAbovePeer => {
                let limit = runtail::settings::Limits::default().memory as f64 / f64::from(1 << 20);
                bench.report(name, ours - peer, 1.5 * limit, unit);
            }
            _ => bench.report(name, ours, peer, unit),
        }
    }
}

/// Runs a trial in a child process, and checks that all it meant to export arrived.
fn measure(trial: Trial) -> Outcome {
    let sink = Sink::builder().size_limit(1 << 30).counts_only().start();
    let order = serde_json::to_string(&(trial, sink.url())).expect("JSON");
    let mut child = Command::new(std::env::current_exe().expect("this program"));
    let output = child
        .args(["--trial", &order])
        .env_clear()
        .stderr(Stdio::inherit())
        .output()
        .expect("a child");
    assert!(output.status.success(), "{trial:?} failed");
    let outcome: Outcome = serde_json::from_slice(&output.stdout).expect("an outcome");
    assert_eq!(
        sink.span_count(),
        outcome.spans_kept,
        "spans that arrived from {trial:?}"
    );
    outcome
}
