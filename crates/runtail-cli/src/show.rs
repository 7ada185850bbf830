//! `runtail show`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::input::Inputs;
use crate::run::{self, Detail, IdPrefix, Run};
use crate::{Global, terminal};

/// Show one run as a tree of its steps
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail show 4bf92f35 traces.jsonl
  runtail show 4bf92f35 traces/ --all")]
pub(crate) struct Args {
    /// The run's trace id, or enough of its start to tell it from the others
    id: IdPrefix,
    #[command(flatten)]
    inputs: Inputs,
    /// Also show the spans that lead to no agent, model call, tool call or error
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let reader = run::reader(&global.settings()?)?;
    let [trace] = IdPrefix::find([&args.id], &args.inputs)?;
    let run = Run::read(&reader, &trace)
        .with_context(|| format!("trace {} has no agent, model call or tool call", args.id))?;
    let mut out = terminal::stdout();
    run.write_heading(&mut out)?;
    writeln!(out)?;
    run.write_tree(if args.all { Detail::All } else { Detail::Calls }, &mut out)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
