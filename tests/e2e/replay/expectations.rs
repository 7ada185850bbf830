//! The `[expect]` table, as it is edited and as it is proposed.

use runtail::{Failure, FinishReason, Reply, Run};
use runtail_replay::{Replay, Report};

use super::harness::{Harness, REFUND, World, asks, refund, refund_replies, says};
use super::{Project, expecting};

fn failed_keys(report: &Report) -> Vec<&str> {
    let keys = report.failures().map(|it| it.message.split(':').next());
    keys.flatten().collect()
}

#[test]
fn each_key_passes_at_its_limit_and_fails_past_it() {
    let project = Project::new();
    let [find, refund, answer] = refund_replies();
    let world = World::new([find.clone(), find, refund, answer], &["late", "ok"]);
    let busy = Err(Failure::new("busy", "later"));
    world.results.lock().push_front(busy);
    let harness = Harness::asked(REFUND);
    project.freeze(|agent| harness.run(agent, &world));
    let text = project.read("case.toml");
    for (key, met, unmet) in [
        ("ends", "'completed'", "'step_cap'"),
        ("max_steps", "4", "3"),
        ("max_tokens", "440", "439"),
        ("max_cost_usd", "0.000084", "0.000083"),
        ("max_cost_usd", "1", "0"),
        ("max_repeats", "1", "0"),
        ("max_tool_errors", "1", "0"),
        ("must_call", "['refund', 'find']", "['find', 'mail']"),
        ("must_not_call", "['mail']", "['refund']"),
        ("order", "['find', 'find', 'refund']", "['refund', 'find']"),
        ("answer_contains", "['REFUNDED', '$20']", "['$30']"),
        ("answer_lacks", "['sorry']", "['refunded']"),
        ("must_differ", "false", "true"),
    ] {
        let judge = |value| {
            let case = expecting(&text, &format!("{key} = {value}"));
            harness.replay(&Replay::new(&case))
        };
        judge(met).assert_passed();
        assert_eq!(failed_keys(&judge(unmet)), [key]);
    }
}

#[test]
fn what_is_unknown_or_unsaid_does_not_pass_by_default() {
    let project = Project::new();
    project.freeze(refund);
    let live = |expect, model: &str, replies: Vec<Reply>| {
        let mut harness = Harness::asked(REFUND);
        harness.model = model.into();
        let replay = Replay::new(&expecting(&project.read("case.toml"), expect)).live();
        harness.replay_in(&World::new(replies, &[]), &replay)
    };
    let unpriced = live("max_cost_usd = 9", "home-made", vec![says("No.")]);
    assert_eq!(failed_keys(&unpriced), ["max_cost_usd"]);
    let broken = live("must_not_call = ['refund']", "gpt-4o", vec![]);
    assert_eq!(failed_keys(&broken), ["ends"]);
}

#[test]
fn a_bad_run_fails_what_is_proposed_and_a_fix_passes() {
    let find = || asks(&[("find", r#"{"order":7}"#)]);
    let cut = says("I have").with_finish_reason(FinishReason::Length, "length");
    let many = (0..30).map(|n| asks(&[("find", &format!(r#"{{"order":{n}}}"#))]));
    type Mark = fn(&Run);
    let runs: [(Vec<Reply>, Mark, &str); 6] = [
        (vec![find()], |_| {}, "ends"),
        (many.collect(), |_| {}, "ends"),
        (
            vec![find(), find(), find(), says("No.")],
            |_| {},
            "max_repeats",
        ),
        (vec![find(), cut], |_| {}, "last_reply_whole"),
        (
            vec![find(), says("No.")],
            |run| run.set_resolved(false),
            "must_differ",
        ),
        (
            vec![find(), says("No.")],
            |run| run.flag("complaint"),
            "must_differ",
        ),
    ];
    for (replies, mark, key) in runs {
        let mut harness = Harness::asked(REFUND);
        harness.at_start = mark;
        let world = World::new(replies, &["late"; 30]);
        let replay = Replay::new(&Project::new().freeze(|agent| harness.run(agent, &world)));
        assert_eq!(failed_keys(&harness.replay(&replay)), [key]);

        let fixed = World::new([find(), says("It is late.")], &[]);
        harness.replay_in(&fixed, &replay.live()).assert_passed();
    }
}

#[test]
fn a_good_run_must_go_on_using_its_recording() {
    let replay = Replay::new(&Project::new().freeze(refund));
    let report = replay.run_sync(|it| it.agent().run_sync(|_| Ok::<_, Failure>(())));
    assert_eq!(failed_keys(&report), ["must_call", "must_call", "uses_all"]);
}
