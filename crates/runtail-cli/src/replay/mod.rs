//! `runtail replay`

mod endpoint;
mod request;
mod results;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ValueEnum, ValueHint, value_parser};
use futures_util::{StreamExt, stream};
use runtail_replay::internal::{self, Prompt};
use runtail_replay::{Case, OnMiss, Replay, Tracing};

use self::endpoint::Endpoint;
use self::results::{Attempt, CaseResult};
use crate::input::Inputs;
use crate::out_file::OutFile;
use crate::{Global, terminal};

const MAX_PROMPT_LEN: u64 = 4 << 20;

/// Check frozen cases, against their own recording or against a model
///
/// No tool is ever run: results come from the case. The API key is read from RUNTAIL_API_KEY, or for
/// api.openai.com from OPENAI_API_KEY.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail replay tests/cases
  runtail replay tests/cases --base-url http://localhost:11434/v1 --model qwen3 --repeat 5
  runtail replay lost_parcel.toml --base-url https://api.openai.com/v1 --system prompt.txt --out replays.jsonl")]
pub(crate) struct Args {
    /// Case files, folders of them, or - for standard input
    #[arg(required = true, value_name = "CASE", value_hint = ValueHint::AnyPath)]
    cases: Vec<PathBuf>,
    /// Print one JSON object for each case
    #[arg(long)]
    json: bool,
    /// Write the replays' traces to this file, for show, diff and report
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,

    /// An OpenAI-compatible API, such as https://api.openai.com/v1
    #[arg(long, value_name = "URL", help_heading = LIVE)]
    base_url: Option<String>,
    /// Ask for this model instead of the recorded one
    #[arg(long, requires = "base_url", help_heading = LIVE)]
    model: Option<String>,
    /// Use this file as the system prompt
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "base_url", help_heading = LIVE)]
    system: Option<PathBuf>,
    /// Take the replies before this step from the recording
    #[arg(long, value_name = "STEP", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    #[arg(requires = "base_url", help_heading = LIVE)]
    live_from: u32,
    /// Replay each case this many times; it passes if they all do
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000), help_heading = LIVE)]
    repeat: u32,
    /// What becomes of a tool call that has no recording
    #[arg(long, value_enum, default_value = "fail", requires = "base_url", help_heading = LIVE)]
    on_miss: Miss,
    /// Stop a replay after this many calls to the model [default: twice the recorded steps, at least 20]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = "base_url", help_heading = LIVE)]
    max_steps: Option<u32>,
    /// How many replays go on at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=256), help_heading = LIVE)]
    concurrency: u32,
    /// How long to wait for each reply
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration, help_heading = LIVE)]
    timeout: Duration,
}

const LIVE: &str = "With a real model";

#[derive(Clone, Copy, ValueEnum)]
enum Miss {
    /// The replay fails
    Fail,
    /// The model is given a tool error, and may recover
    ToolError,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let endpoint = args
        .base_url
        .as_ref()
        .map(|url| Endpoint::new(url, args.timeout))
        .transpose()?;
    let prompt = Prompt {
        model: args.model.clone(),
        system: args.system.as_deref().map(read_prompt).transpose()?,
    };
    // All are read first, so that a typing error in the last costs no call to a model.
    let cases = load(&args.cases)?;
    let inputs = cases
        .iter()
        .map(|case| case.path().into())
        .chain(args.system.clone());
    let inputs = Inputs {
        files: inputs.filter(|path: &PathBuf| path.is_file()).collect(),
    };
    let out_file = args
        .out
        .as_ref()
        .map(|path| OutFile::create(path, &inputs, global))
        .transpose()?;
    let draft = out_file.is_some().then(tempfile::tempdir).transpose()?;
    let traces = draft
        .as_ref()
        .map(|folder| folder.path().join("replays.jsonl"));
    let tracing = Tracing::new(settings, traces.as_deref())?;

    let times = args.repeat as usize;
    let progress = terminal::progress(
        Some((cases.len() * times) as u64),
        "replaying {bar:30} {pos} of {len}",
    );
    let replays = cases
        .iter()
        .flat_map(|case| std::iter::repeat_n(args.replay(case).traced(&tracing), times));
    let attempts = stream::iter(replays).map(async |replay| {
        let report = match &endpoint {
            Some(endpoint) => {
                internal::converse(replay.live_from(args.live_from), endpoint, &prompt).await
            }
            None => internal::play_back(replay),
        };
        progress.inc(1);
        // With no journal, spans that outran the file would be lost.
        let flushed = if traces.is_some() {
            tracing.flush()
        } else {
            Ok(())
        };
        flushed.map(|()| Attempt::from(report))
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let attempts: Vec<_> = runtime.block_on(attempts.buffered(args.concurrency as usize).collect());
    drop((progress, tracing));
    let mut attempts = attempts
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .into_iter();
    let results = Vec::from_iter(
        cases
            .iter()
            .map(|case| CaseResult::new(case, attempts.by_ref().take(times).collect())),
    );

    if let Some((mut file, traces)) = out_file.zip(traces) {
        io::copy(&mut File::open(traces)?, &mut file)?;
        file.finish()?;
    }
    let mut out = terminal::stdout();
    match args.json {
        true => results
            .iter()
            .try_for_each(|result| terminal::json_line(&mut out, result))?,
        false => results::write(&results, args.out.is_some(), &mut out)?,
    }
    out.flush()?;
    Ok(if results.iter().all(|result| result.passed) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

impl Args {
    fn replay(&self, case: &Case) -> Replay {
        let replay = Replay::new(case).on_miss(match self.on_miss {
            Miss::Fail => OnMiss::Fail,
            Miss::ToolError => OnMiss::ToolError,
        });
        self.max_steps.into_iter().fold(replay, Replay::max_steps)
    }
}

fn load(paths: &[PathBuf]) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            cases.push(Case::read("standard input", io::stdin())?);
        } else if path.is_dir() {
            for path in Case::find(path)? {
                cases.push(Case::load(path)?);
            }
        } else {
            cases.push(Case::load(path)?);
        }
    }
    Ok(cases)
}

fn read_prompt(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| {
        let mut decoded = encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_PROMPT_LEN + 1);
        decoded.read_to_string(&mut text)
    });
    let len = read.with_context(|| format!("cannot read {}", path.display()))?;
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end()
        .replace("\r\n", "\n");
    if len as u64 > MAX_PROMPT_LEN || text.is_empty() {
        bail!(
            "{}: a system prompt must not be empty or larger than 4 MiB",
            path.display()
        );
    }
    Ok(text)
}
