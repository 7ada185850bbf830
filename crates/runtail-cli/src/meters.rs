//! Exporting metrics over OTLP, as the standard variables say.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{
    Compression, MetricExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use runtail::{MetricsEndpoint, Protocol};
use tokio::runtime::Runtime;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use crate::terminal;

/// A provider for [`runtail::Builder::meter_provider`], unless no endpoint is set or metrics are turned
/// off. It makes its last export when it and runtail are both dropped.
///
/// A failed export is only warned of, since many endpoints take traces and no metrics.
pub(crate) fn from_env(resource: Resource) -> Result<Option<SdkMeterProvider>> {
    if !is_wanted() {
        return Ok(None);
    }
    let endpoint = MetricsEndpoint::from_env()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("runtail-metrics")
        .enable_all()
        .build()?;
    // It serves until the process ends, and dropping it inside another runtime would panic.
    let runtime: &Runtime = Box::leak(Box::new(runtime));
    let destination = endpoint.description.clone();
    let otlp = {
        let _inside = runtime.enter();
        otlp(endpoint).with_context(|| format!("cannot export metrics to {destination}"))?
    };
    let exporter = Exporter {
        otlp,
        runtime,
        destination,
        failing: AtomicBool::new(false),
    };
    Ok(Some(
        SdkMeterProvider::builder()
            .with_resource(resource)
            .with_periodic_exporter(exporter)
            .build(),
    ))
}

fn is_wanted() -> bool {
    let variable = |name| {
        let value = std::env::var_os(name)?
            .to_string_lossy()
            .trim()
            .to_ascii_lowercase();
        (!value.is_empty()).then_some(value)
    };
    let endpoint =
        variable("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    if endpoint.is_none() || variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
        return false;
    }
    let exporters = variable("OTEL_METRICS_EXPORTER").unwrap_or_else(|| "otlp".into());
    let is_otlp = exporters.split(',').any(|name| name.trim() == "otlp");
    if !is_otlp && exporters != "none" {
        terminal::warn(format_args!(
            "no metrics are exported: OTEL_METRICS_EXPORTER is {exporters:?}, and only otlp is supported"
        ));
    }
    is_otlp
}

fn otlp(endpoint: MetricsEndpoint) -> Result<MetricExporter> {
    let MetricsEndpoint {
        url,
        protocol,
        headers,
        gzip,
        timeout,
        connector,
        ..
    } = endpoint;
    if protocol == Protocol::Grpc {
        let mut grpc = MetricExporter::builder()
            .with_tonic()
            .with_channel(Channel::new(
                connector,
                Channel::builder(url).timeout(timeout),
            ))
            .with_metadata(MetadataMap::from_headers(headers))
            .with_timeout(timeout);
        if gzip {
            grpc = grpc.with_compression(Compression::Gzip);
        }
        return Ok(grpc.build()?);
    }
    let headers = headers.iter().map(|(name, value)| {
        (
            name.to_string(),
            String::from_utf8_lossy(value.as_bytes()).into(),
        )
    });
    let mut http = MetricExporter::builder()
        .with_http()
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
        .with_endpoint(url.to_string())
        .with_http_client(HyperClient::new(connector, timeout, None))
        .with_headers(headers.collect())
        .with_timeout(timeout);
    if gzip {
        http = http.with_compression(Compression::Gzip);
    }
    Ok(http.build()?)
}

/// The SDK exports from a plain thread, and opentelemetry-otlp's clients need Tokio.
struct Exporter {
    otlp: MetricExporter,
    runtime: &'static Runtime,
    destination: String,
    failing: AtomicBool,
}

impl PushMetricExporter for Exporter {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let result = self.runtime.block_on(self.otlp.export(metrics));
        // The error is left out: it can quote the URL and the server's answer, secrets included.
        if !self.failing.swap(result.is_err(), Ordering::Relaxed) && result.is_err() {
            terminal::warn(format_args!(
                "{} did not take the metrics; if it takes only traces, set OTEL_METRICS_EXPORTER=none",
                self.destination
            ));
        }
        result
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.otlp.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.otlp.temporality()
    }
}
