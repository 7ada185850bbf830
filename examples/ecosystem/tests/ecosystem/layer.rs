//! What the layer records, and that its caller notices nothing.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use runtail::{Failure, FinishReason, Run, RunSummary, Termination};
use runtail_providers::{Detail, Endpoint, Format, RecordLayer};
use runtail_tests::{Answer, Attributes, ModelServer, Pipeline, Port, Received, Spans, shared};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use crate::{Observed, direct_client, looks_up, read_back, says};

pub(crate) const CHAT: &str = "/v1/chat/completions";

pub(crate) fn client() -> ClientWithMiddleware {
    ClientBuilder::new(direct_client())
        .with(RecordLayer::new())
        .build()
}

/// The path and body of a call in each format, whose context ends with a tool's result.
pub(crate) fn calls(stream: bool, call_id: &str, result: &str) -> [(String, Value); 4] {
    let verb = if stream {
        "streamGenerateContent?alt=sse"
    } else {
        "generateContent"
    };
    let asked = json!({"role": "user", "content": "Where is my parcel?"});
    let body = |key: &str, last: Value| json!({"model": "m", "stream": stream, key: [asked, last]});
    let block = json!({"type": "tool_result", "tool_use_id": call_id, "content": result});
    let part =
        json!({"functionResponse": {"id": call_id, "name": "t", "response": {"output": result}}});
    [
        (
            CHAT.into(),
            body(
                "messages",
                json!({"role": "tool", "tool_call_id": call_id, "content": result}),
            ),
        ),
        (
            "/v1/responses".into(),
            body(
                "input",
                json!({"type": "function_call_output", "call_id": call_id, "output": result}),
            ),
        ),
        (
            "/v1/messages".into(),
            body("messages", json!({"role": "user", "content": [block]})),
        ),
        (
            format!("/v1beta/models/m:{verb}"),
            json!({"contents": [{"parts": [{"text": "Where is my parcel?"}]}, {"role": "user", "parts": [part]}]}),
        ),
    ]
}

fn question(stream: bool) -> Value {
    let tool = json!({"type": "function", "function": {"name": "look_up_order", "description": "Finds it."}});
    let messages = json!([{"role": "user", "content": "Where is my parcel?"}]);
    json!({"model": "gpt-4o-mini", "stream": stream, "messages": messages, "tools": [tool]})
}

async fn ask(server: &ModelServer, stream: bool) -> reqwest::Response {
    client()
        .post(server.url(CHAT))
        .json(&question(stream))
        .send()
        .await
        .unwrap()
}

async fn in_run(observed: Observed, work: impl AsyncFnOnce(Run)) -> (RunSummary, Vec<Received>) {
    let task = async |run| {
        work(run).await;
        Ok::<_, Infallible>(())
    };
    let Ok(()) = observed.pipeline.agent("support").run(task).await;
    observed.only_run()
}

async fn recorded(work: impl AsyncFnOnce(Run)) -> (RunSummary, Vec<Received>) {
    in_run(Observed::start(), work).await
}

fn raw(status: u16, headers: &[(&'static str, &'static str)], body: &[u8]) -> Answer {
    let chunks = body.chunks(7).map(Bytes::copy_from_slice).collect();
    Answer::Raw {
        status,
        headers: headers.into(),
        chunks,
    }
}

fn error_types(spans: &[Received]) -> Vec<Option<&str>> {
    spans
        .named("chat")
        .into_iter()
        .map(|span| span.text("error.type"))
        .collect()
}

