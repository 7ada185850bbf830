//! The relay between real programs: Python's SDK with pydantic-ai, and the Collector.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use runtail::{FinishReason, Message, Part, Protocol, Reply, Role, ToolCall, Usage};
use runtail_tests::foreign::{Shape, Span, agent, chat, plain, run, tool};
use runtail_tests::{
    Answer, Attributes, Collector, Encoding, ModelServer, PROTOCOLS, Port, Received, Relay, Sink,
    Spans, cache, wait_until,
};
use serde::Deserialize;
use serde_json::json;

use super::{FOR_CAUSE, assert_exactly, reasons, relay_to, settle, wait_for};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("python")
        .join(name)
}

/// Installs the pinned packages into the user's cache, unless they are already there.
fn python() -> &'static Path {
    static PYTHON: OnceLock<PathBuf> = OnceLock::new();
    PYTHON.get_or_init(|| {
        let requirements = source("requirements.txt");
        let hash = xxhash_rust::xxh3::xxh3_64(&fs::read(&requirements).unwrap());
        let venv = cache().join(format!("python-{hash:016x}"));
        let (python, done) = (venv.join("bin/python"), venv.join("complete"));
        let lock = File::create(cache().join("python.lock")).unwrap();
        lock.lock().expect("one installation at a time");
        if !done.exists() {
            let run = |command: &mut Command| {
                assert!(command.status().expect("Python is installed").success())
            };
            run(Command::new("python3")
                .args(["-m", "venv", "--clear"])
                .arg(&venv));
            run(Command::new(&python)
                .args(["-m", "pip", "install", "--quiet", "-r"])
                .arg(requirements));
            File::create(done).unwrap();
        }
        python
    })
}

/// A span as the Python process saw it end.
#[derive(Deserialize)]
struct Ended {
    scenario: String,
    span_id: String,
}

/// Plays scenarios of agents.py, in order.
fn play(relay: &Relay, protocol: Protocol, model: &ModelServer, scenarios: &[&str]) -> Vec<Ended> {
    let url = relay.port(protocol).url();
    let (name, endpoint, compression) = match protocol {
        Protocol::Grpc => ("grpc", url, "gzip"),
        _ => ("http/protobuf", format!("{url}/v1/traces"), "none"),
    };
    let output = Command::new(python())
        .arg(source("agents.py"))
        .args(scenarios)
        .env_clear()
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", name)
        .env("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", compression)
        .env("OPENAI_BASE_URL", model.url("/v1"))
        .env("OPENAI_API_KEY", "unused")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    lines.map(Result::unwrap).collect()
}

fn reply(part: Part, finish: FinishReason, word: &str) -> Answer {
    let reply =
        Reply::new(Message::new(Role::Assistant, vec![part])).with_finish_reason(finish, word);
    reply
        .with_model("gpt-4o-mini")
        .with_usage(Usage::new(100, 10))
        .into()
}

