//! Real agents' runs, through the recording API.

use runtail_examples::{load_airline, load_coding};
use runtail_tests::{Attributes, Collector, Pipeline, Received, Spans, Way, shared};

fn record_airline(pipeline: &Pipeline) {
    let agent = pipeline.agent("airline");
    for run in load_airline(shared("data/trajectories/tau-airline-gpt-4o.jsonl")).unwrap() {
        run.record(&agent);
    }
}

#[track_caller]
fn assert_all_airline_runs(spans: &[Received]) {
    let (roots, tools) = (spans.named("invoke_agent"), spans.named("execute_tool"));
    assert_eq!(roots.len(), 200);
    assert!(roots.iter().all(|root| root.is_root()));
    assert_eq!(spans.named("chat").len(), 2454);
    assert_eq!(tools.len(), 1164);
    assert_eq!(tools.iter().filter(|tool| tool.is_error()).count(), 73);
    let repeating = roots
        .iter()
        .filter(|root| root.int("runtail.total.repeated_calls") > Some(0));
    assert_eq!(repeating.count(), 16);
}

#[test]
#[ignore = "needs ../shared"]
fn airline_runs_arrive_whole() {
    let pipeline = Pipeline::builder().keep_all().start();
    record_airline(&pipeline);
    assert_all_airline_runs(&pipeline.finish());
}

#[test]
#[ignore = "needs ../shared"]
fn coding_runs_arrive_with_their_retries() {
    let pipeline = Pipeline::builder().keep_all().start();
    let agent = pipeline.agent("coder");
    for run in load_coding(shared(
        "data/trajectories/mini-swe-agent-gemini-3-pro.jsonl",
    ))
    .unwrap()
    {
        run.record(&agent);
    }
    let spans = pipeline.finish();

    let roots = spans.named("invoke_agent");
    assert_eq!(roots.len(), 30);
    assert_eq!(spans.named("chat").len(), 1369);
    assert_eq!(spans.named("execute_tool").len(), 1369 - 47);
    assert_eq!(
        roots.iter().map(|root| root.events.len()).sum::<usize>(),
        47
    );
}

#[test]
#[ignore = "needs ../shared and Go"]
fn airline_runs_arrive_in_the_real_collector_by_every_way() {
    for way in Way::ALL {
        let mut collector = Collector::start();
        let destination = way.to(collector.url(way.protocol()));
        let pipeline = Pipeline::builder()
            .destination(destination)
            .keep_all()
            .start();
        record_airline(&pipeline);
        pipeline.finish();
        collector.stop();
        assert_all_airline_runs(&collector.spans());
    }
}
