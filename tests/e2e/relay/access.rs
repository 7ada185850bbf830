//! Tokens, TLS, and the ways of starting that the relay refuses.

use std::fs;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::{Otlp, Protocol, Runtail};
use runtail_tests::foreign::{plain, request};
use runtail_tests::{
    Certificates, Encoding, PROTOCOLS, Port, Relay, Sink, runtail_binary, wait_until,
};
use tonic::Code;

use super::{FOR_CAUSE, flag, relay_to};

#[track_caller]
fn assert_refuses_to_start(relay: &mut Relay, words: &str) {
    relay.launch();
    assert_eq!(relay.wait(), Some(2));
    assert!(relay.log().contains(words), "{}", relay.log());
}

#[test]
fn with_a_token_only_health_is_open_and_a_reload_changes_it() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE)
        .option("--token-file", "tokens")
        .idle();
    fs::write(relay.path("tokens"), "\u{feff}old\r\nsecond\r\n").unwrap();
    relay.restart();
    let accepts = |encoding, credentials: Option<&str>| {
        let mut sender = relay.sender(encoding);
        sender
            .headers
            .extend(credentials.map(|it| ("authorization", it.into())));
        let answer = sender.export(request("test", vec![plain("GET /")]));
        let check = |it: &runtail_tests::Refused| {
            assert_eq!(
                (it.code, it.http.unwrap_or(401)),
                (Code::Unauthenticated, 401)
            )
        };
        answer.inspect_err(check).is_ok()
    };
    for encoding in Encoding::ALL {
        let tried = [
            None,
            Some("Bearer ol"),
            Some("Bearer"),
            Some("Basic old"),
            Some("Bearer old"),
            Some("bearer second"),
        ];
        assert_eq!(
            tried.map(|it| accepts(encoding, it)),
            [false, false, false, false, true, true]
        );
    }
    assert_eq!(flag(&relay, &plain("any"), "").0, 401);
    assert_eq!(relay.sender(Encoding::Json).get("/healthz"), 200);

    fs::write(relay.path("tokens"), "\n").unwrap();
    assert!(!relay.reload(FOR_CAUSE) && !accepts(Encoding::Grpc, None));
    fs::write(relay.path("tokens"), "new").unwrap();
    assert!(relay.reload(FOR_CAUSE));
    assert!(
        accepts(Encoding::Grpc, Some("Bearer new")) && !accepts(Encoding::Grpc, Some("Bearer old"))
    );
    relay.stop();
    assert_eq!(sink.span_count(), 7);
}

#[test]
fn a_web_page_cannot_send_to_a_relay_with_no_token() {
    let sink = Sink::start();
    let relay = relay_to(&sink, FOR_CAUSE).start();
    let mut sender = relay.sender(Encoding::Json);
    sender
        .headers
        .push(("origin", "https://example.com".into()));
    assert_eq!(
        sender.export(Default::default()).unwrap_err().http,
        Some(403)
    );
}

#[test]
fn both_protocols_are_served_over_tls() {
    let (sink, certificates) = (Sink::start(), Certificates::generate());
    let (chain, key) = certificates.server();
    let relay = relay_to(&sink, FOR_CAUSE)
        .option("--tls-cert", chain)
        .option("--tls-key", key);
    let mut relay = relay.variable("RUNTAIL_RELAY_TOKEN", "secret").start();
    for protocol in PROTOCOLS {
        let otlp = Otlp::default()
            .endpoint(format!("https://{}", relay.port(protocol).address()))
            .protocol(protocol)
            .certificate(certificates.authority())
            .header("authorization", "Bearer secret");
        let client = Runtail::builder()
            .environment([("RUNTAIL_DIR", relay.path("client").to_str().unwrap())]);
        let client = client.destination(otlp).build().unwrap();
        let provider = SdkTracerProvider::builder()
            .with_span_processor(client.processor())
            .build();
        provider.tracer("test").in_span("GET /", |_| {});
        client.flush(Duration::from_mins(1)).unwrap();
    }
    assert!(
        relay
            .sender(Encoding::Protobuf)
            .export(Default::default())
            .is_err()
    );
    relay.stop();
    assert_eq!(sink.span_count(), 2);
}

#[test]
fn it_does_not_listen_beyond_loopback_without_a_token() {
    let folder = tempfile::tempdir().unwrap();
    // The port is taken, so nothing would be served even if the check were gone.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let mut command = Command::new(runtail_binary());
    command
        .args(["relay", "--out", "kept.jsonl", "--http", &address])
        .current_dir(&folder);
    let output = command
        .env_clear()
        .env("RUNTAIL_DIR", folder.path())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--allow-anonymous"));
}

#[test]
fn it_does_not_start_with_bad_credentials_no_journal_or_another_relays() {
    let sink = Sink::start();
    let relay = || relay_to(&sink, FOR_CAUSE);
    assert_refuses_to_start(
        &mut relay().variable("RUNTAIL_RELAY_TOKEN", "").idle(),
        "holds no token",
    );
    let mut not_pem = relay()
        .option("--tls-cert", "settings.toml")
        .option("--tls-key", "settings.toml")
        .idle();
    assert_refuses_to_start(&mut not_pem, "no PEM certificate");
    assert_refuses_to_start(
        &mut relay_to(&sink, "journal.enabled = false").idle(),
        "needs a journal",
    );
    assert_refuses_to_start(
        &mut relay().variable("RUNTAIL_DIR", "settings.toml").idle(),
        "cannot open the journal",
    );
    let first = relay().start();
    assert_refuses_to_start(
        &mut relay().variable("RUNTAIL_DIR", first.path("")).idle(),
        "another relay",
    );
}

#[test]
fn it_does_not_start_with_a_file_that_cannot_be_written() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).option("--out", ".").idle();
    assert_refuses_to_start(&mut relay, "cannot write .");
}

#[test]
fn it_does_not_start_if_it_would_forward_to_itself() {
    let sink = Sink::start();
    for protocol in PROTOCOLS {
        let mut relay = relay_to(&sink, FOR_CAUSE).idle();
        let own = format!("http://localhost:{}", relay.port(protocol).address().port());
        relay
            .command()
            .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", own);
        assert_refuses_to_start(&mut relay, "forward to itself");
    }
}

#[test]
fn spans_that_come_back_through_a_proxy_are_refused_and_wait() {
    let (proxy, runtime) = (Port::reserve(), tokio::runtime::Runtime::new().unwrap());
    let mut relay = Relay::to(&proxy.url(), FOR_CAUSE).start();
    let target = relay.port(Protocol::HttpProtobuf).address();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind(proxy.address()))
        .unwrap();
    runtime.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = tokio::net::TcpStream::connect(target).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        }
    });
    relay.sender(Encoding::Grpc).send(&[plain("GET /")]);
    wait_until("the loop is reported", || {
        relay.log().contains("forwarding to itself")
    });

    let sink = Sink::start();
    relay.command().env(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        format!("{}/v1/traces", sink.url()),
    );
    relay.restart();
    sink.wait_for_spans(1);
}
