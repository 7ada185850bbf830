//! `runtail demo`, writing a file.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{Outcome, Sandbox};

/// The rows of kept runs by trace id, without their start, which follows the real clock.
fn kept(outcome: &Outcome) -> Vec<Value> {
    let mut rows = outcome.rows();
    rows.retain(|row| row["kept"] == true);
    rows.iter_mut().for_each(|row| row["start"] = Value::Null);
    rows.sort_by_key(|row| row["trace_id"].to_string());
    rows
}

#[test]
fn it_says_what_was_kept_shows_a_bad_run_and_leaves_the_journal_alone() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.run("demo");
    for words in [
        "of 500 runs",
        "suspicious",
        "baseline",
        "step_cap",
        "agent explorer",
        "context_pruned",
        "same result",
    ] {
        assert!(
            outcome.text().contains(words),
            "{words}: {}",
            outcome.text()
        );
    }
    assert_eq!(outcome.stderr, "");
    assert!(sandbox.path("runtail-demo.jsonl").exists());
    assert!(!sandbox.path(".runtail").exists());
}

#[test]
fn every_command_that_it_suggests_works() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.run("demo --runs 20");
    let commands: Vec<_> = (outcome.text().lines())
        .filter_map(|line| line.strip_prefix("  runtail ")?.split('#').next())
        .collect();
    assert_eq!(commands.len(), 5);
    for command in commands {
        sandbox.run(command).text();
    }
}

#[test]
fn the_file_holds_just_the_kept_runs_as_their_rows_say() {
    let sandbox = Sandbox::new();
    sandbox.write("out.jsonl", "what was here before");
    let demo = sandbox.run("demo --runs 150 --json --out out.jsonl");
    let rows = demo.rows();
    assert_eq!(rows.len(), 150);
    assert!(rows.iter().any(|row| row["kept"] == false));
    assert!(
        rows.iter()
            .all(|row| row["kept"] == true || row["failed"] == false)
    );
    assert!(rows.iter().all(|row| row["cost_usd"].as_f64() > Some(0.0)));
    let endings: BTreeSet<_> = rows
        .iter()
        .filter_map(|row| row["termination"].as_str())
        .collect();
    assert_eq!(
        endings,
        ["aborted", "completed", "error", "step_cap"].into()
    );

    let in_file = sandbox.run("runs out.jsonl --json");
    assert_eq!(kept(&in_file), kept(&demo));
}

#[test]
fn the_seed_decides_the_verdicts() {
    let sandbox = Sandbox::new();
    let verdicts = |seed| kept(&sandbox.run(&format!("demo --runs 120 --json --seed {seed}")));
    let first = verdicts(7);
    assert_eq!(verdicts(7), first);
    assert_ne!(verdicts(8), first);
}

#[test]
fn content_is_written_only_when_it_is_turned_on() {
    let sandbox = Sandbox::new();
    let written = |level| {
        Outcome::of(
            sandbox
                .command("demo --runs 5")
                .env("RUNTAIL_CONTENT", level),
        )
        .text();
        let spans = sandbox.read("runtail-demo.jsonl");
        ["You fix bugs", "customer@example.com"].map(|words| spans.contains(words))
    };
    assert_eq!(written(""), [false, false]);
    assert_eq!(written("redacted"), [true, false]);
    assert_eq!(written("full"), [true, true]);
}

#[test]
fn other_modes_give_a_row_for_each_run_and_export_them_all() {
    let sandbox = Sandbox::new();
    for mode in ["off", "dry-run"] {
        let demo = Outcome::of(
            sandbox
                .command("demo --runs 70 --json")
                .env("RUNTAIL_MODE", mode),
        );
        assert_eq!(demo.rows().len(), 70);
        let in_file = sandbox.run("runs runtail-demo.jsonl --json");
        assert_eq!(in_file.rows().len(), 70);
        assert_eq!(kept(&in_file).len(), kept(&demo).len());
    }
}

#[test]
fn bad_usage_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("settings.toml", "[keep]\nbaseline = 0");
    sandbox.run("demo --runs 0").refused_with("--runs");
    sandbox
        .run("demo --out nowhere/out.jsonl")
        .refused_with("cannot write nowhere/out.jsonl");
    sandbox
        .run("demo --config settings.toml --out settings.toml")
        .refused_with("is an input");
}
