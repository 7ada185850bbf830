//! `runtail runs --json` summarising every run of a file, beside `jq` merely counting its spans.
//!
//! The file is the demo's runs, repeated under new trace ids: 100 MB, or 1 GB with `--scale 10`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use runtail_tests::runtail_binary;

use crate::bench::{Bench, median};

const BYTES: f64 = 100e6;
const COUNT_SPANS: &str = "[inputs | .resourceSpans[].scopeSpans[].spans | length] | add";

pub(crate) fn run(bench: &Bench) {
    for (case, content) in [("cli_read", "off"), ("cli_read_content", "full")] {
        if bench.wants(case) {
            let (ours, peer) = seconds(bench, content);
            bench.report(case, ours, peer, "s elapsed");
        }
    }
}

fn seconds(bench: &Bench, content: &str) -> (f64, f64) {
    let folder = tempfile::tempdir().expect("a folder");
    let (traces, output) = (folder.path().join("traces"), folder.path().join("output"));
    let runtail = || {
        let mut command = Command::new(runtail_binary());
        command.env_clear().env("RUNTAIL_DIR", folder.path());
        command.env("TMPDIR", folder.path());
        command
    };
    let mut demo = runtail();
    demo.args(["demo", "--runs", "100", "--out"]).arg(&traces);
    demo.envs([("RUNTAIL_MODE", "dry-run"), ("RUNTAIL_CONTENT", content)]);
    time(demo.stderr(Stdio::null()), &output);
    repeat(&traces, (BYTES * bench.scale) as usize);

    let round = |_| {
        let ours = time(runtail().args(["runs", "--json"]).arg(&traces), &output);
        let summarised = sum_of(&output, "/spans");
        let mut jq = Command::new("jq");
        let peer = time(jq.args(["-n", COUNT_SPANS]).arg(&traces), &output);
        assert_eq!(summarised, sum_of(&output, ""), "both read every span");
        (ours, peer)
    };
    let (ours, peer): (Vec<_>, Vec<_>) = (0..bench.rounds).map(round).unzip();
    (median(ours), median(peer))
}

fn time(command: &mut Command, output: &Path) -> f64 {
    command.stdout(File::create(output).expect("a file"));
    let start = Instant::now();
    let status = command.status();
    assert!(status.is_ok_and(|it| it.success()), "{command:?} failed");
    start.elapsed().as_secs_f64()
}

/// Replaces a span file with copies of itself, each with its number at the start of its trace ids.
fn repeat(traces: &Path, len: usize) {
    const ID: &str = r#""traceId":""#;
    let text = fs::read_to_string(traces).expect("the demo's file");
    let (head, rest) = text.split_once(ID).expect("a span");
    let mut file = BufWriter::new(File::create(traces).expect("a file"));
    for copy in 0..len.div_ceil(text.len()) {
        write!(file, "{head}").expect("room");
        for piece in rest.split(ID) {
            write!(file, "{ID}{copy:08x}{}", &piece[8..]).expect("room");
        }
    }
    file.flush().expect("room");
}

/// The sum of the numbers at `pointer` in each line of JSON.
fn sum_of(output: &Path, pointer: &str) -> u64 {
    let lines = BufReader::new(File::open(output).expect("the output")).lines();
    let number = |line: String| {
        let json: serde_json::Value = serde_json::from_str(&line).ok()?;
        json.pointer(pointer)?.as_u64()
    };
    lines
        .map(|line| line.ok().and_then(number).expect("a count"))
        .sum()
}
