//! Answers, as OTLP words them for each protocol.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use prost::Message;
use runtail::receiver::{Refusal, Taken};
use runtail_core::otlp::wire;
use serde_json::{Value, json};
use tonic::Code;
use tonic::body::Body;
use tonic_types::{ErrorDetails, StatusExt};

pub(super) type Response = http::Response<Body>;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
const GRPC: &str = "application/grpc";
/// Short, since the usual exporter gives up on a batch after ten seconds.
const RETRY_SECONDS: u64 = 1;
const WITHOUT_IDS: &str = "a span needs a trace id and a span id";

/// How a request is encoded, and so how it is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Grpc,
    Protobuf,
    Json,
}

impl Format {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let media_type = headers
            .get(CONTENT_TYPE)?
            .to_str()
            .ok()?
            .split(';')
            .next()?;
        match media_type.trim().to_ascii_lowercase().as_str() {
            GRPC | "application/grpc+proto" => Some(Self::Grpc),
            PROTOBUF | "application/protobuf" => Some(Self::Protobuf),
            JSON => Some(Self::Json),
            _ => None,
        }
    }
}

/// The kinds of refusal.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Malformed,
    TooLarge,
    Busy,
    Unauthenticated,
    Forbidden,
    Loop,
    NotFound,
    WrongMethod,
    Unsupported,
}

impl Fault {
    pub(super) fn because(self, message: impl Display) -> Problem {
        Problem {
            fault: self,
            message: message.to_string(),
        }
    }

    /// Its gRPC code, its HTTP status and its name in metrics.
    fn codes(self) -> (Code, StatusCode, &'static str) {
        match self {
            Self::Malformed => (Code::InvalidArgument, StatusCode::BAD_REQUEST, "malformed"),
            Self::TooLarge => (
                Code::ResourceExhausted,
                StatusCode::PAYLOAD_TOO_LARGE,
                "too_large",
            ),
            Self::Busy => (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Unauthenticated => (Code::Unauthenticated, StatusCode::UNAUTHORIZED, "denied"),
            Self::Forbidden => (Code::PermissionDenied, StatusCode::FORBIDDEN, "denied"),
            // Our exporter holds on to what is refused with these.
            Self::Loop => (
                Code::PermissionDenied,
                StatusCode::MISDIRECTED_REQUEST,
                "denied",
            ),
            Self::NotFound => (Code::Unimplemented, StatusCode::NOT_FOUND, "unsupported"),
            Self::WrongMethod => (
                Code::Unimplemented,
                StatusCode::METHOD_NOT_ALLOWED,
                "unsupported",
            ),
            Self::Unsupported => (
                Code::Unimplemented,
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "unsupported",
            ),
        }
    }
}

/// A refusal and its explanation.
#[derive(Debug)]
pub(super) struct Problem {
    fault: Fault,
    message: String,
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Malformed(_) => {
                Fault::Malformed.because(format_args!("the request is not valid OTLP: {refusal}"))
            }
            Refusal::TooLarge => Fault::TooLarge.because(format_args!(
                "the request is past the size limit: {refusal}"
            )),
            Refusal::Busy(_) => Fault::Busy.because(refusal),
        }
    }
}

impl Problem {
    pub(super) fn outcome(&self) -> &'static str {
        self.fault.codes().2
    }

    pub(super) fn answer(self, format: Format) -> Response {
        let (Self { fault, message }, (code, status, _)) = (&self, self.fault.codes());
        let mut response = match format {
            Format::Grpc => {
                let status = match fault {
                    Fault::Busy => {
                        let delay =
                            ErrorDetails::with_retry_info(Some(Duration::from_secs(RETRY_SECONDS)));
                        tonic::Status::with_error_details(code, message, delay)
                    }
                    _ => tonic::Status::new(code, message),
                };
                return accepting_gzip(status.into_http());
            }
            Format::Json => json(status, &json!({ "code": code as i32, "message": message })),
            Format::Protobuf => {
                let (code, message, details) = (code as i32, message.clone(), Vec::new());
                let body = tonic_types::Status {
                    code,
                    message,
                    details,
                };
                plain(status, PROTOBUF, body.encode_to_vec())
            }
        };
        let header = match fault {
            Fault::Busy => Some((RETRY_AFTER, RETRY_SECONDS.into())),
            Fault::Unauthenticated => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Fault::WrongMethod => Some((ALLOW, HeaderValue::from_static("POST"))),
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}

/// An `ExportTraceServiceResponse`.
pub(super) fn taken(Taken { without_ids }: Taken, format: Format) -> Response {
    const PARTIAL_SUCCESS: u32 = 1;
    const REJECTED_SPANS: u32 = 1;
    const ERROR_MESSAGE: u32 = 2;
    let mut message = Vec::new();
    if without_ids > 0 {
        wire::put_message(&mut message, PARTIAL_SUCCESS, |out| {
            wire::put_varint(out, REJECTED_SPANS, without_ids);
            wire::put_bytes(out, ERROR_MESSAGE, WITHOUT_IDS.as_bytes());
        });
    }
    match format {
        Format::Json if without_ids == 0 => json(StatusCode::OK, &json!({})),
        Format::Json => {
            let partial =
                json!({ "rejectedSpans": without_ids.to_string(), "errorMessage": WITHOUT_IDS });
            json(StatusCode::OK, &json!({ "partialSuccess": partial }))
        }
        Format::Protobuf => plain(StatusCode::OK, PROTOBUF, message),
        Format::Grpc => {
            let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", (Code::Ok as i32).into());
            let response = plain(StatusCode::OK, GRPC, frame);
            let trailers = std::future::ready(Some(Ok(trailers)));
            accepting_gzip(response.map(|body| Body::new(body.with_trailers(trailers))))
        }
    }
}

pub(super) fn json(status: StatusCode, body: &Value) -> Response {
    plain(status, JSON, body.to_string())
}

fn plain(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::new(Full::new(body.into())));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn accepting_gzip(mut response: Response) -> Response {
    let encodings = HeaderValue::from_static("gzip,identity");
    response
        .headers_mut()
        .insert("grpc-accept-encoding", encodings);
    response
}
