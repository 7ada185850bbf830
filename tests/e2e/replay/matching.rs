//! Which recording a tool call gets.

use runtail::{Failure, Message, Part, Reply, Role, ToolCall};
use runtail_replay::{Case, FindingKind, OnMiss, Replay, Report};

use super::harness::{Harness, REFUND, World, asks, refund, says};
use super::{FULL, Project, REDACTED, assert_faultless, case, fails_at};

/// A run with no model, whose calls are these names, arguments and results.
fn recording(calls: &[(&str, &str, &str)]) -> Case {
    let tables = calls.iter().map(|(name, arguments, result)| {
        format!(
            "[[run.call]]\nname = '{name}'\nid = 'a'\narguments = '{arguments}'\nresult = '{result}'\n"
        )
    });
    case(&format!(
        "version = 1\n[[run]]\n{}",
        String::from_iter(tables)
    ))
}

/// Makes these calls, and gives the result or the error of each.
fn call(replay: &Replay, calls: &[(&str, &str)]) -> (Vec<String>, Report) {
    let (mut results, world) = (Vec::new(), World::default());
    let report = replay.run_sync(|session| {
        session.agent().run_sync(|run| {
            for &(name, arguments) in calls {
                let call = ToolCall::new(name, arguments).with_id("b");
                let result = run.tool(&call).call_sync(|| world.tool(name));
                results.push(result.unwrap_or_else(|failure| failure.to_string()));
            }
            Ok::<_, Failure>(())
        })
    });
    assert_eq!(world.called(), [""; 0]);
    (results, report)
}

