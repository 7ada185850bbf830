//! `runtail relay` as a process of its own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use runtail::Protocol;
use tempfile::TempDir;

use crate::{Encoding, Port, Sender, runtail_binary, wait_until};

/// A relay on loopback with a folder of its own. It is killed when dropped.
pub struct Relay {
    folder: TempDir,
    grpc: Port,
    http: Port,
    command: Command,
    process: Option<Child>,
}

/// A [`Relay`] that has not started.
#[must_use]
pub struct RelayBuilder(Relay);

impl RelayBuilder {
    /// Adds an option and its value.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.command.arg(name).arg(value);
        self
    }

    /// Sets an environment variable.
    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.command.env(name, value);
        self
    }

    /// The relay before its first [`launch`](Relay::launch).
    pub fn idle(self) -> Relay {
        self.0
    }

    /// Starts it, and waits until it is ready.
    pub fn start(mut self) -> Relay {
        self.0.restart();
        self.0
    }
}

impl Relay {
    /// One that forwards to `url` under these settings, and exports no metrics.
    pub fn to(url: &str, settings: &str) -> RelayBuilder {
        let (folder, grpc, http) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        let mut command = Command::new(runtail_binary());
        command
            .args(["relay", "--config", "settings.toml"])
            .args(["--grpc", &grpc.address().to_string()])
            .args(["--http", &http.address().to_string()])
            .current_dir(&folder)
            .env_clear()
            .env("RUNTAIL_DIR", folder.path())
            .env(
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
                format!("{url}/v1/traces"),
            );
        let relay = Self {
            folder,
            grpc,
            http,
            command,
            process: None,
        };
        fs::write(relay.path("settings.toml"), settings).unwrap();
        RelayBuilder(relay)
    }

    /// A file in its folder, which is also its `RUNTAIL_DIR`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The port of one protocol.
    pub fn port(&self, protocol: Protocol) -> &Port {
        if protocol == Protocol::Grpc {
            &self.grpc
        } else {
            &self.http
        }
    }

    /// A client of it.
    pub fn sender(&self, encoding: Encoding) -> Sender {
        Sender::new(&self.port(encoding.protocol()).url(), encoding)
    }

    /// The command that starts it.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// What it has said since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Its process id.
    pub fn process_id(&self) -> u32 {
        self.process.as_ref().expect("a running relay").id()
    }

    /// Starts it without waiting.
    pub fn launch(&mut self) {
        self.kill();
        let log = File::create(self.path("log")).unwrap();
        self.process = Some(self.command.stderr(log).spawn().expect("the relay starts"));
    }

    /// Kills it with SIGKILL if it runs, and starts it on the same ports and journal.
    pub fn restart(&mut self) {
        self.launch();
        wait_until("the relay listens", || {
            let status = self.process.as_mut().unwrap().try_wait().unwrap();
            assert!(status.is_none(), "the relay exited: {}", self.log());
            self.log().contains("over HTTP")
        });
        if !self.log().contains("https://") {
            let sender = self.sender(Encoding::Json);
            wait_until("the relay is ready", || sender.get("/readyz") == 200);
        }
    }

    /// Sends it a signal, such as `HUP`.
    pub fn signal(&self, name: &str) {
        let order = format!("kill -s {name} {}", self.process_id());
        assert!(
            Command::new("sh")
                .args(["-c", &order])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Gives it new settings, and waits for its answer. Says whether it took them.
    pub fn reload(&self, settings: &str) -> bool {
        fs::write(self.path("settings.toml"), settings).unwrap();
        let before = self.log().len();
        self.signal("HUP");
        wait_until("the relay reloads", || {
            self.log()[before..].contains("reloaded")
        });
        !self.log()[before..].contains("not reloaded")
    }

    /// Waits for it to exit, and gives its exit code.
    pub fn wait(&mut self) -> Option<i32> {
        let process = self.process.as_mut().expect("a running relay");
        wait_until("the relay exits", || process.try_wait().unwrap().is_some());
        self.process.take()?.wait().unwrap().code()
    }

    /// Stops it with SIGTERM, and checks that it has delivered everything.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.wait(), Some(0), "{}", self.log());
    }

    /// Kills it with SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.kill();
    }
}
