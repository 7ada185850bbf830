//! An agent whose model calls are seen only by the HTTP layer.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use runtail::{Agent, Failure, record_tool};
use runtail_providers::{Endpoint, Format, RecordLayer};
use runtail_replay::{FindingKind, Replay};
use serde_json::{Value, json};
use tower_layer::Layer;
use tower_service::Service;

use super::harness::{REFUND, World, refund_replies};
use super::{Project, assert_faultless, fails_at};

/// Stands in for the network.
struct Provider<'a>(&'a World);

impl Service<Request<Full<Bytes>>> for Provider<'_> {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Full<Bytes>>) -> Self::Future {
        let reply = Endpoint::from(Format::OpenAiChat).encode_reply(&self.0.reply().unwrap());
        let response = Response::builder().header("content-type", reply.content_type);
        ready(Ok(response.body(reply.chunks.concat().into()).unwrap()))
    }
}

/// The body of the reply to these messages, through the layer.
pub(super) async fn ask(world: &World, messages: &[Value]) -> Value {
    let body = json!({ "model": "gpt-4o-mini", "messages": messages }).to_string();
    let request = Request::post("http://localhost/v1/chat/completions").body(body.into());
    let mut client = RecordLayer::new().layer(Provider(world));
    let Ok(response) = client.call(request.unwrap()).await;
    serde_json::from_slice(&response.into_body().collect().await.unwrap().to_bytes()).unwrap()
}

fn answer(agent: &Agent, task: &str, world: &World) -> Result<String, Failure> {
    let work = async |_| {
        let mut messages = vec![json!({ "role": "user", "content": task })];
        loop {
            let message = &ask(world, &messages).await["choices"][0]["message"];
            let Some(call) = message["tool_calls"].get(0) else {
                return Ok(message["content"].as_str().unwrap().into());
            };
            let [name, arguments] =
                ["name", "arguments"].map(|key| call["function"][key].as_str().unwrap());
            let result = record_tool(name, arguments, async { world.tool(name) }).await?;
            let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": result });
            messages.extend([message.clone(), result]);
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(agent.run(work))
}

#[test]
fn it_is_frozen_and_replayed_in_every_mode() {
    let case = Project::new().freeze(|agent| answer(agent, REFUND, &World::of_a_refund()).unwrap());
    let play = |replay: Replay, task, world: &World| {
        replay.run_sync(|session| answer(&session.agent(), task, world))
    };
    let world = World::default();
    let report = play(Replay::new(&case), REFUND, &world);
    assert_faultless(&report);
    assert_eq!(report.answer, "I have refunded $20.");
    let report = play(Replay::new(&case), "Refund order 8.", &world);
    fails_at(&report, FindingKind::Differs, 1);
    assert_eq!(world.called(), [""; 0]);

    for recorded in [0, 2] {
        let world = World::new(refund_replies().into_iter().skip(recorded), &[]);
        let replay = Replay::new(&case).live_from(recorded as u32 + 1);
        assert_faultless(&play(replay, REFUND, &world));
        assert_eq!(world.called(), vec!["model"; 3 - recorded]);
    }
}
