//! What OTLP asks of a server.

use std::io::{Read, Write};
use std::net::TcpStream;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue};
use runtail::Protocol;
use runtail_tests::foreign::{Shape, Span, agent, plain, request, run};
use runtail_tests::{Attributes, Encoding, Sink, Spans, wait_until};
use tonic::Code;

use super::{FOR_CAUSE, assert_exactly, relay_to, wait_for};

#[test]
fn every_encoding_is_taken_plain_and_gzipped_and_spans_keep_their_fields() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let mut sent = Vec::new();
    for (encoding, gzip) in Encoding::ALL
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut sender = relay.sender(encoding);
        sender.gzip = gzip;
        sender
            .export(Default::default())
            .expect("an empty request succeeds");
        sent.push(
            plain("GET /é")
                .with_count("big", i64::MAX)
                .with("text", "a\"b\n"),
        );
        sender.send(&sent[sent.len() - 1..]);
    }
    relay.stop();
    let arrived = sink.spans();
    assert_exactly(&arrived, &sent);
    for span in &arrived {
        assert!(sent.contains(&span.span), "{span:?}");
        assert_eq!(
            (span.resource.text("service.name"), &*span.scope.name),
            (Some("test"), "foreign")
        );
    }
}

#[test]
fn json_takes_numbers_or_strings_and_hex_in_either_case() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let body = r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"js","unknown":[1],
        "traceId":"5B8EFFF798038103d269b633813fc60c","spanId":"EEE19B7EC3C1B174","parentSpanId":"",
        "startTimeUnixNano":1544712660000000000,"endTimeUnixNano":"1544712661000000000","attributes":[
        {"key":"number","value":{"intValue":5893}},{"key":"string","value":{"intValue":"5893"}},
        {"key":"largest","value":{"intValue":9223372036854775807}}]}]}]}]}"#;
    relay
        .sender(Encoding::Json)
        .post("/v1/traces", body.into())
        .unwrap();
    relay.stop();
    let arrived = sink.spans();
    let span = arrived.only("js");
    assert_eq!(span.trace_hex(), "5b8efff798038103d269b633813fc60c");
    assert_eq!(
        ["number", "string", "largest"].map(|key| span.int(key).unwrap()),
        [5893, 5893, i64::MAX]
    );
}

#[test]
fn ten_megabytes_are_taken_and_reach_a_receiver_that_takes_four() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let mut sent = Vec::new();
    for encoding in Encoding::ALL {
        let spans = run(agent("a").failing_if(true), 100).into_iter();
        let spans: Vec<_> = spans
            .map(|span| span.with("pad", "x".repeat(100_000)))
            .collect();
        relay.sender(encoding).send(&spans);
        sent.extend(spans);
    }
    wait_for(&sink, &sent);
    relay.stop();
    assert_exactly(&sink.spans(), &sent);
}

#[test]
fn a_request_past_the_limit_is_refused_for_good_plain_or_gzipped() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE)
        .option("--max-request", "1MiB")
        .start();
    let mut sent = Vec::new();
    for (encoding, gzip) in Encoding::ALL
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut sender = relay.sender(encoding);
        sender.gzip = gzip;
        let large = plain("large").with("pad", "x".repeat(9 << 20));
        let refused = sender.export(request("test", vec![large])).unwrap_err();
        assert_eq!(
            (refused.code, refused.delay),
            (Code::ResourceExhausted, None),
            "{refused:?}"
        );
        assert!(
            refused.http.is_none_or(|status| status == 413)
                && refused.message.contains("--max-request")
        );
        sent.push(plain("fits").with("pad", "x".repeat(1_000_000)));
        sender.send(&sent[sent.len() - 1..]);
    }
    relay.stop();
    assert_exactly(&sink.spans(), &sent);
}

#[test]
fn a_length_past_the_limit_is_refused_before_its_body_comes() {
    let sink = Sink::start();
    let relay = relay_to(&sink, FOR_CAUSE).start();
    let mut stream = TcpStream::connect(relay.port(Protocol::HttpProtobuf).address()).unwrap();
    let head = "POST /v1/traces HTTP/1.1\r\nhost: relay\r\ncontent-type: application/json\r\ncontent-length: 67108865\r\n\r\n";
    stream.write_all(head.as_bytes()).unwrap();
    let mut answer = [0; 12];
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
}

