//! Setting runtail up in code.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use opentelemetry::Context;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use runtail_core::content::CustomFinder;
use runtail_core::intake::Intake;
use runtail_core::policy::CustomRule;
use runtail_core::sampler::Source;
use runtail_core::settings::Settings;
use runtail_mapping::Mapping;

use crate::engine::{Engine, Observer, Parts};
use crate::store::StoreWriter;
use crate::visit::Visit;
use crate::{Alarms, Destination, RunSummary, Runtail, SetupError, Verdict, config};

type Change = Box<dyn FnOnce(&mut Settings) + Send>;

/// Sets runtail up. What is set here beats the environment, which beats the settings file.
#[derive(Default)]
#[must_use]
pub struct Builder {
    file: Option<PathBuf>,
    environment: Option<HashMap<String, String>>,
    changes: Vec<Change>,
    destination: Option<Destination>,
    rule: Option<CustomRule>,
    redaction: Option<CustomFinder>,
    observers: Vec<Observer>,
    meter_provider: Option<SdkMeterProvider>,
    alarms: Option<Alarms>,
}

impl Builder {
    /// Reads this settings file, instead of the one that `RUNTAIL_CONFIG` names.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.file = Some(path.into());
        self
    }

    /// Reads these variables instead of the process's environment, as a test would want.
    pub fn environment<K: Into<String>, V: Into<String>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.environment = Some(
            variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        );
        self
    }

    /// Changes the settings, after the file and the environment have had their say.
    ///
    /// ```
    /// let builder = runtail::Runtail::builder().configure(|settings| settings.keep.baseline = 0.01);
    /// ```
    pub fn configure(mut self, change: impl FnOnce(&mut Settings) + Send + 'static) -> Self {
        self.changes.push(Box::new(change));
        self
    }

    /// Where kept spans go. The default is OTLP, as the `OTEL_EXPORTER_OTLP_*` variables say.
    pub fn destination(mut self, destination: impl Into<Destination>) -> Self {
        self.destination = Some(destination.into());
        self
    }

    /// Keeps each finished run for which `rule` gives a reason, and any for which it panics.
    ///
    /// The rule runs while runtail's lock is held: it must be quick, and must not call runtail.
    pub fn keep_if(
        mut self,
        rule: impl Fn(&RunSummary) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.rule.take();
        self.rule = Some(Arc::new(move |run| {
            let _no_spans = Context::enter_telemetry_suppressed_scope();
            let outcome = || {
                catch_unwind(AssertUnwindSafe(|| rule(run)))
                    .unwrap_or_else(|_| Some("the rule panicked".into()))
            };
            earlier
                .as_ref()
                .and_then(|earlier| earlier(run))
                .or_else(outcome)
        }));
        self
    }

    /// Redacts the byte ranges that `find` gives for a text, beside what the patterns find.
    pub fn redact_with(
        mut self,
        find: impl Fn(&str) -> Vec<Range<usize>> + Send + Sync + 'static,
    ) -> Self {
        self.redaction = Some(Arc::new(find));
        self
    }

    /// Calls `observe` with every finished run, kept or dropped, shortly after its end and normally on
    /// runtail's own thread.
    pub fn on_run(
        mut self,
        observe: impl Fn(&RunSummary, &Verdict) + Send + Sync + 'static,
    ) -> Self {
        self.observers.push(Box::new(move |run| {
            if !run.stragglers {
                observe(&run.summary, &run.verdict);
            }
        }));
        self
    }

    /// Records metrics of every run, kept or dropped, and of runtail itself. runtail holds on to
    /// `provider` until its own shutdown, so the two can be dropped in either order.
    pub fn meter_provider(mut self, provider: &SdkMeterProvider) -> Self {
        self.meter_provider = Some(provider.clone());
        self
    }

    /// Watches open runs for loops and thresholds, so that the harness can stop them.
    pub fn alarms(mut self, alarms: Alarms) -> Self {
        self.alarms = Some(alarms);
        self
    }

    /// Checks the settings and starts runtail's threads. It needs no runtime, and connects to nothing yet.
    pub fn build(self) -> Result<Runtail, SetupError> {
        Ok(Runtail::new(Engine::start(self.into_parts()?)?))
    }

    /// Starts runtail on the journal of a service that runs, or ran, as another process: to
    /// [`flag`](crate::Handle::flag) its runs, or [`flush`](crate::Handle::flush) what it left. The service
    /// need not be named if the directory holds only one.
    ///
    /// Its runs are sent only to a destination that is set here or in the environment, or to the default
    /// one if the service used that too. Otherwise they wait for the service. They leave in the service's
    /// mapping and under its content levels, with content in its store if it has one.
    pub fn visit_journal(mut self, service: Option<&str>) -> Result<Runtail, SetupError> {
        let is_set = |name| self.var(name).is_some_and(|value| !value.trim().is_empty());
        let has_destination = self.destination.is_some()
            || is_set("OTEL_EXPORTER_OTLP_ENDPOINT")
            || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        let mut settings = self.take_settings()?;
        let visit = Visit::prepare(&mut settings, service)?;
        let engine = visit.start(self.into_parts_with(settings)?, has_destination)?;
        Ok(Runtail::new(engine))
    }

    fn var(&self, name: &str) -> Option<String> {
        config::var(self.environment.as_ref(), name)
    }

    fn take_settings(&mut self) -> Result<Settings, SetupError> {
        let mut settings = config::load(self.file.as_deref(), &|name| self.var(name))?;
        self.changes
            .drain(..)
            .for_each(|change| change(&mut settings));
        settings.validate()?;
        Ok(settings)
    }

    pub(crate) fn into_parts(mut self) -> Result<Parts, SetupError> {
        let settings = self.take_settings()?;
        self.into_parts_with(settings)
    }

    fn into_parts_with(self, settings: Settings) -> Result<Parts, SetupError> {
        let env = |name: &str| config::var(self.environment.as_ref(), name);
        self.alarms.iter().try_for_each(Alarms::validate)?;
        let intake = Intake::new(&settings, Mapping::load(&settings.mapping)?, self.redaction)
            .map_err(SetupError::Redaction)?;
        let store = StoreWriter::open(&settings.content)?;
        let courier = self.destination.unwrap_or_default().open(&env)?;
        Ok(Parts {
            settings,
            intake,
            courier,
            store,
            embargo: None,
            source: Source::Processor,
            rule: self.rule,
            observers: self.observers,
            meter_provider: self.meter_provider,
            alarms: self.alarms,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("file", &self.file)
            .field("destination", &self.destination)
            .finish_non_exhaustive()
    }
}
