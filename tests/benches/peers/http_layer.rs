//! The HTTP layer recording a model call with content off, beside merely parsing the call's request and
//! reply into `serde_json::Value`.
//!
//! A size is that of the request and reply together. Both sides call the same in-memory provider. Ours also
//! pays for each run's own span, the journal, sampling, exporting 5% of runs, and the sink that takes them.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes};
use parking_lot::Mutex;
use runtail::Protocol;
use runtail_providers::RecordLayer;
use runtail_tests::{Pipeline, Sink};
use serde_json::{Value, json};
use tower_layer::Layer;
use tower_service::Service;

use crate::bench::{Bench, cpu_time, median};

const STEPS: usize = 10;
const INPUT_TOKENS: usize = 412;
/// Each case, its size in bytes, and how many runs are timed.
const CASES: [(&str, usize, f64); 2] = [
    ("http_layer_2kb", 2_000, 20_000.0),
    ("http_layer_500kb", 500_000, 100.0),
];

pub(crate) fn run(bench: &Bench) {
    const UNIT: &str = "µs CPU/call";
    let wants_worse = bench.wants("http_layer");
    let mut costs = Vec::new();
    for (case, size, runs) in CASES {
        if wants_worse || bench.wants(case) {
            let steps = Vec::from_iter((0..STEPS).map(|step| Exchange::new(size, step)));
            let runs = (runs * bench.scale).ceil() as usize;
            let round = |_| (recording(&steps, runs), parsing(&steps, runs));
            let (ours, peer): (Vec<_>, Vec<_>) = (0..bench.rounds).map(round).unzip();
            let (ours, peer) = (median(ours), median(peer));
            bench.report(case, ours, peer, UNIT);
            costs.push((ours, peer));
        }
    }
    costs.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    if wants_worse {
        bench.report("http_layer", costs[0].0, costs[0].1, UNIT);
    }
}

