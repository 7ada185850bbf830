//! The journal: crashes, outages, limits, damage, and second thoughts.

mod crash;
mod damage;
mod flags;
mod format;
mod limits;
mod outage;
mod place;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::settings::Settings;
use runtail::{Agent, Otlp, Protocol, Run, Runtail, Undelivered};
use runtail_tests::{Attributes, Received, chat, runtail_binary, tool};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

/// A journal's directory, and where the service that uses it exports.
#[derive(Clone, Serialize, Deserialize)]
struct Site {
    dir: PathBuf,
    url: String,
    service: String,
}

/// One process of a service.
struct Instance {
    runtail: Runtail,
    provider: SdkTracerProvider,
    agent: Agent,
}

impl Site {
    fn new(url: String) -> (Self, TempDir) {
        let folder = TempDir::new().unwrap();
        (
            Self {
                dir: folder.path().join("state"),
                url,
                service: "shop".into(),
            },
            folder,
        )
    }

    /// An instance that keeps only runs with a cause.
    fn start(&self) -> Instance {
        self.start_with(|_| {})
    }

    fn start_with(&self, change: impl FnOnce(&mut Settings) + Send + 'static) -> Instance {
        let runtail = Runtail::builder()
            .environment([("RUNTAIL_DIR", self.dir.display().to_string())])
            .configure(|settings| {
                (
                    settings.keep.baseline,
                    settings.keep.suspicious,
                    settings.keep.warmup,
                ) = (0.0, 0.0, 0)
            })
            .configure(change)
            .destination(
                Otlp::default()
                    .endpoint(&self.url)
                    .protocol(Protocol::HttpProtobuf),
            )
            .build()
            .unwrap();
        let resource = Resource::builder_empty()
            .with_service_name(self.service.clone())
            .build();
        let provider = SdkTracerProvider::builder()
            .with_resource(resource)
            .with_span_processor(runtail.processor())
            .build();
        Instance {
            agent: runtail.agent(&provider, "support"),
            runtail,
            provider,
        }
    }

    fn command(&self, args: &[&str]) -> Output {
        let mut command = Command::new(runtail_binary());
        command
            .env_clear()
            .env("RUNTAIL_DIR", &self.dir)
            .env("OTEL_METRICS_EXPORTER", "none");
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
            .args(args)
            .output()
            .unwrap()
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        files_under(&self.dir)
            .into_iter()
            .filter(|path| path.extension().is_some_and(|found| found == extension))
            .collect()
    }
}

impl Instance {
    /// Shuts down without waiting long for a destination that is known to be down.
    fn stop_in_outage(self) -> Undelivered {
        self.provider
            .shutdown_with_timeout(Duration::from_millis(200))
            .unwrap_err();
        self.runtail.shutdown().unwrap_err()
    }
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut files: Vec<_> = paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}

fn copy_dir(from: &Path, to: &Path) {
    for file in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

/// Records steps of a model call and a tool call.
fn steps(run: &Run, count: usize) {
    for step in 0..count {
        chat(run);
        tool(run, "search", &format!(r#"{{"page":{step}}}"#));
    }
}

/// Delivery is at least once.
fn distinct(mut spans: Vec<Received>) -> Vec<Received> {
    let mut seen = HashSet::new();
    spans.retain(|span| seen.insert((span.trace_id.clone(), span.span_id.clone())));
    spans
}

fn terminations(spans: &[Received]) -> Vec<&str> {
    spans
        .iter()
        .filter_map(|span| span.text("runtail.total.termination"))
        .collect()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}
