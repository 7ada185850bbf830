//! `runtail flag`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use runtail::{Flag, Flagged, TraceId};

use super::{Target, deliver};
use crate::run::IdPrefix;
use crate::{Global, terminal};

/// Keep a run after the fact, even one that was dropped
///
/// It prints what it found: open, already kept, brought back, or unknown (exit status 1). The flag's own
/// span is exported in every case.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail flag 4bf92f3577b34da6a3ce929d0e0e4736
  runtail flag 4bf92f3577b34da6a3ce929d0e0e4736 --reason 'thumbs down' --score 0 --comment 'Wrong refund'")]
pub(crate) struct Args {
    /// The run's whole trace id
    #[arg(value_parser = whole_id)]
    trace_id: TraceId,
    /// Why it is kept, in a few fixed words
    #[arg(long, default_value = "flagged by hand")]
    reason: String,
    /// A rating, on a scale of your own
    #[arg(long, allow_negative_numbers = true)]
    score: Option<f64>,
    /// Free text, which is redacted unless all content is full
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    target: Target,
}

fn whole_id(text: &str) -> Result<TraceId, &'static str> {
    let id = text
        .parse::<IdPrefix>()
        .ok()
        .and_then(|prefix| prefix.whole());
    id.ok_or("expected all 32 hex digits of a trace id")
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let runtail = args.target.open(global)?;
    let mut flag = Flag::new(&args.reason);
    (flag.score, flag.comment) = (args.score, args.comment.clone());
    let found = runtail.flag(args.trace_id, flag).wait();
    let mut out = terminal::stdout();
    let words = match found {
        Flagged::Open => "open: the run is still going, and will be kept",
        Flagged::AlreadyKept => "already kept: the flag is added to the run",
        Flagged::BroughtBack => "brought back: the run had been dropped",
        _ => "unknown: the run is not in this journal; it ran elsewhere, or is past limits.hold",
    };
    let printed = writeln!(out, "{words}").and_then(|()| out.flush());
    let (_, code) = deliver(runtail);
    printed?;
    Ok(if found == Flagged::Unknown {
        ExitCode::FAILURE
    } else {
        code
    })
}
