//! In a replay the layer answers real clients, and nothing is sent.

use futures_util::StreamExt;
use opentelemetry::context::FutureExt;
use rig_agent::AgentBuilder;
use rig_agent::tool::{Tool, ToolContext, ToolExecutionError};
use rig_core::providers::openai::OpenAIConfig;
use runtail::{Failure, Run, record_tool};
use runtail_ecosystem::rig_reqwest::ReqwestMiddlewareClient;
use runtail_ecosystem::{RigTool, TOOL};
use runtail_providers::{Detail, Endpoint};
use runtail_replay::{Case, Replay};
use runtail_tests::{Answer, ModelServer, alone};
use serde_json::Value;

use crate::layer::{calls, client};
use crate::looks_up;

const LOOKS_UP: &str = r#"
[[run.step]]
[[run.step.call]]
id = "a"
name = "look_up_order"
arguments = '{"id":7}'
"#;

/// Replays one run, which must pass. It has its own process, where no other test calls outside a run.
fn replay(steps: &str, work: impl AsyncFnOnce(Run, &ModelServer)) {
    alone(|| {
        let text = format!("version = 1\n[expect]\nuses_all = true\n[[run]]\n{steps}");
        let replay = Replay::new(&Case::read("case.toml", text.as_bytes()).unwrap());
        let server = ModelServer::start(Vec::<Answer>::new());
        let task = async |run| {
            work(run, &server).await;
            Ok::<_, Failure>(())
        };
        let report = replay.run(async |session| session.agent().run(task).await);
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(report).assert_passed();
        assert_eq!(server.requests().len(), 0);
    });
}

#[test]
fn a_recorded_reply_is_served_as_the_request_asks() {
    // Each request is taken back to no messages, which are then not compared.
    let again = LOOKS_UP.replacen("]]", "]]\nedit = [{ after = 0, remove = 1 }]", 1);
    replay(
        &(LOOKS_UP.to_owned() + &again.repeat(7)),
        async |_, server| {
            for stream in [false, true] {
                for (path, body) in calls(stream, "a", "late") {
                    let request = client().post(server.url(&path)).json(&body);
                    let response = request.send().await.unwrap();
                    let is_stream = response.headers()["content-type"] == "text/event-stream";
                    assert_eq!(is_stream, stream);
                    let (endpoint, body) =
                        (Endpoint::recognize("POST", &path), response.bytes().await);
                    let served =
                        (endpoint.unwrap()).decode_reply(200, &body.unwrap(), Detail::Content);
                    let message = served.into_result().unwrap().message;
                    assert_eq!(message, looks_up(7, "a").message, "{path}");
                }
            }
        },
    );
}

#[test]
fn a_recorded_failure_is_served_with_a_status_that_clients_treat_alike() {
    let failures = [
        ("rate_limit_exceeded", "HTTP 429: slow down", 429),
        ("server_error", "HTTP 200: it broke in the stream", 500),
        ("503", "", 503),
        ("connect", "", 502),
        ("refused", "by a rule of the harness", 400),
    ];
    let steps = failures
        .map(|(kind, text, _)| format!("[[run.step]]\nerror_kind = '{kind}'\nerror = '{text}'\n"));
    replay(&steps.concat(), async |_, server| {
        let [(path, body), ..] = calls(false, "a", "late");
        for (kind, _, status) in failures {
            let request = client().post(server.url(&path)).json(&body);
            let response = request.send().await.unwrap();
            assert_eq!(response.status(), status);
            assert!(response.text().await.unwrap().contains(kind));
        }
    });
}

#[test]
fn a_call_under_the_users_own_guard_is_served_too() {
    replay(LOOKS_UP, async |run, server| {
        let [(path, body), ..] = calls(true, "a", "late");
        let guard = run.chat("openai", "m").start();
        let request = client().post(server.url(&path)).json(&body).send();
        let response = request.with_context(guard.context()).await.unwrap();
        assert!(response.text().await.unwrap().contains(TOOL));
        guard.finish(&looks_up(7, "a"));
    });
}

struct MustNotRun;

impl Tool for MustNotRun {
    const NAME: &'static str = TOOL;
    type Args = Value;
    type Output = String;
    type Error = ToolExecutionError;

    fn description(&self) -> String {
        RigTool.description()
    }

    fn parameters(&self) -> Value {
        RigTool.parameters()
    }

    async fn call(&self, _: &mut ToolContext, args: Value) -> Result<String, Self::Error> {
        let real = async { Ok::<_, Failure>("the real tool ran".to_owned()) };
        let result = record_tool(TOOL, &args, real).await;
        result.map_err(ToolExecutionError::from_error)
    }
}

fn replay_rig(streams: bool) {
    let task = "model = 'gpt-4o-mini'\n[[run.message]]\nrole = 'user'\ntext = 'Where is order 7?'";
    let steps = format!("{task}{LOOKS_UP}result = 'late'\n[[run.step]]\ntext = 'It is late.'");
    replay(&steps, async |_, server| {
        let config = OpenAIConfig::new("key").with_base_url(server.url("/v1"));
        let openai = config.connect(ReqwestMiddlewareClient::from(client()));
        let agent = AgentBuilder::new(openai.chat("gpt-4o-mini"));
        let agent = agent.default_max_turns(5).tool(MustNotRun).build();
        let prompt = agent.prompt("Where is order 7?");
        if streams {
            prompt.stream().for_each(async |it| drop(it.unwrap())).await;
        } else {
            assert_eq!(prompt.run().await.unwrap().output(), "It is late.");
        }
    });
}

#[test]
fn a_rig_agent_is_replayed() {
    replay_rig(false);
}

#[test]
fn a_streaming_rig_agent_is_replayed() {
    replay_rig(true);
}
