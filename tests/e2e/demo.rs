//! `runtail demo`, sending to an endpoint.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Output};

use runtail_tests::{Sink, runtail_binary};
use serde_json::Value;

fn runtail(line: &str, sink: &Sink, folder: &Path) -> Output {
    Command::new(runtail_binary())
        .args(line.split(' '))
        .current_dir(folder)
        .env_clear()
        .env("RUNTAIL_DIR", folder.join("journal"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url())
        .output()
        .unwrap()
}

fn column(output: &Output, name: &str) -> Vec<Value> {
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let kept = rows.map(Result::unwrap).filter(|row| row["kept"] == true);
    kept.map(|row| row[name].clone()).collect()
}

#[track_caller]
fn assert_arrived(demos: &[Output], sink: &Sink) {
    let all = |name| demos.iter().flat_map(move |demo| column(demo, name));
    let ids: BTreeSet<_> = all("trace_id")
        .map(|id| id.as_str().unwrap().to_owned())
        .collect();
    assert_eq!(
        ids.len(),
        all("trace_id").count(),
        "no two runs share a trace"
    );
    assert_eq!(
        sink.spans()
            .iter()
            .map(|span| span.trace_hex())
            .collect::<BTreeSet<_>>(),
        ids
    );
    assert_eq!(
        sink.span_count() as u64,
        all("spans").filter_map(|spans| spans.as_u64()).sum::<u64>()
    );
}

#[test]
fn kept_runs_arrive_and_a_second_demo_has_the_same_verdicts() {
    let (sink, folder) = (Sink::start(), tempfile::tempdir().unwrap());
    let demos = [(); 2].map(|()| runtail("demo --runs 100 --json", &sink, folder.path()));
    assert!(demos.iter().all(|demo| demo.status.success()), "{demos:?}");
    assert_eq!(column(&demos[0], "why"), column(&demos[1], "why"));
    assert_arrived(&demos, &sink);
    let spans = sink.spans();
    let span_ids: BTreeSet<_> = spans.iter().map(|span| &span.span_id).collect();
    assert_eq!(span_ids.len(), spans.len(), "no two spans share an id");
    assert!(!folder.path().join("runtail-demo.jsonl").exists());
}

#[test]
fn in_an_outage_it_fails_and_flush_delivers_what_is_waiting() {
    let (mut sink, folder) = (Sink::start(), tempfile::tempdir().unwrap());
    sink.stop();
    let demo = runtail("demo --runs 20 --json", &sink, folder.path());
    let stderr = String::from_utf8_lossy(&demo.stderr);
    assert_eq!(demo.status.code(), Some(1), "{stderr}");
    assert!(stderr.contains("spans are waiting"), "{stderr}");

    sink.restart();
    let advice = stderr
        .split("`runtail ")
        .nth(1)
        .unwrap()
        .split('`')
        .next()
        .unwrap();
    let flush = runtail(advice, &sink, folder.path());
    assert!(flush.status.success(), "{flush:?}");
    assert_arrived(&[demo], &sink);
}
