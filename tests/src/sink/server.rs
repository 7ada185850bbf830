//! The sink's two protocols. gRPC is tonic's generated server, so that its refusals are the real ones.

use std::convert::Infallible;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use parking_lot::Mutex;
use prost::Message;
use runtail::Protocol;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::{Reply, Request, SinkBuilder, State};
use crate::Received;

const PROTOBUF: &str = "application/x-protobuf";

/// Serves until it is dropped.
pub(super) struct Server(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Server {
    pub(super) fn start(
        address: SocketAddr,
        settings: SinkBuilder,
        state: Arc<Mutex<State>>,
    ) -> Self {
        let listener = std::net::TcpListener::bind(address).expect("the reserved port");
        listener
            .set_nonblocking(true)
            .expect("a non-blocking socket");
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            let _quiet = opentelemetry::Context::enter_telemetry_suppressed_scope();
            // A receiver is another process, whose spans the sender would never see.
            let _no_spans =
                tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            runtime.spawn(accept(listener, settings, state));
            let _ = runtime.block_on(stopped);
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: std::net::TcpListener, settings: SinkBuilder, state: Arc<Mutex<State>>) {
    let listener = TcpListener::from_std(listener).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let (settings, state) = (settings.clone(), Arc::clone(&state));
        tokio::spawn(async move {
            let Some(tls) = settings.tls.clone() else {
                return serve(stream, settings, state).await;
            };
            if let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await {
                serve(stream, settings, state).await;
            }
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    settings: SinkBuilder,
    state: Arc<Mutex<State>>,
) {
    let service = hyper::service::service_fn(|request| {
        let exchange = Exchange::begin(&request, &settings, &state);
        async { Ok::<_, Infallible>(exchange.answer(request).await) }
    });
    let server = auto::Builder::new(TokioExecutor::new());
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

/// One request and its reply.
struct Exchange {
    protocol: Protocol,
    reply: Reply,
    size_limit: usize,
    counts_only: bool,
    state: Arc<Mutex<State>>,
}

impl Exchange {
    fn begin(
        request: &http::Request<Incoming>,
        settings: &SinkBuilder,
        state: &Arc<Mutex<State>>,
    ) -> Self {
        let is_grpc = request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind == "application/grpc");
        let protocol = if is_grpc {
            Protocol::Grpc
        } else {
            Protocol::HttpProtobuf
        };
        let mut locked = state.lock();
        locked.requests.push(Request {
            protocol,
            path: request
                .uri()
                .path_and_query()
                .map(ToString::to_string)
                .unwrap_or_default(),
            headers: request.headers().clone(),
            at: Instant::now(),
        });
        Self {
            protocol,
            reply: locked
                .script
                .pop_front()
                .unwrap_or_else(|| locked.standing_reply.clone()),
            size_limit: settings.size_limit.unwrap_or(4 << 20),
            counts_only: settings.counts_only,
            state: Arc::clone(state),
        }
    }

    async fn answer(self, request: http::Request<Incoming>) -> http::Response<Body> {
        let delay = self.state.lock().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        match self.reply {
            Reply::Never => std::future::pending().await,
            Reply::WebPage(status) => {
                let _ = request.into_body().collect().await;
                response(status, "text/html", b"<html>Hello</html>".into())
            }
            _ if self.protocol == Protocol::Grpc => {
                let size_limit = self.size_limit;
                let server = TraceServiceServer::new(self)
                    .accept_compressed(CompressionEncoding::Gzip)
                    .max_decoding_message_size(size_limit);
                let Ok(response) = TowerToHyperService::new(server).call(request).await;
                response
            }
            _ => self.answer_http(request).await,
        }
    }

    async fn answer_http(self, request: http::Request<Incoming>) -> http::Response<Body> {
        let (head, body) = request.into_parts();
        let Ok(mut body) = body.collect().await.map(|body| body.to_bytes()) else {
            return refusal(400, "the body is cut short");
        };
        if head
            .headers
            .get(CONTENT_ENCODING)
            .is_some_and(|coding| coding == "gzip")
        {
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(&*body)
                .read_to_end(&mut plain)
                .expect("gzip");
            body = plain.into();
        }
        if !head.uri.path().ends_with("/v1/traces") {
            return refusal(404, "no such path");
        }
        if body.len() > self.size_limit {
            return refusal(413, "too large");
        }
        if let Reply::Refuse {
            http,
            message,
            retry_after,
            ..
        } = &self.reply
        {
            let mut response = refusal(*http, message);
            response
                .headers_mut()
                .extend(retry_after.map(|delay| (RETRY_AFTER, delay.as_secs().into())));
            return response;
        }
        match ExportTraceServiceRequest::decode(body) {
            Ok(request) => response(200, PROTOBUF, self.collect(request).encode_to_vec()),
            Err(error) => refusal(400, &error.to_string()),
        }
    }

    fn collect(&self, request: ExportTraceServiceRequest) -> ExportTraceServiceResponse {
        let mut spans = Received::all(request);
        let mut partial_success = None;
        if let Reply::Partial { rejected, message } = self.reply.clone() {
            spans.drain(..rejected.min(spans.len()));
            partial_success = Some(ExportTracePartialSuccess {
                rejected_spans: rejected as i64,
                error_message: message,
            });
        }
        let mut state = self.state.lock();
        state.span_count += spans.len();
        if !self.counts_only {
            state.spans.append(&mut spans);
        }
        ExportTraceServiceResponse { partial_success }
    }
}

#[tonic::async_trait]
impl TraceService for Exchange {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
        match &self.reply {
            Reply::Refuse {
                grpc,
                message,
                retry_after: None,
                ..
            } => Err(Status::new(*grpc, message)),
            Reply::Refuse {
                grpc,
                message,
                retry_after,
                ..
            } => Err(Status::with_error_details(
                *grpc,
                message,
                ErrorDetails::with_retry_info(*retry_after),
            )),
            _ => Ok(self.collect(request.into_inner()).into()),
        }
    }
}

fn refusal(status: u16, message: &str) -> http::Response<Body> {
    let body = tonic_types::Status {
        code: Code::Unknown.into(),
        message: message.into(),
        details: Vec::new(),
    };
    response(status, PROTOBUF, body.encode_to_vec())
}

fn response(status: u16, content_type: &str, body: Vec<u8>) -> http::Response<Body> {
    let head = http::Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type);
    head.body(Body::new(Full::new(Bytes::from(body)))).unwrap()
}
