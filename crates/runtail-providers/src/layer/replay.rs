//! Turning a recorded outcome back into an HTTP response.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use runtail::{Failure, Reply};

use super::RecordedBody;
use super::call::kind;
use crate::{Encoded, Endpoint, ProviderError, Request};

/// Clients decide by the status whether to retry, so it goes in the message for [`error_of`] to find.
pub(super) fn failure_of(error: ProviderError) -> Failure {
    Failure::new(
        error.kind,
        format!("HTTP {}: {}", error.status, error.message),
    )
}

fn error_of(failure: &Failure) -> ProviderError {
    let stated = failure.message().strip_prefix("HTTP ").and_then(|rest| {
        let (status, message) = rest.split_once(':')?;
        Some((status.parse().ok()?, message.trim_start()))
    });
    let (status, message) = stated.unwrap_or_else(|| {
        let status = match failure.kind() {
            // A client's own error cannot be rebuilt. This is the nearest that it would retry.
            kind::CANCELLED
            | kind::CONNECT
            | kind::INCOMPLETE
            | kind::TIMEOUT
            | kind::TRANSPORT => 502,
            other => other.parse().unwrap_or(400),
        };
        (status, failure.message())
    });
    ProviderError {
        status,
        kind: failure.kind().into(),
        message: message.into(),
    }
}

pub(super) fn encode(
    endpoint: &Endpoint,
    request: &Request,
    recorded: &Result<Reply, Failure>,
) -> Encoded {
    match recorded {
        Ok(reply) if request.stream => endpoint.encode_stream(reply),
        Ok(reply) => endpoint.encode_reply(reply),
        Err(failure) => endpoint.encode_error(&error_of(failure)),
    }
}

pub(super) fn response<B>(reply: Encoded) -> Response<RecordedBody<B>> {
    let chunks = reply.chunks.into_iter().map(Bytes::from).collect();
    let mut response = Response::new(RecordedBody::replayed(chunks));
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_REQUEST);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(reply.content_type));
    if reply.status >= 400 {
        // There is no server to spare, so a retrying client need not wait.
        headers.insert(http::header::RETRY_AFTER, HeaderValue::from_static("0"));
    }
    response
}
