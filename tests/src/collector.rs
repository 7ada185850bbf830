//! The real OpenTelemetry Collector, built from `tests/collector` with Go.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;

use runtail::{Otlp, Protocol};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::paths::{cache, workspace};
use crate::{Port, Received, read_span_file, wait_until};

/// A Collector on loopback that writes what it receives to a file. It is stopped when dropped.
pub struct Collector {
    folder: TempDir,
    grpc: Port,
    http: Port,
    /// A configuration file that its own is laid over.
    base: Option<PathBuf>,
    process: Option<Child>,
}

impl Collector {
    /// Starts one with no processors.
    pub fn start() -> Self {
        Self::configured(|_| {})
    }

    /// Starts one with a processor, such as `tail_sampling`, and that processor's settings.
    pub fn with_processor(name: &str, settings: Value) -> Self {
        Self::configured(|config| {
            config["processors"][name] = settings;
            config["service"]["pipelines"]["traces"]["processors"] = json!([name]);
        })
    }

    /// Starts one after `edit` has changed its configuration.
    pub fn configured(edit: impl FnOnce(&mut Value)) -> Self {
        Self::launch(None, edit)
    }

    /// As [`configured`](Self::configured), over a configuration file whose ports and output it replaces.
    pub fn extending(file: &Path, edit: impl FnOnce(&mut Value)) -> Self {
        Self::launch(Some(file.into()), edit)
    }

    fn launch(base: Option<PathBuf>, edit: impl FnOnce(&mut Value)) -> Self {
        let mut collector = Self {
            base,
            folder: TempDir::new().expect("a folder"),
            grpc: Port::reserve(),
            http: Port::reserve(),
            process: None,
        };
        let mut config = json!({
            "receivers": { "otlp": { "protocols": {
                "grpc": { "endpoint": collector.grpc.address() },
                "http": { "endpoint": collector.http.address() },
            } } },
            "exporters": { "file": { "path": collector.output(), "append": true, "flush_interval": "50ms" } },
            "service": {
                "telemetry": { "metrics": { "level": "none" }, "logs": { "level": "warn" } },
                "pipelines": { "traces": { "receivers": ["otlp"], "exporters": ["file"] } },
            },
        });
        edit(&mut config);
        // JSON is YAML.
        fs::write(
            collector.folder.path().join("config.yaml"),
            config.to_string(),
        )
        .unwrap();
        collector.restart();
        collector
    }

    /// The port of one protocol.
    pub fn port(&self, protocol: Protocol) -> &Port {
        if protocol == Protocol::Grpc {
            &self.grpc
        } else {
            &self.http
        }
    }

    /// The URL of one protocol, with no path.
    pub fn url(&self, protocol: Protocol) -> String {
        self.port(protocol).url()
    }

    /// A destination that sends here.
    pub fn otlp(&self, protocol: Protocol) -> Otlp {
        self.port(protocol).otlp(protocol)
    }

    /// The file exporter's output, which restarts append to.
    pub fn output(&self) -> PathBuf {
        self.folder.path().join("spans.jsonl")
    }

    /// The spans written so far. [`stop`](Self::stop) first to be sure of them all.
    pub fn spans(&self) -> Vec<Received> {
        read_span_file(self.output())
    }

    /// Its process id while it runs, for measuring it.
    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Asks it to finish its work and exit, and waits for that.
    pub fn stop(&mut self) {
        let Some(mut process) = self.process.take() else {
            return;
        };
        let asked = Command::new("sh")
            .args(["-c", &format!("kill {}", process.id())])
            .status();
        if !asked.is_ok_and(|status| status.success()) {
            let _ = process.kill();
        }
        let _ = process.wait();
    }

    /// Starts it again on the same ports, and waits until it listens.
    pub fn restart(&mut self) {
        self.stop();
        let log = self.folder.path().join("collector.log");
        let process = Command::new(binary())
            .args(
                self.base
                    .iter()
                    .map(|file| format!("--config=file:{}", file.display())),
            )
            .args(["--config", "file:config.yaml"])
            .current_dir(self.folder.path())
            .env_clear()
            .stderr(File::create(&log).unwrap())
            .spawn();
        let process = self.process.insert(process.expect("the Collector starts"));
        wait_until("the Collector listens", || {
            let has_exited = process.try_wait().unwrap().is_some();
            assert!(
                !has_exited,
                "the Collector exited: {}",
                fs::read_to_string(&log).unwrap()
            );
            [&self.grpc, &self.http]
                .iter()
                .all(|port| TcpStream::connect(port.address()).is_ok())
        });
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// Builds the Collector into the user's cache, unless these sources are already there.
fn binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        let sources = workspace().join("tests/collector");
        let bytes =
            ["go.mod", "go.sum", "main.go"].map(|name| fs::read(sources.join(name)).unwrap());
        let cache = cache();
        let binary = cache.join(format!(
            "collector-{:016x}",
            xxhash_rust::xxh3::xxh3_64(&bytes.concat())
        ));
        let lock = File::create(cache.join("lock")).expect("a lock file");
        lock.lock().expect("one build at a time");
        if !binary.exists() {
            let unfinished = binary.with_extension("partial");
            let mut go = Command::new("go");
            go.args(["build", "-buildvcs=false", "-o"])
                .arg(&unfinished)
                .current_dir(sources);
            assert!(
                go.status().expect("Go is installed").success(),
                "the Collector did not build"
            );
            fs::rename(unfinished, &binary).unwrap();
        }
        binary
    })
}
