//! OTLP over HTTP, in protobuf.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderName, HeaderValue, Method, Request};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use runtail_core::otlp::Batch;
use serde_json::Value;

use super::{Client, MAX_RESPONSE_LEN, Settings, accepted, status, unanswered};
use crate::export::courier::{Failure, Outcome};

pub(super) async fn send(client: &Client, settings: &Settings, batch: &Batch) -> Outcome {
    let (mut body, mut headers) = (batch.to_request(), settings.headers.clone());
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/x-protobuf"),
    );
    if settings.gzip
        && let Ok(compressed) = gzip(&body)
    {
        body = compressed;
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    let mut request = Request::new(tonic::body::Body::new(Full::new(Bytes::from(body))));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = settings.endpoint.clone();
    *request.headers_mut() = headers;

    let (head, body) = match client.request(request).await {
        Ok(response) => response.into_parts(),
        Err(error) => return unanswered(&error),
    };
    let body = match Limited::new(body, MAX_RESPONSE_LEN).collect().await {
        Ok(body) => body.to_bytes(),
        Err(_) if !head.status.is_success() => Bytes::new(),
        Err(error) if error.is::<LengthLimitError>() => {
            return Outcome::Failed(Failure::Refused, "the answer is over 4 MiB".into());
        }
        Err(error) => return unanswered(&*error),
    };
    if head.status.is_success() {
        success(&head, &body)
    } else {
        refusal(&head, &body)
    }
}

fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}

fn header(head: &Parts, name: HeaderName) -> &str {
    head.headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn success(head: &Parts, body: &[u8]) -> Outcome {
    let content_type = header(head, CONTENT_TYPE);
    if content_type.contains("html") && !body.is_empty() {
        // A back end's user interface, or a login page, answers 200 to anything.
        let cause = "the answer is a web page, so this is not an OTLP endpoint";
        return Outcome::Failed(Failure::Wait(None), cause.into());
    }
    if content_type.contains("json")
        && let Ok(json) = serde_json::from_slice::<Value>(body)
    {
        // Some back ends answer in JSON whatever they were sent.
        let partial = &json["partialSuccess"];
        let rejected = partial["rejectedSpans"].to_string();
        return Outcome::Accepted {
            rejected: rejected.trim_matches('"').parse().unwrap_or(0),
            message: partial["errorMessage"].as_str().unwrap_or_default().into(),
        };
    }
    accepted(ExportTraceServiceResponse::decode(body).unwrap_or_default())
}

fn refusal(head: &Parts, body: &[u8]) -> Outcome {
    let message = match tonic_types::Status::decode(body) {
        Ok(status) if !status.message.is_empty() => status.message,
        _ => String::from_utf8_lossy(body).trim().to_owned(),
    };
    let delay = retry_after(header(head, RETRY_AFTER));
    let failure = status::of_http(head.status.as_u16(), &message, delay);
    let separator = if message.is_empty() { "" } else { ": " };
    Outcome::Failed(failure, format!("HTTP {}{separator}{message}", head.status))
}

/// Reads seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = httpdate::parse_http_date(value).ok()?;
        date.duration_since(SystemTime::now()).ok()
    })
}
