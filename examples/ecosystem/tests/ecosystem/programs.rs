//! The examples, run as a user runs them.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use runtail::Termination;
use runtail_tests::{Answer, Attributes, ModelServer, Received, Sink, Spans, shared, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{direct_client, looks_up, read_back, says};

/// Everything that a program talks to.
struct Bench {
    model: ModelServer,
    sink: Sink,
    folder: TempDir,
}

impl Bench {
    fn new(script: impl IntoIterator<Item = impl Into<Answer>>) -> Self {
        Self {
            model: ModelServer::start(script),
            sink: Sink::start(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("OPENAI_BASE_URL", self.model.url("/v1"))
            .env("OPENAI_API_KEY", "the-test-key")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", self.sink.url())
            .env("RUNTAIL_DIR", self.folder.path().join("journal"));
        command
    }

    /// Runs a program that must succeed, and gives what it printed and exported.
    #[track_caller]
    fn run(&self, program: &str) -> (String, Vec<Received>) {
        let output = self.command(program).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let requests = self.model.requests();
        assert!(
            requests
                .iter()
                .all(|request| request.headers()["authorization"] == "Bearer the-test-key")
        );
        (String::from_utf8(output.stdout).unwrap(), self.sink.spans())
    }
}

#[test]
fn raw_reqwest_records_a_streamed_call() {
    let (printed, spans) =
        Bench::new([says("On its way.")]).run(env!("CARGO_BIN_EXE_with-reqwest"));
    assert!(printed.contains("On its way.") && printed.ends_with("data: [DONE]\n\n"));
    assert!(
        spans
            .only("chat gpt-4o-mini")
            .is_child_of(spans.only("invoke_agent support"))
    );
    assert_eq!(read_back(&spans).input_tokens, 100);
}

#[test]
fn async_openai_shows_a_retry_as_a_failed_attempt() {
    let script = [
        Answer::Error(429, "rate_limit_exceeded"),
        looks_up(7, "a").into(),
        says("On its way.").into(),
    ];
    let (printed, spans) = Bench::new(script).run(env!("CARGO_BIN_EXE_with-async-openai"));
    assert_eq!(printed, "On its way.\n");
    assert_eq!(
        spans.named("chat")[0].text("error.type"),
        Some("rate_limit_exceeded")
    );
    assert!(!spans.only("execute_tool look_up_order").is_error());
    let run = read_back(&spans);
    let failed: Vec<_> = run.steps.iter().map(|step| step.failed).collect();
    assert_eq!(
        (run.termination, failed, run.input_tokens),
        (Termination::Completed, vec![true, false, false], 200)
    );
}

#[test]
#[ignore = "needs ../shared"]
fn real_replies_drive_async_openai_and_rig() {
    let files = ["tool-call", "cache-read"]
        .map(|name| shared(format!("data/responses/openai-chat-{name}.response.json")));
    let input_tokens = |file| {
        let reply: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        reply["usage"]["prompt_tokens"].as_u64().unwrap()
    };
    // rig refuses a call of a tool that it does not have.
    let programs = [
        (env!("CARGO_BIN_EXE_with-async-openai"), &files[..]),
        (env!("CARGO_BIN_EXE_with-rig"), &files[1..]),
    ];
    for (program, files) in programs {
        let (_, spans) =
            Bench::new(files.iter().map(|file| Answer::recorded(200, file))).run(program);
        assert_eq!(
            read_back(&spans).input_tokens,
            files.iter().map(input_tokens).sum::<u64>()
        );
    }
}

#[test]
fn rig_with_a_wrapped_tool_counts_each_call_once() {
    let script = [
        looks_up(7, "a"),
        looks_up(7, "b"),
        looks_up(7, "c"),
        looks_up(700, "d"),
        says("Sorry."),
    ];
    let (printed, spans) = Bench::new(script).run(env!("CARGO_BIN_EXE_with-rig"));
    assert_eq!(printed, "Sorry.\n");
    let run = read_back(&spans);
    assert_eq!((run.model_calls, run.input_tokens), (5, 500));
    assert_eq!(
        (run.tool_calls, run.tool_errors, run.repeated_calls),
        (4, 1, 2)
    );
    assert!(
        spans
            .only("invoke_agent")
            .texts("runtail.keep.reasons")
            .iter()
            .any(|reason| reason.starts_with("loop"))
    );
}

#[test]
fn rig_with_only_the_processor_is_a_run() {
    let (_, spans) =
        Bench::new([looks_up(700, "a"), says("Sorry.")]).run(env!("CARGO_BIN_EXE_with-rig-spans"));
    let run = read_back(&spans);
    assert_eq!(
        (&*run.agent, run.input_tokens, run.tool_errors),
        ("support", 200, 1)
    );
}

#[test]
fn an_mcp_client_and_server_make_one_trace() {
    let (printed, spans) = Bench::new(Vec::<Answer>::new()).run(env!("CARGO_BIN_EXE_with-rmcp"));
    assert!(printed.starts_with("Order 7"));
    let (client, server) = (spans.only("execute_tool"), spans.only("tools/call"));
    assert!(server.is_child_of(client) && client.is_child_of(spans.only("invoke_agent")));
    const PARENT_IS_REMOTE: u32 = 0x200;
    assert_ne!(server.flags & PARENT_IS_REMOTE, 0);
}

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn an_axum_service_passes_ordinary_traces_and_brings_a_dropped_run_back() {
    let bench = Bench::new([says("On its way.")]);
    let settings = bench.folder.path().join("runtail.toml");
    std::fs::write(
        &settings,
        "[keep]\nbaseline = 0.0\nsuspicious = 0.0\nwarmup = 0\n",
    )
    .unwrap();
    let mut command = bench.command(env!("CARGO_BIN_EXE_with-axum"));
    command
        .arg("127.0.0.1:0")
        .env("RUNTAIL_CONFIG", settings)
        .stdout(Stdio::piped());
    let mut service = Service(command.spawn().unwrap());
    let url = BufReader::new(service.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let http = direct_client();

    let answer = http
        .post(format!("{url}/ask"))
        .body("Where is order 7?")
        .send()
        .await
        .unwrap();
    let answer: Value = answer.json().await.unwrap();
    assert_eq!(answer["answer"], "On its way.");
    http.get(format!("{url}/health")).send().await.unwrap();
    // It ended later than the run, which would have come by now if it were kept.
    let spans = bench.sink.wait_for_spans(1);
    assert_eq!(spans.len(), 1);
    assert!(
        spans
            .only("GET /health")
            .attributes
            .iter()
            .all(|pair| !pair.key.starts_with("runtail."))
    );

    let complain = async |trace_id: &str| {
        let feedback = json!({"trace_id": trace_id, "comment": "It never came."});
        http.post(format!("{url}/feedback"))
            .json(&feedback)
            .send()
            .await
            .unwrap()
            .status()
    };
    assert_eq!(complain("0af7651916cd43dd8448eb211c80319c").await, 404);
    let trace_id = answer["trace_id"].as_str().unwrap();
    assert_eq!(complain(trace_id).await, 202);
    let run = || {
        bench
            .sink
            .spans()
            .of_trace(runtail::TraceId::from_hex(trace_id).unwrap())
    };
    wait_until("the run is back", || {
        ["POST /ask", "invoke_agent", "chat"]
            .iter()
            .all(|name| run().named(name).len() == 1)
    });
    let spans = run();
    assert!(
        spans
            .only("invoke_agent")
            .is_child_of(spans.only("POST /ask"))
    );
    wait_until("it says why", || read_back(&run()).flags == ["thumbs_down"]);
}
