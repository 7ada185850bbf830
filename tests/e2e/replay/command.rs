//! `runtail replay`

use runtail::Message;
use runtail_tests::{Answer, ModelServer, runtail_binary};
use serde_json::{Value, json};

use super::harness::{GOODBYE, Harness, REFUND, World, asks, refund, refund_replies, says};
use super::{Project, Ran};

fn frozen() -> Project {
    let project = Project::new();
    project.freeze(refund);
    project
}

fn live(server: &ModelServer, options: &str) -> String {
    format!(
        "replay case.toml --base-url {} {options}",
        server.url("/v1")
    )
}

fn bodies(server: &ModelServer) -> Vec<Value> {
    let requests = server.requests().into_iter();
    Vec::from_iter(requests.map(|request| serde_json::from_slice(request.body()).unwrap()))
}

#[test]
fn with_no_url_a_case_is_judged_by_its_own_recording() {
    let project = frozen();
    let ran = project.runtail("replay case.toml").exits(0);
    assert_eq!(
        ran.out,
        "\
CASE       RESULT  ENDED (WAS)            STEPS (WAS)  TOKENS (WAS)           COST (WAS)
case.toml  pass    completed (completed)        3 (3)     330 (330)  $0.00006 ($0.00006)

1 of 1 case passed
"
    );
    assert_eq!(ran.err, "");
    assert!(!project.path("journal").exists());

    project.edit("case.toml", "max_steps = 5", "max_steps = 2");
    let ran = project.runtail("replay case.toml").exits(1);
    ran.says("FAIL")
        .says("max_steps: expected at most 2, got 3");
    project
        .runtail("replay gone.toml")
        .exits(2)
        .says("gone.toml");
    project.runtail("replay case.toml --model m").exits(2);
}

#[test]
fn it_runs_the_loop_with_the_recorded_tools_and_user() {
    let mut harness = Harness::asked(REFUND);
    harness.converses = true;
    let [find, refund, answer] = refund_replies();
    let replies = [find, says("Sure?"), refund, answer];
    let world = World::new(replies.clone(), &["late", "refunded"]);
    let turns = ["Yes.", GOODBYE].map(Message::user);
    world.turns.lock().extend(turns);
    let project = Project::new();
    project.freeze(|agent| harness.run(agent, &world));
    project.write("prompt.txt", "\u{feff}Be brief.\r\nBe kind.\r\n");

    let server = ModelServer::start(replies.map(|reply| reply.with_model("gpt-4o")));
    let line = live(&server, "--model gpt-4o --system prompt.txt --json");
    let rows = project.runtail(&line).exits(0).rows();
    let (original, replay) = (&rows[0]["original"], &rows[0]["replays"][0]);
    for (field, value) in [("model_calls", 4), ("input_tokens", 400)] {
        assert_eq!([&original[field], &replay[field]], [value; 2]);
    }
    assert_eq!(original["cost_usd"], 0.000084);
    assert_eq!(replay["cost_usd"], 0.0014);

    assert_eq!(server.requests()[0].uri().path(), "/v1/chat/completions");
    let last = bodies(&server).pop().unwrap();
    assert_eq!(last["model"], "gpt-4o");
    assert_eq!(last["tools"][1]["function"]["name"], "refund");
    let messages = last["messages"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(messages.map(|it| json!([it["role"], it["content"]]))),
        json!([
            ["system", "Be brief.\nBe kind."],
            ["user", REFUND],
            ["assistant", null],
            ["tool", "late"],
            ["assistant", "Sure?"],
            ["user", "Yes."],
            ["assistant", null],
            ["tool", "refunded"],
        ])
    );
}

#[test]
fn repeats_give_a_pass_rate() {
    let server = ModelServer::start(refund_replies());
    server.extend([says("No.")]);
    server.extend(refund_replies());
    let ran = frozen().runtail(&live(&server, "--repeat 3 --concurrency 1"));
    let ran = ran.exits(1).says("FAIL 2/3");
    ran.says("must_call: refund was not called");
}

