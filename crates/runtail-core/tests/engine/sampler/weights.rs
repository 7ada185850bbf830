//! What kept runs say about how many there were.

use std::collections::HashSet;

use runtail_core::keys;
use runtail_core::policy::Cause;
use runtail_core::sampler::Source;

use super::harness::*;

fn assert_near(what: &str, estimate: f64, truth: f64, tolerance: f64) {
    println!("{what}: {estimate:.0} estimated, {truth} true");
    assert!(
        (estimate / truth - 1.0).abs() < tolerance,
        "{what}: {estimate} for {truth}"
    );
}

#[test]
fn of_100_000_runs_every_failure_is_kept_and_the_weights_add_up() {
    let mut sim = Sim::new(Source::Processor, "");
    let mut failures = HashSet::new();
    for index in 0..100_000 {
        let fails = sim.rng.u8(..100) < 2;
        let calls = if sim.rng.u8(..10) == 0 {
            sim.rng.usize(1..6)
        } else {
            0
        };
        let name = ["a", "b", "c"][index % 3];
        let root = sim.run(agent(name).failing_if(fails), vec![chat(); calls]);
        failures.extend(fails.then_some(root.id));
        sim.finished.clear();
    }
    let roots = || {
        sim.exported
            .iter()
            .filter(|span| span.0.parent_span_id.is_empty())
    };
    let failed = roots().filter(|root| failures.contains(&root.id()));
    assert_eq!(
        failed.map(Exported::weight).sum::<f64>(),
        failures.len() as f64
    );
    assert!(roots().all(|root| !root.reasons().is_empty()));
    assert_near("runs", roots().map(Exported::weight).sum(), 100_000.0, 0.03);
    let counters = &sim.sampler.counters;
    println!("kept: {:?}", counters.runs_kept);
    assert!(counters.runs_kept[&Cause::Suspicious] > 1000);
    sim.assert_drained();
}

#[test]
fn totals_count_dropped_runs_too() {
    let mut sim = Sim::new(
        Source::Processor,
        &FOR_CAUSE.replace("baseline = 0.0", "baseline = 0.01"),
    );
    let call = chat()
        .with("gen_ai.usage.input_tokens", 7)
        .with("runtail.cost.usd", 0.5);
    (0..2000).for_each(|_| drop(sim.run(agent("a"), [call.clone()])));
    let runs = || sim.finished.iter().map(|run| &run.summary);
    assert_eq!(runs().map(|run| run.input_tokens).sum::<u64>(), 14_000);
    assert_eq!(runs().map(|run| run.known_cost_usd).sum::<f64>(), 1000.0);
    assert!((10..80).contains(&sim.exported.len()));
    assert!(
        sim.exported
            .iter()
            .all(|span| span.threshold() == Some("fd70a"))
    );
}

#[test]
fn an_incoming_threshold_is_raised_or_left_and_the_rest_of_the_state_stays() {
    let rv = "rv:fffffffffffff0";
    let cases = [
        ("8", false, "e666"),
        ("f", false, "f"),
        ("8", true, "8"),
        ("f", true, "f"),
    ];
    for source in SOURCES {
        for (incoming, fails, outgoing) in cases {
            let mut sim = Sim::new(source, A_TENTH);
            let state = format!("vendor=1,ot=th:{incoming};{rv}");
            sim.run(agent("a").in_state(&state).failing_if(fails), [chat()]);
            sim.settle();
            let states: Vec<_> = sim
                .exported
                .iter()
                .map(|span| &span.0.trace_state)
                .collect();
            assert_eq!(states, [&format!("ot=th:{outgoing};{rv},vendor=1"); 2]);
        }
    }
}

#[test]
fn an_incoming_threshold_is_ignored_if_it_thinned_nothing() {
    let mut sim = Sim::new(Source::Processor, A_TENTH);
    let impossible = sim.record(agent("a").in_state("ot=th:8;rv:00000000000001").failing());
    sim.sampler.sees_unsampled_runs = true;
    let overridden = sim.record(agent("a").in_state("ot=th:8;rv:ffffffffffffff").failing());
    for root in [impossible, overridden] {
        assert_eq!(sim.export_of(&root).threshold(), Some("0"));
    }
}

#[test]
fn two_services_pick_the_same_baseline_traces() {
    let [mut first, mut second] = SOURCES.map(|source| Sim::new(source, A_TENTH));
    for _ in 0..500 {
        let caller = first.record(agent("a"));
        second.record(agent("b").under(&caller).called_remotely());
    }
    second.settle();
    let [first, second] = [first, second]
        .map(|sim| HashSet::<_>::from_iter(sim.exported.into_iter().map(|span| span.0.trace_id)));
    assert!((30..70).contains(&first.len()));
    assert_eq!(first, second);
}

#[test]
fn when_far_more_is_kept_than_can_leave_every_failure_still_gets_through() {
    let mut sim = Sim::new(
        Source::Processor,
        "[keep]\nbaseline = 1.0\n[limits]\nmemory = '1 MiB'",
    );
    sim.outage = true;
    let runs = (0..10_000).map(|index| sim.run(agent("a").failing_if(index % 100 == 0), [chat()]));
    let failed: Vec<_> = runs.collect::<Vec<_>>().into_iter().step_by(100).collect();
    assert!(sim.sampler.footprint() <= 1 << 20);
    sim.outage = false;
    sim.wait(SECOND);
    assert!(sim.sampler.counters.total_lost() > 10_000);
    for root in &failed {
        let exported = sim.export_of(root);
        assert_eq!(exported.reasons(), ["failed"]);
        assert_eq!(
            exported.get(keys::SPANS_LOST).is_none(),
            sim.trace_of(root).len() == 2
        );
    }
    sim.assert_drained();
}
