//! A meter provider whose exports can be looked at.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics};
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use parking_lot::Mutex;
use runtail_tests::{Pipeline, PipelineBuilder};

/// Values by series, as in `runtail.runs{runtail.agent=a,runtail.termination=error}`. A histogram gives
/// two metrics, whose names end in `:count` and `:sum`.
#[derive(Clone, Debug, Default)]
pub(super) struct Export(pub(super) BTreeMap<(String, Vec<String>), f64>);

impl Export {
    /// The values of the series of `name` that have all of `attributes`, each given as `key=value`.
    pub(super) fn values(&self, name: &str, attributes: &[&str]) -> Vec<f64> {
        let has_all = |own: &[String]| {
            attributes
                .iter()
                .all(|wanted| own.iter().any(|it| it == wanted))
        };
        let found = self
            .0
            .iter()
            .filter(|((own, attributes), _)| own == name && has_all(attributes));
        found.map(|(_, value)| *value).collect()
    }

    #[track_caller]
    pub(super) fn sum(&self, name: &str, attributes: &[&str]) -> f64 {
        let values = self.values(name, attributes);
        assert!(
            !values.is_empty(),
            "no {name} with {attributes:?} in {self:#?}"
        );
        values.iter().sum()
    }

    #[track_caller]
    pub(super) fn assert_sums(&self, expected: &[(&str, &[&str], f64)]) {
        for &(name, attributes, value) in expected {
            let found = self.sum(name, attributes);
            assert!(
                (found - value).abs() < 1e-9,
                "{name} {attributes:?} is {found}, not {value}"
            );
        }
    }

    pub(super) fn has_prefix(&self, prefix: &str) -> bool {
        self.0.keys().any(|(name, _)| name.starts_with(prefix))
    }

    fn add<T: Copy>(&mut self, name: &str, data: &MetricData<T>, number: fn(T) -> f64) {
        let mut put = |suffix, attributes: Vec<&KeyValue>, value| {
            let mut attributes = Vec::from_iter(
                attributes
                    .iter()
                    .map(|it| format!("{}={}", it.key, it.value)),
            );
            attributes.sort();
            self.0
                .insert((format!("{name}{suffix}"), attributes), value);
        };
        match data {
            MetricData::Sum(sum) => sum
                .data_points()
                .for_each(|it| put("", it.attributes().collect(), number(it.value()))),
            MetricData::Gauge(gauge) => gauge
                .data_points()
                .for_each(|it| put("", it.attributes().collect(), number(it.value()))),
            MetricData::Histogram(histogram) => histogram.data_points().for_each(|it| {
                put(":count", it.attributes().collect(), it.count() as f64);
                put(":sum", it.attributes().collect(), number(it.sum()));
            }),
            MetricData::ExponentialHistogram(_) => panic!("no view asks for one"),
        }
    }
}

/// Keeps the latest export.
#[derive(Clone, Default)]
pub(super) struct Latest(Arc<Mutex<Export>>, Temporality);

impl Latest {
    pub(super) fn of_deltas() -> Self {
        Self(Arc::default(), Temporality::Delta)
    }

    pub(super) fn provider(&self) -> SdkMeterProvider {
        SdkMeterProvider::builder()
            .with_periodic_exporter(self.clone())
            .build()
    }

    pub(super) fn get(&self) -> Export {
        self.0.lock().clone()
    }
}

impl PushMetricExporter for Latest {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let mut export = Export::default();
        for metric in metrics.scope_metrics().flat_map(|scope| scope.metrics()) {
            match metric.data() {
                AggregatedMetrics::F64(data) => export.add(metric.name(), data, |value| value),
                AggregatedMetrics::U64(data) => {
                    export.add(metric.name(), data, |value| value as f64)
                }
                AggregatedMetrics::I64(data) => {
                    export.add(metric.name(), data, |value| value as f64)
                }
            }
        }
        *self.0.lock() = export;
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        self.1
    }
}

pub(super) fn start(pipeline: PipelineBuilder, provider: &SdkMeterProvider) -> Pipeline {
    pipeline
        .with(|builder| builder.meter_provider(provider))
        .start()
}

/// The metrics of a program that does `work` and ends.
pub(super) fn metrics_of(pipeline: PipelineBuilder, work: impl FnOnce(&Pipeline)) -> Export {
    let latest = Latest::default();
    let provider = latest.provider();
    let pipeline = start(pipeline, &provider);
    work(&pipeline);
    pipeline.finish();
    provider.shutdown().unwrap();
    latest.get()
}