#[test]
fn it_can_start_at_a_step_and_ends_at_a_limit() {
    let (project, [.., answer]) = (frozen(), refund_replies());
    let server = ModelServer::start([answer]);
    project.runtail(&live(&server, "--live-from 3")).exits(0);
    assert_eq!(bodies(&server)[0]["messages"][5]["content"], "refunded");

    let server = ModelServer::start(vec![asks(&[("find", r#"{"order":8}"#)]); 9]);
    let ran = project.runtail(&live(&server, "")).exits(1);
    ran.says("step 1: this call of find has no recording");
    let ran = project.runtail(&live(&server, "--on-miss tool-error --max-steps 4"));
    ran.exits(1).says("stopped after 4 calls");
    let bodies = bodies(&server);
    assert_eq!(bodies.len(), 1 + 4);
    assert_eq!(
        bodies[4]["messages"][3]["content"],
        "find has no result for these arguments"
    );
}

#[test]
fn no_more_replays_go_on_at_once_than_allowed() {
    let stall = Answer::Stall(0, Box::new(says("").into()));
    let (project, server) = (frozen(), ModelServer::start(vec![stall; 8]));
    let line = live(&server, "--repeat 8 --concurrency 3");
    let mut child = project.command(runtail_binary(), &line).spawn().unwrap();
    runtail_tests::wait_until("three have asked", || server.requests().len() >= 3);
    std::thread::sleep(std::time::Duration::from_millis(200));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_busy_endpoint_is_tried_again_and_a_broken_one_never_passes() {
    let project = frozen();
    let server = ModelServer::start([Answer::Error(429, "slow"), Answer::Error(503, "busy")]);
    server.extend(refund_replies());
    project.runtail(&live(&server, "")).exits(0).says("3 (3)");

    let recording = project.read("case.toml");
    let recording = &recording[recording.find("[[run]]").unwrap()..];
    let head = "version = 1\nexpect.ends = 'error'";
    project.write("case.toml", format!("{head}\n{recording}"));
    server.extend([
        Answer::Error(401, "invalid_api_key"),
        Answer::Stall(0, Box::new(says("").into())),
    ]);
    let refused = project.runtail(&live(&server, "")).exits(1);
    refused.says("HTTP 401").says("set RUNTAIL_API_KEY");
    let stalled = project.runtail(&live(&server, "--timeout 100ms"));
    stalled.exits(1).says("within --timeout");
}

#[test]
fn only_a_key_that_is_meant_for_the_endpoint_goes_to_it() {
    let project = frozen();
    for (variable, sent) in [("RUNTAIL_API_KEY", true), ("OPENAI_API_KEY", false)] {
        let server = ModelServer::start(refund_replies());
        let mut command = project.command(runtail_binary(), &live(&server, ""));
        Ran::of(command.env(variable, "k")).exits(0);
        let header = server.requests()[0].headers().get("authorization").cloned();
        assert_eq!(header.map(|it| it == "Bearer k"), sent.then_some(true));
    }
}

#[test]
fn replays_are_traced_and_marked() {
    let (project, server) = (frozen(), ModelServer::start([says("No.")]));
    let ran = project.runtail(&live(&server, "--out replays.jsonl --json"));
    let row = &ran.exits(1).rows()[0];
    let [before, after] = [&row["original"], &row["replays"][0]].map(|run| &run["trace_id"]);
    let runs = project.runtail("runs replays.jsonl --json").rows();
    assert_eq!((runs.len(), &runs[0]["trace_id"]), (1, after));
    assert_eq!(runs[0]["tags"], json!(["runtail.replay"]));
    assert!(!project.read("replays.jsonl").contains(REFUND));

    let ids = format!("{before} {after}").replace('"', "");
    let diff = project.runtail(&format!("diff {ids} traces.jsonl replays.jsonl"));
    diff.says("find");
    let report = project.runtail("report replays.jsonl --out page.html");
    report.exits(0);
    assert!(project.read("page.html").contains(after.as_str().unwrap()));
    project.runtail("replay case.toml --out case.toml").exits(2);
}

#[test]
fn a_models_text_cannot_steer_the_terminal() {
    let server = ModelServer::start([asks(&[("find\u{1b}[2J", "\u{1b}[31m\u{202e}")])]);
    let ran = frozen().runtail(&live(&server, "")).exits(1);
    assert!(!ran.out.contains(['\u{1b}', '\u{202e}']), "{ran:?}");
    ran.says(r"find\u{1b}[2J");
}
