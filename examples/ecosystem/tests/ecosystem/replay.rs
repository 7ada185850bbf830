//! In a replay the layer answers, and nothing is sent.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use runtail::intercept::{Form, Interceptor, ModelRequest, Ruling};
use runtail::{Failure, Message, Reply, Run, Termination, ToolCall, record_tool};
use runtail_providers::{Detail, Endpoint};
use runtail_tests::{Answer, ModelServer};

use crate::layer::{calls, client};
use crate::{Observed, looks_up};

/// Answers model calls from a list, and every tool call with `recorded`.
#[derive(Clone)]
struct Recording(Arc<Mutex<VecDeque<Result<Reply, Failure>>>>);

impl Interceptor for Recording {
    fn start_run(&self, _: &str) -> Arc<dyn Interceptor> {
        Arc::new(self.clone())
    }

    fn end_run(&self, _: &Run, _: Termination) {}

    fn model(&self, _: ModelRequest<'_>) -> Ruling<Reply> {
        Ruling::Answer(self.0.lock().unwrap().pop_front().unwrap())
    }

    fn reply_ignored(&self) {
        panic!("a recorded reply was not served");
    }

    fn tool(&self, _: &ToolCall, _: Form) -> Ruling<String> {
        Ruling::Answer(Ok("recorded".into()))
    }

    fn user_turn(&self, _: Form) -> Ruling<Message> {
        unreachable!()
    }
}

async fn replayed(
    script: Vec<Result<Reply, Failure>>,
    work: impl AsyncFnOnce(Run, &ModelServer),
) -> runtail::RunSummary {
    let (observed, server) = (Observed::start(), ModelServer::start(Vec::<Answer>::new()));
    let recording = Recording(Arc::new(Mutex::new(script.into())));
    let run = observed
        .pipeline
        .agent("support")
        .intercepted_by(Arc::new(recording))
        .start();
    run.attach(work(run.clone(), &server)).await;
    run.finish();
    assert_eq!(server.requests().len(), 0);
    observed.only_run().0
}

#[tokio::test]
async fn a_recorded_reply_is_served_as_the_request_asks() {
    let reply = looks_up(7, "a");
    let run = replayed(vec![Ok(reply.clone()); 8], async |_, server| {
        for stream in [false, true] {
            for (path, body) in calls(stream, "a", "late") {
                let response = client()
                    .post(server.url(&path))
                    .json(&body)
                    .send()
                    .await
                    .unwrap();
                assert_eq!(
                    response.headers()["content-type"] == "text/event-stream",
                    stream
                );
                let endpoint = Endpoint::recognize("POST", &path).unwrap();
                let served =
                    endpoint.decode_reply(200, &response.bytes().await.unwrap(), Detail::Content);
                assert_eq!(
                    served.into_result().unwrap().message,
                    reply.message,
                    "{path}"
                );
            }
        }
    })
    .await;
    assert_eq!((run.model_calls, run.input_tokens), (8, 800));
}

#[tokio::test]
async fn a_recorded_failure_is_served_with_a_status_that_clients_treat_alike() {
    let failures = [
        ("rate_limit_exceeded", "HTTP 429: slow down", 429),
        ("server_error", "HTTP 200: it broke in the stream", 500),
        ("503", "", 503),
        ("connect", "", 502),
        ("replay", "nothing was recorded", 400),
    ];
    let script = failures.map(|(kind, message, _)| Err(Failure::new(kind, message)));
    let run = replayed(script.into(), async |_, server| {
        let [(path, body), ..] = calls(false, "a", "late");
        for (kind, _, status) in failures {
            let response = client()
                .post(server.url(&path))
                .json(&body)
                .send()
                .await
                .unwrap();
            assert_eq!(response.status(), status);
            assert!(response.text().await.unwrap().contains(kind));
        }
    })
    .await;
    assert!(run.steps.iter().all(|step| step.failed));
}

#[tokio::test]
async fn a_call_under_the_users_own_guard_is_served_too() {
    let run = replayed(vec![Ok(looks_up(7, "a"))], async |run, server| {
        let [(path, body), ..] = calls(true, "a", "late");
        let guard = run.chat("openai", "m").start();
        let request = client().post(server.url(&path)).json(&body).send();
        let response =
            opentelemetry::context::FutureExt::with_context(request, guard.context()).await;
        assert!(
            response
                .unwrap()
                .text()
                .await
                .unwrap()
                .contains("look_up_order")
        );
        guard.finish(&looks_up(7, "a"));
    })
    .await;
    assert_eq!(run.model_calls, 1);
}

#[tokio::test]
async fn a_wrapped_tool_runs_outside_a_run_but_not_in_a_replay() {
    let tool = || {
        record_tool("refund", "{}", async {
            Ok::<_, Failure>("live".to_owned())
        })
    };
    assert_eq!(tool().await.unwrap(), "live");
    let run = replayed(vec![], async |_, _| {
        assert_eq!(tool().await.unwrap(), "recorded")
    })
    .await;
    assert_eq!(run.tool_calls, 1);
}
