//! What only a receiver meets: it sees no span start, and spans come out of order and twice.

use opentelemetry::trace::SpanKind;
use runtail_core::policy::Cause;

use super::harness::*;

#[test]
fn a_straggler_within_the_grace_is_part_of_the_run_and_restarts_the_wait() {
    let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
    let root = sim.run(agent("a").failing(), [chat()]);
    for _ in 0..3 {
        sim.wait(GRACE - 2 * SECOND);
        assert!(sim.finished.is_empty());
        sim.record(chat().under(&root));
    }
    sim.settle();
    assert_eq!(sim.finished[0].summary.model_calls, 4);
    assert_eq!(sim.export_of(&root).reasons(), ["failed"]);
    assert_eq!(
        (sim.exported.len(), sim.sampler.counters.spans_late),
        (5, 0)
    );
}

#[test]
fn the_root_of_a_service_that_a_tool_called_does_not_end_the_run() {
    for downstream in [vec![], vec![chat()]] {
        let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
        let root = sim.start(agent("a"));
        sim.record(chat().under(&root));
        let call = sim.start(tool("search").under(&root));
        sim.run(
            plain("POST /search").under(&call).called_remotely(),
            downstream,
        );
        sim.wait(5 * MINUTE);
        sim.end(&call);
        sim.wait(5 * MINUTE);
        assert!(sim.finished.is_empty());
        sim.end(&root);
        sim.settle();
        assert_eq!(sim.verdicts(&root), [[]]);
        sim.assert_drained();
    }
}

#[test]
fn a_run_ends_with_its_root_though_the_spans_between_were_filtered_out() {
    let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
    let root = sim.start(agent("a"));
    let unexported = sim.start(plain("step").under(&root));
    sim.record(chat().under(&unexported));
    sim.end(&root);
    sim.settle();
    assert_eq!(sim.verdicts(&root), [[]]);
}

#[test]
fn a_sender_that_does_not_say_that_a_parent_is_remote_is_not_waited_for_long() {
    for (kind, wait) in [(SpanKind::Server, GRACE), (SpanKind::Internal, MINUTE)] {
        let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
        let mut root = agent("a").called_remotely().failing();
        (root.flags, root.kind) = (0, kind);
        let root = sim.run(root, [chat()]);
        sim.wait(wait - 2 * SECOND);
        assert!(sim.finished.is_empty());
        sim.wait(4 * SECOND);
        assert_eq!(sim.verdicts(&root), [[Cause::Failed]]);
    }
}

#[test]
fn an_agent_whose_request_left_long_ago_is_not_waited_for_long() {
    let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
    let request = sim.record(plain("request"));
    sim.wait(MINUTE);
    let run = sim.run(agent("a").under(&request).failing(), [chat()]);
    sim.wait(MINUTE + 2 * SECOND);
    assert_eq!(sim.export_of(&run).reasons(), ["failed"]);
    sim.assert_drained();
}

#[test]
fn a_retried_batch_counts_once_before_the_verdict_and_after() {
    for fails in [false, true] {
        let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
        let root = sim.start(agent("a").failing_if(fails));
        let batch = [
            sim.record(tool("search").under(&root).failing()),
            sim.record(chat().under(&root)),
            sim.end(&root),
        ];
        for _ in 0..3 {
            batch.iter().for_each(|span| sim.deliver(span));
            sim.settle();
        }
        assert_eq!(sim.finished.len(), 1);
        assert_eq!(sim.finished[0].summary.model_calls, 1);
        assert_eq!(sim.exported.len(), if fails { 3 } else { 0 });
        assert_eq!(sim.sampler.counters.spans_duplicate, 9);
        sim.assert_drained();
    }
}

#[test]
fn a_failed_run_is_not_held_back_by_a_trace_that_never_goes_quiet() {
    let mut sim = Sim::new(RECEIVER, FOR_CAUSE);
    let root = sim.run(agent("a").failing(), [chat()]);
    for _ in 0..70 {
        sim.record(plain("poll").under(&root));
        sim.wait(SECOND);
    }
    assert_eq!(sim.export_of(&root).threshold(), Some("0"));
}
