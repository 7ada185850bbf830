//! An acknowledged span outlives `kill -9`.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use runtail_tests::foreign::{Shape, Span, agent, chat, plain, run, tool};
use runtail_tests::{Attributes, Encoding, Relay, Sender, Sink, Spans, runtail_binary, wait_until};

use super::{FOR_CAUSE, assert_exactly, flag, ids, reasons, relay_to, settle, wait_for};

#[test]
fn open_runs_are_resumed_and_judged_on_all_their_spans() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let [failed, healthy] = [true, false].map(|fails| run(agent("a").failing_if(fails), 3));
    for step in 0..4 {
        // The first is sent again each time, as if its answer had been lost.
        let batch = [&failed[0], &failed[step], &healthy[step]].map(Span::clone);
        relay.sender(Encoding::Grpc).send(&batch);
        if step < 3 {
            relay.restart();
        }
    }
    wait_for(&sink, &failed);
    relay.stop();
    let arrived = sink.spans();
    assert_exactly(&arrived, &failed);
    let root = arrived.only("invoke_agent");
    assert_eq!(root.text("runtail.total.termination"), Some("error"));
    assert_eq!(root.int("runtail.total.input_tokens"), Some(300));
    let attributes = |span: &runtail_tests::Received| span.attributes.len();
    assert!(
        arrived
            .named("chat")
            .windows(2)
            .all(|pair| attributes(pair[0]) == attributes(pair[1]))
    );
}

#[test]
fn spans_with_no_agent_above_them_yet_survive_too() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let root = agent("a").failing_if(true);
    let spans = [
        plain("SELECT").under(&root),
        plain("GET /").failing_if(true),
        root,
    ];
    relay.sender(Encoding::Protobuf).send(&spans[..2]);
    relay.restart();
    relay.sender(Encoding::Protobuf).send(&spans[2..]);
    wait_for(&sink, &spans);
}

#[test]
fn the_rest_of_a_run_that_had_begun_to_leave_follows_it() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let spans = run(agent("a"), 2);
    relay.sender(Encoding::Grpc).send(&spans[..1]);
    assert_eq!(flag(&relay, &spans[0], "").0, 200);
    wait_for(&sink, &spans[..1]);
    settle(&relay, &sink);
    relay.restart();
    relay.restart();
    relay.sender(Encoding::Grpc).send(&spans[1..]);
    assert_eq!(reasons(&wait_for(&sink, &spans), &spans[0]), ["flagged"]);
}

#[test]
fn open_runs_that_fill_most_of_the_disk_limit_are_resumed() {
    let sink = Sink::start();
    let settings = format!("{FOR_CAUSE}[limits]\nmemory = '2 MiB'\ndisk = '8 MiB'");
    let mut relay = relay_to(&sink, &settings).start();
    let roots: Vec<_> = (0..50)
        .map(|index| agent("a").failing_if(index % 10 == 0))
        .collect();
    let mut sent = roots.clone();
    for _ in 0..20 {
        let step = roots
            .iter()
            .map(|root| chat().under(root).with("pad", "x".repeat(5000)));
        let step: Vec<_> = step.collect();
        relay.sender(Encoding::Protobuf).insist(&step);
        sent.extend(step);
    }
    relay.restart();
    relay.sender(Encoding::Protobuf).insist(&roots);
    sent.retain(|span| {
        roots
            .iter()
            .any(|root| root.status.is_some() && root.trace_id == span.trace_id)
    });
    wait_for(&sink, &sent);
    relay.stop();
    assert_exactly(&sink.spans(), &sent);
}

#[test]
fn the_flush_command_delivers_what_a_dead_relay_had_acknowledged() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let spans = [
        chat().under(&agent("a")),
        plain("SELECT").under(&plain("GET /")),
    ];
    relay.sender(Encoding::Grpc).send(&spans);
    relay.kill();
    let mut flush = Command::new(runtail_binary());
    flush
        .arg("flush")
        .env_clear()
        .env("RUNTAIL_DIR", relay.path(""));
    let output = flush
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_exactly(&sink.spans(), &spans);
    assert_eq!(reasons(&sink.spans(), &spans[0]), ["incomplete"]);
}

/// Sends runs a step at a time, twenty at once, and gives the spans that must arrive and that must not.
fn load(sender: &Sender, batches: &AtomicUsize, is_over: &AtomicBool) -> (Vec<Span>, Vec<Span>) {
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    while !is_over.load(Ordering::Relaxed) {
        let roots: Vec<_> = (0..20)
            .map(|index| agent("a").failing_if(index % 4 == 0))
            .collect();
        for step in 0..5 {
            let next = |root: &Span| match step {
                4 => root.clone(),
                1 | 3 => tool("search").under(root).with("pad", "x".repeat(2000)),
                _ => chat().under(root),
            };
            let batch: Vec<_> = roots.iter().map(next).chain([plain("GET /")]).collect();
            sender.insist(&batch);
            batches.fetch_add(1, Ordering::Relaxed);
            for (index, span) in batch.into_iter().enumerate() {
                if index % 4 == 0 {
                    &mut kept
                } else {
                    &mut dropped
                }
                .push(span);
            }
        }
    }
    (kept, dropped)
}

#[test]
fn killed_again_and_again_under_load_it_loses_no_span_of_a_run_that_should_be_kept() {
    const KILLS: usize = 8;
    let sink = Sink::start();
    let settings = format!("{FOR_CAUSE}[limits]\nmemory = '16 MiB'");
    let mut relay = Relay::to(&sink.url(), &settings)
        .option("--grace", "2s")
        .start();
    let (batches, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let senders = Encoding::ALL.map(|encoding| relay.sender(encoding));
    let mut random = fastrand::Rng::with_seed(11);
    let (kept, dropped): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let threads = senders
            .each_ref()
            .map(|sender| scope.spawn(|| load(sender, &batches, &is_over)));
        for kill in 0..KILLS {
            let (target, exported) = (
                batches.load(Ordering::Relaxed) + random.usize(5..40),
                sink.span_count(),
            );
            // Every other time, it is killed just as it exports.
            wait_until("more is sent", || {
                batches.load(Ordering::Relaxed) >= target
                    && (kill % 2 == 0 || sink.span_count() > exported)
            });
            // And sometimes again while it reads its journal.
            if kill % 3 == 0 {
                relay.launch();
                thread::sleep(std::time::Duration::from_millis(random.u64(..300)));
            }
            relay.restart();
        }
        is_over.store(true, Ordering::Relaxed);
        threads
            .map(|thread| thread.join().unwrap())
            .into_iter()
            .unzip()
    });
    let (kept, dropped) = (kept.concat(), dropped.concat());
    wait_for(&sink, &kept);
    relay.stop();
    let arrived = sink.spans();
    println!(
        "{} spans acknowledged, {} to be kept, {} arrived",
        kept.len() + dropped.len(),
        kept.len(),
        arrived.len()
    );
    assert!(
        ids(&dropped).is_disjoint(&ids(arrived.iter().map(|it| &it.span))),
        "a crash keeps no healthy run"
    );
    assert!(
        arrived
            .iter()
            .all(|span| span.int("runtail.spans_lost").is_none())
    );
}
