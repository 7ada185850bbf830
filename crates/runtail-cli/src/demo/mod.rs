//! `runtail demo`

mod cast;
mod coder;
mod digest;
mod harness;
mod perform;
mod stage;
mod support;
mod tour;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueHint;
use opentelemetry_sdk::Resource;
use runtail::settings::Mode;
use runtail::{Builder, Runtail};

use self::digest::{Digest, Judged};
use self::perform::{perform, perform_to_file};
use self::stage::Stage;
use self::tour::{whereabouts, write_next_steps, write_verdicts};
use crate::input::Inputs;
use crate::out_file::OutFile;
use crate::{Global, meters, terminal};

const SERVICE: &str = "runtail-demo";
const DEFAULT_FILE: &str = "runtail-demo.jsonl";
const DEFAULT_SEED: u64 = 1;

/// Run scripted agents through the real pipeline, and see what is kept and why
///
/// Spans and metrics go to the OTLP endpoint if OTEL_EXPORTER_OTLP_ENDPOINT sets one; otherwise spans go to a file.
/// No model is called: replies and times are simulated.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail demo
  RUNTAIL_CONTENT=full runtail demo --out demo.jsonl
  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 runtail demo
  runtail demo --config stricter.toml --json | jq 'select(.kept) | .why'")]
pub(crate) struct Args {
    /// How many runs to make, up to a million
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    runs: u32,
    /// The same seed gives the same runs and verdicts [default: 1]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Write the kept runs to this file, replacing it, even if an endpoint is set
    /// [default: runtail-demo.jsonl]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
    /// Print one JSON object for each run, kept or not
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let default_file = (!has_endpoint()).then_some(Path::new(DEFAULT_FILE));
    let path = args.out.as_deref().or(default_file);
    // A back end would merge the runs of two demos if they had the same trace ids.
    let salt = match (path, args.seed) {
        (None, None) => fastrand::u64(..),
        _ => 0,
    };
    let stage = Stage::new(args.runs, args.seed.unwrap_or(DEFAULT_SEED), salt);

    let (mut out, mut digest, mut printed) = (terminal::stdout(), Digest::default(), Ok(()));
    let mut each = |judged: Judged| match args.json {
        true if printed.is_ok() => printed = judged.write_json(settings.mode, &mut out),
        true => {}
        false => digest.add(judged),
    };
    let delivery = match path {
        Some(path) => {
            let mut file = OutFile::create(path, &Inputs { files: Vec::new() }, global)?;
            let (draft, delivery) = perform_to_file(&stage, 0..args.runs, &settings, &mut each)?;
            io::copy(&mut File::open(&draft.path)?, &mut file)?;
            file.finish()?;
            delivery
        }
        None => perform(
            &stage,
            0..args.runs,
            settings.clone(),
            exporting_metrics()?,
            &mut each,
        )?,
    };

    if args.json && settings.mode == Mode::Off {
        // That mode sums nothing up, so the rows come from a second playing.
        let mut summing = settings.clone();
        (summing.mode, summing.content) = (Mode::On, Default::default());
        perform_to_file(&stage, 0..args.runs, &summing, &mut each)?.1?;
    }

    let printed = printed.map_err(Into::into).and_then(|()| {
        if !args.json {
            write_verdicts(&digest, &stage, &settings, &mut out)?;
        }
        if let (false, Ok(spans)) = (args.json, &delivery) {
            write_next_steps(&digest, *spans, path, &settings, &mut out)?;
        }
        anyhow::Ok(out.flush()?)
    });
    match delivery {
        Ok(spans) if args.json => terminal::note(whereabouts(spans, path)),
        Ok(_) => {}
        Err(undelivered) => {
            terminal::error(&undelivered);
            if undelivered.waiting > 0 && path.is_none() {
                terminal::note(format_args!(
                    "Once the endpoint takes them, `runtail flush --service {SERVICE}` delivers what is waiting."
                ));
            }
            return Ok(ExitCode::FAILURE);
        }
    }
    printed.map(|()| ExitCode::SUCCESS)
}

fn resource() -> Resource {
    Resource::builder().with_service_name(SERVICE).build()
}

fn exporting_metrics() -> Result<Builder> {
    Ok(match meters::from_env(resource())? {
        Some(provider) => Runtail::builder().meter_provider(&provider),
        None => Runtail::builder(),
    })
}

fn has_endpoint() -> bool {
    [
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
    ]
    .iter()
    .filter_map(std::env::var_os)
    .any(|url| !url.to_string_lossy().trim().is_empty())
}
