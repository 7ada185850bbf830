//! 200 runs of a real model, through one agent loop.

use std::collections::HashSet;

use regex::Regex;
use runtail::{Agent, ToolCall};
use runtail_examples::{Trajectory, Turn, load_airline};
use runtail_replay::{Case, FindingKind, Replay};
use runtail_tests::shared;

use super::harness::{Harness, World};
use super::{FULL, Project, REDACTED, fails_at};

const WINDOW: usize = 24;

struct Recorded {
    run: Trajectory,
    harness: Harness,
    answer: String,
    case: Case,
}

fn record(run: &Trajectory, agent: &Agent) -> (Harness, String) {
    let harness = Harness {
        model: run.model.clone(),
        opening: run.opening.clone(),
        tools: run.tools.clone(),
        converses: true,
        window: WINDOW,
        ..Harness::asked("")
    };
    let world = World::default();
    for turn in run.turns.iter().cloned() {
        match turn {
            Turn::Model(reply) => world.replies.lock().push_back(Ok(reply)),
            Turn::Tool { result, .. } => world.results.lock().push_back(result),
            Turn::User(said) | Turn::Retry(said) => world.turns.lock().push_back(said),
        }
    }
    let answer = harness.run(agent, &world).unwrap();
    assert_eq!(world.called().len(), run.turns.len(), "{}", run.id);
    (harness, answer)
}

fn freeze_all(settings: &str, options: &str) -> Vec<Recorded> {
    let runs = load_airline(shared("data/trajectories/tau-airline-gpt-4o.jsonl")).unwrap();
    let project = Project::new();
    let recorded = project.record(settings, |agent| {
        Vec::from_iter(runs.iter().map(|run| record(run, agent)))
    });
    let frozen = project.runtail(&format!("freeze traces.jsonl --out cases {options}"));
    // They are listed in order of their start.
    let paths = frozen.exits(0).out;
    assert_eq!(paths.lines().count(), 200);
    let all = runs.into_iter().zip(recorded).zip(paths.lines());
    Vec::from_iter(all.map(|((run, (harness, answer)), path)| Recorded {
        run,
        harness,
        answer,
        case: Case::load(project.path(path)).unwrap(),
    }))
}

/// Each tool call, with the step that asked for it.
fn calls(run: &Trajectory) -> Vec<(u32, &ToolCall)> {
    let (mut calls, mut step) = (Vec::new(), 0);
    for turn in &run.turns {
        match turn {
            Turn::Model(_) => step += 1,
            Turn::Tool { call, .. } => calls.push((step, call)),
            _ => {}
        }
    }
    calls
}

/// Replays each run twice, and compares its calls and answer with the original's as `plain` shows them.
fn assert_all_replay(all: &[Recorded], plain: impl Fn(&str) -> String) {
    let (mut steps, mut tool_calls, mut errors) = (0, 0, 0);
    let shown = |call: &ToolCall| (call.name.clone(), plain(&call.arguments));
    for it in all {
        let replay = Replay::new(&it.case);
        let [first, second] = [(); 2].map(|()| it.harness.replay(&replay));
        // A run that looped or ran out of steps fails what was proposed for it.
        let mut kinds = first.findings.iter().map(|found| found.kind);
        assert!(
            first.is_as_recorded && kinds.all(|kind| kind == FindingKind::Expectation),
            "{}: {first}",
            it.run.id
        );
        assert_eq!(
            Vec::from_iter(first.totals.calls.iter().map(shown)),
            Vec::from_iter(calls(&it.run).into_iter().map(|(_, call)| shown(call)))
        );
        assert_eq!(plain(&first.answer), plain(&it.answer));
        assert_eq!(
            (&first.totals, &first.answer, &first.findings),
            (&second.totals, &second.answer, &second.findings)
        );
        steps += first.totals.steps;
        tool_calls += first.totals.tool_calls;
        errors += first.totals.tool_errors;
    }
    assert_eq!((steps, tool_calls, errors), (2454, 1164, 73));
}

#[test]
#[ignore = "needs ../shared"]
fn unscrubbed_runs_replay_to_the_very_same_calls_and_answers() {
    let all = freeze_all(FULL, "--no-scrub");
    let reuses_an_id = |it: &&Recorded| {
        let mut ids = HashSet::new();
        !calls(&it.run).iter().all(|(_, call)| ids.insert(&call.id))
    };
    assert_eq!(all.iter().filter(reuses_an_id).count(), 49);
    assert_all_replay(&all, str::to_owned);
}

#[test]
#[ignore = "needs ../shared"]
fn redacted_runs_replay_and_a_change_is_reported_at_its_step() {
    let all = freeze_all(REDACTED, "");
    let email = Regex::new(r"\[email:\d{12}\]|[\w.]+@[\w.]*\w").unwrap();
    assert_all_replay(&all, |text| email.replace_all(text, "EMAIL").into());

    let (mut changed, mut pruned) = (0, 0);
    for it in &all {
        let (replay, calls) = (Replay::new(&it.case), calls(&it.run));
        if let Some(&(step, call)) = calls.get(calls.len() / 2) {
            let mut arguments: serde_json::Value = call.arguments.parse().unwrap();
            match arguments.as_object_mut().unwrap().values_mut().next() {
                Some(first) => *first = "changed".into(),
                None => arguments["added"] = "changed".into(),
            }
            let mut harness = it.harness.clone();
            harness.changed_call = Some((calls.len() / 2 + 1, arguments.to_string()));
            let report = harness.replay(&replay);
            let message = &fails_at(&report, FindingKind::NoRecording, step).message;
            let mut added = message.lines().filter(|line| line.starts_with('+'));
            assert!(added.any(|line| line.contains("changed")), "{message}");
            changed += 1;
        }

        let mut harness = it.harness.clone();
        harness.window = WINDOW - 6;
        let report = harness.replay(&replay);
        // Each turn adds one message to the history.
        let turns = (it.run.opening.len() - 1..).zip(&it.run.turns);
        let mut lengths = turns.filter(|(_, turn)| matches!(turn, Turn::Model(_)));
        match lengths.position(|(length, _)| length > harness.window) {
            Some(at) => {
                fails_at(&report, FindingKind::Differs, at as u32 + 1);
                pruned += 1;
            }
            None => assert!(report.findings.iter().all(|it| it.step.is_none())),
        }
    }
    assert_eq!((changed, pruned), (182, 124));
}
