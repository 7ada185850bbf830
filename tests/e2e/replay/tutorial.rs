//! The tutorial in docs/replay.md, and the test program that a folder of cases makes.

use std::path::PathBuf;
use std::sync::LazyLock;

use runtail_tests::example_binary;

use super::{Project, Ran};

const CASE: &str = "tests/cases/lost_parcel.toml";
const COMMITTED: &str = include_str!("../../../examples/tests/cases/lost_parcel.toml");
const BUG: (&str, &str) = ("PARCELS_BUG", "1");
const ACCEPT: (&str, &str) = ("RUNTAIL_REPLAY_ACCEPT", "1");

/// `cargo test --test cases -- ARGUMENTS`
fn test(project: &Project, arguments: &str, variables: &[(&str, &str)]) -> Ran {
    static CASES: LazyLock<PathBuf> = LazyLock::new(|| example_binary("--test", "cases"));
    let mut command = project.command(&CASES, arguments);
    Ran::of(command.envs(variables.iter().copied()))
}

fn with_the_case() -> Project {
    let project = Project::new();
    project.write(CASE, COMMITTED);
    project
}

#[test]
fn from_a_loop_in_production_to_a_passing_test() {
    let project = Project::new();
    let mut parcels = project.command(&example_binary("--bin", "parcels"), "parcels.jsonl");
    Ran::of(parcels.envs([BUG])).exits(0).says("P-1013");

    let kept = project.runtail("runs parcels.jsonl --json").rows();
    assert_eq!(kept.len(), 1);
    assert_eq!(kept[0]["looping_tool"], "track");

    let freeze = project.runtail(&format!("freeze parcels.jsonl --failed --out {CASE}"));
    freeze.exits(0);
    let from_expect = |text: &str| text[text.find("\n[expect]").unwrap()..].to_owned();
    assert_eq!(from_expect(&project.read(CASE)), from_expect(COMMITTED));

    test(&project, "", &[BUG])
        .exits(101)
        .says("ends: expected completed, got step_cap")
        .says("max_repeats: expected at most 1, got 5")
        .says("cargo test --test cases -- --exact lost_parcel");
    test(&project, "", &[]).exits(0).says("1 passed");

    test(&project, "", &[ACCEPT]).exits(0).says("accepted");
    project.runtail("replay tests/cases").exits(0);
    assert_eq!(test(&project, "", &[]).exits(0).err, "");
    test(&project, "", &[BUG]).exits(101);
}

#[test]
fn each_case_is_a_test_of_its_own_name() {
    let project = Project::new();
    test(&project, "", &[]).exits(1).says("tests/cases");
    project.write(CASE, COMMITTED);
    project.write("tests/cases/old/broken.toml", "version = ");
    project.write("tests/cases/README.md", "Not a case.");
    let list = test(&project, "--list", &[]).exits(0).out;
    assert_eq!(list, "lost_parcel: test\nold::broken: test\n");
    let all = test(&project, "", &[]).exits(101);
    all.says("1 passed; 1 failed").says("broken.toml: line 1");
    test(&project, "--exact lost_parcel", &[]).exits(0);
}

#[test]
fn accepting_is_explicit_keeps_edits_and_is_refused_in_ci() {
    let project = with_the_case();
    project.edit(CASE, "You help customers", "You once helped customers");
    project.edit(CASE, "max_repeats = 1", "max_repeats = 1 # why");
    let edited = project.read(CASE);
    test(&project, "", &[])
        .exits(101)
        .says("step 1: the request differs")
        .says("RUNTAIL_REPLAY_ACCEPT=1 cargo test --test cases -- --exact lost_parcel");
    let in_ci = test(&project, "", &[ACCEPT, ("CI", "true")]);
    in_ci.exits(1).says("refused where CI is set");
    test(&project, "", &[ACCEPT, BUG]).exits(101);
    assert_eq!(project.read(CASE), edited);

    test(&project, "", &[ACCEPT]).exits(0);
    let accepted = project.read(CASE);
    assert!(accepted.contains("You help customers") && accepted.contains("# why"));
    assert_eq!(test(&project, "", &[ACCEPT]).exits(0).err, "");
    assert_eq!(project.read(CASE), accepted);
}

#[test]
fn what_is_accepted_is_scrubbed() {
    let project = with_the_case();
    project.edit(CASE, "Write to me", "Call +1 415 555 0132 or write to me");
    test(&project, "", &[ACCEPT]).exits(0);
    let expected = "Call [phone:000000000002] or write to me at [email:000000000001].";
    assert!(project.read(CASE).contains(expected));
}

#[test]
fn variables_turn_on_the_real_model_and_traces() {
    let project = with_the_case();
    project.edit(CASE, "output_tokens = 18", "output_tokens = 1000");
    project.edit(CASE, "max_repeats = 1", "max_tokens = 1000");
    let offline = test(&project, "", &[]).exits(101);
    offline.says("RUNTAIL_REPLAY_LIVE=1 cargo test");
    let traces = ("RUNTAIL_REPLAY_TRACES", "replays.jsonl");
    test(&project, "", &[("RUNTAIL_REPLAY_LIVE", "1"), traces]).exits(0);
    let runs = project.runtail("runs replays.jsonl --json").rows();
    assert_eq!(runs[0]["output_tokens"], 36);
    let bad = test(&project, "", &[("RUNTAIL_REPLAY_LIVE", "yes")]);
    bad.exits(1).says("number of the first live step");
}
