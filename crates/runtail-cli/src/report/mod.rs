//! `runtail report`

mod detail;
mod html;
mod list;
mod pool;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueHint;
use serde_json::{Value, json};

use self::detail::Detail;
use self::list::List;
use self::pool::Pool;
use crate::content::Contents;
use crate::input::{Inputs, Spool};
use crate::out_file::OutFile;
use crate::run::{self, Filter, Run};
use crate::stats::{self, Aggregate, Grouping, Totals};
use crate::units::{count, counted};
use crate::{Global, terminal};

/// No more runs get their steps once the page holds this much of them, so that it opens promptly.
const MAX_DETAIL_BYTES: usize = 24 << 20;

/// Write an HTML page with an overview, a list of runs, and each run's steps
#[derive(clap::Args)]
#[command(after_help = "\
The page is one file and loads nothing. It holds whatever prompts and results the traces hold.

Examples:
  runtail report traces.jsonl --out report.html
  runtail report traces/ --agent support --since 24h --out support.html")]
pub(crate) struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The file to write
    #[arg(long, short, value_name = "PAGE", value_hint = ValueHint::FilePath)]
    out: PathBuf,
    /// The page's heading [default: the input's name]
    #[arg(long)]
    title: Option<String>,
    /// The most runs whose steps the page holds; those that went wrong come first
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_details: usize,
    #[command(flatten)]
    filter: Filter,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let reader = run::reader(&settings)?;
    let contents = Contents::new(global, &settings, &reader.mapping);
    let mut out = OutFile::create(&args.out, &args.inputs, global)?;
    let spool = Spool::read(&args.inputs, |_| true)?;

    let (mut totals, mut list) = (Totals::default(), List::default());
    let input = (&args.inputs, &spool);
    stats::for_each_run(input, &reader, &args.filter, |entry, row, chosen| {
        totals.add(row, chosen, &[Grouping::Agent, Grouping::Model]);
        if chosen {
            list.add(entry, row);
        }
    })?;
    let (entries, mut rows) = list.most_notable_first();

    let (mut pool, mut details, mut bytes) = (Pool::default(), Vec::new(), 0);
    let read = |trace| Run::read(&reader, &trace).map(|run| Detail::of(&run, &contents));
    let wanted = &entries[..entries.len().min(args.max_details)];
    let mut unvisited = rows.iter_mut();
    spool.for_each(wanted, read, |_, detail| {
        if let (Some(row), Some(detail)) = (unvisited.next(), detail) {
            row.link(details.len(), detail.has_vanished_context());
            let json = detail.to_json(&mut pool);
            bytes += json.len();
            details.push(json);
        }
        Ok(bytes + pool.bytes() < MAX_DETAIL_BYTES)
    })?;

    let left_out = left_out(totals.all.recorded, rows.len(), details.len(), pool.cut());
    let index = json!({
        "left_out": left_out,
        "bias": totals.bias(),
        "overviews": overviews(&totals),
        "runs": rows,
    });
    let title = args.title.clone().unwrap_or_else(|| args.default_title());
    html::write(&title, &index, &pool, &details, &mut out)?;
    out.finish()?;
    let runs = counted(totals.all.recorded, "run");
    terminal::note(format_args!("Wrote {} with {runs}.", args.out.display()));
    left_out.iter().for_each(terminal::note);
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// A page gets passed around, so it names no directory.
    fn default_title(&self) -> String {
        match &self.inputs.files[..] {
            [only] if only.as_os_str() != "-" => {
                only.file_name().map(|it| it.to_string_lossy().into())
            }
            _ => None,
        }
        .unwrap_or("Agent runs".into())
    }
}

fn left_out(recorded: u64, listed: usize, detailed: usize, cut_texts: u64) -> Vec<String> {
    let (listed, detailed) = (listed as u64, detailed as u64);
    let list = (listed < recorded).then(|| {
        let (listed, recorded) = (count(listed), count(recorded));
        format!("The list has {listed} of the {recorded} runs; the overview counts them all.")
    });
    let steps = (detailed < listed).then(|| {
        format!(
            "Steps are included for {}, those that went wrong first, and left out for {}. \
             To see others, narrow the report with a filter such as --agent or --since.",
            counted(detailed, "run"),
            count(listed - detailed),
        )
    });
    let texts = (cut_texts > 0).then(|| {
        let texts = counted(cut_texts, "long text");
        format!("The middle is left out of {texts}; `runtail show --step N --full` prints it.")
    });
    [list, steps, texts].into_iter().flatten().collect()
}

/// All runs, then each agent and each model where there is more than one.
fn overviews(totals: &Totals) -> Vec<Value> {
    let mut overviews = vec![overview("all", "", &totals.all)];
    for (kind, groups) in [("agent", &totals.by_agent), ("model", &totals.by_model)] {
        let groups = groups.iter().filter(|_| groups.len() > 1);
        overviews.extend(groups.map(|(name, group)| overview(kind, name, group)));
    }
    overviews
}

fn overview(kind: &str, name: &str, aggregate: &Aggregate) -> Value {
    let context = aggregate.context_by_step.iter();
    let context = context.map(|tokens| [0.5, 0.95].map(|share| tokens.quantile(share)));
    json!({
        "kind": kind,
        "name": name,
        "totals": aggregate,
        "steps": aggregate.steps.histogram(1.0),
        "duration": aggregate.duration_s.histogram(1e-4),
        "cost": aggregate.cost_usd.histogram(1e-5),
        "context_by_step": context.collect::<Vec<_>>(),
    })
}