fn recording(steps: &[Exchange], runs: usize) -> f64 {
    let sink = Sink::builder().counts_only().start();
    let seen = Arc::new(Mutex::new([0; 2]));
    let tally = Arc::clone(&seen);
    let pipeline = Pipeline::builder()
        .destination(sink.otlp(Protocol::Grpc))
        .configure(|settings| {
            let keep = &mut settings.keep;
            (keep.suspicious, keep.baseline, keep.warmup) = (0.002, 0.048, 0);
        })
        .with(|builder| {
            builder.on_run(move |run, _| {
                let mut tally = tally.lock();
                tally[0] += run.model_calls as usize;
                tally[1] += run.input_tokens as usize;
            })
        })
        .start();
    let agent = pipeline.agent("support");
    let began = cpu_time();
    for number in 0..runs {
        let Ok(()) = agent.run_sync(|_| {
            for step in steps {
                black_box(step.send(RecordLayer::new().layer(step)));
            }
            Ok::<_, Infallible>(())
        });
        while number.is_multiple_of(16) && pipeline.stats().spans_waiting >= 8000 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    pipeline.finish();
    let (spent, calls) = (cpu_time() - began, runs * STEPS);
    let expected = [calls, calls * INPUT_TOKENS];
    assert_eq!(*seen.lock(), expected, "every step and token is recorded");
    spent.as_secs_f64() * 1e6 / calls as f64
}

fn parsing(steps: &[Exchange], runs: usize) -> f64 {
    let began = cpu_time();
    for step in steps.iter().cycle().take(runs * STEPS) {
        for body in [&step.request, &step.send(step)] {
            black_box(serde_json::from_slice::<Value>(body).expect("JSON"));
        }
    }
    (cpu_time() - began).as_secs_f64() * 1e6 / (runs * STEPS) as f64
}

/// One step of a support agent, in OpenAI's Chat Completions. It is also the provider that answers it.
struct Exchange {
    uri: Uri,
    request: Bytes,
    reply: Bytes,
}

impl Exchange {
    fn new(size: usize, step: usize) -> Self {
        let reply = json!({
            "id": format!("chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6Pe{step}"),
            "object": "chat.completion",
            "created": 1_741_570_283,
            "model": "gpt-4o-mini-2024-07-18",
            "choices": [{
                "index": 0, "message": looks_up(step), "logprobs": null, "finish_reason": "tool_calls",
            }],
            "usage": {
                "prompt_tokens": INPUT_TOKENS, "completion_tokens": 21, "total_tokens": INPUT_TOKENS + 21,
                "prompt_tokens_details": { "cached_tokens": 0, "audio_tokens": 0 },
                "completion_tokens_details": {
                    "reasoning_tokens": 0, "audio_tokens": 0,
                    "accepted_prediction_tokens": 0, "rejected_prediction_tokens": 0,
                },
            },
            "service_tier": "default",
            "system_fingerprint": "fp_fc9f1d7035",
        })
        .to_string();
        let tools = json!([{
            "type": "function",
            "function": {
                "name": "look_up_order",
                "description": "Gives an order's status, items and delivery date.",
                "parameters": {
                    "type": "object",
                    "properties": { "order_id": { "type": "string", "description": "Such as W1042." } },
                    "required": ["order_id"],
                },
            },
        }]);
        let system = "You are the support agent of an online shop. Look an order up before you answer, \
            and never guess a date.\nRefund only orders that are more than a week late.";
        let request = |messages: &str| {
            format!(r#"{{"model":"gpt-4o-mini","messages":[{messages}],"tools":{tools}}}"#)
        };
        let mut messages = json!({ "role": "system", "content": system }).to_string();
        let room = size - reply.len() - request("").len();
        for message in (STEPS * (step + 1)..).flat_map(round_of_talk) {
            if messages.len() >= room {
                break;
            }
            messages += &format!(",{message}");
        }
        Self {
            uri: Uri::from_static("http://localhost/v1/chat/completions"),
            request: request(&messages).into(),
            reply: reply.into(),
        }
    }

    fn send<B: Body<Error = Infallible>>(
        &self,
        mut client: impl Service<Request<Bytes>, Response = Response<B>, Error = Infallible>,
    ) -> Bytes {
        let request = Request::post(self.uri.clone()).body(self.request.clone());
        let exchange = pin!(async {
            let response = client.call(request.expect("a request")).await?;
            response.into_body().collect().await
        });
        match exchange.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(body)) => body.to_bytes(),
            Poll::Pending => unreachable!("nothing waits"),
        }
    }
}

impl Service<Request<Bytes>> for &Exchange {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Bytes>) -> Self::Future {
        ready(Ok(Response::new(self.reply.clone().into())))
    }
}

fn call_id(order: usize) -> String {
    format!("call_Xq7rT2mVb9LsKd4pWz{order:06}")
}

fn looks_up(order: usize) -> Value {
    let arguments = json!({ "order_id": format!("W{order:04}") }).to_string();
    json!({
        "role": "assistant",
        "content": null,
        "tool_calls": [{
            "id": call_id(order),
            "type": "function",
            "function": { "name": "look_up_order", "arguments": arguments },
        }],
    })
}

/// Prose, and JSON inside a string, whose escapes are the dearest text to pass over.
fn round_of_talk(order: usize) -> [Value; 4] {
    let result = json!({
        "order_id": format!("W{order:04}"),
        "status": "in transit",
        "due": "2025-03-14",
        "items": [
            { "name": "Electric kettle, 1.7 l", "price": 34.5, "quantity": 1 },
            { "name": "Tea glasses, set of six", "price": 18.0, "quantity": 2 },
        ],
    });
    let question = format!(
        "Hello, I ordered a kettle and some glasses last week (order W{order:04}) and the tracking \
         page hasn't changed since Monday. Where is it?"
    );
    let answer = "Your order left our warehouse on Monday and is with the carrier.\n\nIt is due on \
        14 March. If it has not come a week after that, write to us and we will refund it in full.";
    [
        json!({ "role": "user", "content": question }),
        looks_up(order),
        json!({ "role": "tool", "tool_call_id": call_id(order), "content": result.to_string() }),
        json!({ "role": "assistant", "content": answer }),
    ]
}
