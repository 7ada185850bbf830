//! `runtail runs`

mod csv;
mod spans;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use runtail_core::summary::{Reader, RunSummary};

use crate::input::{Entry, Inputs, Spool};
use crate::run::{self, Filter, Row, Run};
use crate::table::Cells;
use crate::{Global, terminal, units};

/// List the agent runs in trace files, one row a run
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail runs traces.jsonl
  runtail runs traces/ --failed --since 2h
  runtail runs traces.jsonl --tool search --repeats-over 2 --json
  runtail runs traces.jsonl.gz --sort cost --limit 10
  runtail runs traces.jsonl --spans | jq 'select(.role == \"tool\" and .failed)'")]
pub(crate) struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with_all = ["json", "spans"])]
    csv: bool,
    /// Print one flat JSON object for each span of the runs
    #[arg(long)]
    spans: bool,
    /// Order by time or name, or with the largest first
    #[arg(long, value_name = "KEY", default_value = "start")]
    sort: Sort,
    /// Turn the order round
    #[arg(long)]
    reverse: bool,
    /// Stop after this many runs
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Start,
    End,
    Agent,
    Duration,
    Steps,
    Tools,
    ToolErrors,
    Repeats,
    Tokens,
    Cost,
}

impl Sort {
    /// The runs among `entries`, in this order and then in theirs. Summarising each twice takes less
    /// memory than holding every row.
    fn apply<'a>(
        self,
        entries: &[Entry<'a>],
        spool: &Spool,
        reader: &Reader,
    ) -> Result<Vec<Entry<'a>>> {
        let (mut by_name, mut place) = (BTreeMap::<_, Vec<_>>::new(), 0);
        let key = |trace| Some(self.key(&Run::read(reader, &trace)?.summary));
        spool.for_each(entries, key, |_, key| {
            if let Some((number, name)) = key {
                by_name.entry(name).or_default().push((number, place));
            }
            place += 1;
            Ok(true)
        })?;
        by_name.values_mut().for_each(|keys| keys.sort_unstable());
        Ok(by_name
            .into_values()
            .flatten()
            .map(|(_, place)| entries[place])
            .collect())
    }

    /// Smaller keys come first.
    fn key(self, run: &RunSummary) -> (u64, Box<str>) {
        let largest_first = match self {
            Self::Start => return (run.start, "".into()),
            Self::End => return (run.end, "".into()),
            Self::Agent => return (0, run.agent.as_str().into()),
            Self::Duration => run.end.saturating_sub(run.start),
            Self::Steps => run.model_calls,
            Self::Tools => run.tool_calls,
            Self::ToolErrors => run.tool_errors,
            Self::Repeats => run.repeated_calls,
            Self::Tokens => run.tokens(),
            // The bits of positive floats are in the order of their values.
            Self::Cost => run.known_cost_usd.abs().to_bits(),
        };
        (!largest_first, "".into())
    }
}

/// What becomes of a trace.
enum Output {
    NoRun,
    LeftOut,
    Cells(Cells),
    Lines(Vec<u8>),
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let reader = run::reader(&global.settings()?)?;
    let spool = Spool::read(&args.inputs, |_| true)?;
    let id_digits = run::id_digits(spool.entries().map(Entry::id));
    let mut order = spool.ordered_by(Entry::start);
    if args.sort != Sort::Start {
        order = args.sort.apply(&order, &spool, &reader)?;
    }
    if args.reverse {
        order.reverse();
    }

    let (mut out, mut table) = (terminal::stdout(), Row::table());
    if args.csv {
        out.write_all(&csv::line(Row::names().map(Into::into))?)?;
    }
    let (mut runs, mut shown) = (0, 0);
    let render = |trace| match Run::read(&reader, &trace) {
        Some(run) => args.render(&run, id_digits),
        None => Ok(Output::NoRun),
    };
    spool.for_each(&order, render, |_, output| {
        let output = output?;
        runs += u64::from(!matches!(output, Output::NoRun));
        match output {
            Output::NoRun | Output::LeftOut => return Ok(true),
            Output::Cells(cells) => table.stream(cells, &mut out)?,
            Output::Lines(lines) => out.write_all(&lines)?,
        }
        shown += 1;
        Ok(Some(shown) != args.limit)
    })?;
    table.write(&mut out)?;
    out.flush()?;
    match (runs, shown) {
        (0, _) => run::warn_of_no_runs(&args.inputs, &spool),
        (_, 0) => terminal::note(format_args!(
            "The filters leave none of the {}.",
            units::counted(runs, "run")
        )),
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn render(&self, run: &Run<'_>, id_digits: usize) -> Result<Output> {
        let (row, mut lines) = (run.row(), Vec::new());
        if !self.filter.admits(row) {
            return Ok(Output::LeftOut);
        } else if self.spans {
            spans::write(run, &mut lines)?;
        } else if self.json {
            terminal::json_line(&mut lines, &row)?;
        } else if self.csv {
            lines = csv::line(row.values())?;
        } else {
            return Ok(Output::Cells(row.cells(id_digits)));
        }
        Ok(Output::Lines(lines))
    }
}
