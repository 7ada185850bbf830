//! `runtail relay` beside the Collector's `tail_sampling`, each keeping failed runs and 5% of the rest.
//!
//! Both get the same gRPC requests, and each is measured as a whole process from its start to its last
//! export. The relay journals every span and exports over OTLP. The Collector has its cheapest way out,
//! a file of protobuf.

use std::collections::HashMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use prost::Message;
use runtail::Protocol;
use runtail_tests::{Attributes, Collector, Encoding, Received, Relay, Sender, Sink};
use serde_json::json;

use crate::bench::{Bench, median, peak_memory};
use crate::relay_load::Load;

const SETTINGS: &str = "[keep]\nbaseline = 0.05\nsuspicious = 0\nwarmup = 0";
/// The relay's default grace.
const GRACE: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
}

pub(crate) fn run(bench: &Bench) {
    let scaled = |runs: f64| (runs * bench.scale) as usize;
    for (case, runs, has_content) in [
        ("relay_cpu_metadata", 16_000., false),
        ("relay_cpu_content", 2_000., true),
    ] {
        if bench.wants(case) {
            let load = Load::new(scaled(runs), 12, 100, has_content);
            let micros = |cost: Cost| cost.cpu_seconds * 1e6 / load.span_count() as f64;
            let (ours, peer) = compare(bench, &load, GRACE, micros);
            bench.report(case, ours, peer, "µs CPU/span");
        }
    }
    if bench.wants("relay_memory") {
        let runs = scaled(10_000.);
        let load = Load::new(runs, 4, runs, true);
        // No run ends until all have been sent, and the Collector must wait that long.
        let (ours, peer) = compare(bench, &load, Duration::from_secs(45), |cost| cost.peak_mib);
        bench.report("relay_memory", ours, peer, "MiB peak");
    }
}

fn compare(
    bench: &Bench,
    load: &Load,
    decision_wait: Duration,
    figure: impl Fn(Cost) -> f64,
) -> (f64, f64) {
    let round = |_| (figure(relay(load)), figure(collector(load, decision_wait)));
    let (ours, peer): (Vec<_>, Vec<_>) = (0..bench.rounds).map(round).unzip();
    (median(ours), median(peer))
}

fn relay(load: &Load) -> Cost {
    let sink = Sink::start();
    let mut relay = Relay::to(&sink.url(), SETTINGS)
        .variable("RUNTAIL_CONTENT", "full")
        .start();
    send(&relay.sender(Encoding::Grpc), load);
    sleep(GRACE);
    let cost = cost_once_quiet(relay.process_id(), || sink.span_count() as u64);
    let exported = sink.span_count();
    relay.stop();
    assert_eq!(sink.span_count(), exported, "the relay had finished");
    check(load, &sink.spans());
    cost
}

fn collector(load: &Load, decision_wait: Duration) -> Cost {
    let mut collector = Collector::configured(|config| {
        config["receivers"]["otlp"]["protocols"]["grpc"]["max_recv_msg_size_mib"] = 64.into();
        config["exporters"]["file"]["format"] = "proto".into();
        config["service"]["pipelines"]["traces"]["processors"] = json!(["tail_sampling"]);
        config["processors"]["tail_sampling"] = json!({
            "decision_wait": format!("{}s", decision_wait.as_secs()),
            "num_traces": load.runs.len().max(50_000),
            "policies": [
                { "name": "failed", "type": "status_code", "status_code": { "status_codes": ["ERROR"] } },
                { "name": "baseline", "type": "probabilistic", "probabilistic": { "sampling_percentage": 5 } },
            ],
        });
    });
    send(
        &Sender::new(&collector.url(Protocol::Grpc), Encoding::Grpc),
        load,
    );
    sleep(decision_wait);
    let written = || fs::metadata(collector.output()).map_or(0, |file| file.len());
    let cost = cost_once_quiet(collector.process_id().expect("a process"), written);
    collector.stop();

    let (file, mut spans) = (
        fs::read(collector.output()).expect("its output"),
        Vec::new(),
    );
    let mut rest = &file[..];
    while let Some((len, after)) = rest.split_first_chunk() {
        let (request, after) = after.split_at(u32::from_be_bytes(*len) as usize);
        spans.extend(Received::all(Request::decode(request).expect("a request")));
        rest = after;
    }
    check(load, &spans);
    cost
}

fn send(sender: &Sender, load: &Load) {
    for request in &load.requests {
        let began = Instant::now();
        while let Err(refused) = sender.export(request.clone()) {
            assert!(began.elapsed() < Duration::from_mins(1), "{refused:?}");
            sleep(refused.delay.unwrap_or_else(|| panic!("{refused:?}")));
        }
    }
}

/// What a process has used, once its output has stopped growing.
fn cost_once_quiet(process_id: u32, output: impl Fn() -> u64) -> Cost {
    /// Both look at their traces once a second.
    const QUIET: Duration = Duration::from_secs(2);
    let mut before = None;
    while before.replace(output()) != Some(output()) || before == Some(0) {
        sleep(QUIET);
    }
    let stat = fs::read_to_string(format!("/proc/{process_id}/stat")).expect("Linux");
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks: f64 = user_and_system
        .map(|ticks| ticks.parse::<f64>().expect("a count"))
        .sum();
    Cost {
        cpu_seconds: ticks / 100.0,
        peak_mib: peak_memory(&process_id.to_string()),
    }
}

/// Every failed run and about 5% of the others arrived, each whole and with the content that it had.
fn check(load: &Load, arrived: &[Received]) {
    let mut counts = HashMap::<&[u8], usize>::new();
    for span in arrived {
        *counts.entry(&span.trace_id).or_default() += 1;
        let wants_content = load.has_content && span.name.starts_with("chat");
        assert_eq!(span.get("gen_ai.input.messages").is_some(), wants_content);
    }
    assert!(
        counts.values().all(|&count| count == load.spans_per_run),
        "a run is split"
    );
    let (failed, healthy): (Vec<_>, Vec<_>) =
        load.runs.iter().partition(|root| root.status.is_some());
    assert!(
        failed
            .iter()
            .all(|root| counts.contains_key(&root.trace_id[..])),
        "a failed run is missing"
    );
    let (sampled, expected) = (
        (counts.len() - failed.len()) as f64,
        0.05 * healthy.len() as f64,
    );
    assert!(
        (sampled - expected).abs() < 4.0 * expected.sqrt(),
        "{sampled} runs for {expected}"
    );
}
