//! `runtail runs`

use serde_json::{Value, json};

use crate::harness::Sandbox;
use crate::spans::{Run, lines, three_runs, trace_id};

#[test]
fn json_has_the_totals() {
    let rows = Sandbox::holding(lines(three_runs()))
        .run("runs traces --json")
        .rows();
    let expected = json!({
        "trace_id": trace_id(2), "agent": "support", "termination": "completed", "failed": false, "truncated": true,
        "model_calls": 4, "tool_calls": 3, "tool_errors": 0, "repeated_calls": 2, "looping_tool": "search",
        "input_tokens": 4000, "output_tokens": 40, "cache_read_tokens": 0, "cache_write_tokens": 0,
        "cost_usd": 0.000624, "duration_s": 7.0, "spans": 8, "start": "2026-01-01T02:00:00.000000Z", "weight": 1.0,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(rows[1][name], *value, "{name}");
    }
}

#[test]
fn an_unknown_model_has_no_cost_until_the_settings_price_it() {
    let sandbox = Sandbox::holding(
        lines([Run::new(1, "a").chat(1_000_000, "stop")]).replace("gpt-4o-mini", "ours"),
    );
    assert_eq!(
        sandbox.run("runs traces --json").column("cost_usd"),
        json!([null])
    );
    sandbox.write(
        "prices.toml",
        "\u{feff}[prices.ours]\r\ninput = 2.0\r\noutput = 0.0\r\n",
    );
    assert_eq!(
        sandbox
            .run("runs traces --json --config prices.toml")
            .column("cost_usd"),
        json!([2.0])
    );
}

#[test]
fn the_table_lines_up() {
    let outcome = Sandbox::holding(lines(three_runs())).run("runs traces");
    assert_eq!(outcome.text(), "\
TRACE     START (UTC)          AGENT    ENDED      STEPS  TOOLS  TOKENS      COST  TIME  NOTES
a0000001  2026-01-01 01:00:00  support  completed      1      0   5,010  $0.00076  1.0s
a0000002  2026-01-01 02:00:00  support  completed      4      3   4,040  $0.00062  7.0s  truncated, loop on search, 2 repeats
a0000003  2026-01-01 03:00:00  billing  error          1      1     110  $0.00002  2.0s  1 tool error
");
}

#[test]
fn a_very_long_table_has_each_run_once_and_one_heading() {
    let sandbox = Sandbox::holding(lines((1..=10_001).map(|number| Run::new(number, "a"))));
    let outcome = sandbox.run("runs traces");
    let ids: Vec<_> = outcome.text().lines().map(|line| &line[..8]).collect();
    let expected: Vec<_> = (1..=10_001)
        .map(|number| format!("a{number:07x}"))
        .collect();
    assert!(ids[0] == "TRACE   " && ids[1..] == expected);
}

#[test]
fn options_choose_and_order_runs() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    for (options, numbers) in [
        ("--agent support", &[1, 2][..]),
        ("--agent support --agent billing --steps-over 1", &[2]),
        ("--failed", &[3]),
        ("--outcome completed,aborted", &[1, 2]),
        ("--reason loop,failed", &[2, 3]),
        ("--tool refund", &[3]),
        ("--model gpt-4o --tag beta", &[1]),
        ("--model claude", &[]),
        ("--since 2026-01-01T02:00 --until 2026-01-01T03:00", &[2]),
        ("--tokens-over 4040", &[1]),
        ("--repeats-over 1", &[2]),
        ("--tool-errors-over 0", &[3]),
        ("--cost-usd-over 0.0007", &[1]),
        ("--duration-over 1s", &[2, 3]),
        ("--sort duration", &[2, 3, 1]),
        ("--sort agent", &[3, 1, 2]),
        ("--sort cost --reverse --agent support --limit 1", &[2]),
    ] {
        let expected: Value = numbers.iter().map(|&number| trace_id(number)).collect();
        assert_eq!(
            sandbox
                .run(&format!("runs traces --json {options}"))
                .column("trace_id"),
            expected,
            "{options}"
        );
    }
}

#[test]
fn csv_holds_no_formula() {
    let names = ["=1+1", " @SUM(A1)", "a;-2", "plain, \"quoted\""];
    let sandbox = Sandbox::holding(lines(
        (1..)
            .zip(names)
            .map(|(number, name)| Run::new(number, name)),
    ));
    let outcome = sandbox.run("runs traces --csv");
    let mut table = csv::Reader::from_reader(outcome.text().as_bytes());
    assert_eq!(&table.headers().unwrap()[1], "agent");
    let agents: Vec<_> = table
        .records()
        .map(|record| record.unwrap()[1].to_owned())
        .collect();
    assert_eq!(
        agents,
        ["'=1+1", "' @SUM(A1)", "a;'-2", "plain, \"quoted\""]
    );
}

#[test]
fn spans_are_flat_rows_without_content() {
    let outcome = Sandbox::holding(lines(three_runs())).run("runs traces --spans --tool search");
    assert_eq!(
        outcome.column("role"),
        json!([
            "agent", "model", "tool", "model", "tool", "model", "tool", "model"
        ])
    );
    assert_eq!(
        outcome.column("step"),
        json!([null, 1, null, 2, null, 3, null, 4])
    );
    assert_eq!(
        outcome.column("repeat_of"),
        json!([null, null, null, null, 1, null, 1, null])
    );
    assert_eq!(outcome.column("service"), json!(vec!["shop"; 8]));
    assert!(!outcome.text().contains("private"));
}
