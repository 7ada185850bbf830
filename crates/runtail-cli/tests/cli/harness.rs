//! Running the binary in a directory of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Sandbox(TempDir);

pub(crate) struct Outcome {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A sandbox with one file, `traces`.
    pub(crate) fn holding(traces: impl AsRef<[u8]>) -> Self {
        let sandbox = Self::new();
        sandbox.write("traces", traces);
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `runtail` with the words of `line`, and none of the caller's settings.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_runtail"));
        for (name, _) in std::env::vars_os() {
            let ours = ["RUNTAIL_", "OTEL_", "NO_COLOR", "CLICOLOR"];
            if ours
                .iter()
                .any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .stdin(Stdio::null());
        command.env("RUNTAIL_DIR", self.path(".runtail"));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    pub(crate) fn run_with_stdin(&self, line: &str, file: &str) -> Outcome {
        Outcome::of(
            self.command(line)
                .stdin(File::open(self.path(file)).unwrap()),
        )
    }
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().expect("the command was killed"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// What a command that succeeded printed.
    #[track_caller]
    pub(crate) fn text(&self) -> &str {
        assert_eq!(self.code, 0, "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub(crate) fn rows(&self) -> Vec<Value> {
        self.text()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// One field of every row.
    #[track_caller]
    pub(crate) fn column(&self, name: &str) -> Value {
        self.rows().iter().map(|row| row[name].clone()).collect()
    }

    /// Checks for exit status 2, no result, and a message that has `words`.
    #[track_caller]
    pub(crate) fn refused_with(&self, words: &str) {
        assert_eq!(
            (self.code, self.stdout.as_str()),
            (2, ""),
            "{}",
            self.stderr
        );
        assert!(self.stderr.contains(words), "{}", self.stderr);
    }
}
