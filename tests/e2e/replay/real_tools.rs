//! A real tool never runs unless the test allows it by name.

use runtail::{Failure, ToolCall, record_tool};
use runtail_replay::{FindingKind, OnMiss, Replay};
use runtail_tests::Pipeline;

use super::harness::{Harness, REFUND, World, asks, refund, says};
use super::{Project, assert_faultless, fails_at};

fn replay() -> Replay {
    Replay::new(&Project::new().freeze(refund))
}

fn find() -> ToolCall {
    ToolCall::new("find", r#"{"order":7}"#)
}

#[test]
fn not_when_a_live_model_asks_for_something_new() {
    let replay = replay().live().allow_tool("find");
    for choice in [OnMiss::Fail, OnMiss::ToolError] {
        let calls = [("refund", r#"{"usd":999}"#), ("wipe", "{}"), ("Find", "{}")];
        let world = World::new([asks(&calls), says("Done.")], &[]);
        let report = Harness::asked(REFUND).replay_in(&world, &replay.clone().on_miss(choice));
        assert_eq!(report.findings[0].kind, FindingKind::NoRecording);
        assert!(world.called().iter().all(|name| name == "model"));
    }
}

#[test]
fn an_allowed_one_does_and_its_result_is_compared() {
    let replay = replay().allow_tool("find");
    let world = World::new([], &["order 7 is late", "order 7 is lost"]);
    assert_faultless(&Harness::asked(REFUND).replay_in(&world, &replay));
    let report = Harness::asked(REFUND).replay_in(&world, &replay);
    fails_at(&report, FindingKind::Differs, 2);
    assert_eq!(world.called(), ["find"; 2]);
}

#[test]
fn not_under_a_guard() {
    let world = World::default();
    let report = replay().run_sync(|session| {
        session.agent().run_sync(|run| {
            let guard = run.tool(&find()).start();
            guard.finish(&world.tool("find")?);
            Ok::<_, Failure>(())
        })
    });
    assert_eq!(world.called(), [""; 0]);
    let first = report.failures().next().unwrap();
    assert!(first.message.contains(r#"allow_tool("find")"#), "{report}");
}

#[test]
fn not_from_an_agent_that_the_session_did_not_make() {
    let (pipeline, world) = (Pipeline::start(), World::default());
    let (own, harness) = (pipeline.agent("support"), Harness::asked(REFUND));
    assert_faultless(&replay().run_sync(|_| harness.run(&own, &world)));
    assert_faultless(&replay().run_sync(|session| {
        let own = session.intercept(&own);
        std::thread::scope(|s| s.spawn(|| harness.run(&own, &world)).join().unwrap())
    }));
    assert_eq!(world.called(), [""; 0]);
}

#[tokio::test]
async fn not_from_a_framework_nor_after_the_replay_has_ended() {
    let (world, mut kept) = (World::default(), None);
    let agent = async |session: runtail_replay::Session| {
        let run = kept.insert(session.agent().start());
        let real = async { world.tool("find") };
        run.attach(record_tool("find", find().arguments, real))
            .await
    };
    assert_eq!(replay().run(agent).await.answer, "order 7 is late");

    let call = ToolCall::new("refund", r#"{"order":7,"usd":20}"#);
    let late = kept.unwrap().tool(&call).call_sync(|| world.tool("refund"));
    assert_eq!(late.unwrap_err().kind(), "replay");
    assert_eq!(world.called(), [""; 0]);
}

#[test]
fn an_agent_that_retries_for_ever_is_stopped() {
    let world = World::default();
    let report = replay().run_sync(|session| {
        session.agent().run_sync(|run| {
            let call = ToolCall::new("wipe", "{}");
            while run.tool(&call).call_sync(|| world.tool("wipe")).is_err() {}
            Ok::<_, Failure>(())
        })
    });
    assert!(!report.passed() && world.called().is_empty());
}
