//! An OTLP receiver that does what a test tells it to.

mod server;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use runtail::{Otlp, Protocol};
use rustls::ServerConfig;
use tonic::Code;

use crate::{Certificates, Port, Received, wait_until};
use server::Server;

/// How a [`Sink`] answers a request. Spans are collected only from those that it accepts.
#[derive(Clone, Debug, Default)]
pub enum Reply {
    /// Success.
    #[default]
    Accept,
    /// Partial success: the first `rejected` spans are not collected.
    Partial {
        /// How many spans are refused.
        rejected: usize,
        /// The reason given.
        message: String,
    },
    /// An error.
    Refuse {
        /// The code over gRPC.
        grpc: Code,
        /// The status over HTTP.
        http: u16,
        /// The reason given.
        message: String,
        /// `RetryInfo`, or `Retry-After` in whole seconds.
        retry_after: Option<Duration>,
    },
    /// What a web server that knows no OTLP says: a page, with this status.
    WebPage(u16),
    /// No answer, ever.
    Never,
}

impl Reply {
    /// An error with no retry delay.
    pub fn refuse(grpc: Code, http: u16, message: &str) -> Self {
        Self::Refuse {
            grpc,
            http,
            message: message.into(),
            retry_after: None,
        }
    }

    /// An outage.
    pub fn unavailable() -> Self {
        Self::refuse(Code::Unavailable, 503, "try later")
    }

    /// An outage with a delay to honour.
    pub fn throttle(delay: Duration) -> Self {
        let message = "slow down".into();
        Self::Refuse {
            grpc: Code::Unavailable,
            http: 429,
            message,
            retry_after: Some(delay),
        }
    }

    /// Data that must not be sent again.
    pub fn invalid() -> Self {
        Self::refuse(Code::InvalidArgument, 400, "invalid data")
    }

    /// A rejected token.
    pub fn unauthenticated() -> Self {
        Self::refuse(Code::Unauthenticated, 401, "unknown token")
    }
}

/// A request that a [`Sink`] saw, whatever it answered.
#[derive(Clone, Debug)]
pub struct Request {
    /// Which protocol it used.
    pub protocol: Protocol,
    /// Its path and query.
    pub path: String,
    /// Its headers.
    pub headers: http::HeaderMap,
    /// When it came.
    pub at: Instant,
}

/// The settings of a [`Sink`] that cannot change once it runs.
#[derive(Clone, Default)]
#[must_use]
pub struct SinkBuilder {
    size_limit: Option<usize>,
    tls: Option<Arc<ServerConfig>>,
    counts_only: bool,
}

impl SinkBuilder {
    /// Refuses larger requests as tonic does, or with 413. The default is 4 MiB.
    pub fn size_limit(mut self, bytes: usize) -> Self {
        self.size_limit = Some(bytes);
        self
    }

    /// Serves TLS.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.server_config(false));
        self
    }

    /// Serves TLS, to clients with a certificate only.
    pub fn mutual_tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.server_config(true));
        self
    }

    /// Counts spans without keeping them.
    pub fn counts_only(mut self) -> Self {
        self.counts_only = true;
        self
    }

    /// Starts listening.
    pub fn start(self) -> Sink {
        let mut sink = Sink {
            port: Port::reserve(),
            settings: self,
            state: Arc::default(),
            server: None,
        };
        sink.restart();
        sink
    }
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    standing_reply: Reply,
    delay: Duration,
    requests: Vec<Request>,
    spans: Vec<Received>,
    span_count: usize,
}

/// A loopback receiver of gRPC and HTTP on one port. It has its own runtime, and makes no spans.
pub struct Sink {
    port: Port,
    settings: SinkBuilder,
    state: Arc<Mutex<State>>,
    server: Option<Server>,
}

impl Sink {
    /// Starts one that accepts requests of up to 4 MiB.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Other settings.
    pub fn builder() -> SinkBuilder {
        SinkBuilder::default()
    }

    /// Its URL, with no path.
    pub fn url(&self) -> String {
        let scheme = if self.settings.tls.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", self.port.address())
    }

    /// A destination that sends here.
    pub fn otlp(&self, protocol: Protocol) -> Otlp {
        self.port.otlp(protocol).endpoint(self.url())
    }

    /// Queues replies for the next requests, one each.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().script.extend(replies);
    }

    /// Sets the reply for when the script has run out.
    pub fn always(&self, reply: Reply) {
        self.state.lock().standing_reply = reply;
    }

    /// Makes every answer wait.
    pub fn delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// Drops every connection and refuses new ones. What has arrived is kept.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Listens again on the same port.
    pub fn restart(&mut self) {
        self.stop();
        let state = Arc::clone(&self.state);
        self.server = Some(Server::start(
            self.port.address(),
            self.settings.clone(),
            state,
        ));
    }

    /// The spans accepted so far, in order of arrival.
    pub fn spans(&self) -> Vec<Received> {
        self.state.lock().spans.clone()
    }

    /// How many spans it has accepted.
    pub fn span_count(&self) -> usize {
        self.state.lock().span_count
    }

    /// Waits for at least `count` spans.
    #[track_caller]
    pub fn wait_for_spans(&self, count: usize) -> Vec<Received> {
        wait_until(&format!("{count} spans arrive"), || {
            self.span_count() >= count
        });
        self.spans()
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    /// How many requests it has seen.
    pub fn request_count(&self) -> usize {
        self.state.lock().requests.len()
    }
}
