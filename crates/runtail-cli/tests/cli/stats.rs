//! `runtail stats`

use serde_json::{Value, json};

use crate::harness::Sandbox;
use crate::spans::{Run, lines, request, three_runs};

fn with_steps(number: u64, steps: u64) -> Run {
    (1..=steps).fold(Run::new(number, "support"), |run, step| {
        run.chat(1000 * step, "stop")
    })
}

fn stats(sandbox: &Sandbox, options: &str) -> Value {
    sandbox
        .run(&format!("stats traces --json {options}"))
        .rows()
        .remove(0)
}

/// The run as a sampler would send it, with this threshold.
fn kept(run: Run, reason: &str, threshold: &str) -> String {
    let mut spans = run.with("runtail.keep.reasons", json!([reason])).spans();
    for span in &mut spans {
        span["traceState"] = json!(format!("ot=th:{threshold}"));
    }
    format!("{}\n", request(&spans))
}

#[test]
fn figures_are_those_of_the_runs() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    let all = stats(&sandbox, "--by agent");
    assert_eq!(all["estimated"], false);
    assert_eq!(all["terminations"], json!({"completed": 2.0, "error": 1.0}));
    assert_eq!(
        all["tools"]["search"],
        json!({"calls": 3.0, "errors": 0.0, "repeats": 2.0})
    );
    assert_eq!(all["figures"]["tool_error_rate"], 0.25);
    assert_eq!(all["figures"]["cost_per_resolved"], Value::Null);
    assert_eq!(all["groups"]["billing"]["figures"]["failure_rate"], 1.0);
    assert_eq!(all["groups"]["support"]["figures"]["loop_rate"], 0.5);
    assert_eq!(
        stats(&sandbox, "--by model")["groups"]["gpt-4o-mini"]["recorded_runs"],
        3
    );
    assert_eq!(stats(&sandbox, "--agent billing")["recorded_runs"], 1);
    let text = sandbox.run("stats traces --by agent").stdout;
    let has_row = |row: &str| {
        text.lines()
            .any(|it| it.split_whitespace().eq(row.split(' ')))
    };
    assert!(
        has_row("steps 1 4 4 4 2") && has_row("refund 1 1 100.0% 0"),
        "{text}"
    );
    sandbox
        .run("stats traces --agent nobody")
        .refused_with("none of the 3 runs");
}

#[test]
fn percentiles_growth_and_cost_per_resolved_task() {
    let run = |n: u64| with_steps(n, n).with("runtail.resolved", json!(n.is_multiple_of(2)));
    let figures = &stats(&Sandbox::holding(lines((1..=20).map(run))), "")["figures"];
    let steps = ["steps_p50", "steps_p95", "steps_p99"].map(|name| &figures[name]);
    assert_eq!(steps, [10.0, 19.0, 20.0]);
    assert_eq!(figures["context_growth"], 1000.0);
    assert_eq!(figures["resolved_rate"], 0.5);
    // 1,540,000 tokens in at $0.15 a million and 2,100 out at $0.60, for ten resolved tasks.
    assert!((figures["cost_per_resolved"].as_f64().unwrap() - 0.023226).abs() < 1e-9);
}

#[test]
fn a_sampled_run_counts_for_those_it_stands_for() {
    let failure = kept(
        Run::new(1, "support").failing("no").chat(9, "stop"),
        "failed",
        "0",
    );
    let one_in_sixteen = kept(with_steps(2, 3), "baseline", "f");
    let brought_back = lines([with_steps(3, 9).with("runtail.weight", json!(0))]);
    let sandbox = Sandbox::holding([&*failure, &one_in_sixteen, &brought_back].concat());
    let all = stats(&sandbox, "");
    assert_eq!(
        (&all["recorded_runs"], &all["estimated"]),
        (&json!(3), &json!(true))
    );
    assert_eq!(all["figures"]["runs"], 17.0);
    assert_eq!(
        all["terminations"],
        json!({"completed": 16.0, "error": 1.0})
    );
    assert_eq!(all["distributions"]["steps"]["max"], 3.0);
    assert!(
        sandbox
            .run("stats traces")
            .text()
            .contains("Figures are estimates")
    );
    let only_bad = Sandbox::holding(failure).run("stats traces");
    assert!(only_bad.text().contains("none as a baseline"));
}

#[test]
fn two_sets_are_compared_and_limits_set_the_exit_status() {
    let sandbox = Sandbox::holding(lines([with_steps(5, 6), with_steps(6, 6).failing("no")]));
    sandbox.write("old", lines([with_steps(1, 4)]));
    let compared = stats(&sandbox, "--before old");
    assert_eq!(compared["before"]["figures"]["steps_p95"], 4.0);
    assert_eq!(stats(&sandbox, "old --split-at 2026-01-01T03:00"), compared);
    assert!(
        sandbox
            .run("stats traces --before old")
            .text()
            .contains("+50.0%")
    );
    for (limit, code) in [
        ("--max steps_p95=6", 0),
        ("--max steps_p95=5", 1),
        ("--max duration_p95=5s", 1),
        ("--min runs=2 --max cost_per_run=$1", 0),
        ("--min runs=3", 1),
        ("--min resolved_rate=1%", 1),
        ("--before old --max-rise steps_p95=50%", 0),
        ("--before old --max-rise steps_p95=49%", 1),
        ("--before old --max-rise steps_p95=1", 1),
        ("--before old --max-fall steps_p95=0", 0),
    ] {
        let outcome = sandbox.run(&format!("stats traces {limit}"));
        assert_eq!(outcome.code, code, "{limit}: {}", outcome.stderr);
        assert_eq!(outcome.stdout.contains("BROKEN"), code == 1, "{limit}");
    }
    for (options, words) in [
        ("--max steps=3", "the figures are runs, failure_rate"),
        ("--max failure_rate=5", "write 5%"),
        ("--max steps_p95=5%", "not a rate"),
        ("--max steps_p95=NaN", "expected a number"),
        ("--max-rise steps_p95=1", "--before"),
        ("--split-at 2020-01-01", "no run started before"),
    ] {
        sandbox
            .run(&format!("stats traces {options}"))
            .refused_with(words);
    }
}
