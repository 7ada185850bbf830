//! An OTLP client that shares no code with runtail's, and makes one attempt.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use reqwest::blocking::{Client, RequestBuilder};
use runtail::Protocol;
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::codec::CompressionEncoding;
use tonic::transport::Channel;
use tonic_types::StatusExt;

use crate::{foreign, wait_until};

/// How a request travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Encoding {
    Grpc,
    Protobuf,
    Json,
}

impl Encoding {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Grpc, Self::Protobuf, Self::Json];

    /// The protocol that carries it.
    pub fn protocol(self) -> Protocol {
        if self == Self::Grpc {
            Protocol::Grpc
        } else {
            Protocol::HttpProtobuf
        }
    }
}

/// An error from the receiver, or `Unavailable` if it gave no answer.
#[derive(Debug)]
pub struct Refused {
    /// The code in the status.
    pub code: Code,
    /// The HTTP status, except over gRPC.
    pub http: Option<u16>,
    /// The status's message.
    pub message: String,
    /// `RetryInfo` or `Retry-After`.
    pub delay: Option<Duration>,
}

/// A blocking client.
pub struct Sender {
    url: String,
    encoding: Encoding,
    /// Whether it compresses.
    pub gzip: bool,
    /// Headers for every request.
    pub headers: Vec<(&'static str, String)>,
    http: Client,
    channel: Channel,
    runtime: Runtime,
}

impl Sender {
    /// A client of the receiver at `url`, which has no path.
    pub fn new(url: &str, encoding: Encoding) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let endpoint = Channel::from_shared(url.to_owned()).unwrap();
        Self {
            url: url.into(),
            encoding,
            gzip: false,
            headers: Vec::new(),
            http: Client::builder().no_proxy().timeout(None).build().unwrap(),
            channel: runtime.block_on(async { endpoint.connect_lazy() }),
            runtime,
        }
    }

    /// Sends spans of one service, and checks that all are accepted.
    #[track_caller]
    pub fn send(&self, spans: &[Span]) {
        let answer = self.export(foreign::request("test", spans.into()));
        assert_eq!(answer.expect("acceptance").partial_success, None);
    }

    /// Sends spans until they are accepted, as long as the receiver says to retry.
    pub fn insist(&self, spans: &[Span]) {
        wait_until("the spans are accepted", || {
            let answer = self.export(foreign::request("test", spans.into()));
            answer
                .inspect_err(|refused| assert_eq!(refused.code, Code::Unavailable, "{refused:?}"))
                .is_ok()
        });
    }

    /// Makes one export call.
    pub fn export(
        &self,
        request: ExportTraceServiceRequest,
    ) -> Result<ExportTraceServiceResponse, Refused> {
        match self.encoding {
            Encoding::Grpc => self.over_grpc(request),
            Encoding::Protobuf => self.post("/v1/traces", request.encode_to_vec()),
            Encoding::Json => self.post("/v1/traces", serde_json::to_vec(&request).unwrap()),
        }
    }

    fn over_grpc(
        &self,
        request: ExportTraceServiceRequest,
    ) -> Result<ExportTraceServiceResponse, Refused> {
        let mut client = TraceServiceClient::new(self.channel.clone());
        if self.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        let mut request = tonic::Request::new(request);
        for (name, value) in &self.headers {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        let answer = self.runtime.block_on(client.export(request));
        answer
            .map(tonic::Response::into_inner)
            .map_err(|status| Refused {
                // Only a status made on this side has a source.
                code: std::error::Error::source(&status)
                    .map_or(status.code(), |_| Code::Unavailable),
                http: None,
                message: status.message().into(),
                delay: status
                    .get_details_retry_info()
                    .and_then(|info| info.retry_delay),
            })
    }

    /// Posts any bytes over HTTP, and reads the answer as OTLP.
    pub fn post(
        &self,
        path: &str,
        mut body: Vec<u8>,
    ) -> Result<ExportTraceServiceResponse, Refused> {
        let is_json = self.encoding == Encoding::Json;
        let media_type = if is_json {
            "application/json"
        } else {
            "application/x-protobuf"
        };
        let mut request = self
            .request(http::Method::POST, path)
            .header("content-type", media_type);
        if self.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body).unwrap();
            (body, request) = (
                encoder.finish().unwrap(),
                request.header("content-encoding", "gzip"),
            );
        }
        let unanswered = |error| Refused {
            code: Code::Unavailable,
            http: None,
            message: format!("{error:?}"),
            delay: None,
        };
        let answer = request.body(body).send().map_err(unanswered)?;
        let (http, headers) = (answer.status().as_u16(), answer.headers().clone());
        let body = answer.bytes().map_err(unanswered)?;
        assert_eq!(
            headers["content-type"], media_type,
            "an answer has its request's type"
        );
        let (code, message) = match (http, is_json) {
            (200, false) => return Ok(Message::decode(body).unwrap()),
            (200, true) => return Ok(json_response(&body)),
            (_, false) => tonic_types::Status::decode(body)
                .map(|status| (status.code, status.message))
                .unwrap(),
            (_, true) => {
                let status: serde_json::Value = serde_json::from_slice(&body).unwrap();
                (
                    status["code"].as_i64().unwrap() as i32,
                    status["message"].as_str().unwrap().into(),
                )
            }
        };
        let seconds = headers
            .get("retry-after")
            .map(|value| value.to_str().unwrap().parse().unwrap());
        Err(Refused {
            code: code.into(),
            http: Some(http),
            message,
            delay: seconds.map(Duration::from_secs),
        })
    }

    /// The status of a GET.
    pub fn get(&self, path: &str) -> u16 {
        self.request(http::Method::GET, path)
            .send()
            .unwrap()
            .status()
            .as_u16()
    }

    /// An HTTP request with its headers.
    pub fn request(&self, method: http::Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, value)
        })
    }
}

/// opentelemetry-proto does not take this message's 64-bit count as the string that it must be.
fn json_response(body: &[u8]) -> ExportTraceServiceResponse {
    let mut answer: serde_json::Value = serde_json::from_slice(body).unwrap();
    if let Some(count) = answer.pointer_mut("/partialSuccess/rejectedSpans") {
        *count = count.as_str().unwrap().parse::<i64>().unwrap().into();
    }
    serde_json::from_value(answer).unwrap()
}
