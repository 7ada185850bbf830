//! `runtail show`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::content::Contents;
use crate::input::Inputs;
use crate::run::{self, Detail, IdPrefix, Run};
use crate::steps::{self, Length};
use crate::terminal::{self, BAD, paint};
use crate::{Global, units};

/// Show one run as a tree, or one of its steps in full
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail show 4bf92f35 traces.jsonl
  runtail show 4bf92f35 traces.jsonl --step 7
  runtail show 4bf92f35 traces/ --all")]
pub(crate) struct Args {
    /// The run's trace id, or enough of its start to tell it from the others
    id: IdPrefix,
    #[command(flatten)]
    inputs: Inputs,
    /// Also show the spans that lead to no agent, model call, tool call or error
    #[arg(long, conflicts_with = "step")]
    all: bool,
    /// Show what step N was given, what it chose, what came back, and what changed before the next
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// Print the step's messages and results whole
    #[arg(long, requires = "step")]
    full: bool,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let reader = run::reader(&settings)?;
    let [trace] = IdPrefix::find([&args.id], &args.inputs)?;
    let run = Run::read(&reader, &trace).with_context(|| args.id.names_no_run())?;
    let steps = steps::read(&run, &Contents::new(global, &settings, &reader.mapping));
    let step = args.step.map(|number| {
        steps.get(number.wrapping_sub(1)).with_context(|| {
            let steps = units::counted(steps.len() as u64, "step");
            format!("there is no step {number}: the run has {steps}, numbered from 1")
        })
    });
    let (step, mut out) = (step.transpose()?, terminal::stdout());
    run.write_heading(&mut out)?;
    if let Some(step) = step {
        let length = if args.full {
            Length::Full
        } else {
            Length::Short
        };
        step.write(steps.len(), length, &mut out)?;
    } else {
        writeln!(out)?;
        run.write_tree(if args.all { Detail::All } else { Detail::Calls }, &mut out)?;
        for step in &steps {
            if let Some(vanished) = step.vanished() {
                let line = format!("! After step {}: {vanished}", step.number);
                writeln!(out, "{}", paint(BAD, &line))?;
            }
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
