//! Which of the model's replies are recorded, and what a replay reports.

use runtail::{Agent, Failure, Message, ToolCall, ToolDefinition, Toolset};
use runtail_replay::{FindingKind, OnMiss, Replay};

use super::harness::{Harness, REFUND, World, asks, refund, refund_replies, says};
use super::{Project, assert_faultless, fails_at};

#[test]
fn offline_it_calls_nothing_and_adds_up_to_the_recording() {
    let case = Project::new().freeze(refund);
    let report = Harness::asked(REFUND).replay(&Replay::new(&case));
    assert_faultless(&report);
    assert_eq!(report.answer, "I have refunded $20.");
    assert_eq!(report.totals, case.totals());
    assert_eq!((report.totals.steps, report.totals.tokens()), (3, 330));
}

#[test]
fn offline_only_the_first_request_that_differs_is_reported_with_a_diff() {
    let replay = Replay::new(&Project::new().freeze(refund));
    type Change = fn(&mut Harness);
    let changes: [(Change, u32, &str); 4] = [
        (
            |it| it.opening[0] = Message::system("You handle refunds."),
            1,
            "- You handle orders.\n+ You handle refunds.",
        ),
        (
            |it| it.model = "gpt-5".into(),
            1,
            "- model gpt-4o-mini\n+ model gpt-5",
        ),
        (
            |it| it.tools = Toolset::new([ToolDefinition::new("find")]),
            1,
            "- [tool refund]",
        ),
        (|it| it.window = 4, 3, "- [user]\n- Refund order 7."),
    ];
    for (change, step, diff) in changes {
        let mut harness = Harness::asked(REFUND);
        change(&mut harness);
        let report = harness.replay(&replay);
        let found = fails_at(&report, FindingKind::Differs, step);
        assert!(found.message.contains(diff), "{report}");
        assert_eq!(report.findings.len(), 1, "{report}");
    }
}

#[test]
fn live_it_calls_the_model_alone_whatever_the_prompt() {
    let case = Project::new().freeze(refund);
    let [find, refund, _] = refund_replies();
    let world = World::new([find, refund, says("Done.")], &[]);
    let report = Harness::asked("Give 7 back.").replay_in(&world, &Replay::new(&case).live());
    report.assert_passed();
    assert_eq!(world.called(), ["model"; 3]);
    assert_eq!((&*report.answer, report.is_as_recorded), ("Done.", false));
    assert_eq!(report.totals.cost_usd, case.totals().cost_usd);
}

#[test]
fn a_change_that_never_reaches_the_real_model_does_not_pass() {
    let replay = Replay::new(&Project::new().freeze(refund)).live_from(4);
    let report = Harness::asked("Give 7 back.").replay(&replay);
    fails_at(&report, FindingKind::Differs, 1);
    let report = Harness::asked(REFUND).replay(&replay);
    report.assert_passed();
    assert_eq!(report.findings[0].kind, FindingKind::NeverLive);
}

#[test]
fn each_repeat_with_no_recording_has_its_own_number() {
    let replay = Replay::new(&Project::new().freeze(refund)).live();
    let [find, ..] = refund_replies();
    let world = World::new([find.clone(), find.clone(), find, says("Done.")], &[]);
    let report = Harness::asked(REFUND).replay_in(&world, &replay.on_miss(OnMiss::ToolError));
    let said = report.to_string();
    assert!(said.contains("step 3: this is call 3 of find"), "{said}");
}

#[test]
fn live_from_a_step_it_calls_the_model_from_there() {
    let replay = Replay::new(&Project::new().freeze(refund)).live_from(2);
    let world = World::new([says("It is only late.")], &[]);
    let report = Harness::asked(REFUND).replay_in(&world, &replay);
    assert_eq!(world.called(), ["model"]);
    assert_eq!(
        report.to_string(),
        "must_call: refund was not called\nnote: left unused: refund (step 2)\n"
    );
}

