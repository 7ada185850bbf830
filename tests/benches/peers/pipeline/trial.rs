//! One measurement, in a process of its own.

use std::time::Instant;

use runtail::settings::ContentLevel;
use serde::{Deserialize, Serialize};

use super::workload::{Script, Workload};
use super::{by_hand, ours, stock};
use crate::bench::{cpu_time, peak_memory, percentile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Trial {
    pub(super) stack: Stack,
    pub(super) door: Door,
    pub(super) workload: Workload,
    pub(super) shape: Shape,
    pub(super) content: ContentLevel,
    pub(super) keep_all: bool,
    pub(super) metrics: bool,
    /// Whether a head sampler picks 1% of traces.
    pub(super) head_sampled: bool,
    pub(super) threads: usize,
    pub(super) spans: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Stack {
    Runtail,
    /// `BatchSpanProcessor` and opentelemetry-otlp's tonic exporter.
    Stock,
    /// A plain in-memory tail sampler that keeps 5%, before the stock stack.
    Naive,
    /// The same, with each message escaped once and the history's JSON copied.
    Cached,
    /// A processor that does nothing.
    Nothing,
}

/// How spans are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Door {
    Recording,
    Sdk,
    Tracing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Shape {
    /// Each thread has one run open at a time.
    InTurn,
    /// All steps are in one run.
    OneRun,
    /// All runs reach their last step before any ends.
    AllOpen,
    /// All runs are in their first model call at once.
    FirstStep,
}

impl Default for Trial {
    fn default() -> Self {
        Self {
            stack: Stack::Runtail,
            door: Door::Recording,
            workload: Workload::Metadata,
            shape: Shape::InTurn,
            content: ContentLevel::Off,
            keep_all: false,
            metrics: false,
            head_sampled: false,
            threads: 1,
            spans: 400_000,
        }
    }
}

impl Trial {
    /// The same job on a stack that has no recording API, redaction, settings or metrics.
    pub(super) fn as_peer(self, stack: Stack) -> Self {
        let door = if self.door == Door::Recording {
            Door::Sdk
        } else {
            self.door
        };
        let content = if self.content == ContentLevel::Off {
            ContentLevel::Off
        } else {
            ContentLevel::Full
        };
        Self {
            stack,
            door,
            content,
            keep_all: false,
            metrics: false,
            ..self
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub(super) cpu_us: f64,
    pub(super) caller_median_us: f64,
    pub(super) caller_p99_us: f64,
    pub(super) peak_mib: f64,
    pub(super) spans_kept: usize,
}

/// Makes the spans of runs.
pub(super) trait Recorder: Sync {
    type Run;

    fn start(&self, script: &Script, number: usize) -> Self::Run;

    /// Records the turns from `from` up to `to`, rebuilding the history of those before.
    fn play(&self, run: &Self::Run, script: &Script, number: usize, turns: std::ops::Range<usize>);

    fn finish(&self, run: Self::Run);
}

/// Where spans go.
pub(super) trait Pipeline: Sync {
    /// Waits while so much is queued that more could be lost. It is called between runs.
    fn pace(&self);

    /// Delivers what is left, and gives the number of spans that should have arrived.
    fn finish(self: Box<Self>) -> usize;
}

pub(crate) fn run_trial(order: &str) {
    let (trial, endpoint): (Trial, String) = serde_json::from_str(order).expect("a trial");
    let scripts = trial.workload.scripts();
    let journal = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder");
    let began = cpu_time();
    let (pipeline, provider, agent) = match trial.stack {
        Stack::Runtail | Stack::Nothing => ours::start(trial, &endpoint, journal.path()),
        _ => stock::start(trial, &endpoint),
    };
    let (spans, caller_us) = match (trial.door, agent) {
        (Door::Recording, Some(agent)) if trial.shape == Shape::FirstStep => {
            ours::open_first_steps(&agent, trial.spans / 2, &*pipeline)
        }
        (Door::Recording, Some(agent)) => drive(
            trial,
            &scripts,
            &*pipeline,
            &ours::Recording::new(trial, agent),
        ),
        (Door::Tracing, _) => drive(
            trial,
            &scripts,
            &*pipeline,
            &by_hand::Tracing::new(&provider),
        ),
        _ => drive(
            trial,
            &scripts,
            &*pipeline,
            &by_hand::Sdk::new(trial, &provider),
        ),
    };
    let peak_mib = peak_memory("self");
    let spans_kept = pipeline.finish();
    let cpu_us = (cpu_time() - began).as_secs_f64() * 1e6 / spans as f64;
    let [caller_median_us, caller_p99_us] =
        [0.5, 0.99].map(|share| percentile(caller_us.iter().copied(), share));
    let outcome = Outcome {
        cpu_us,
        caller_median_us,
        caller_p99_us,
        peak_mib,
        spans_kept,
    };
    println!("{}", serde_json::to_string(&outcome).expect("JSON"));
}

/// Gives the number of spans made, and the recording thread's time a span in each of the first runs.
fn drive(
    trial: Trial,
    scripts: &[Script],
    pipeline: &dyn Pipeline,
    recorder: &impl Recorder,
) -> (usize, Vec<f64>) {
    const TIMED_RUNS: usize = 50_000;
    let mut spans = 0;
    let runs = scripts.iter().cycle().take_while(|script| {
        let is_wanted = spans < trial.spans;
        spans += if is_wanted { script.turns.len() + 1 } else { 0 };
        is_wanted
    });
    let runs = runs.count();
    let script = |number: usize| &scripts[number % scripts.len()];
    let in_turn = |thread: usize| {
        let mut times = Vec::new();
        for number in (thread..runs).step_by(trial.threads) {
            let (script, began) = (script(number), Instant::now());
            let run = recorder.start(script, number);
            recorder.play(&run, script, number, 0..script.turns.len());
            recorder.finish(run);
            if number < TIMED_RUNS {
                times.push(began.elapsed().as_secs_f64() * 1e6 / (script.turns.len() + 1) as f64);
            }
            pipeline.pace();
        }
        times
    };
    match trial.shape {
        Shape::InTurn | Shape::FirstStep => std::thread::scope(|scope| {
            let others: Vec<_> = (1..trial.threads)
                .map(|thread| scope.spawn(move || in_turn(thread)))
                .collect();
            let mut times = in_turn(0);
            times.extend(
                others
                    .into_iter()
                    .flat_map(|thread| thread.join().expect("no panic")),
            );
            (spans, times)
        }),
        Shape::OneRun => {
            let run = recorder.start(script(0), 0);
            for number in 0..runs {
                recorder.play(&run, script(number), number, 0..script(number).turns.len());
                pipeline.pace();
            }
            recorder.finish(run);
            (spans - runs + 1, vec![0.0])
        }
        Shape::AllOpen => {
            let open: Vec<_> = (0..runs)
                .map(|number| recorder.start(script(number), number))
                .collect();
            for turn in 0..script(0).turns.len() {
                for (number, run) in open.iter().enumerate() {
                    recorder.play(run, script(number), number, turn..turn + 1);
                    pipeline.pace();
                }
            }
            for run in open {
                recorder.finish(run);
                pipeline.pace();
            }
            (spans, vec![0.0])
        }
    }
}
