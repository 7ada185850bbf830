//! Short of room, the relay makes senders wait, and gives up nothing that it has accepted.

use std::time::Duration;

use runtail_tests::foreign::{Shape, Span, agent, chat, plain, request, run};
use runtail_tests::{Encoding, Relay, Reply, Sink};
use tonic::Code;

use super::{FOR_CAUSE, assert_exactly, ids, reasons, relay_to, wait_for};

fn small_limits() -> String {
    format!("{FOR_CAUSE}[limits]\nmemory = '1 MiB'\ndisk = '2 MiB'")
}

fn padded(span: Span) -> Span {
    span.with("pad", "x".repeat(4000))
}

#[test]
fn a_long_outage_ends_in_retryable_refusals_and_no_loss() {
    let sink = Sink::start();
    sink.always(Reply::unavailable());
    let mut relay = relay_to(&sink, &small_limits()).start();
    let (sender, mut accepted) = (relay.sender(Encoding::Grpc), Vec::new());
    let batch = || -> Vec<_> {
        let spans = run(agent("a").failing_if(true), 5)
            .into_iter()
            .chain([plain("GET /")]);
        spans.map(padded).collect()
    };
    // Past every passing refusal, until the outbox is full too.
    let (mut next, mut refusals) = (batch(), 0);
    while refusals < 30 {
        assert!(
            accepted.len() < 2000,
            "more was accepted than the limits can hold"
        );
        if sender.export(request("test", next.clone())).is_ok() {
            accepted.append(&mut next);
            (next, refusals) = (batch(), 0);
        } else {
            refusals += 1;
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    for encoding in Encoding::ALL {
        let refused = relay
            .sender(encoding)
            .export(request("test", next.clone()))
            .unwrap_err();
        assert_eq!(
            (refused.code, refused.http.unwrap_or(503)),
            (Code::Unavailable, 503)
        );
        assert_eq!(refused.delay, Some(Duration::from_secs(1)));
    }
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| sender.get(path)),
        [200, 503]
    );
    assert!(
        accepted.len() > 300,
        "only {} spans were accepted",
        accepted.len()
    );

    sink.always(Reply::Accept);
    sender.insist(&next);
    accepted.extend(next);
    wait_for(&sink, &accepted);
    relay.stop();
    assert_eq!(
        ids(sink.spans().iter().map(|it| &it.span))
            .intersection(&ids(&accepted))
            .count(),
        accepted.len()
    );
    assert!(!relay.log().contains("being lost"), "{}", relay.log());
}

#[test]
fn a_journal_full_of_open_runs_lets_the_oldest_through_and_takes_spans_again() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, &small_limits()).start();
    let sender = relay.sender(Encoding::Protobuf);
    let runs: Vec<Vec<_>> = (0..45)
        .map(|_| {
            run(agent("a").failing_if(true), 10)
                .into_iter()
                .map(padded)
                .collect()
        })
        .collect();
    runs.iter().for_each(|spans| sender.insist(&spans[..10]));
    runs.iter().for_each(|spans| sender.insist(&spans[10..]));
    wait_for(&sink, &runs.concat());
    relay.stop();
    assert_exactly(&sink.spans(), &runs.concat());
    assert!(reasons(&sink.spans(), &runs[0][0]).contains(&"overload"));
}

#[test]
fn a_burst_of_finished_runs_is_judged_early_and_not_let_through() {
    let sink = Sink::start();
    let settings = format!("{FOR_CAUSE}[limits]\nmemory = '1 MiB'");
    let mut relay = Relay::to(&sink.url(), &settings)
        .option("--grace", "1h")
        .start();
    let sender = relay.sender(Encoding::Grpc);
    let runs: Vec<_> = (0..1500)
        .map(|index| run(agent("a").failing_if(index % 100 == 0), 2))
        .collect();
    runs.chunks(20)
        .for_each(|batch| sender.insist(&batch.concat()));
    wait_for(&sink, &runs[0]);
    relay.stop();
    let failed: Vec<_> = runs.iter().step_by(100).flatten().cloned().collect();
    assert_exactly(&sink.spans(), &failed);
}

#[test]
fn more_open_runs_than_memory_can_track_are_let_through() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, &format!("{FOR_CAUSE}[limits]\nmemory = '1 MiB'")).start();
    let sender = relay.sender(Encoding::Grpc);
    let steps: Vec<_> = (0..2000).map(|_| chat().under(&agent("a"))).collect();
    steps.chunks(100).for_each(|batch| sender.insist(batch));
    wait_for(&sink, &steps[..500]);
    relay.stop();
    assert_exactly(&sink.spans(), &steps);
}
