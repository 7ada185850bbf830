//! Traces that other instrumentations really wrote.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{Outcome, Sandbox};

pub(crate) fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data")
        .join(path)
}

fn run(line: &str, file: &Path) -> Outcome {
    Outcome::of(Sandbox::new().command(line).arg(file))
}

/// Each capture's name, and what the scripted model served in each of its runs.
pub(crate) fn captures() -> Vec<(String, Vec<Value>)> {
    let mut captures = Vec::new();
    for entry in fs::read_dir(data("captures")).unwrap() {
        let entry = entry.unwrap();
        if let Some(name) = entry
            .file_name()
            .to_str()
            .unwrap()
            .strip_suffix(".expected.json")
        {
            let mut runs: Vec<Value> =
                serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
            runs.retain(|run| run["scenario"] != "setup");
            captures.push((name.to_owned(), runs));
        }
    }
    assert!(captures.len() >= 10);
    captures
}

fn differences(label: &str, rows: &[Value], expected: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    if rows.len() != expected.len() {
        found.push(format!(
            "{label}: {} runs, not {}",
            rows.len(),
            expected.len()
        ));
    }
    for run in expected {
        let row = rows
            .iter()
            .find(|row| row["trace_id"] == run["trace_id"])
            .unwrap_or(&Value::Null);
        for (field, value) in run.as_object().unwrap() {
            let is_known = !run["not_in_spans"]
                .as_array()
                .unwrap()
                .contains(&json!(field));
            if is_known && (value.is_number() || value.is_boolean()) && row[field] != *value {
                found.push(format!(
                    "{label} {}: {field} is {}, not {value}",
                    run["scenario"], row[field]
                ));
            }
        }
    }
    found
}

#[test]
#[ignore = "needs ../shared/data"]
fn captures_give_what_the_model_served() {
    let mut found = Vec::new();
    for (name, expected) in captures() {
        for file in ["jsonl", "pb"].map(|form| format!("captures/{name}.otlp.{form}")) {
            found.extend(differences(
                &file,
                &run("runs --json", &data(&file)).rows(),
                &expected,
            ));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
#[ignore = "needs ../shared/data"]
fn captures_keep_their_totals_when_translated_or_stripped_of_content() {
    let mut found = Vec::new();
    for (name, expected) in captures() {
        let file = data(&format!("captures/{name}.otlp.pb"));
        let sandbox = Sandbox::new();
        Outcome::of(sandbox.command("sample --out sampled").arg(&file)).text();
        let mappings = ["1.36", "1.37", "1.41", "latest", "openinference"];
        for mapping in mappings {
            sandbox.write(
                mapping,
                run(&format!("translate --to {mapping}"), &file).text(),
            );
        }
        for form in mappings.into_iter().chain(["sampled"]) {
            let rows = sandbox.run(&format!("runs --json {form}")).rows();
            found.extend(differences(&format!("{name} as {form}"), &rows, &expected));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
#[ignore = "needs ../shared/data"]
fn public_otlp_samples_are_read() {
    for (file, traces) in [
        ("proto-trace.json", 1),
        ("java-spans-wrapper.json", 2),
        ("rust-traces.json", 1),
        ("rust-serialized-traces.json", 1),
        ("jaeger-ui-single.json", 1),
        ("jaeger-ui-multi.jsonl", 1),
        ("jaeger-ui-no-service-name.json", 1),
    ] {
        let outcome = run("runs", &data("otlp-json").join(file));
        assert_eq!(outcome.text(), "");
        assert!(
            outcome.stderr.contains(&format!("read {traces} trace")),
            "{}",
            outcome.stderr
        );
    }
    run("runs", &data("otlp-json/spec-file-exporter.jsonl"))
        .refused_with("all 8 spans have an empty trace id");
}

/// The figures are sums over the innermost model spans alone.
#[test]
#[ignore = "needs ../shared/data"]
fn published_traces_count_each_call_once() {
    for (file, expected) in [
        ("kagent-helm-2.jaeger.json", [72, 1, 1822, 43]),
        ("kagent-helm.jaeger.json", [96, 2, 3776, 130]),
        ("kagent.tempo.json", [86, 2, 4648, 129]),
        ("langchain-rag.otlp-array.json", [18, 1, 629, 19]),
        ("smolagents-research.otlp-array.json", [8, 6, 17952, 7122]),
    ] {
        let rows = run("runs --json", &data("traces").join(file)).rows();
        let totals = |row: &Value| {
            json!([
                row["spans"],
                row["model_calls"],
                row["input_tokens"],
                row["output_tokens"]
            ])
        };
        assert_eq!(
            rows.iter().map(totals).collect::<Value>(),
            json!([expected]),
            "{file}"
        );
    }
}
