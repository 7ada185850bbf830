//! Runs that take long, hang or never end.

use std::time::Duration;

use runtail_core::otlp::FLAG_SAMPLED;
use runtail_core::policy::Cause;
use runtail_core::sampler::Source;

use super::harness::*;

const NO_LIMITS: &str = "steps_over = 'off'\nduration_over = 'off'\n";

#[test]
fn a_run_that_fails_after_ten_healthy_minutes_is_exported_whole() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let root = sim.start(agent("a"));
        for _ in 0..10 {
            sim.record(chat().under(&root));
            sim.wait(MINUTE);
        }
        assert!(sim.exported.is_empty());
        sim.end(&root.clone().failing());
        sim.settle();
        assert_eq!(sim.exported.len(), 11, "{source:?}");
        assert_eq!(sim.export_of(&root).reasons(), ["failed"]);
        sim.assert_drained();
    }
}

#[test]
fn a_short_run_and_a_two_hour_run_are_each_decided_once_at_their_own_end() {
    for source in SOURCES {
        let mut sim = Sim::new(source, &format!("{FOR_CAUSE}{NO_LIMITS}"));
        let long = sim.start(agent("a"));
        sim.record(chat().under(&long));
        let short = sim.start(agent("a"));
        sim.wait(Duration::from_millis(50));
        sim.end(&short);
        sim.settle();
        assert_eq!(sim.verdicts(&short), [[]]);
        sim.wait(120 * MINUTE);
        assert_eq!(sim.finished.len(), 1);
        sim.end(&long);
        sim.settle();
        assert_eq!(sim.verdicts(&long), [[]]);
        sim.assert_drained();
    }
}

#[test]
fn a_baseline_run_never_streams_and_all_its_spans_have_one_threshold() {
    for (source, fails) in SOURCES
        .into_iter()
        .flat_map(|source| [(source, false), (source, true)])
    {
        let mut sim = Sim::new(source, A_TENTH);
        let root = sim.start(agent("a").in_state(LUCKY));
        let child = sim.start(chat().under(&root));
        sim.wait(6 * SECOND);
        sim.end(&child);
        sim.wait(4 * MINUTE);
        assert!(sim.exported.is_empty());
        sim.end(&root.failing_if(fails));
        sim.settle();
        let thresholds: Vec<_> = sim.exported.iter().map(Exported::threshold).collect();
        assert_eq!(thresholds, [Some(if fails { "0" } else { "e666" }); 2]);
    }
}

#[test]
fn a_root_with_a_remote_parent_is_decided_when_it_ends() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let root = sim.run(agent("a").called_remotely(), [chat()]);
        sim.settle();
        assert_eq!(sim.verdicts(&root), [[]]);
        sim.assert_drained();
    }
}

#[test]
fn a_leaked_child_is_cut_off_and_its_run_kept_as_incomplete() {
    let mut sim = Sim::new(
        Source::Processor,
        &format!("{FOR_CAUSE}[limits]\nidle = '10m'"),
    );
    let root = sim.start(agent("a"));
    let leaked = sim.start(tool("search").under(&root));
    sim.end(&root);
    sim.wait(9 * MINUTE);
    assert!(sim.finished.is_empty());
    sim.wait(2 * MINUTE);
    assert_eq!(sim.export_of(&root).reasons(), ["incomplete"]);
    assert!(sim.export_of(&leaked).is_stand_in());
    sim.assert_drained();
}

#[test]
fn a_run_that_wakes_after_it_was_cut_off_is_exported_and_counted_once() {
    for source in SOURCES {
        let mut sim = Sim::new(source, &format!("{FOR_CAUSE}[limits]\nidle = '10m'"));
        let root = sim.start(agent("a"));
        sim.record(chat().under(&root));
        sim.wait(11 * MINUTE);
        assert_eq!(sim.verdicts(&root), [[Cause::Incomplete]]);
        let call = sim.record(chat().under(&root));
        sim.end(&root.clone().failing());
        sim.settle();
        assert_eq!(sim.export_of(&call).threshold(), Some("0"));
        assert!(
            sim.exported
                .iter()
                .any(|span| span.id() == root.id && !span.is_stand_in())
        );
        assert!(
            sim.exported
                .iter()
                .any(|span| span.reasons().contains(&"failed"))
        );
        assert_eq!(sim.sampler.counters.runs_seen, 1, "{source:?}");
        sim.run(agent("a").under(&root).called_remotely(), [chat()]);
        sim.settle();
        assert_eq!(sim.sampler.counters.runs_seen, 2, "{source:?}");
        sim.assert_drained();
    }
}

#[test]
fn a_stuck_run_can_be_seen_while_it_is_stuck() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let root = sim.start(agent("a"));
        let call = sim.record(chat().under(&root));
        sim.wait(29 * MINUTE);
        assert!(sim.exported.is_empty());
        sim.wait(2 * MINUTE);
        assert_eq!(sim.export_of(&call).threshold(), Some("0"));
        assert!(sim.finished.is_empty());
        sim.end(&root);
        sim.settle();
        assert_eq!(sim.export_of(&root).reasons(), ["duration_over"]);
        sim.assert_drained();
    }
}

