//! Metrics of every run, before sampling, and of runtail itself.
//!
//! Instruments are bound to their attributes once, which spares the SDK a look-up for each measurement.

mod buckets;
mod capped;
mod health;
mod instruments;
mod log_line;
mod runs;
mod standard;

use std::sync::Weak;

use opentelemetry::InstrumentationScope;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use parking_lot::Mutex;
use runtail_core::sampler::Finished;
use runtail_mapping::{Mapping, keys};

pub(crate) use log_line::log_run;
pub(crate) use standard::EndedSpan;

use crate::Stats;
use crate::engine::Engine;

pub(crate) struct Metrics {
    pub(crate) standard: standard::Standard,
    runs: Mutex<runs::Runs>,
    health: Mutex<health::Health>,
    /// Held until shutdown, so that a provider dropped earlier still exports the last runs.
    provider: Mutex<Option<SdkMeterProvider>>,
}

impl Metrics {
    pub(crate) fn new(provider: SdkMeterProvider, mapping: &Mapping, engine: Weak<Engine>) -> Self {
        let scope =
            || InstrumentationScope::builder("runtail").with_version(env!("CARGO_PKG_VERSION"));
        let meter = provider.meter_with_scope(scope().build());
        // The SDK runs callbacks before it collects, so an export has every run that ended before it.
        meter
            .u64_observable_gauge("runtail.health.memory.limit")
            .with_description("The setting limits.memory.")
            .with_unit("By")
            .with_callback(move |gauge| {
                if let Some(engine) = engine.upgrade() {
                    engine.wait_for_reports();
                    gauge.observe(engine.settings.limits.memory, &[]);
                }
            })
            .build();
        Self {
            standard: standard::Standard::new(&meter, mapping),
            runs: Mutex::new(runs::Runs::new(&meter)),
            health: Mutex::new(health::Health::new(&meter)),
            provider: Mutex::new(Some(provider)),
        }
    }

    pub(crate) fn count_run(&self, run: &Finished) {
        if !run.summary.tags.iter().any(|tag| tag == keys::REPLAY_TAG) {
            self.runs.lock().count(run);
        }
    }

    /// `stats` is called under the lock, so that an older reading cannot follow a newer one.
    pub(crate) fn count_health(&self, stats: impl FnOnce() -> Stats) {
        let mut health = self.health.lock();
        health.update(&stats());
    }

    /// If the application has dropped the provider, this makes its last export.
    pub(crate) fn release_provider(&self) {
        let provider = self.provider.lock().take();
        drop(provider);
    }
}
