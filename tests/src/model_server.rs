//! A model provider on loopback, which answers from a script in the format that each request's path asks for.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use runtail::Reply;
use runtail_providers::{Detail, Endpoint, Format, ProviderError};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// How a [`ModelServer`] answers one request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// A reply, whole or streamed as the request asks.
    Reply(Reply),
    /// The provider's error, with this status and code. It asks for no delay before a retry.
    Error(u16, &'static str),
    /// These very bytes.
    Raw {
        /// The HTTP status.
        status: u16,
        /// The headers.
        headers: Vec<(&'static str, &'static str)>,
        /// The body, in the pieces that it is sent in.
        chunks: Vec<Bytes>,
    },
    /// This many chunks of another answer, and then the connection breaks.
    Break(usize, Box<Answer>),
    /// This many chunks of another answer, and then nothing, ever.
    Stall(usize, Box<Answer>),
}

impl Answer {
    /// A recorded body, sent a line at a time. It is an event stream if the file's name ends in `.sse`.
    #[track_caller]
    pub fn recorded(status: u16, path: &Path) -> Self {
        let body = std::fs::read(path).expect("a recorded reply");
        let streams = path.extension().is_some_and(|extension| extension == "sse");
        let content_type = if streams {
            "text/event-stream"
        } else {
            "application/json"
        };
        let lines = body.split_inclusive(|&byte| byte == b'\n');
        Self::Raw {
            status,
            headers: vec![("content-type", content_type)],
            chunks: lines.map(Bytes::copy_from_slice).collect(),
        }
    }

    fn respond(self, endpoint: &Endpoint, streams: bool) -> http::Response<Chunks> {
        let cut = |answer: Self, after, then| {
            answer.respond(endpoint, streams).map(|mut body| {
                body.chunks.truncate(after);
                Chunks { then, ..body }
            })
        };
        let encoded = match self {
            Self::Reply(reply) if streams => endpoint.encode_stream(&reply),
            Self::Reply(reply) => endpoint.encode_reply(&reply),
            Self::Error(status, kind) => endpoint.encode_error(&ProviderError {
                status,
                kind: kind.into(),
                message: "the script says so".into(),
            }),
            Self::Raw {
                status,
                headers,
                chunks,
            } => return response(status, &headers, chunks),
            Self::Break(after, answer) => return cut(*answer, after, Then::Break),
            Self::Stall(after, answer) => return cut(*answer, after, Then::Stall),
        };
        let headers = [
            (CONTENT_TYPE.as_str(), encoded.content_type),
            (RETRY_AFTER.as_str(), "0"),
        ];
        response(
            encoded.status,
            &headers,
            encoded.chunks.into_iter().map(Bytes::from).collect(),
        )
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

fn response(status: u16, headers: &[(&str, &str)], chunks: Vec<Bytes>) -> http::Response<Chunks> {
    let head = http::Response::builder().status(status);
    let head = headers
        .iter()
        .fold(head, |head, &(name, value)| head.header(name, value));
    let body = Chunks {
        chunks: chunks.into(),
        then: Then::End,
        flushed: false,
    };
    head.body(body).expect("a valid response")
}

struct Chunks {
    chunks: VecDeque<Bytes>,
    then: Then,
    flushed: bool,
}

#[derive(Clone, Copy)]
enum Then {
    End,
    Break,
    Stall,
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match (self.chunks.pop_front(), self.then) {
            (Some(chunk), _) => Poll::Ready(Some(Ok(Frame::data(chunk)))),
            (None, Then::End) => Poll::Ready(None),
            (None, Then::Stall) => Poll::Pending,
            (None, Then::Break) if self.flushed => {
                Poll::Ready(Some(Err(io::ErrorKind::BrokenPipe.into())))
            }
            // hyper writes what it holds only when the body has nothing ready.
            (None, Then::Break) => {
                self.flushed = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }
}

#[derive(Default)]
struct State {
    script: VecDeque<Answer>,
    requests: Vec<http::Request<Bytes>>,
}

/// Serves until it is dropped, on a thread of its own. Past the end of its script it answers 400.
pub struct ModelServer {
    url: String,
    state: Arc<Mutex<State>>,
    runtime: Option<Runtime>,
}

impl ModelServer {
    /// Starts a server that gives these answers, in order.
    pub fn start(script: impl IntoIterator<Item = impl Into<Answer>>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a free port");
        listener
            .set_nonblocking(true)
            .expect("a non-blocking socket");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("a runtime");
        let state = Arc::default();
        runtime.spawn(accept(listener, Arc::clone(&state)));
        let server = Self {
            url,
            state,
            runtime: Some(runtime),
        };
        server.extend(script);
        server
    }

    /// Adds to the script.
    pub fn extend(&self, script: impl IntoIterator<Item = impl Into<Answer>>) {
        self.state
            .lock()
            .script
            .extend(script.into_iter().map(Into::into));
    }

    /// Its URL with this path, such as `/v1` for a client's base URL.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// The requests that it has had.
    pub fn requests(&self) -> Vec<http::Request<Bytes>> {
        self.state.lock().requests.clone()
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        // An async test may not block on a runtime's end.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn accept(listener: std::net::TcpListener, state: Arc<Mutex<State>>) {
    let listener = TcpListener::from_std(listener).expect("a listener");
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let state = Arc::clone(&state);
        let service =
            hyper::service::service_fn(move |request| answer(request, Arc::clone(&state)));
        tokio::spawn(async move {
            let server = auto::Builder::new(TokioExecutor::new());
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn answer(
    request: http::Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<http::Response<Chunks>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    let endpoint = Endpoint::recognize(head.method.as_str(), &head.uri.to_string());
    let endpoint = endpoint.unwrap_or_else(|| Format::OpenAiChat.into());
    let streams = endpoint
        .decode_request(&body, Detail::Facts)
        .is_ok_and(|request| request.stream);
    let mut state = state.lock();
    state.requests.push(http::Request::from_parts(head, body));
    let answer = state
        .script
        .pop_front()
        .unwrap_or(Answer::Error(400, "script_ended"));
    Ok(answer.respond(&endpoint, streams))
}
