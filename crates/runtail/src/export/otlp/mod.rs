//! Our own OTLP exporter, which sends span bytes as they are.

mod for_metrics;
mod grpc;
mod http;
mod settings;
pub(super) mod status;
mod tls;

use std::error::Error;
use std::sync::Arc;

use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use runtail_core::otlp::Batch;

use super::courier::{Failure, Outcome, Transport};
use super::runtime::QuietRuntime;
use super::{Env, ExportError};
pub use for_metrics::MetricsEndpoint;
use settings::Settings;
pub use settings::{Otlp, Protocol};

/// The specification's limit on a response.
const MAX_RESPONSE_LEN: usize = 4 << 20;
/// How many characters of a receiver's message are reported.
const MAX_MESSAGE_CHARS: usize = 400;

/// Both protocols share one kind of connection pool, and so one TLS set-up.
type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, tonic::body::Body>;

impl Otlp {
    /// Where it would send, given the process's environment. It is not part of the stable API.
    #[doc(hidden)]
    pub fn url(&self) -> Result<::http::Uri, ExportError> {
        let settings = self
            .clone()
            .resolve(&|name| crate::config::var(None, name))?;
        Ok(settings.endpoint)
    }

    pub(super) fn open(self, env: Env<'_>) -> Result<Remote, ExportError> {
        let settings = self.resolve(env)?;
        Ok(Remote {
            client: Some(client(&settings)?),
            settings,
            runtime: QuietRuntime::start()?,
        })
    }
}

fn connector(settings: &Settings) -> Result<HttpsConnector<HttpConnector>, ExportError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // Shared among a name's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(Some(settings.timeout));
    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls::config(settings)?)
        .https_or_http();
    Ok(match settings.protocol {
        Protocol::Grpc => connector.enable_http2().wrap_connector(tcp),
        Protocol::HttpProtobuf => connector.enable_all_versions().wrap_connector(tcp),
    })
}

fn client(settings: &Settings) -> Result<Client, ExportError> {
    Ok(
        hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http2_only(settings.protocol == Protocol::Grpc)
            .build(connector(settings)?),
    )
}

pub(super) struct Remote {
    /// Absent after a setback, so that the next attempt resolves the name and reads the
    /// certificates again, and does not wait on a connection that died in silence.
    client: Option<Client>,
    settings: Settings,
    runtime: QuietRuntime,
}

impl Remote {
    fn exchange(&mut self, batch: &Arc<Batch>) -> Outcome {
        let settings = &self.settings;
        let client = match self.client.take().map_or_else(|| client(settings), Ok) {
            Ok(client) => client,
            Err(error) => return Outcome::Failed(Failure::Wait(None), error.to_string()),
        };
        let request = async {
            match settings.protocol {
                Protocol::Grpc => grpc::send(&client, settings, batch).await,
                Protocol::HttpProtobuf => http::send(&client, settings, batch).await,
            }
        };
        let in_time = async { tokio::time::timeout(settings.timeout, request).await };
        let outcome = self.runtime.handle().block_on(in_time).unwrap_or_else(|_| {
            let cause = format!("no answer within {:?}", settings.timeout);
            Outcome::Failed(Failure::Wait(None), cause)
        });
        if !matches!(
            outcome,
            Outcome::Failed(Failure::Wait(None) | Failure::HungUp, _)
        ) {
            self.client = Some(client);
        }
        outcome
    }

    /// Makes a receiver's words fit for a log. Some echo the token that they refuse.
    fn sanitize(&self, message: &mut String) {
        if message.is_empty() {
            return;
        }
        for secret in &self.settings.secrets {
            *message = message.replace(secret, "[hidden]");
        }
        let printable = message
            .chars()
            .map(|c| if c.is_control() { ' ' } else { c });
        *message = printable.take(MAX_MESSAGE_CHARS).collect();
    }
}

impl Transport for Remote {
    fn send(&mut self, batch: &Arc<Batch>) -> Outcome {
        let mut outcome = self.exchange(batch);
        let (Outcome::Accepted { message, .. } | Outcome::Failed(_, message)) = &mut outcome;
        self.sanitize(message);
        // TLS 1.3 refuses a client after the handshake, and the reason is often lost.
        if let Outcome::Failed(Failure::HungUp, cause) = &mut outcome
            && self.settings.uses_tls()
        {
            cause.push_str(" (does the receiver need a client certificate that it trusts?)");
        }
        outcome
    }

    fn describe(&self) -> String {
        self.settings.describe()
    }
}

fn accepted(response: ExportTraceServiceResponse) -> Outcome {
    let partial = response.partial_success.unwrap_or_default();
    Outcome::Accepted {
        rejected: usize::try_from(partial.rejected_spans).unwrap_or(0),
        message: partial.error_message,
    }
}

/// A request that got no answer. The useful words are at the end of the chain of causes.
fn unanswered(error: &(dyn Error + 'static)) -> Outcome {
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    let never_connected = causes()
        .filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>())
        .any(hyper_util::client::legacy::Error::is_connect);
    let root = causes().last().unwrap_or(error);
    if never_connected {
        Outcome::Failed(Failure::Wait(None), format!("cannot connect: {root}"))
    } else {
        Outcome::Failed(Failure::HungUp, format!("the connection failed: {root}"))
    }
}