#[tokio::test]
async fn every_format_is_a_step_whole_or_streamed() {
    let server = ModelServer::start(vec![looks_up(7, "a"); 8]);
    let (run, spans) = recorded(async |_| {
        for (path, body) in [false, true]
            .into_iter()
            .flat_map(|stream| calls(stream, "a", "late"))
        {
            let response = client()
                .post(server.url(&path))
                .json(&body)
                .send()
                .await
                .unwrap();
            assert_eq!(response.url().as_str(), server.url(&path));
            assert!(response.remote_addr().is_some());
            response.bytes().await.unwrap();
        }
    })
    .await;
    assert_eq!(
        (
            run.model_calls,
            run.input_tokens,
            run.cache_read_tokens,
            run.output_tokens
        ),
        (8, 800, 320, 80)
    );
    assert_eq!((run.tool_calls, run.repeated_calls), (8, 7));
    for (number, step) in run.steps.iter().enumerate() {
        assert_eq!(
            (step.request_model(), step.served_model()),
            (Some("m"), Some("gpt-4o-mini-2024-07-18"))
        );
        assert_eq!(step.finish_reason, Some(FinishReason::ToolCall));
        assert_eq!(step.time_to_first_token.is_some(), number >= 4);
    }
    let steps = spans.named("chat");
    let providers: Vec<_> = steps[..4]
        .iter()
        .flat_map(|span| span.text("gen_ai.provider.name"))
        .collect();
    assert_eq!(providers, ["openai", "openai", "anthropic", "gcp.gen_ai"]);
    assert!(
        steps
            .iter()
            .all(|span| span.int("runtail.context.messages") == Some(2))
    );
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn real_replies_pass_unchanged_and_are_recorded_as_decoded() {
    let mut files: Vec<_> = std::fs::read_dir(shared("data/responses"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.retain(|path| path.to_string_lossy().contains(".response."));
    assert_eq!(files.len(), 24);
    let (server, mut expected) = (ModelServer::start(Vec::<Answer>::new()), Vec::new());
    let (run, _) = recorded(async |_| {
        for file in &files {
            let name = file.file_name().unwrap().to_str().unwrap();
            let formats = ["openai-chat", "openai-responses", "anthropic", "gemini"];
            let format = formats
                .iter()
                .position(|format| name.starts_with(format))
                .unwrap();
            let (path, body) = &calls(false, "a", "late")[format];
            let status = if name.contains("404") { 404 } else { 200 };
            server.extend([Answer::recorded(status, file)]);
            let response = client()
                .post(server.url(path))
                .json(body)
                .send()
                .await
                .unwrap();
            let bytes = response.bytes().await.unwrap();
            assert_eq!(bytes, std::fs::read(file).unwrap(), "{name}");
            let reply = Endpoint::recognize("POST", path)
                .unwrap()
                .decode_reply(status, &bytes, Detail::Content)
                .reply;
            expected.push((reply.usage, Some(reply.finish_reason), status != 200));
        }
    })
    .await;
    let steps: Vec<_> = run
        .steps
        .iter()
        .map(|step| (step.usage, step.finish_reason, step.failed))
        .collect();
    assert_eq!(steps, expected);
}

#[tokio::test]
async fn content_is_exported_only_when_it_is_on_and_keys_never_are() {
    for content in ["off", "full"] {
        let server = ModelServer::start([says("It is in Leeds.")]);
        let closed = Port::reserve();
        let observed = Observed::with(Pipeline::builder().env("RUNTAIL_CONTENT", content));
        let (_, spans) = in_run(observed, async |_| {
            let send = |url: String| {
                client()
                    .post(url + "?key=hush")
                    .bearer_auth("hush")
                    .json(&question(false))
                    .send()
            };
            send(server.url(CHAT)).await.unwrap().bytes().await.unwrap();
            assert!(
                send(closed.url() + CHAT)
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("hush")
            );
        })
        .await;
        let exported = format!("{spans:?}");
        for text in ["my parcel", "Leeds", "Finds it"] {
            assert_eq!(
                exported.contains(text),
                content == "full",
                "{text} with content {content}"
            );
        }
        assert!(!exported.contains("hush"));
        assert_eq!(error_types(&spans), [None, Some("connect")]);
        assert_eq!(
            spans.named("chat")[0].texts("runtail.tools.offered"),
            ["look_up_order"]
        );
    }
}

#[tokio::test]
async fn compressed_replies_are_read_and_left_compressed() {
    let endpoint = Endpoint::from(Format::OpenAiChat);
    for plain in [
        endpoint.encode_reply(&says("Hi")),
        endpoint.encode_stream(&says("Hi")),
    ] {
        let (plain, level) = (plain.body(), flate2::Compression::fast());
        let mut bodies = [
            ("gzip", vec![]),
            ("deflate", vec![]),
            ("br", vec![]),
            ("zstd", vec![]),
        ];
        let [gzip, deflate, br, zstd] = &mut bodies;
        let encoders: [Box<dyn Write>; 4] = [
            Box::new(flate2::write::GzEncoder::new(&mut gzip.1, level)),
            Box::new(flate2::write::ZlibEncoder::new(&mut deflate.1, level)),
            Box::new(brotli::CompressorWriter::new(&mut br.1, 4096, 4, 20)),
            Box::new(zstd::Encoder::new(&mut zstd.1, 1).unwrap().auto_finish()),
        ];
        for mut encoder in encoders {
            encoder.write_all(plain.as_bytes()).unwrap();
        }
        let server = ModelServer::start(
            bodies
                .iter()
                .map(|(name, body)| raw(200, &[("content-encoding", name)], body)),
        );
        let (run, _) = recorded(async |_| {
            for (name, body) in &bodies {
                let response = ask(&server, false).await;
                assert_eq!(response.headers()["content-encoding"], *name);
                assert_eq!(response.bytes().await.unwrap(), *body);
            }
        })
        .await;
        let steps: Vec<_> = run
            .steps
            .iter()
            .map(|step| (step.usage.input, step.failed))
            .collect();
        assert_eq!(steps, [(Some(100), false); 4]);
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_read_fails_neither_the_caller_nor_the_step() {
    let bodies: [(_, &[u8]); 4] = [
        ("identity", b"<html>hello</html>"),
        ("identity", br#"{"other": "api"}"#),
        ("gzip", b"this is not gzip at all"),
        ("unheard-of", b"\x00\x01"),
    ];
    let server = ModelServer::start(
        bodies.map(|(name, body)| raw(200, &[("content-encoding", name)], body)),
    );
    server.extend([raw(503, &[("content-encoding", "unheard-of")], b"\x00\x01")]);
    let (run, spans) = recorded(async |_| {
        for (_, body) in bodies {
            assert_eq!(ask(&server, false).await.bytes().await.unwrap(), body);
        }
        ask(&server, false).await.bytes().await.unwrap();
    })
    .await;
    assert_eq!(error_types(&spans), [None, None, None, None, Some("503")]);
    assert_eq!(run.cost_usd, None);
}

#[tokio::test]
async fn a_stream_that_stops_early_ends_its_step_with_what_is_known() {
    let reply = || Box::new(Answer::from(says("It is in Leeds.")));
    let cut = Endpoint::from(Format::OpenAiChat)
        .encode_stream(&says("It is in Leeds."))
        .chunks[..1]
        .concat();
    let script = [
        Answer::Break(1, reply()),
        Answer::Stall(1, reply()),
        Answer::Stall(1, reply()),
        raw(200, &[], cut.as_bytes()),
    ];
    let server = ModelServer::start(script);
    let (run, spans) = recorded(async |_| {
        assert!(ask(&server, true).await.bytes().await.is_err());

        // The server sends no more, so these chunks were not held back for the rest.
        let (mut response, mut seen) = (ask(&server, true).await, Vec::new());
        while seen.len() < cut.len() {
            seen.extend(response.chunk().await.unwrap().unwrap());
        }
        drop(response);

        let request = client().post(server.url(CHAT)).json(&question(true));
        let response = async {
            request
                .timeout(Duration::from_secs(1))
                .send()
                .await
                .ok()?
                .bytes()
                .await
                .err()
        };
        assert!(response.await.is_none_or(|error| error.is_timeout()));

        ask(&server, true).await.bytes().await.unwrap();
    })
    .await;
    assert_eq!(
        error_types(&spans),
        ["transport", "cancelled", "timeout", "incomplete_reply"].map(Some)
    );
    for step in [0, 1, 3].map(|index| &run.steps[index]) {
        assert!(step.failed && step.served_model().is_some() && step.time_to_first_token.is_some());
    }
}

#[tokio::test]
async fn a_step_ends_at_the_last_event_though_the_body_is_still_held() {
    let server = ModelServer::start([Answer::Stall(usize::MAX, Box::new(says("Hi").into()))]);
    let mut held = None;
    let (run, _) = recorded(async |_| {
        let (response, mut seen) = (held.insert(ask(&server, true).await), Vec::new());
        while !seen.ends_with(b"[DONE]\n\n") {
            seen.extend(response.chunk().await.unwrap().unwrap());
        }
    })
    .await;
    assert_eq!(
        (run.termination, run.input_tokens, run.steps[0].failed),
        (Termination::Completed, 100, false)
    );
}

#[tokio::test]
async fn other_requests_and_calls_outside_a_run_are_left_alone() {
    let server = ModelServer::start(vec![raw(200, &[], b"ok"); 4]);
    assert_eq!(ask(&server, false).await.text().await.unwrap(), "ok");
    let (run, _) = recorded(async |_| {
        let requests = [
            client().get(server.url(CHAT)),
            client()
                .post(server.url("/v1/embeddings"))
                .json(&question(false)),
            client()
                .post(server.url("/v1/messages"))
                .json(&json!({"to": "+15550100", "text": "Hi"})),
        ];
        for request in requests {
            assert_eq!(request.send().await.unwrap().text().await.unwrap(), "ok");
        }
    })
    .await;
    assert_eq!(run.spans, 1);
}

#[tokio::test]
async fn a_call_that_is_recorded_twice_over_is_one_span() {
    let server = ModelServer::start([says("Hi"), says("Hi")]);
    let (run, spans) = recorded(async |run| {
        let by_hand = async || {
            ask(&server, false).await.bytes().await.unwrap();
            Ok::<_, Failure>(says("Hi"))
        };
        run.chat("openai", "gpt-4o-mini")
            .call(by_hand)
            .await
            .unwrap();

        let twice = ClientBuilder::from_client(client())
            .with(RecordLayer::new())
            .build();
        let response = twice
            .post(server.url(CHAT))
            .json(&question(false))
            .send()
            .await;
        response.unwrap().bytes().await.unwrap();
    })
    .await;
    let numbers: Vec<_> = spans
        .named("chat")
        .iter()
        .map(|span| span.int("runtail.step"))
        .collect();
    assert_eq!((numbers, run.input_tokens), (vec![Some(1), Some(2)], 200));
}

#[tokio::test]
async fn it_wraps_any_http_service() {
    let reply = Endpoint::from(Format::Anthropic)
        .encode_reply(&says("Hi"))
        .body();
    let service = tower::service_fn(async |_| {
        Ok::<_, Infallible>(http::Response::new(Full::<Bytes>::from(reply.clone())))
    });
    let (run, spans) = recorded(async |_| {
        let request = http::Request::post("https://api.anthropic.com/v1/messages");
        let request = request
            .body(Full::<Bytes>::from(question(false).to_string()))
            .unwrap();
        let response = RecordLayer::new()
            .layer(service)
            .oneshot(request)
            .await
            .unwrap();
        assert_eq!(response.collect().await.unwrap().to_bytes(), reply);
    })
    .await;
    assert_eq!(
        spans.only("chat").text("gen_ai.provider.name"),
        Some("anthropic")
    );
    assert_eq!(run.input_tokens, 100);
}

#[tokio::test]
async fn a_loop_is_seen_without_tool_spans_and_polling_is_not_one() {
    for format in 0..4 {
        for (results, looping) in [
            (["", "late", "late", "late"], true),
            (["", "10%", "50%", "90%"], false),
        ] {
            let server = ModelServer::start([
                looks_up(7, "a"),
                looks_up(7, "b"),
                looks_up(7, "c"),
                says("Sorry"),
            ]);
            let (run, spans) = recorded(async |_| {
                for (id, result) in ["", "a", "b", "c"].into_iter().zip(results) {
                    let (path, body) = &calls(false, id, result)[format];
                    let response = client().post(server.url(path)).json(body).send().await;
                    response.unwrap().bytes().await.unwrap();
                }
            })
            .await;
            for run in [run, read_back(&spans)] {
                assert_eq!(
                    (run.repeated_calls, run.looping_tool.is_some()),
                    (2, looping),
                    "format {format}"
                );
            }
        }
    }
}
