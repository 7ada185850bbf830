//! `runtail stats`

mod aggregate;
mod distribution;
mod figure;
mod limit;
mod print;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{ArgGroup, ValueHint};
use runtail_core::summary::Reader;
use serde_json::{Value, json};

pub(crate) use self::aggregate::{Aggregate, Grouping, Totals};
use self::limit::Limits;
use crate::input::{Entry, Inputs, Spool};
use crate::run::{self, Filter, Row, Run};
use crate::terminal::{self, BAD, GOOD, paint};
use crate::{Global, units};

/// Add up runs: steps, endings, tool errors, repeats, context growth and cost
#[derive(clap::Args)]
#[command(group(ArgGroup::new("comparison").args(["before", "split_at"])))]
#[command(after_help = "\
Examples:
  runtail stats traces.jsonl --by agent
  runtail stats new.jsonl --before old.jsonl
  runtail stats traces/ --split-at 2026-01-31T09:30 --by model
  runtail stats new.jsonl --max failure_rate=5% --before old.jsonl --max-rise cost_per_run=10%")]
pub(crate) struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Also give the figures of each agent, or of each served model
    #[arg(long, value_name = "WHAT")]
    by: Option<Grouping>,
    /// Compare with the runs in this file or directory; give it again for more
    #[arg(long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    before: Vec<PathBuf>,
    /// Compare the runs that started before this time with the rest
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    split_at: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    filter: Filter,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let (before, after) = args.read(&run::reader(&global.settings()?)?)?;
    let checks = (args.limits).check(&after.all, before.as_ref().map(|before| &before.all));
    let mut text = Vec::new();
    if args.json {
        let mut object = args.to_json(&after);
        object["before"] = json!(before.as_ref().map(|before| args.to_json(before)));
        object["limits"] = json!(checks);
        terminal::json_line(&mut text, &object)?;
    } else {
        args.write(before.as_ref(), &after, &mut text)?;
        if !checks.is_empty() {
            writeln!(text)?;
        }
        for check in &checks {
            let verdict = match check.passed {
                true => paint(GOOD, "ok    "),
                false => paint(BAD, "BROKEN"),
            };
            writeln!(text, "{verdict}  {}: {}", check.limit, check.finding)?;
        }
    }
    let mut out = terminal::stdout();
    let written = out.write_all(&text).and_then(|()| out.flush());
    // A closed pipe counts as success, and must not hide a broken limit.
    if checks.iter().any(|check| !check.passed) {
        return Ok(ExitCode::FAILURE);
    }
    written?;
    Ok(ExitCode::SUCCESS)
}

/// Calls `each` with every run in order of their start, and with whether `filter` admits it. It is an
/// error if it admits none, because figures of no runs would pass for good ones.
pub(crate) fn for_each_run<'a>(
    (inputs, spool): (&Inputs, &'a Spool),
    reader: &Reader,
    filter: &Filter,
    mut each: impl FnMut(Entry<'a>, Row<'_>, bool),
) -> Result<()> {
    let (mut runs, mut admitted) = (0, 0);
    let summarise = |trace| Run::read(reader, &trace).map(|run| (run.summary, run.sampling));
    spool.for_each(
        &spool.ordered_by(Entry::start),
        summarise,
        |entry, found| {
            if let Some((run, sampling)) = &found {
                let row = Row { run, sampling };
                let is_admitted = filter.admits(row);
                (runs, admitted) = (runs + 1, admitted + u64::from(is_admitted));
                each(entry, row, is_admitted);
            }
            Ok(true)
        },
    )?;
    match (runs, admitted) {
        (0, _) => {
            run::warn_of_no_runs(inputs, spool);
            bail!("there are no runs to add up")
        }
        (_, 0) => bail!(
            "{}: the filters leave none of the {}",
            inputs.describe(),
            units::counted(runs, "run")
        ),
        _ => Ok(()),
    }
}

impl Args {
    /// The runs to compare with, if any, and the others.
    fn read(&self, reader: &Reader) -> Result<(Option<Totals>, Totals)> {
        let (mut before, mut after) = (Totals::default(), Totals::default());
        let by = self.by.as_slice();
        let scan = |inputs: &Inputs, each: &mut dyn FnMut(Row<'_>, bool)| {
            let spool = Spool::read(inputs, |_| true)?;
            for_each_run((inputs, &spool), reader, &self.filter, |_, row, chosen| {
                each(row, chosen);
            })
        };
        scan(&self.inputs, &mut |row, chosen| {
            let is_before = self.split_at.is_some_and(|time| row.run.start < time);
            if is_before { &mut before } else { &mut after }.add(row, chosen, by);
        })?;
        if !self.before.is_empty() {
            let files = self.before.clone();
            scan(&Inputs { files }, &mut |row, chosen| {
                before.add(row, chosen, by)
            })?;
        }
        for (side, totals) in [("before", &before), ("at or after", &after)] {
            if let Some(time) = self.split_at.filter(|_| totals.all.recorded == 0) {
                bail!("no run started {side} {} UTC", units::clock(time));
            }
        }
        Ok((Some(before).filter(|it| it.all.recorded > 0), after))
    }

    fn to_json(&self, totals: &Totals) -> Value {
        let mut object = json!(totals.all);
        if let (Some(caveats), Some(bias)) = (object["caveats"].as_array_mut(), totals.bias()) {
            caveats.push(bias.into());
        }
        object["groups"] = json!(self.by.map(|by| totals.groups(by)));
        object
    }

    fn write(&self, before: Option<&Totals>, after: &Totals, out: &mut impl Write) -> Result<()> {
        if let Some(before) = before {
            print::heading("Before: ", before, out)?;
            print::heading("After: ", after, out)?;
            return Ok(print::comparison((before, after), self.by, out)?);
        }
        print::heading("", after, out)?;
        print::overview(&after.all, out)?;
        match self.by {
            Some(Grouping::Agent) => print::groups("AGENT", &after.by_agent, out)?,
            Some(Grouping::Model) => print::groups("MODEL", &after.by_model, out)?,
            None => {}
        }
        Ok(())
    }
}
