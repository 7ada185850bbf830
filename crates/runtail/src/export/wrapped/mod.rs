//! The application's own `SpanExporter`, on a thread where a panic or a hang harms nothing else.

mod span_data;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use opentelemetry_sdk::trace::SpanExporter;
use runtail_core::otlp::Batch;
use tonic::Code;

use super::courier::{Failure, Outcome, Transport};
use super::otlp::status;
use super::runtime::QuietRuntime;
use super::{BoxError, Env, ExportError, parse_timeout};
use worker::{Fault, Job, Post, Report};

const TIMEOUT_VARIABLE: &str = "OTEL_BSP_EXPORT_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long set-up waits to learn whether the closure failed. A slower one carries on by itself.
const BUILD_PATIENCE: Duration = Duration::from_secs(2);
/// The worker's own timeout gets this long to fire first.
const GRACE: Duration = Duration::from_millis(250);
/// After this many panics in a row the data is blamed, so that it blocks nothing behind it.
const MAX_PANICS: u32 = 3;

/// An exporter that is yet to be built.
pub(super) struct Recipe {
    pub name: &'static str,
    run: Box<dyn FnOnce(Post) + Send>,
}

impl Recipe {
    pub(super) fn new<E: SpanExporter + 'static, Err: Into<BoxError>>(
        build: impl FnOnce() -> Result<E, Err> + Send + 'static,
    ) -> Self {
        Self {
            name: std::any::type_name::<E>(),
            run: Box::new(|post| worker::run(|| build().map_err(Into::into), post)),
        }
    }

    pub(super) fn open(self, env: Env<'_>) -> Result<Wrapped, ExportError> {
        let timeout = match env(TIMEOUT_VARIABLE).filter(|text| !text.trim().is_empty()) {
            Some(text) => parse_timeout(TIMEOUT_VARIABLE, &text)?,
            None => DEFAULT_TIMEOUT,
        };
        let ((jobs, inbox), (outbox, reports)) = (mpsc::channel(), mpsc::channel());
        let (built, build_result) = mpsc::channel();
        let post = Post {
            runtime: QuietRuntime::start()?,
            timeout,
            built,
            jobs: inbox,
            reports: outbox,
        };
        thread::Builder::new()
            .name("runtail-exporter".into())
            .spawn(move || (self.run)(post))
            .map_err(ExportError::Thread)?;
        if let Ok(Err(error)) = build_result.recv_timeout(BUILD_PATIENCE) {
            return Err(ExportError::Exporter(error));
        }
        Ok(Wrapped {
            name: self.name,
            timeout,
            build_result,
            jobs,
            reports,
            is_stuck: false,
            panics: 0,
        })
    }
}

pub(super) struct Wrapped {
    name: &'static str,
    timeout: Duration,
    build_result: Receiver<Result<(), BoxError>>,
    jobs: Sender<Job>,
    reports: Receiver<Report>,
    /// Whether the worker is still on a job that we gave up waiting for.
    is_stuck: bool,
    panics: u32,
}

impl Wrapped {
    fn call(&mut self, job: Job) -> Report {
        if self.is_stuck && matches!(self.reports.try_recv(), Err(mpsc::TryRecvError::Empty)) {
            return Err(Fault::TimedOut);
        }
        let _ = self.jobs.send(job);
        let report = self.reports.recv_timeout(self.timeout + GRACE);
        self.is_stuck = matches!(report, Err(RecvTimeoutError::Timeout));
        report.unwrap_or_else(|_| match self.build_result.try_recv() {
            Ok(Err(error)) => Err(Fault::Failed(ExportError::Exporter(error).to_string())),
            _ if self.is_stuck => Err(Fault::TimedOut),
            _ => Err(Fault::Failed("the exporter could not be built".into())),
        })
    }
}

impl Transport for Wrapped {
    fn send(&mut self, batch: &Arc<Batch>) -> Outcome {
        // An exporter has one resource at a time.
        let mut origins = batch.groups().map(|(origin, _)| origin);
        let first = origins.next();
        if origins.any(|origin| !first.is_some_and(|first| span_data::same_resource(first, origin)))
        {
            return Outcome::Failed(Failure::Unsendable, "mixed resources".into());
        }
        let report = self.call(Job::Export(Arc::clone(batch)));
        self.panics = match report {
            Err(Fault::Panicked) => self.panics + 1,
            _ => 0,
        };
        let fault = match report {
            Ok(0) => return Outcome::ACCEPTED,
            Ok(rejected) => {
                let message = "a span is malformed".into();
                return Outcome::Accepted { rejected, message };
            }
            Err(fault) => fault,
        };
        let failure = match &fault {
            Fault::Failed(text) => classify(text),
            Fault::Panicked if self.panics == MAX_PANICS => {
                self.panics = 0;
                Failure::Refused
            }
            Fault::Panicked | Fault::TimedOut => Failure::Wait(None),
        };
        Outcome::Failed(failure, fault.to_string())
    }

    fn describe(&self) -> String {
        self.name.into()
    }

    fn flush(&mut self) -> Result<(), String> {
        self.call(Job::Flush)
            .map(drop)
            .map_err(|fault| fault.to_string())
    }

    fn shutdown(&mut self) -> Result<(), String> {
        self.call(Job::Shutdown)
            .map(drop)
            .map_err(|fault| fault.to_string())
    }
}

/// Reads opentelemetry-otlp's wording. An error that says nothing we know loses no data: it waits.
fn classify(text: &str) -> Failure {
    if let Some((_, rest)) = text.split_once("gRPC code: ") {
        // A code with a cause after it was made on this side, and matches no name.
        let code = (1..=16)
            .map(Code::from_i32)
            .find(|code| format!("{code:?}") == rest);
        return match code {
            // Whether the server asked for a retry is hidden.
            Some(Code::ResourceExhausted) => Failure::PerhapsTooLarge { else_wait: true },
            Some(code) => status::of_grpc(code, "", None),
            None => Failure::Wait(None),
        };
    }
    match text
        .split_once("status code: ")
        .and_then(|(_, code)| code.parse().ok())
    {
        // The Collector refuses a large body with 400, and the words that say so are hidden.
        Some(400) => Failure::PerhapsTooLarge { else_wait: false },
        Some(status) => status::of_http(status, "", None),
        None if text.ends_with("network error") => Failure::HungUp,
        None => Failure::Wait(None),
    }
}