fn calls(tool: &str, id: &str) -> Answer {
    let call = ToolCall::new(tool, r#"{"order":"canary-17"}"#).with_id(id);
    reply(Part::ToolCall(call), FinishReason::ToolCall, "tool_calls")
}

fn answers() -> Answer {
    reply(
        Part::text("The canary has shipped."),
        FinishReason::Stop,
        "stop",
    )
}

/// The spans of one scenario, if all of them arrived. It is an error if only some did.
#[track_caller]
fn whole(arrived: &[Received], ended: &[Ended], scenario: &str) -> Option<Vec<Received>> {
    let own = ended.iter().filter(|span| span.scenario == scenario);
    let own: BTreeSet<_> = own
        .map(|span| {
            u64::from_str_radix(&span.span_id, 16)
                .unwrap()
                .to_be_bytes()
        })
        .collect();
    let found: Vec<_> = arrived
        .iter()
        .filter(|span| own.contains(&span.span_id[..]))
        .cloned()
        .collect();
    assert!(
        own.len() >= 4 && [0, own.len()].contains(&found.len()),
        "{scenario}: {} of {}",
        found.len(),
        own.len()
    );
    Some(found).filter(|found| !found.is_empty())
}

#[test]
#[ignore = "needs Python and Go"]
fn pydantic_ai_runs_that_fail_or_loop_reach_the_collector_whole() {
    for protocol in PROTOCOLS {
        let mut collector = Collector::start();
        let mut relay = Relay::to(&collector.url(Protocol::HttpProtobuf), FOR_CAUSE).start();
        let model = ModelServer::start([calls("track", "a"), answers()]);
        model.extend([
            calls("track", "b"),
            Answer::Error(400, "context_length_exceeded"),
        ]);
        model.extend([
            calls("track", "c"),
            calls("track", "d"),
            calls("track", "e"),
            answers(),
        ]);
        let ended = play(&relay, protocol, &model, &["healthy", "failing", "looping"]);
        wait_until("both runs arrive", || {
            collector.spans().named("invoke_agent").len() >= 2
        });
        relay.stop();
        collector.stop();

        let arrived = collector.spans();
        assert!(whole(&arrived, &ended, "healthy").is_none());
        for (scenario, reason, steps) in [("failing", "failed", 2), ("looping", "loop", 4)] {
            let spans = whole(&arrived, &ended, scenario).expect(scenario);
            assert_eq!(reasons(&arrived, &spans[0]), [reason]);
            assert_eq!(
                spans.only("invoke_agent").int("runtail.total.model_calls"),
                Some(steps)
            );
        }
        assert!(
            !fs::read_to_string(collector.output())
                .unwrap()
                .contains("canary")
        );
    }
}

#[test]
#[ignore = "needs Python and Go"]
fn a_trace_of_two_processes_is_kept_whole_when_only_the_second_fails() {
    let mut collector = Collector::start();
    let mut relay = Relay::to(&collector.url(Protocol::HttpProtobuf), FOR_CAUSE).start();
    let model = ModelServer::start([calls("delegate", "a"), answers(), answers()]);
    model.extend([
        calls("delegate", "b"),
        Answer::Error(400, "context_length_exceeded"),
        answers(),
    ]);
    let ended = play(
        &relay,
        Protocol::Grpc,
        &model,
        &["both succeed", "second fails"],
    );
    wait_until("the run arrives", || {
        collector.spans().named("invoke_agent").len() >= 2
    });
    relay.stop();
    collector.stop();

    let arrived = collector.spans();
    assert!(whole(&arrived, &ended, "both succeed").is_none());
    let spans = whole(&arrived, &ended, "second fails").unwrap();
    let services = |only_failed: bool| -> BTreeSet<_> {
        let spans = spans.iter().filter(|span| span.is_error() || !only_failed);
        spans
            .filter_map(|span| span.resource.text("service.name"))
            .collect()
    };
    assert_eq!(
        (services(false), services(true)),
        (["back", "front"].into(), ["back"].into())
    );
    assert_eq!(reasons(&arrived, &spans[0]), ["request_failed"]);
}

/// The test does the routing that the Collector's load-balancing exporter would.
#[test]
fn two_relays_split_no_trace_when_spans_are_routed_by_trace_id() {
    let sink = Sink::start();
    let mut relays = [(); 2].map(|()| relay_to(&sink, FOR_CAUSE).start());
    let senders = relays.each_ref().map(|relay| relay.sender(Encoding::Grpc));
    let trace = |index: usize| {
        let root = agent("front");
        let call = tool("delegate").under(&root);
        let back = agent("back")
            .under(&call)
            .called_remotely()
            .failing_if(index.is_multiple_of(5));
        [chat().under(&root), chat().under(&back), back, call, root]
    };
    let traces: Vec<_> = (0..200).map(trace).collect();
    for step in 0..5 {
        for (index, sender) in senders.iter().enumerate() {
            let is_routed_here = |span: &Span| usize::from(span.trace_id[15]) % 2 == index;
            let batch: Vec<_> = traces
                .iter()
                .map(|spans| spans[step].clone())
                .filter(is_routed_here)
                .collect();
            assert!(batch.len() > 50);
            sender.send(&batch);
        }
    }
    let failed: Vec<_> = traces.iter().step_by(5).flatten().cloned().collect();
    wait_for(&sink, &failed);
    for relay in &mut relays {
        settle(relay, &sink);
        relay.stop();
    }
    assert_exactly(&sink.spans(), &failed);
}

#[test]
#[ignore = "needs Go"]
fn metrics_count_every_run_and_request_that_passes_through() {
    let scraped = Port::reserve();
    let collector = Collector::configured(|config| {
        config["exporters"]["prometheus"] = json!({ "endpoint": scraped.address() });
        config["service"]["pipelines"]["metrics"] =
            json!({ "receivers": ["otlp"], "exporters": ["prometheus"] });
    });
    let url = collector.url(Protocol::HttpProtobuf);
    let mut relay = Relay::to(&url, FOR_CAUSE)
        .variable("OTEL_EXPORTER_OTLP_ENDPOINT", &url)
        .start();
    let sender = relay.sender(Encoding::Protobuf);
    let runs: Vec<_> = (0..10)
        .flat_map(|index| run(agent("support").failing_if(index == 0), 2))
        .collect();
    sender.send(&runs);
    sender.send(&[runs[0].clone(), plain("GET /")]);
    sender.post("/v1/traces", "nonsense".into()).unwrap_err();
    relay.stop();

    let scraper = runtail_tests::Sender::new(&scraped.url(), Encoding::Json);
    let page = scraper
        .request(http::Method::GET, "/metrics")
        .send()
        .unwrap()
        .text()
        .unwrap();
    for (name, label, expected) in [
        ("runtail_runs_total", r#"termination="completed""#, "9"),
        ("runtail_runs_total", r#"termination="error""#, "1"),
        ("runtail_tokens_total", r#"token_type="input""#, "2000"),
        ("runtail_health_spans_duplicate_total", "", "1"),
        ("runtail_relay_requests_total", r#"outcome="accepted""#, "2"),
        (
            "runtail_relay_requests_total",
            r#"outcome="malformed""#,
            "1",
        ),
    ] {
        let line = page
            .lines()
            .find(|line| line.starts_with(name) && line.contains(label));
        assert_eq!(
            line.and_then(|line| line.rsplit(' ').next()),
            Some(expected),
            "{name} {label} in {page}"
        );
    }
}
