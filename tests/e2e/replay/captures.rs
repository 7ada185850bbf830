//! Traces that other instrumentations wrote.

use std::fs;
use std::path::Path;

use runtail::Message;
use runtail_replay::{Case, FindingKind, Replay};
use runtail_tests::shared;
use serde_json::Value;

use super::Project;
use super::harness::Harness;

/// The key of `[expect]` that a scenario's own recording must fail.
fn fault_of(scenario: &str) -> Option<&'static str> {
    match scenario {
        "loop" => Some("max_repeats"),
        "truncated" => Some("last_reply_whole"),
        "provider_error" => Some("ends"),
        _ => None,
    }
}

/// A loop of our own must be able to stand in for the framework's.
fn assert_replays_in_code(path: &Path, expected: &Value) {
    let report = Replay::new(&Case::load(path).unwrap()).run_sync(|session| {
        let mut harness = Harness::asked("");
        harness.model = session.model().into();
        (harness.opening, harness.tools) = (session.opening().into(), session.tools());
        assert!(harness.opening.contains(&Message::user(session.task())));
        let world = Default::default();
        let answer = harness.run(&session.agent(), &world);
        assert_eq!(world.called(), [""; 0]);
        answer
    });
    assert!(report.is_as_recorded, "{path:?}: {report}");
    assert_eq!(report.totals.steps, expected["model_calls"], "{path:?}");
    // Frameworks word an error, and quote a text, for the model in their own ways.
    let is_reworded = fs::read_to_string(path).unwrap().contains("\nshown = ");
    let differs = (report.findings.iter()).any(|found| found.kind == FindingKind::Differs);
    let panicked = (report.findings.iter()).any(|found| found.kind == FindingKind::Panic);
    assert!(!panicked && differs == is_reworded, "{path:?}: {report}");
}

#[test]
#[ignore = "needs ../shared"]
fn every_capture_freezes_and_replays() {
    let (mut captures, mut runs, mut others) = (0, 0, 0);
    for entry in fs::read_dir(shared("data/captures")).unwrap() {
        let path = entry.unwrap().path();
        let Some(stem) = path.to_str().unwrap().strip_suffix(".expected.json") else {
            continue;
        };
        captures += 1;
        let project = Project::new();
        for form in ["jsonl", "pb"] {
            fs::copy(format!("{stem}.otlp.{form}"), project.path(form)).unwrap();
        }
        let paths = project.runtail("freeze jsonl --out cases").exits(0).out;
        project.runtail("freeze pb --out again").exits(0);
        let rows = project.runtail("replay cases --json").exits(1).rows();

        let traces: Vec<Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        for expected in traces {
            let id = expected["trace_id"].as_str().unwrap();
            let scenario = expected["scenario"].as_str().unwrap();
            if scenario == "setup" {
                let freeze = project.runtail(&format!("freeze jsonl --trace {id} --out a.toml"));
                freeze.exits(2).says("so there is nothing to replay");
                assert!(!paths.contains(id));
                others += 1;
                continue;
            }
            let row = rows.iter().find(|row| row["original"]["trace_id"] == id);
            let (row, place) = (row.unwrap(), format!("{stem} {scenario}"));
            let (replay, case) = (&row["replays"][0], row["case"].as_str().unwrap());
            assert_eq!(replay["as_recorded"], true, "{place}");
            let unknown = expected["not_in_spans"].as_array().unwrap();
            for field in [
                "model_calls",
                "tool_calls",
                "tool_errors",
                "repeated_calls",
                "input_tokens",
                "output_tokens",
            ] {
                if !unknown.contains(&field.into()) {
                    assert_eq!(replay[field], expected[field], "{place}: {field}");
                }
            }
            let last = replay["findings"].as_array().unwrap().last();
            let fault = last.and_then(|found| found["message"].as_str()?.split(':').next());
            assert_eq!(fault, fault_of(scenario), "{place}");
            assert_eq!(
                project.read(case),
                project.read(case.replace("cases", "again"))
            );
            assert_replays_in_code(&project.path(case), &expected);
            runs += 1;
        }
    }
    assert_eq!((captures, runs, others), (10, 59, 2));
}
