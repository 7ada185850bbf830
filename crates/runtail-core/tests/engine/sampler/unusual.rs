//! Runs that are kept for being unlike their agent's others. Each bad run here is as short as the shortest
//! good one, and odd in one way only.

use std::time::Duration;

use runtail_core::policy::Cause;
use runtail_core::sampler::Source;

use super::harness::*;

const SETTINGS: &str =
    "[keep]\nbaseline = 0.0\n[prices.m]\ninput = 1.0\noutput = 1.0\ncontext_window = 10000";

/// A run, as what its model calls read and which tools it calls.
#[derive(Clone)]
struct Script {
    agent: String,
    contexts: Vec<i64>,
    output_tokens: i64,
    /// The name, arguments and result of each call. It fails if that is `error`.
    tools: Vec<[&'static str; 3]>,
    duration: Duration,
}

fn short() -> Script {
    Script {
        agent: "a".into(),
        contexts: vec![3000, 2000, 1000],
        output_tokens: 100,
        tools: vec![
            ["search", "1", "a"],
            ["search", "2", "b"],
            ["read", "1", "c"],
        ],
        duration: 2 * SECOND,
    }
}

fn with_steps(steps: usize) -> Script {
    let mut script = short();
    script.contexts.resize(steps, 0);
    script.output_tokens = 300 / steps as i64;
    script
}

/// Plays a run, and gives why it is suspicious if it is.
fn play(sim: &mut Sim, script: &Script) -> Option<String> {
    let root = sim.start(agent(&script.agent));
    for &tokens in &script.contexts {
        let call = chat()
            .with("gen_ai.request.model", "m")
            .with("gen_ai.usage.input_tokens", tokens)
            .with("gen_ai.usage.output_tokens", script.output_tokens);
        sim.record(call.under(&root));
    }
    for &[name, arguments, result] in &script.tools {
        let call = tool(name)
            .with("gen_ai.tool.call.arguments", arguments)
            .with("gen_ai.tool.call.result", result);
        sim.record(call.failing_if(result == "error").under(&root));
    }
    sim.wait(script.duration);
    sim.end(&root);
    let reasons = sim.finished.pop().unwrap().verdict.reasons;
    reasons
        .into_iter()
        .find(|reason| reason.cause == Cause::Suspicious)
        .map(|reason| reason.detail)
}

/// A sampler that has seen 100 runs like `usual` of 3 to 6 steps.
fn accustomed_to(usual: &[[&'static str; 3]]) -> Sim {
    let mut sim = Sim::new(Source::Processor, SETTINGS);
    for index in 0..100 {
        play(
            &mut sim,
            &Script {
                tools: usual.to_vec(),
                ..with_steps(3 + index % 4)
            },
        );
    }
    sim
}

#[track_caller]
fn assert_caught(change: impl FnOnce(&mut Script), words: &str) {
    let mut script = short();
    let mut sim = accustomed_to(&script.tools);
    assert_eq!(play(&mut sim, &script), None);
    change(&mut script);
    assert_eq!(play(&mut sim, &script).as_deref(), Some(words));
}

#[test]
fn steps_alone() {
    assert_caught(
        |run| *run = with_steps(30),
        "30 steps; this agent's p95 is 6",
    );
}

#[test]
fn a_repeated_call_alone() {
    assert_caught(
        |run| run.tools[1] = ["search", "1", "b"],
        "search called 2 times with the same arguments",
    );
}

#[test]
fn an_unchanged_result_alone_where_repeats_are_usual() {
    let mut tools = vec![["poll", "1", "waiting"], ["poll", "1", "done"]];
    let mut sim = accustomed_to(&tools);
    tools[1][2] = "waiting";
    assert_eq!(
        play(&mut sim, &Script { tools, ..short() }).as_deref(),
        Some("poll called 2 times with the same arguments and the same result")
    );
}

#[test]
fn a_cycle_alone_where_repeats_are_usual() {
    let [edit, test] = [["edit", "1", "a"], ["test", "1", "b"]];
    let [edit_again, test_again] = [["edit", "1", "c"], ["test", "1", "d"]];
    let mut sim = accustomed_to(&[edit, test, test_again, edit_again]);
    let tools = vec![edit, test, edit_again, test_again];
    assert_eq!(
        play(&mut sim, &Script { tools, ..short() }).as_deref(),
        Some("test called 2 times with the same arguments, in a cycle of edit and test")
    );
}

#[test]
fn a_recovered_tool_error_alone() {
    assert_caught(
        |run| run.tools[0][2] = "error",
        "search failed, and the run went on",
    );
}

#[test]
fn cost_alone() {
    assert_caught(
        |run| run.output_tokens = 8000,
        "cost $0.0300; this agent's p95 is $0.0063",
    );
}

#[test]
fn duration_alone() {
    assert_caught(
        |run| run.duration = 5 * MINUTE,
        "took 5m; this agent's p95 is 2.0s",
    );
}

#[test]
fn context_that_only_grows_alone() {
    assert_caught(
        |run| run.contexts = vec![100, 400, 5500],
        "the context only grew, to 55% of the model's window",
    );
}

#[test]
fn a_rare_tool_alone() {
    assert_caught(
        |run| run.tools[2][0] = "refund",
        "used refund, seen in 0 of this agent's last 101 runs",
    );
}

#[test]
fn a_rare_order_of_tools_alone() {
    assert_caught(
        |run| run.tools.reverse(),
        "search after read, seen in 0 of this agent's last 101 runs",
    );
}

#[test]
fn what_is_normal_for_one_agent_is_suspicious_in_another() {
    let mut sim = accustomed_to(&short().tools);
    let other = Script {
        agent: "b".into(),
        ..with_steps(12)
    };
    assert!((0..40).all(|_| play(&mut sim, &other).is_none()));
    assert!(play(&mut sim, &with_steps(12)).is_some());
}

#[test]
fn history_follows_drift_both_ways_within_the_budget() {
    let mut sim = accustomed_to(&short().tools);
    let kept: Vec<_> = (0..200)
        .map(|_| play(&mut sim, &with_steps(9)).is_some())
        .collect();
    assert!(kept[0] && !kept[40..].contains(&true));
    assert!(kept.iter().filter(|&&kept| kept).count() <= 20);
    (0..200).for_each(|_| drop(play(&mut sim, &short())));
    assert_eq!(
        play(&mut sim, &with_steps(9)).as_deref(),
        Some("9 steps; this agent's p95 is 3")
    );
}

#[test]
fn the_budget_holds_when_every_run_is_worse_than_the_last() {
    let mut sim = Sim::new(Source::Processor, "[keep]\nwarmup = 0");
    let mut script = Script {
        contexts: Vec::new(),
        tools: Vec::new(),
        duration: Duration::ZERO,
        ..short()
    };
    let mut kept = 0;
    for _ in 0..150 {
        script.contexts.push(0);
        kept += u32::from(play(&mut sim, &script).is_some());
    }
    assert!((5..=17).contains(&kept), "{kept}");
}

#[test]
fn agents_past_the_cap_on_names_share_one_warm_up() {
    let mut sim = Sim::new(Source::Processor, SETTINGS);
    (0..1000).for_each(|index| drop(sim.record(agent(&format!("agent {index}")))));
    assert_eq!(sim.sampler.counters.runs_kept[&Cause::Warmup], 128 + 20);
    let known = sim.record(agent("agent 0"));
    assert_eq!(sim.verdicts(&known), [[Cause::Warmup]]);
}