#[test]
fn an_open_run_does_not_stream_under_a_limit_that_its_agent_has_lifted() {
    let settings = format!("{FOR_CAUSE}steps_over = 2\n[keep.agents.patient]\nsteps_over = 100");
    for source in SOURCES {
        for (name, causes) in [("patient", vec![]), ("other", vec![Cause::StepsOver])] {
            let mut sim = Sim::new(source, &settings);
            let request = sim.start(plain("request"));
            let run = sim.start(agent(name).under(&request));
            (0..5).for_each(|_| drop(sim.record(chat().under(&run))));
            sim.wait(MINUTE);
            sim.end(&run);
            sim.end(&request);
            sim.settle();
            assert_eq!(sim.exported.len(), 7 * causes.len());
            assert_eq!(sim.verdicts(&run), [causes]);
        }
    }
}

#[test]
fn a_failure_that_is_recovered_from_does_not_start_streaming() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let root = sim.start(agent("a"));
        for failure in [chat(), tool("search"), agent("helper")] {
            sim.record(failure.under(&root).failing());
            sim.wait(2 * MINUTE);
        }
        sim.record(chat().under(&root));
        sim.end(&root);
        sim.settle();
        assert_eq!(sim.verdicts(&root), [[]]);
        assert!(sim.exported.is_empty());
    }
}

#[test]
fn a_run_with_no_limits_is_still_not_held_for_ever() {
    let mut sim = Sim::new(Source::Processor, &format!("{FOR_CAUSE}{NO_LIMITS}"));
    let root = sim.start(agent("a"));
    for _ in 0..25 {
        sim.record(chat().under(&root));
        sim.wait(60 * MINUTE);
    }
    assert_eq!(sim.exported.len(), 25);
}

#[test]
fn an_endless_trace_flows_in_bounded_memory_and_starves_no_other() {
    const MEMORY: usize = 1 << 20;
    for source in SOURCES {
        for (root, child) in [(agent("a"), chat()), (plain("daemon"), plain("poll"))] {
            let mut sim = Sim::new(source, &format!("{FOR_CAUSE}[limits]\nmemory = '1 MiB'"));
            let (endless, bystander) = (sim.start(root), sim.start(agent("b")));
            sim.record(chat().under(&bystander));
            for _ in 0..200 {
                (0..100).for_each(|_| drop(sim.record(child.clone().under(&endless))));
                sim.wait(SECOND);
                assert!(sim.sampler.footprint() <= MEMORY);
            }
            assert!(sim.trace_of(&endless).len() > 19_000);
            sim.end(&bystander);
            sim.settle();
            assert_eq!(sim.verdicts(&bystander), [[]], "{source:?}");
            assert_eq!(sim.sampler.counters.total_lost(), 0);
        }
    }
}

#[test]
fn an_ordinary_trace_leaves_unchanged_when_its_root_ends_or_after_five_seconds() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let quick = sim.run(plain("request").in_state("ot=th:8"), [plain("query")]);
        let slow = sim.start(plain("request"));
        let early = sim.record(plain("query").under(&slow));
        sim.wait(SECOND);
        assert_eq!(sim.exported.len(), 2);
        assert_eq!(sim.export_of(&quick).0.trace_state, "ot=th:8");
        sim.wait(5 * SECOND);
        assert_eq!(sim.export_of(&early).threshold(), None);

        sim.run(agent("a").under(&slow), [chat()]);
        sim.end(&slow);
        sim.settle();
        assert_eq!(sim.verdicts(&slow), [[]]);
        assert_eq!(
            (sim.exported.len(), sim.sampler.counters.runs_split),
            (3, 1)
        );
    }
}

#[test]
fn a_flag_that_left_before_the_agent_showed_up_still_keeps_the_run() {
    for source in SOURCES {
        let mut sim = Sim::new(source, FOR_CAUSE);
        let request = sim.start(plain("request"));
        sim.record(
            plain("screen")
                .under(&request)
                .with("runtail.flag", "abuse"),
        );
        sim.wait(7 * SECOND);
        sim.run(agent("a").under(&request), [chat()]);
        sim.end(&request);
        sim.settle();
        assert_eq!(sim.verdicts(&request), [[Cause::Flagged]]);
    }
}

#[test]
fn a_span_that_the_head_sampler_turned_down_is_left_out_of_an_ordinary_trace() {
    let mut sim = Sim::new(Source::Processor, FOR_CAUSE);
    let request = sim.start(plain("request"));
    let mut noise = plain("noise").under(&request);
    noise.flags &= !FLAG_SAMPLED;
    sim.record(noise);
    sim.end(&request);
    assert_eq!(
        Vec::from_iter(sim.exported.iter().map(Exported::id)),
        [request.id]
    );
    sim.assert_drained();
}
