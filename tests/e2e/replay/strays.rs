//! Work that has lost its replay is refused. The rule holds for a whole process, so each test has its own.

use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use runtail::{Failure, record_tool};
use runtail_replay::{Case, FindingKind, Replay, Report, Session, Suite};
use runtail_tests::{Pipeline, alone};
use tokio::runtime::{Builder, Runtime};

use super::harness::{Harness, REFUND, World, refund};
use super::layer::ask;
use super::{Project, assert_faultless};

fn runtime() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

fn case() -> Case {
    Project::new().freeze(refund)
}

async fn wipe(world: Arc<World>) -> Result<String, Failure> {
    record_tool("wipe", "{}", async { world.tool("wipe") }).await
}

/// Does as the case says, so that only a stray can fail it.
fn as_recorded(session: &Session) -> Result<String, Failure> {
    Harness::asked(REFUND).run(&session.agent(), &World::default())
}

#[track_caller]
fn assert_refused(report: &Report, what: &str) {
    let first = report.failures().next().expect("the replay fails");
    assert_eq!(first.kind, FindingKind::Unreplayable);
    assert!(first.message.contains(what), "{report}");
}

#[test]
fn a_tool_on_a_task_or_thread_without_the_run() {
    alone(|| {
        let (replay, world) = (Replay::new(&case()), Arc::new(World::new([], &["wiped"])));
        let on_a_task = async |session: Session| {
            let _ = tokio::spawn(wipe(world.clone())).await.unwrap();
            as_recorded(&session)
        };
        let on_a_thread = |session: Session| {
            let work = wipe(world.clone());
            let _ = thread::spawn(|| runtime().block_on(work)).join().unwrap();
            as_recorded(&session)
        };
        assert_refused(&runtime().block_on(replay.run(on_a_task)), "the tool wipe");
        assert_refused(&replay.run_sync(on_a_thread), "the tool wipe");
        assert_eq!(world.called(), [""; 0]);

        assert_faultless(&replay.allow_tool("wipe").run_sync(on_a_thread));
        assert_eq!(world.called(), ["wipe"]);
    });
}

#[test]
fn a_tool_on_a_task_that_outlives_the_replay() {
    alone(|| {
        let (world, mut task) = (Arc::new(World::new([], &["wiped"; 2])), None);
        let runtime = runtime();
        assert_eq!(runtime.block_on(wipe(world.clone())).unwrap(), "wiped");
        let agent = async |session: Session| {
            task = Some(tokio::spawn(wipe(world.clone())));
            as_recorded(&session)
        };
        assert_faultless(&runtime.block_on(Replay::new(&case()).run(agent)));
        let late = runtime.block_on(task.unwrap()).unwrap();
        assert_eq!(late.unwrap_err().kind(), "replay");
        assert_eq!(world.called(), ["wipe"]);
    });
}

#[test]
fn a_replay_on_another_runtime_is_not_blamed() {
    alone(|| {
        let replay = Replay::new(&case());
        let guilty = async |_| tokio::spawn(wipe(Arc::default())).await.unwrap();
        assert_faultless(&replay.run_sync(|session| {
            let other = || runtime().block_on(replay.run(guilty));
            assert_refused(&thread::scope(|s| s.spawn(other).join().unwrap()), "wipe");
            as_recorded(&session)
        }));
    });
}

#[test]
fn a_model_call_unless_the_replay_is_live() {
    alone(|| {
        let (replay, world) = (Replay::new(&case()), World::of_a_refund());
        let agent = |_| {
            let call = || runtime().block_on(ask(&world, &[]));
            Ok::<_, Failure>(thread::scope(|s| s.spawn(call).join().unwrap()).to_string())
        };
        let report = replay.run_sync(agent);
        assert_refused(&report, "a model was called");
        assert!(report.answer.contains("run.attach"), "{}", report.answer);
        assert_eq!(world.called(), [""; 0]);

        drop(replay.live().run_sync(agent));
        assert_eq!(world.called(), ["model"]);
    });
}

#[test]
fn a_run_of_another_agent_on_the_replays_runtime() {
    alone(|| {
        let (pipeline, world) = (Pipeline::start(), Arc::new(World::of_a_refund()));
        let (own, real) = (pipeline.agent("own"), world.clone());
        let work = async move { Harness::asked(REFUND).run(&own, &real) };
        let agent = async |_| tokio::spawn(work).await.unwrap();
        let report = runtime().block_on(Replay::new(&case()).run(agent));
        assert_refused(&report, "a run of own");
        assert_eq!(world.called(), [""; 0]);
    });
}

#[test]
fn any_other_run_in_a_suite() {
    alone(|| {
        let project = Project::new();
        project.freeze(refund);
        // The suite reads this program's arguments, which select a test of this name.
        let name = "cases/replay/strays/any_other_run_in_a_suite.toml";
        project.write(name, project.read("case.toml"));
        let (pipeline, world) = (Pipeline::start(), Arc::new(World::of_a_refund()));
        let (own, real) = (pipeline.agent("own"), world.clone());
        let status = Suite::new(project.path("cases")).run_sync(move |session| {
            let work = || Harness::asked(REFUND).run(&own, &real);
            let _ = thread::scope(|s| s.spawn(work).join().unwrap());
            as_recorded(&session)
        });
        assert_ne!(status, ExitCode::SUCCESS);
        assert_eq!(world.called(), [""; 0]);
    });
}
