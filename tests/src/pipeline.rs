//! A runtail of a test's own, with its tracer provider and a receiver.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use runtail::settings::Settings;
use runtail::{Agent, Builder, Destination, Handle, Protocol, Runtail, SetupError};
use tempfile::TempDir;

use crate::{Received, Sink};

/// Sets a [`Pipeline`] up. It reads no variable of the process, and its journal is in a temporary folder.
#[must_use]
pub struct PipelineBuilder {
    builder: Builder,
    folder: TempDir,
    environment: Vec<(String, String)>,
    destination: Option<Destination>,
}

impl PipelineBuilder {
    /// Changes the settings in code.
    pub fn configure(self, change: impl FnOnce(&mut Settings) + Send + 'static) -> Self {
        self.with(|builder| builder.configure(change))
    }

    /// Gives it a settings file with this text.
    pub fn toml(self, text: &str) -> Self {
        let path = self.folder.path().join("runtail.toml");
        std::fs::write(&path, text).expect("a settings file");
        self.with(|builder| builder.config_file(path))
    }

    /// Gives it an environment variable. `RUNTAIL_DIR` moves the journal.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Keeps every run, as baseline.
    pub fn keep_all(self) -> Self {
        self.baseline_only(1.0)
    }

    /// Keeps only runs with a cause: no baseline, warm-up or suspicious ones.
    pub fn keep_for_cause(self) -> Self {
        self.baseline_only(0.0)
    }

    fn baseline_only(self, share: f64) -> Self {
        self.configure(move |settings| {
            settings.keep.baseline = share;
            settings.keep.suspicious = 0.0;
            settings.keep.warmup = 0;
        })
    }

    /// Sends spans here, instead of to a sink of its own.
    pub fn destination(mut self, destination: impl Into<Destination>) -> Self {
        self.destination = Some(destination.into());
        self
    }

    /// Anything else that runtail's own builder can do.
    pub fn with(mut self, change: impl FnOnce(Builder) -> Builder) -> Self {
        self.builder = change(self.builder);
        self
    }

    /// Starts it.
    #[track_caller]
    pub fn start(self) -> Pipeline {
        self.try_start().expect("runtail starts")
    }

    /// Starts it, or says what is wrong with its settings.
    pub fn try_start(self) -> Result<Pipeline, SetupError> {
        let mut sink = None;
        let destination = self
            .destination
            .unwrap_or_else(|| sink.insert(Sink::start()).otlp(Protocol::Grpc).into());
        let journal = journal_in(&self.folder).display().to_string();
        let environment = [("RUNTAIL_DIR".to_owned(), journal)];
        let runtail = self
            .builder
            .environment(environment.into_iter().chain(self.environment))
            .destination(destination)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(Resource::builder_empty().with_service_name("test").build())
            .with_span_processor(runtail.processor())
            .build();
        Ok(Pipeline {
            runtail,
            provider,
            sink,
            folder: self.folder,
        })
    }
}

/// A running runtail. It dereferences to its [`Handle`], for `flag`, `flush` and `stats`.
pub struct Pipeline {
    /// The runtail.
    pub runtail: Runtail,
    /// A provider with its processor, for the service `test`.
    pub provider: SdkTracerProvider,
    sink: Option<Sink>,
    folder: TempDir,
}

impl Pipeline {
    /// Starts one with the default settings, which sends to a sink of its own over gRPC.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Other settings.
    pub fn builder() -> PipelineBuilder {
        PipelineBuilder {
            builder: Runtail::builder(),
            folder: TempDir::new().expect("a folder"),
            environment: Vec::new(),
            destination: None,
        }
    }

    /// An agent that records here.
    pub fn agent(&self, name: &str) -> Agent {
        self.runtail.agent(&self.provider, name)
    }

    /// A tracer, as other instrumentation would have.
    pub fn tracer(&self) -> SdkTracer {
        self.provider.tracer("test")
    }

    /// Its own sink. Panics if it was given another destination.
    #[track_caller]
    pub fn sink(&self) -> &Sink {
        self.sink.as_ref().expect("the pipeline's own sink")
    }

    /// Its temporary folder, which goes when it does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Its `RUNTAIL_DIR`, unless it was given another.
    pub fn journal(&self) -> PathBuf {
        journal_in(&self.folder)
    }

    /// Shuts down, which must deliver everything, and gives what its own sink received, if it has one.
    #[track_caller]
    pub fn finish(self) -> Vec<Received> {
        self.runtail.shutdown().expect("every span is delivered");
        self.sink.as_ref().map(Sink::spans).unwrap_or_default()
    }
}

impl Deref for Pipeline {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.runtail
    }
}

fn journal_in(folder: &TempDir) -> PathBuf {
    folder.path().join("journal")
}
