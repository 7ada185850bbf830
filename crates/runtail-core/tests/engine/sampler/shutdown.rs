//! Shutdown and new settings.

use runtail_core::policy::Cause;
use runtail_core::sampler::Source;

use super::harness::*;

#[test]
fn shutdown_exports_open_runs_and_a_second_does_nothing() {
    for source in SOURCES {
        for (always, kept) in [("", 100), ("always = []", 10)] {
            let mut sim = Sim::new(source, &format!("{FOR_CAUSE}{always}"));
            for index in 0..100 {
                let request = sim.start(plain("request"));
                let run = sim.start(agent("a").under(&request));
                sim.record(chat().under(&run));
                if index % 10 == 0 {
                    sim.end(&run.failing());
                }
            }
            sim.shut_down();
            let calls = sim.exported.iter().filter(|span| span.0.name == "chat");
            assert_eq!(calls.count(), kept, "{source:?}");
            assert_eq!(sim.sampler.counters.runs_kept[&Cause::Failed], 10);
            let (exported, counters) = (sim.exported.len(), sim.sampler.counters.clone());
            sim.shut_down();
            assert_eq!(
                (sim.exported.len(), &sim.sampler.counters),
                (exported, &counters)
            );
            sim.assert_drained();
        }
    }
}

#[test]
fn shutdown_inside_a_root_exports_its_children_under_a_stand_in() {
    let mut sim = Sim::new(Source::Processor, FOR_CAUSE);
    let root = sim.start(agent("a"));
    let call = sim.record(tool("search").under(&root).failing());
    let ordinary = sim.start(plain("request"));
    let query = sim.record(plain("query").under(&ordinary));
    sim.shut_down();
    let stand_in = sim.export_of(&root);
    assert!(stand_in.is_stand_in() && stand_in.get("gen_ai.agent.name").is_some());
    assert_eq!(stand_in.reasons(), ["incomplete"]);
    assert_eq!(sim.export_of(&call).threshold(), Some("0"));
    assert_eq!(sim.export_of(&query).threshold(), None);
    assert_eq!(sim.exported.len(), 3);
}

#[test]
fn new_settings_apply_to_open_runs_and_lose_neither_spans_nor_history() {
    for source in SOURCES {
        let mut sim = Sim::new(source, "[keep]\nwarmup = 1\nbaseline = 0.0");
        sim.run(agent("a"), [chat()]);
        sim.settle();
        let root = sim.start(agent("a"));
        sim.record(chat().under(&root));
        sim.reconfigure("[keep]\nwarmup = 1\nbaseline = 1.0");
        sim.end(&root);
        sim.settle();
        assert_eq!(sim.verdicts(&root), [[Cause::Baseline]]);
        assert_eq!(sim.trace_of(&root).len(), 2);
        sim.assert_drained();
    }
}
