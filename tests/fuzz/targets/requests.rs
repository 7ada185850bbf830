//! What the relay reads: gRPC framing and gzip, OTLP protobuf, and OTLP/JSON.
#![no_main]

#[allow(dead_code)]
#[path = "../../../crates/runtail-cli/src/relay/answer.rs"]
mod answer;
#[path = "../../../crates/runtail-cli/src/relay/body.rs"]
mod body;

use std::sync::Arc;

use http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use runtail_core::otlp::{self, Malformed, SpanView, json};
use runtail_fuzz::{INTAKES, relay};

use self::answer::Format;

const LIMIT: usize = 32 << 10;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (format, header) in [
        (Format::Grpc, "grpc-encoding"),
        (Format::Protobuf, "content-encoding"),
    ] {
        let whole = unframe(format, header, bytes, usize::MAX);
        assert_eq!(
            whole,
            unframe(format, header, bytes, 3),
            "pieces make no difference"
        );
        assert!(whole.is_none_or(|message| message.len() <= LIMIT));
    }
    let mut converted = Vec::new();
    match json::read_request(bytes, &mut converted) {
        Ok(()) => assert!(check(&converted), "JSON gives valid protobuf"),
        Err(_) => _ = check(bytes),
    }
});

fn unframe(
    format: Format,
    header: &'static str,
    bytes: &[u8],
    piece_len: usize,
) -> Option<Vec<u8>> {
    let mut headers = HeaderMap::new();
    headers.insert(header, "gzip".parse().unwrap());
    let mut payload = body::Budget::new(LIMIT).begin(format, &headers, 0).ok()?;
    let (start, rest) = bytes.split_at(bytes.len().min(12));
    start
        .chunks(piece_len)
        .chain([rest])
        .try_for_each(|piece| payload.push(piece))
        .ok()?;
    payload.protobuf().ok().map(Vec::from)
}

/// Says whether the request is valid. One that is not must still cause no panic.
fn check(request: &[u8]) -> bool {
    let mut spans = Vec::new();
    let _ = otlp::read_request(request, |origin, span| {
        spans.extend(SpanView::parse(span).map(|span| (Arc::clone(origin), span)));
        Ok::<_, Malformed>(())
    });
    let exported = relay(&INTAKES[request.len() % INTAKES.len()], &spans);
    let mut text = Vec::new();
    let written = json::write_request(request, &mut text);
    if otlp::validate(request).is_err() {
        return false;
    }
    ExportTraceServiceRequest::decode(request).expect("what is valid, a collector can decode");
    ExportTraceServiceRequest::decode(&exported[..]).expect("and so can what is exported");
    written.expect("what is valid can be written as JSON");
    json::read_request(&text, &mut Vec::new()).expect("and read back");
    true
}