#[test]
fn a_model_that_goes_on_is_stopped() {
    let replay = Replay::new(&Project::new().freeze(refund)).live();
    let replay = replay.on_miss(runtail_replay::OnMiss::ToolError);
    for (replay, limit) in [(replay.clone(), 20), (replay.max_steps(3), 3)] {
        let world = World::new(vec![asks(&[("find", "{}")]); 30], &[]);
        let report = Harness::asked(REFUND).replay_in(&world, &replay);
        fails_at(&report, FindingKind::StepLimit, limit + 1);
        assert_eq!(world.called(), vec!["model"; limit as usize]);
    }
}

#[test]
fn errors_and_user_turns_come_back_as_recorded() {
    let mut harness = Harness::asked(REFUND);
    harness.converses = true;
    let world = World::new([says("Sure?"), asks(&[("refund", "{}")])], &[]);
    world.turns.lock().push_back(Message::user("Yes."));
    let errors = [("declined", "no funds"), ("overloaded", "busy")];
    let [declined, overloaded] = errors.map(|(kind, message)| Failure::new(kind, message));
    world.results.lock().push_back(Err(declined));
    world.replies.lock().push_back(Err(overloaded));
    let case = Project::new().freeze(|agent| harness.run(agent, &world));

    let report = harness.replay(&Replay::new(&case));
    assert_eq!(
        report.to_string(),
        "note: the agent returned an error: busy\nends: expected completed, got error\n"
    );
    assert!(report.is_as_recorded && report.totals.tool_errors == 1);
}

#[test]
fn a_panic_or_a_run_that_never_starts_fails() {
    let replay = Replay::new(&Project::new().freeze(refund));
    let first = |report: runtail_replay::Report| report.failures().next().unwrap().kind;
    let panics = replay.run_sync(|_| -> Result<(), Failure> { panic!("a bug") });
    assert_eq!(first(panics), FindingKind::Panic);
    let idle = replay.run_sync(|_| Ok::<_, Failure>(()));
    assert_eq!(first(idle), FindingKind::Unreplayable);
}

/// Has a subagent for each task, in this order, and one more inside a tool.
fn delegate(agent: &Agent, tasks: [&str; 2], real: &World) -> Result<(), Failure> {
    let ask = |agent: &Agent, task: &str| {
        agent.run_sync(|run| {
            let context = [Message::user(task)];
            let chat = run.chat("openai", "gpt-4o-mini").messages(&context);
            Ok::<_, Failure>(chat.call_sync(|| real.reply())?.text().into_owned())
        })
    };
    agent.run_sync(|run| {
        for task in tasks {
            let helper = run.subagent("helper");
            let answer = std::thread::scope(|s| s.spawn(|| ask(&helper, task)).join().unwrap());
            assert_eq!(answer?, task.to_uppercase());
        }
        let call = ToolCall::new("review", "{}");
        let review = || ask(&run.subagent("reviewer"), tasks[0]);
        run.tool(&call).call_sync(review).map(drop)
    })
}

#[test]
fn subagents_are_replayed_in_any_order_and_on_any_thread() {
    let world = World::new(["A", "B", "Fine."].map(says), &[]);
    let case = Project::new().freeze(|agent| delegate(agent, ["a", "b"], &world));
    let (replay, world) = (Replay::new(&case), World::default());
    let play = |replay: &Replay| replay.run_sync(|it| delegate(&it.agent(), ["b", "a"], &world));
    let report = play(&replay);
    assert_faultless(&report);
    assert_eq!(report.totals.steps, 3);

    // Once its tool is allowed, the reviewer's own request is compared.
    let report = play(&replay.allow_tool("review"));
    let found = fails_at(&report, FindingKind::Differs, 1);
    assert_eq!(found.subagent.as_deref(), Some("reviewer"));
    assert_eq!(world.called(), [""; 0]);
}
