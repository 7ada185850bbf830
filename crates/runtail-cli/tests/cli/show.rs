//! `runtail show`

use serde_json::json;

use crate::harness::Sandbox;
use crate::spans::{Run, key_values, lines, request, three_runs, trace_id};

#[test]
fn the_tree_has_calls_repeats_errors_and_decisions_in_place() {
    let [_, looping, _] = three_runs();
    let mut spans = looping
        .call("GET /health", json!({}))
        .tool("refund", "{}")
        .failing("card declined")
        .spans();
    let decision = json!({"runtail.decision.kind": "retry_injected", "runtail.decision.attempt": 1, "runtail.decision.reason": "bad JSON"});
    let time = spans[1]["endTimeUnixNano"]
        .as_str()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        - 100_000_000;
    spans.last_mut().unwrap()["events"] = json!([{"name": "runtail.decision", "timeUnixNano": time, "attributes": key_values(decision)}]);
    let sandbox = Sandbox::holding(request(&spans).to_string());
    let expected = "\
2026-01-01 02:00:00 UTC, 9.0s
4 steps, 4 tool calls, 4,000 tokens in (0 cached), 40 out, cost $0.00062
noted: truncated; loop on search; 2 repeats; 1 tool error

  AT  TOOK  SPAN
  0s  9.0s  agent support
  0s  1.0s  ├─ step 1: gpt-4o-mini  1,000 in, 10 out, $0.00016, tool_call
1.0s  1.0s  ├─ tool 1: search
1.9s        ├─ ◆ retry_injected     retry 1: bad JSON
2.0s  1.0s  ├─ step 2: gpt-4o-mini  1,000 in, 10 out, $0.00016, tool_call
3.0s  1.0s  ├─ tool 2: search       repeats tool 1, same result
4.0s  1.0s  ├─ step 3: gpt-4o-mini  1,000 in, 10 out, $0.00016, tool_call
5.0s  1.0s  ├─ tool 3: search       repeats tool 1, same result
6.0s  1.0s  ├─ step 4: gpt-4o-mini  1,000 in, 10 out, $0.00016, length
8.0s  1.0s  └─ tool 4: refund       failed: card declined
and 1 other span, which `runtail show --all` lists
";
    assert_eq!(
        sandbox.run("show A0 traces").text(),
        format!("{}  support  completed  {expected}", trace_id(2))
    );
    assert!(
        sandbox
            .run("show a0 traces --all")
            .text()
            .contains("├─ GET /health")
    );
}

#[test]
fn an_id_must_name_one_run() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    assert!(
        sandbox
            .run(&format!("show {} traces", trace_id(3)))
            .text()
            .contains("gave up")
    );
    sandbox
        .run("show a000 traces")
        .refused_with("3 trace ids start with a000");
    sandbox
        .run("show 0b traces")
        .refused_with("no trace id in traces starts with 0b");
    sandbox
        .run("show traces a0")
        .refused_with("the files come after the id");
}

#[test]
fn a_deep_or_circular_trace_shows_every_span() {
    let mut spans = (0..3000)
        .fold(Run::new(1, "deep"), |run, _| run.call("link", json!({})))
        .spans();
    for index in 0..spans.len() {
        spans[index]["parentSpanId"] = spans[(index + 1) % spans.len()]["spanId"].clone();
    }
    let outcome = Sandbox::holding(request(&spans).to_string()).run("show a --all traces");
    assert_eq!(outcome.text().matches("link").count(), 3000);
    assert!(outcome.text().lines().all(|line| line.len() < 200));
}
