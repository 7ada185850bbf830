//! `runtail sample`

use serde_json::json;

use crate::harness::{Outcome, Sandbox};
use crate::spans::{Run, lines, three_runs, trace_id};

fn only_rules() -> Sandbox {
    let sandbox = Sandbox::holding(lines(three_runs()));
    sandbox.write(
        "rules.toml",
        "[keep]\nwarmup = 0\nbaseline = 0\nsuspicious = 0\n",
    );
    sandbox
}

#[test]
fn it_says_which_runs_are_kept_and_why() {
    let sandbox = only_rules();
    let outcome = sandbox.run("sample traces --config rules.toml --json");
    assert_eq!(outcome.column("kept"), json!([false, true, true]));
    assert_eq!(
        outcome.column("reasons"),
        json!([[], ["truncated", "loop"], ["failed"]])
    );
    let outcome = sandbox.run("sample traces --config rules.toml");
    assert!(
        outcome.text().contains("Kept 2 of 3 runs (66.7%)"),
        "{}",
        outcome.stdout
    );
    assert!(!outcome.text().contains("a0000001") && outcome.text().contains("search"));
    assert!(!sandbox.path(".runtail").exists());
}

#[test]
fn runs_are_judged_in_order_of_their_end() {
    let sandbox = Sandbox::holding(lines(
        (1..=5)
            .rev()
            .map(|number| Run::new(number, "a").chat(1, "stop")),
    ));
    sandbox.write("two.toml", "[keep]\nwarmup = 2\nbaseline = 0\n");
    let outcome = sandbox.run("sample traces --config two.toml --json");
    assert_eq!(
        outcome.column("trace_id"),
        (1..=5).map(trace_id).collect::<serde_json::Value>()
    );
    assert_eq!(
        outcome.column("reasons"),
        json!([["warmup"], ["warmup"], [], [], []])
    );
}

#[test]
fn the_output_has_the_kept_runs_whole_with_their_reasons_and_weights() {
    let sandbox = Sandbox::holding(lines(
        (1..=60).map(|number| Run::new(number, "a").chat(1, "stop")),
    ));
    sandbox.write(
        "quarter.toml",
        "[keep]\nwarmup = 1\nbaseline = 0.25\nsuspicious = 0\n",
    );
    let mut rows = sandbox
        .run("sample traces --config quarter.toml --json --out kept")
        .rows();
    rows.retain(|row| row["kept"] == true);
    assert_eq!(rows.last().unwrap()["weight"], 4.0);
    assert_eq!(sandbox.run("runs kept --json").rows(), rows);
}

#[test]
fn the_output_obeys_the_content_rule() {
    let sandbox = only_rules();
    let line = "sample traces --config rules.toml --out kept";
    sandbox.run(line).text();
    assert!(!sandbox.read("kept").contains("private"));
    assert_eq!(
        sandbox.run("runs kept --json").column("repeated_calls"),
        json!([2, 0])
    );
    Outcome::of(sandbox.command(line).env("RUNTAIL_CONTENT", "full")).text();
    assert!(sandbox.read("kept").contains("private words"));
}

#[test]
fn the_output_never_replaces_an_input_or_a_good_file() {
    let sandbox = only_rules();
    let traces = sandbox.read("traces");
    sandbox
        .run("sample traces --out ./traces")
        .refused_with("is an input");
    sandbox
        .run("sample . --out traces")
        .refused_with("is an input");
    sandbox
        .run_with_stdin("sample - --out traces", "traces")
        .refused_with("is an input");
    sandbox
        .run("sample traces --config rules.toml --out rules.toml")
        .refused_with("is an input");
    sandbox
        .run("sample rules.toml --out traces")
        .refused_with("rules.toml");
    assert_eq!(sandbox.read("traces"), traces);
}
