//! What holds however the spans of many traces, time and flushes interleave.

use std::collections::{HashMap, HashSet};

use opentelemetry::SpanId;
use proptest::prelude::*;
use runtail_core::sampler::Source;

use super::harness::*;

const SETTINGS: &str = "[keep]\nwarmup = 2\nbaseline = 0.3\nsteps_over = 3\nduration_over = '3m'\n[limits]\nidle = '2m'";

/// One trace's story so far.
struct Story {
    root: Span,
    started: Vec<Span>,
    open: Vec<Span>,
    ended: Vec<Span>,
    /// Spans that ended before any agent or call did, which alone may leave ahead of the verdict.
    before_run: HashSet<SpanId>,
    is_run: bool,
    root_failed: bool,
}

fn any_span(rng: &mut fastrand::Rng) -> Span {
    match rng.u8(..10) {
        0..3 => plain("work"),
        3..6 => chat(),
        6..8 => tool("search"),
        _ => agent("a"),
    }
}

impl Story {
    fn begin(sim: &mut Sim) -> Self {
        let root = any_span(&mut sim.rng);
        let root = if sim.rng.bool() {
            root
        } else {
            root.called_remotely()
        };
        let root = sim.start(root);
        Self {
            started: vec![root.clone()],
            open: vec![root.clone()],
            root,
            ended: Vec::new(),
            before_run: HashSet::new(),
            is_run: false,
            root_failed: false,
        }
    }

    fn start_span(&mut self, sim: &mut Sim) {
        let parent = sim.rng.choice(&self.started).unwrap();
        let span = any_span(&mut sim.rng).under(parent);
        let span = sim.start(span);
        self.started.push(span.clone());
        self.open.push(span);
    }

    fn end_span(&mut self, sim: &mut Sim) {
        let Some(last) = self.open.len().checked_sub(1) else {
            return;
        };
        let index = if sim.rng.u8(..4) == 0 {
            sim.rng.usize(..=last)
        } else {
            last
        };
        let (mut span, fails) = (self.open.remove(index), sim.rng.u8(..12) == 0);
        if sim.rng.u8(..40) == 0 {
            span = span.with("runtail.flag", true);
        }
        self.is_run |= span.name != "work";
        self.root_failed |= fails && span.id == self.root.id && span.name == "invoke_agent";
        self.before_run.extend((!self.is_run).then_some(span.id));
        self.ended.push(sim.end(&span.failing_if(fails)));
    }

    fn check(&self, sim: &Sim) {
        let exported = sim.trace_of(&self.root);
        let own: HashMap<_, _> = exported
            .iter()
            .filter(|span| !span.is_made())
            .map(|span| (span.id(), span))
            .collect();
        assert_eq!(
            own.len(),
            exported.iter().filter(|span| !span.is_made()).count(),
            "a span left twice"
        );
        assert!(
            !self.root_failed || own.contains_key(&self.root.id),
            "a failure was dropped"
        );

        let mut verdicts = sim
            .finished
            .iter()
            .filter(|run| run.summary.trace_id == self.root.trace_id);
        let Some(first) = verdicts.next() else {
            assert!(!self.is_run);
            return assert_eq!(own.len(), self.ended.len(), "an ordinary span was dropped");
        };
        // What left unweighted left as an ordinary trace.
        let is_released = |id| {
            own.get(&id).is_some_and(|span| {
                span.threshold().is_none() && span.get("runtail.weight").is_none()
            })
        };
        let (released, judged): (Vec<_>, Vec<_>) = self
            .ended
            .iter()
            .map(|span| span.id)
            .partition(|&id| is_released(id));
        assert!(
            released.iter().all(|id| self.before_run.contains(id)),
            "a run was split"
        );
        let thresholds: Vec<_> = judged
            .iter()
            .map(|id| own.get(id).map(|span| span.threshold()))
            .collect();
        if first.verdict.is_kept() {
            assert!(
                thresholds
                    .iter()
                    .all(|it| it.is_some_and(|it| it.is_some()) && *it == thresholds[0]),
                "{thresholds:?}"
            );
        } else if verdicts.any(|later| later.verdict.is_kept()) {
            // The journal brings back what came before. From there on, all leaves with no weight.
            let mut revived = thresholds.iter().skip_while(|it| it.is_none());
            assert!(revived.all(|it| *it == Some(None)), "{thresholds:?}");
        } else {
            assert!(thresholds.iter().all(Option::is_none), "{thresholds:?}");
        }
    }
}

fn play(source: Source, seed: u64) {
    let mut sim = Sim::new(source, SETTINGS);
    sim.rng.seed(seed);
    let mut stories = vec![Story::begin(&mut sim)];
    let mut retries = 0;
    for _ in 0..400 {
        let index = sim
            .rng
            .usize(stories.len().saturating_sub(5)..stories.len());
        let story = &mut stories[index];
        match sim.rng.u8(..100) {
            0..8 => stories.push(Story::begin(&mut sim)),
            8..38 => story.start_span(&mut sim),
            38..88 => story.end_span(&mut sim),
            88..96 => {
                let seconds = [1, 1, 3, 6, 6, 15, 70, 130][sim.rng.usize(..8)];
                sim.wait(seconds * SECOND);
            }
            96 => sim.sampler.handle_flush(),
            _ => {
                let retried = story.ended.last().filter(|span| {
                    source != Source::Processor && !story.before_run.contains(&span.id)
                });
                if let Some(span) = retried {
                    sim.deliver(span);
                    retries += 1;
                }
            }
        }
    }
    match sim.rng.bool() {
        true => sim.shut_down(),
        false => sim.wait(3 * MINUTE),
    }
    stories.iter().for_each(|story| story.check(&sim));
    let ended = stories.iter().map(|story| story.ended.len() as u64).sum();
    let counters = &sim.sampler.counters;
    assert_eq!(
        (
            counters.spans_seen,
            counters.spans_duplicate,
            counters.total_lost()
        ),
        (ended, retries, 0)
    );
    sim.assert_drained();
    // What is left is tables, and the verdict and span ids of each of some thirty traces.
    assert!(
        sim.sampler.footprint() < 16 << 10,
        "{}",
        sim.sampler.footprint()
    );
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn a_processor_exports_or_drops_each_span_once_and_splits_no_run(seed: u64) {
        play(Source::Processor, seed);
    }

    #[test]
    fn a_receiver_exports_or_drops_each_span_once_and_splits_no_run(seed: u64) {
        play(RECEIVER, seed);
    }
}
