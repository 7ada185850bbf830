//! Spans that end after their root, or after their run's verdict.

use runtail_core::keys;
use runtail_core::policy::Cause;

use super::harness::*;

#[test]
fn a_child_that_outlives_its_root_keeps_the_run_only_if_it_fails() {
    for (source, fails) in SOURCES
        .into_iter()
        .flat_map(|source| [(source, false), (source, true)])
    {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let root = sim.start(agent("a"));
        let child = sim.start(tool("send").under(&root));
        sim.end(&root);
        sim.wait(3 * SECOND);
        sim.end(&child.failing_if(fails));
        sim.settle();
        assert_eq!(sim.exported.len(), if fails { 2 } else { 0 });
        assert_eq!(
            sim.verdicts(&root),
            [Vec::from_iter(fails.then_some(Cause::LateError))]
        );
        sim.assert_drained();
    }
}

#[test]
fn an_agent_that_outlives_its_request_can_still_recover() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let request = sim.start(plain("request"));
        let run = sim.start(agent("a").under(&request));
        sim.record(chat().under(&run));
        sim.end(&request);
        for (pause, call) in [
            (30 * SECOND, tool("search").failing()),
            (5 * MINUTE, chat()),
        ] {
            sim.wait(pause);
            sim.record(call.under(&run));
        }
        sim.end(&run);
        sim.settle();
        assert_eq!(sim.verdicts(&run), [[]]);
        assert!(sim.exported.is_empty());
        sim.assert_drained();
    }
}

#[test]
fn late_spans_follow_the_verdict_and_weight_of_their_run() {
    let runs = [
        (agent("a").in_state(UNLUCKY), None),
        (agent("a").in_state(LUCKY), Some("e666")),
        (agent("a").in_state(LUCKY).failing(), Some("0")),
        (
            agent("a").in_state(UNLUCKY).with("runtail.flag", true),
            Some("0"),
        ),
    ];
    for source in SOURCES {
        for (root, threshold) in &runs {
            let mut sim = Sim::new(source, A_TENTH);
            let root = sim.run(root.clone(), [chat()]);
            for late in [plain("save"), chat()] {
                sim.settle();
                sim.wait(SECOND);
                sim.record(late.under(&root));
            }
            sim.settle();
            let thresholds: Vec<_> = sim.exported.iter().map(Exported::threshold).collect();
            assert_eq!(
                thresholds,
                threshold.map_or(vec![], |_| vec![*threshold; 4])
            );
            let counters = &sim.sampler.counters;
            assert_eq!((counters.spans_late, counters.runs_seen), (2, 1));
            sim.assert_drained();
        }
    }
}

#[test]
fn a_late_failure_in_a_dropped_run_is_exported_with_no_weight() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let root = sim.run(agent("a"), [chat()]);
        sim.settle();
        let late = sim.record(tool("send").under(&root).failing());
        sim.settle();
        let late = sim.export_of(&late);
        assert_eq!(late.threshold(), None);
        assert!(late.get(keys::WEIGHT).is_some());
        let verdict = sim.exported.iter().find(|span| span.is_made()).unwrap();
        assert_eq!(verdict.0.parent_span_id, root.id.to_bytes());
        assert_eq!(verdict.reasons(), ["late_error"]);
        sim.assert_drained();
    }
}

#[test]
fn a_second_run_in_a_dropped_trace_is_kept_if_it_fails() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let first = sim.run(agent("a").called_remotely(), [chat()]);
        sim.settle();
        let second = sim.run(
            agent("a").under(&first).called_remotely().failing(),
            [chat()],
        );
        sim.settle();
        assert_eq!(sim.verdicts(&first), [vec![], vec![Cause::Failed]]);
        assert_eq!(sim.export_of(&second).reasons(), ["failed"]);
    }
}

#[test]
fn verdicts_take_bounded_memory_and_the_recent_ones_hold() {
    for source in SOURCES {
        let mut sim = Sim::new(source, &format!("{FOR_CAUSE}[limits]\nmemory = '1 MiB'"));
        let mut footprints = Vec::new();
        for _ in 0..100 {
            let roots: Vec<_> = (0..100).map(|_| sim.record(agent("a"))).collect();
            sim.settle();
            sim.record(plain("save").under(&roots[0]));
            sim.settle();
            footprints.push(sim.sampler.footprint());
        }
        assert!(sim.exported.is_empty());
        let [early, late] =
            [&footprints[..50], &footprints[50..]].map(|half| *half.iter().max().unwrap());
        assert!(
            late < early + early / 20 && late < 256 << 10,
            "{footprints:?}"
        );
    }
}
