//! `runtail flush`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::{Target, deliver};
use crate::{Global, terminal};

/// Deliver what a service's journal still holds
///
/// That is the kept runs that could not be exported, and the runs that a dead process left open.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 runtail flush
  RUNTAIL_DIR=/var/lib/runtail runtail flush --service support --out rescued.jsonl")]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let (stats, code) = deliver(args.target.open(global)?);
    let mut out = terminal::stdout();
    let (spans, runs) = (stats.total.spans_exported, stats.total.runs_seen);
    writeln!(
        out,
        "{spans} spans delivered, {} waiting; {runs} unfinished runs recovered",
        stats.spans_waiting
    )?;
    out.flush()?;
    Ok(code)
}
