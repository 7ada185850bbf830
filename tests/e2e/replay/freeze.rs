//! `runtail freeze`

use runtail::{Agent, Failure, Message, Run, ToolCall};
use runtail_replay::{Case, Replay};

use super::harness::{Harness, REFUND, World, asks, refund, says};
use super::{FULL, Project, assert_faultless};

#[test]
fn it_takes_one_run_or_all_that_pass_the_filters() {
    let project = Project::new();
    let marks: [fn(&Run); 4] = [
        |_| {},
        |run| run.tag("beta"),
        |run| run.tag("beta"),
        |run| run.flag("complaint"),
    ];
    project.record(FULL, |agent| {
        for at_start in marks {
            let mut harness = Harness::asked(REFUND);
            harness.at_start = at_start;
            harness.run(agent, &World::of_a_refund()).unwrap();
        }
    });
    let freeze = |options: &str| project.runtail(&format!("freeze traces.jsonl {options}"));
    for (options, count) in [("a", 4), ("b --tag beta", 2), ("c --reason flagged", 1)] {
        let paths = freeze(&format!("--out {options}")).exits(0).out;
        assert_eq!(paths.lines().count(), count);
        let found = Case::find(project.path(&options[..1])).unwrap();
        assert_eq!(found.len(), count);
    }
    let flagged = Case::load(&Case::find(project.path("c")).unwrap()[0]).unwrap();
    let id = flagged.trace_id().unwrap();
    freeze(&format!("--trace {} --out one.toml", &id[..8])).exits(0);
    assert_eq!(project.read("one.toml"), project.read(flagged.path()));

    freeze("--out two.toml").exits(2).says("several runs match");
    let none = freeze("--tag none --out d").exits(2);
    none.says("no run that passes the filters");
    assert!(!project.path("two.toml").exists() && !project.path("d").exists());
}

#[test]
fn it_replaces_an_edited_case_only_by_force_and_an_input_never() {
    let project = Project::new();
    project.freeze(refund);
    let (frozen, traces) = (project.read("case.toml"), project.read("traces.jsonl"));
    let freeze = |options: &str| project.runtail(&format!("freeze traces.jsonl --out {options}"));
    freeze("case.toml").exits(0);
    project.edit("case.toml", "max_steps = 5", "max_steps = 3");
    freeze("case.toml").exits(2).says("--force");
    assert!(project.read("case.toml").contains("max_steps = 3"));
    freeze("case.toml --force").exits(0);
    assert_eq!(project.read("case.toml"), frozen);
    freeze("traces.jsonl --force").exits(2);
    assert_eq!(project.read("traces.jsonl"), traces);
}

#[test]
fn a_run_without_content_is_refused_with_the_setting_to_turn_on() {
    fn failed_tool(agent: &Agent) {
        let work = |run: Run| {
            let call = ToolCall::new("find", "7");
            run.tool(&call).call_sync(|| World::default().tool("find"))
        };
        agent.run_sync(work).unwrap_err();
    }
    for (settings, work, setting) in [
        ("", refund as fn(&Agent), "content.messages"),
        ("content.tools = 'full'", refund, "content.messages"),
        ("content.messages = 'full'", refund, "content.tools"),
        ("", failed_tool, "content.tools"),
        (&format!("{FULL}\nruns = 'bad'"), refund, "content.runs"),
    ] {
        let project = Project::new();
        project.record(settings, work);
        let freeze = project.runtail("freeze traces.jsonl --out case.toml");
        freeze.exits(2).says("RUNTAIL_CONTENT").says(setting);
        assert!(!project.path("case.toml").exists());
    }
}

#[test]
fn secrets_are_scrubbed_from_every_part_unless_that_is_turned_off() {
    let key = format!("sk-proj-{}", "Ab3dEf6hIj9kLm2nOp5q".repeat(2));
    let secrets = [
        &key,
        "ada@example.com",
        "4111 1111 1111 1111",
        "CUST-123456",
    ];
    let all = secrets.join(" and ");
    let mut harness = Harness::asked(&all);
    (harness.opening[0], harness.converses) = (Message::system(&all), true);
    harness.at_start = |run| run.tag("ada@example.com");
    let call = asks(&[("find", &format!(r#"{{"q":"{all}"}}"#))]);
    let world = World::new([call.clone(), call, says(&all)], &[&all]);
    let error = Failure::new("refused", &all);
    world.results.lock().push_back(Err(error.clone()));
    world.replies.lock().push_back(Err(error));
    world.turns.lock().push_back(Message::user(&all));
    let project = Project::new();
    let recorded = project.record(FULL, |agent| harness.run(agent, &world));
    recorded.unwrap_err();

    project.write("runtail.toml", r"content.redact = ['CUST-\d{6}']");
    let freeze = "freeze traces.jsonl --config runtail.toml --out";
    project.runtail(&format!("{freeze} clean.toml")).exits(0);
    let raw = project.runtail(&format!("{freeze} raw.toml --no-scrub"));
    assert!(raw.exits(0).err.contains("not scrubbed"));
    for secret in secrets {
        assert!(!project.read("clean.toml").contains(secret), "{secret}");
        assert!(project.read("raw.toml").contains(secret), "{secret}");
    }
    let case = Case::load(project.path("clean.toml")).unwrap();
    let report = harness.replay(&Replay::new(&case));
    assert!(report.is_as_recorded && report.findings.iter().all(|it| it.step.is_none()));
}

#[test]
fn a_case_is_the_same_from_any_convention_or_a_store_and_has_each_message_once() {
    let recording_with = |settings: &str, options: &str| {
        let project = Project::new();
        let settings = settings.replace("STORE", project.path("store").to_str().unwrap());
        project.record(&settings, refund);
        let freeze = format!("freeze traces.jsonl --out case.toml {options}");
        project.runtail(&freeze).exits(0);
        let case = Case::load(project.path("case.toml")).unwrap();
        assert_faultless(&Harness::asked(REFUND).replay(&Replay::new(&case)));
        let text = project.read("case.toml");
        text[text.find("\n[expect]").unwrap()..].to_owned()
    };
    let plain = recording_with(FULL, "");
    for text in [REFUND, "order 7 is late", r#""usd":20"#] {
        assert_eq!(plain.matches(text).count(), 1, "{plain}");
    }
    let stored = format!("{FULL}\nstore = {{ dir = 'STORE', retention = '1d' }}");
    assert_eq!(recording_with(&stored, "--store store"), plain);
    let other = format!("mapping = 'openinference'\n{FULL}");
    assert_eq!(recording_with(&other, ""), plain);
}
