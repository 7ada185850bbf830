//! Freezing runs into cases, and replaying them.

mod airline;
mod captures;
mod command;
mod expectations;
mod format;
mod freeze;
mod harness;
mod layer;
mod matching;
mod modes;
mod real_tools;
mod strays;
mod tutorial;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use runtail::{Agent, SpanFile};
use runtail_replay::{Case, Finding, FindingKind, Report};
use runtail_tests::{Pipeline, runtail_binary};
use serde_json::Value;
use tempfile::TempDir;

const FULL: &str = "[content]\nmessages = 'full'\ntools = 'full'";
const REDACTED: &str = "[content]\nmessages = 'redacted'\ntools = 'redacted'";

/// A user's project: a folder in which runs are recorded and programs are run.
struct Project(TempDir);

/// What a program printed, and its exit status.
#[derive(Debug)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Project {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{from} is not in {text}");
        self.write(name, text.replacen(from, to, 1));
    }

    /// Exports every run of `work` to traces.jsonl.
    fn record<T>(&self, settings: &str, work: impl FnOnce(&Agent) -> T) -> T {
        let file = SpanFile::new(self.path("traces.jsonl")).unlimited();
        let pipeline = Pipeline::builder().toml(settings).keep_all();
        let pipeline = pipeline.destination(file).start();
        let result = work(&pipeline.agent("support"));
        pipeline.finish();
        result
    }

    /// Records one run with its content, and freezes it as case.toml.
    #[track_caller]
    fn freeze<T>(&self, work: impl FnOnce(&Agent) -> T) -> Case {
        self.record(FULL, work);
        self.freeze_recorded()
    }

    #[track_caller]
    fn freeze_recorded(&self) -> Case {
        self.runtail("freeze traces.jsonl --out case.toml").exits(0);
        Case::load(self.path("case.toml")).unwrap()
    }

    fn command(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).current_dir(&self.0);
        command.env_clear().env("RUNTAIL_DIR", self.path("journal"));
        command
    }

    fn runtail(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(runtail_binary(), line))
    }
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(all.contains(text), "{text:?} is not in:\n{all}");
        self
    }

    fn rows(&self) -> Vec<Value> {
        let rows = self.out.lines().map(serde_json::from_str);
        rows.map(Result::unwrap).collect()
    }
}

#[track_caller]
fn case(text: &str) -> Case {
    Case::read("case.toml", text.as_bytes()).unwrap()
}

/// The same case with other expectations.
#[track_caller]
fn expecting(text: &str, expect: &str) -> Case {
    let (head, rest) = text.split_once("\n[expect]\n").unwrap();
    let recording = &rest[rest.find("[[run]]").unwrap()..];
    case(&format!("{head}\n[expect]\n{expect}\n{recording}"))
}

/// The first finding that fails a replay, which must be of this kind and at this step.
#[track_caller]
fn fails_at(report: &Report, kind: FindingKind, step: u32) -> &Finding {
    let first = report.failures().next().expect("the replay fails");
    assert_eq!((first.kind, first.step), (kind, Some(step)), "{report}");
    first
}

#[track_caller]
fn assert_faultless(report: &Report) {
    assert!(
        report.findings.is_empty() && report.is_as_recorded,
        "{report}"
    );
}