#[test]
fn a_large_resource_cannot_be_multiplied_by_small_spans() {
    let sink = Sink::start();
    let relay = relay_to(&sink, FOR_CAUSE).start();
    let spans = (0..300).map(|_| plain("small")).collect();
    let refused = relay
        .sender(Encoding::Grpc)
        .export(request(&"x".repeat(1 << 20), spans));
    assert_eq!(refused.unwrap_err().code, Code::ResourceExhausted);
}

#[test]
fn bad_data_is_refused_whole_with_its_cause() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let mut deep = plain("deep").with("key", "value");
    for _ in 0..60 {
        let value = &mut deep.attributes[0].value;
        let values = value.take().into_iter().collect();
        *value = Some(AnyValue {
            value: Some(Value::ArrayValue(ArrayValue { values })),
        });
    }
    let short_id = Span {
        trace_id: vec![1; 5],
        ..plain("short")
    };
    for encoding in Encoding::ALL {
        for (span, cause) in [(&deep, "nested"), (&short_id, "id")] {
            let spans = vec![plain("good"), span.clone()];
            let refused = relay
                .sender(encoding)
                .export(request("test", spans))
                .unwrap_err();
            assert_eq!(
                (refused.code, refused.http.unwrap_or(400)),
                (Code::InvalidArgument, 400)
            );
            assert!(
                refused.message.to_lowercase().contains(cause),
                "{refused:?}"
            );
        }
    }
    for (encoding, compression, status) in [
        (Encoding::Protobuf, "identity", 400),
        (Encoding::Json, "identity", 400),
        (Encoding::Protobuf, "gzip", 400),
        (Encoding::Protobuf, "zstd", 415),
    ] {
        let mut sender = relay.sender(encoding);
        sender
            .headers
            .push(("content-encoding", compression.into()));
        assert_eq!(
            sender
                .post("/v1/traces", "\n\x7fnonsense".into())
                .unwrap_err()
                .http,
            Some(status)
        );
    }
    let sender = relay.sender(Encoding::Json);
    let as_text = sender
        .request(http::Method::POST, "/v1/traces")
        .header("content-type", "text/plain");
    assert_eq!(as_text.body("{}").send().unwrap().status(), 415);
    assert_eq!(sender.get("/v1/traces"), 405);
    relay.stop();
    assert_eq!(sink.span_count(), 0);
}

#[test]
fn spans_without_ids_are_a_partial_success() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE).start();
    let sent = Encoding::ALL.map(|encoding| {
        let (good, bad) = (
            plain("good"),
            Span {
                trace_id: vec![0; 16],
                ..plain("bad")
            },
        );
        let answer = relay
            .sender(encoding)
            .export(request("test", vec![bad.clone(), good.clone(), bad]));
        let partial = answer.unwrap().partial_success.unwrap();
        assert!(partial.rejected_spans == 2 && partial.error_message.contains("trace id"));
        good
    });
    relay.stop();
    assert_exactly(&sink.spans(), &sent);
}

#[test]
fn metrics_and_logs_are_told_where_to_go() {
    let sink = Sink::start();
    let relay = relay_to(&sink, FOR_CAUSE).start();
    let over_http = relay
        .sender(Encoding::Protobuf)
        .post("/v1/metrics", Vec::new())
        .unwrap_err();
    assert_eq!(over_http.http, Some(404));
    let sender = relay.sender(Encoding::Grpc);
    let call = sender.request(
        http::Method::POST,
        "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    );
    let answer = call
        .header("content-type", "application/grpc")
        .send()
        .unwrap();
    let over_grpc = tonic::Status::from_header_map(answer.headers()).unwrap();
    assert_eq!(over_grpc.code(), Code::Unimplemented);
    for (message, signal) in [
        (&*over_http.message, "not metrics"),
        (over_grpc.message(), "not logs"),
    ] {
        assert!(
            message.contains(signal) && message.contains("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
            "{message}"
        );
    }
}

#[test]
fn connections_past_the_limit_are_closed_and_silent_ones_give_way() {
    let sink = Sink::start();
    let mut relay = relay_to(&sink, FOR_CAUSE)
        .option("--max-connections", "2")
        .idle();
    relay.launch();
    wait_until("the relay listens", || relay.log().contains("over HTTP"));
    let connect = || TcpStream::connect(relay.port(Protocol::HttpProtobuf).address()).unwrap();
    let _silent = [connect(), connect()];
    assert_eq!(connect().read(&mut [0]).unwrap(), 0);
    wait_until("the relay says why", || {
        relay.log().contains("--max-connections")
    });
    relay.sender(Encoding::Protobuf).insist(&[plain("at last")]);
}
