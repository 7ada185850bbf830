//! The standard variables as they apply to metrics, read by the same rules as for spans.

use std::time::Duration;

use http::{HeaderMap, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;

use super::settings::TRACES_PATH;
use super::{Otlp, Protocol, connector};
use crate::config;
use crate::export::ExportError;

/// Where the `runtail` command sends metrics. It is not part of the stable API.
#[doc(hidden)]
pub struct MetricsEndpoint {
    pub url: Uri,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
    pub connector: HttpsConnector<HttpConnector>,
    /// The URL without its secrets, for messages.
    pub description: String,
}

impl MetricsEndpoint {
    /// Reads `OTEL_EXPORTER_OTLP_METRICS_*`, then `OTEL_EXPORTER_OTLP_*`.
    pub fn from_env() -> Result<Self, ExportError> {
        Self::read().map_err(|error| match error {
            ExportError::Setting { name, problem } => {
                ExportError::setting(for_metrics(&name), problem)
            }
            other => other,
        })
    }

    fn read() -> Result<Self, ExportError> {
        let mut settings =
            Otlp::default().resolve(&|name| config::var(None, &for_metrics(name)))?;
        let url = settings
            .endpoint
            .to_string()
            .replacen(TRACES_PATH, "/v1/metrics", 1);
        settings.endpoint = url
            .parse()
            .map_err(|error| ExportError::setting("the metrics endpoint", error))?;
        Ok(Self {
            connector: connector(&settings)?,
            description: settings.describe(),
            url: settings.endpoint,
            protocol: settings.protocol,
            headers: settings.headers,
            gzip: settings.gzip,
            timeout: settings.timeout,
        })
    }
}

fn for_metrics(variable: &str) -> String {
    variable.replace("_TRACES_", "_METRICS_")
}
