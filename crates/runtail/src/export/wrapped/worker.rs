//! The thread that owns a wrapped exporter.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use opentelemetry_sdk::error::OTelSdkError;
use opentelemetry_sdk::trace::SpanExporter;
use runtail_core::otlp::{Batch, Origin};

use super::span_data;
use crate::export::BoxError;
use crate::export::quiet::Quiet;
use crate::export::runtime::QuietRuntime;

pub(super) enum Job {
    /// Spans that share a resource.
    Export(Arc<Batch>),
    Flush,
    Shutdown,
}

/// How many spans could not be converted, or why the job failed.
pub(super) type Report = Result<usize, Fault>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Failed(String),
    #[error("the exporter did not return in time")]
    TimedOut,
    #[error("the exporter panicked")]
    Panicked,
}

impl From<OTelSdkError> for Fault {
    fn from(error: OTelSdkError) -> Self {
        match error {
            OTelSdkError::InternalFailure(text) => Self::Failed(text),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// What the thread works with.
pub(super) struct Post {
    pub runtime: QuietRuntime,
    pub timeout: Duration,
    pub built: Sender<Result<(), BoxError>>,
    pub jobs: Receiver<Job>,
    pub reports: Sender<Report>,
}

pub(super) fn run<E: SpanExporter>(build: impl FnOnce() -> Result<E, BoxError>, post: Post) {
    let _quiet = Quiet::enter();
    let _runtime = post.runtime.handle().enter();
    let built = catch_unwind(AssertUnwindSafe(build)).unwrap_or_else(|_| Err("it panicked".into()));
    let mut worker = match built {
        Ok(exporter) => Worker {
            exporter,
            origin: None,
            timeout: post.timeout,
        },
        Err(error) => return drop(post.built.send(Err(error))),
    };
    let _ = post.built.send(Ok(()));
    for job in &post.jobs {
        let report = catch_unwind(AssertUnwindSafe(|| worker.work(job)));
        let _ = post.reports.send(report.unwrap_or(Err(Fault::Panicked)));
    }
}

struct Worker<E> {
    exporter: E,
    /// Whose resource the exporter has.
    origin: Option<Arc<Origin>>,
    timeout: Duration,
}

impl<E: SpanExporter> Worker<E> {
    fn work(&mut self, job: Job) -> Report {
        match job {
            Job::Export(batch) => return self.export(&batch),
            Job::Flush => self.exporter.force_flush()?,
            Job::Shutdown => self.exporter.shutdown()?,
        }
        Ok(0)
    }

    fn export(&mut self, batch: &Batch) -> Report {
        let mut spans = Vec::with_capacity(batch.span_count());
        for (origin, encoded) in batch.groups() {
            if !self
                .origin
                .as_ref()
                .is_some_and(|set| span_data::same_resource(set, origin))
            {
                self.exporter.set_resource(&span_data::resource(origin));
                self.origin = Some(Arc::clone(origin));
            }
            let scope = span_data::scope(origin);
            spans.extend(encoded.filter_map(|span| span_data::span(span, &scope)));
        }
        let malformed = batch.span_count() - spans.len();
        if !spans.is_empty() {
            // Not Tokio's `block_on`, inside which reqwest's blocking client panics.
            let export = tokio::time::timeout(self.timeout, self.exporter.export(spans));
            futures_executor::block_on(export).map_err(|_| Fault::TimedOut)??;
        }
        Ok(malformed)
    }
}