#[test]
fn calls_match_by_name_json_value_and_occurrence_in_any_order() {
    let case = recording(&[
        ("poll", r#"{"a":1,"b":[2]}"#, "first"),
        ("poll", r#"{"a":2,"b":[2]}"#, "other"),
        ("poll", r#"{"a":1,"b":[2]}"#, "second"),
        ("list", "", "none"),
        ("shell", "ls -l", "text"),
    ]);
    let (results, report) = call(
        &Replay::new(&case),
        &[
            ("shell", "ls -l"),
            ("list", "{ }"),
            ("poll", r#"{ "b": [2.0], "a": 1 }"#),
            ("poll", r#"{"a":1,"b":[2]}"#),
            ("poll", r#"{"b":[2],"a":2}"#),
        ],
    );
    assert_eq!(results, ["text", "none", "first", "second", "other"]);
    assert_faultless(&report);
}

#[test]
fn a_call_with_no_recording_stops_the_replay_and_shows_the_nearest() {
    let replay = Replay::new(&recording(&[
        ("cancel", r#"{"city":"Oslo","days":4}"#, ""),
        ("book", r#"{"city":"Rome","days":2}"#, ""),
        ("book", r#"{"city":"Oslo","days":3}"#, ""),
    ]));
    let rome = ("book", r#"{"city":"Rome","days":2}"#);
    let (results, report) = call(&replay, &[("book", r#"{"city":"Oslo","days":4}"#), rome]);
    assert_eq!(results[1], "the replay has been stopped");
    assert_eq!(
        report.to_string(),
        r#"this call of book has no recording; the nearest is
    book {
      "city": "Oslo",
  -   "days": 3
  +   "days": 4
    }
"#
    );
    let (_, report) = call(&replay, &[rome, rome]);
    assert_eq!(
        report.to_string(),
        "this is call 2 of book with these arguments, and the recording has 1\n"
    );
}

#[test]
fn by_choice_a_miss_is_a_tool_error_and_what_is_left_is_reported() {
    let case = recording(&[("find", "1", "one"), ("refund", "1", "done")]);
    let replay = Replay::new(&case).on_miss(OnMiss::ToolError);
    let (results, report) = call(&replay, &[("find", "2"), ("find", "1")]);
    assert_eq!(results, ["find has no result for these arguments", "one"]);
    report.assert_passed();
    let kinds = Vec::from_iter(report.findings.iter().map(|found| found.kind));
    assert_eq!(kinds, [FindingKind::NoRecording, FindingKind::Unused]);
    assert!(report.to_string().contains("left unused: refund"));
}

#[test]
fn a_placeholder_matches_any_value_but_one_throughout() {
    let to = r#"{"to":"[email:000000000001]"}"#;
    let replay = Replay::new(&recording(&[
        ("check", to, "[email:000000000001] is known"),
        ("mail", to, "sent"),
    ]));
    let [ada, bob] = [r#"{"to":"ada@example.com"}"#, r#"{"to":"bob@example.com"}"#];
    for (value, known) in [(ada, "ada@example.com"), (bob, "bob@example.com")] {
        let (results, report) = call(&replay, &[("check", value), ("mail", value)]);
        assert_eq!(results[0], format!("{known} is known"));
        assert_faultless(&report);
    }
    let (_, report) = call(&replay, &[("check", ada), ("mail", bob)]);
    assert!(!report.passed());
    assert!(!report.to_string().contains("example.com"), "{report}");
}

#[test]
fn a_case_with_placeholders_replays_with_any_value_and_no_key() {
    let task = |address: &str| Harness::asked(&format!("Write to {address} today."));
    let only_messages = "[content]\nmessages = 'redacted'\ntools = 'full'";
    for settings in [FULL, REDACTED, only_messages] {
        let mail = asks(&[("mail", r#"{"to":"ada@example.com"}"#)]);
        let replies = [mail, says("I wrote to ada@example.com.")];
        let world = World::new(replies, &["sent to ada@example.com"]);
        let project = Project::new();
        let recorded = project.record(settings, |agent| task("ada@example.com").run(agent, &world));
        recorded.unwrap();
        let replay = Replay::new(&project.freeze_recorded());
        for address in ["[email:000000000001]", "ada@example.com", "bob@example.org"] {
            let mut harness = task(address);
            let report = harness.replay(&replay);
            assert_faultless(&report);
            assert_eq!(report.answer, format!("I wrote to {address}."));

            harness.changed_call = Some((1, r#"{"to":"eve@example.com"}"#.into()));
            fails_at(&harness.replay(&replay), FindingKind::NoRecording, 1);
        }
    }
}

#[tokio::test]
async fn parallel_calls_and_their_results_may_come_in_any_order() {
    async fn fan_out(agent: runtail::Agent, reversed: bool) -> Result<(), Failure> {
        let calls = ["1", "2", "3"].map(|n| Part::ToolCall(ToolCall::new("find", n).with_id(n)));
        let world = World::new(
            [Reply::new(Message::new(Role::Assistant, calls.into()))],
            &[],
        );
        let task = async |run: runtail::Run| {
            let mut history = vec![Message::user("Find all three.")];
            let chat = run.chat("openai", "gpt-4o-mini").messages(&history);
            let reply = chat.call(async || world.reply()).await?;
            let mut calls = Vec::from_iter(reply.tool_calls().cloned());
            history.push(reply.message);
            if reversed {
                calls.reverse();
            }
            for call in calls {
                let run = run.clone();
                let task = tokio::spawn(async move {
                    let find = async || Ok::<_, Failure>(format!("{} {reversed}", call.arguments));
                    Message::tool_result(&call, run.tool(&call).call(find).await.unwrap())
                });
                history.push(task.await.unwrap());
            }
            let chat = run.chat("openai", "gpt-4o-mini").messages(&history);
            chat.call(async || Ok::<_, Failure>(says("Found."))).await
        };
        agent.run(task).await.map(drop)
    }
    let record = |agent: &runtail::Agent| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(fan_out(agent.clone(), false)).unwrap();
    };
    let case = std::thread::spawn(move || Project::new().freeze(record));
    let replay = Replay::new(&case.join().unwrap());
    assert_faultless(&replay.run(async |it| fan_out(it.agent(), true).await).await);
}

#[test]
fn arguments_that_the_harness_changes_are_matched_as_changed() {
    let mut harness = Harness::asked(REFUND);
    harness.changed_call = Some((2, r#"{"order":7,"usd":10}"#.into()));
    let capped = Project::new().freeze(|agent| harness.run(agent, &World::of_a_refund()));
    assert_faultless(&harness.replay(&Replay::new(&capped)));

    let plain = Replay::new(&Project::new().freeze(refund));
    fails_at(&harness.replay(&plain), FindingKind::NoRecording, 2);
    let report = Harness::asked(REFUND).replay(&Replay::new(&capped));
    fails_at(&report, FindingKind::NoRecording, 2);
}
