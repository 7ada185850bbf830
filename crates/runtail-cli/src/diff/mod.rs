//! `runtail diff`

mod difference;

use std::hash::Hash;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use similar::Algorithm;

use self::difference::{Aspect, Difference};
use crate::Global;
use crate::content::Contents;
use crate::input::Inputs;
use crate::run::{self, IdPrefix, Run};
use crate::steps::{self, Step};
use crate::table::Align::{Left, Right};
use crate::table::{Cells, Table};
use crate::terminal::{self, BAD, BOLD, DIM, GOOD, ODD, PLAIN, paint, shorten};

/// Align two runs, and show the first step where they part
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail diff 4bf92f35 a3ce929d traces.jsonl
  runtail diff 4bf92f35 a3ce929d old.jsonl new.jsonl --json")]
pub(crate) struct Args {
    /// A run's trace id, or the start of it
    a: IdPrefix,
    /// The run to compare it with
    b: IdPrefix,
    #[command(flatten)]
    inputs: Inputs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A step of either run, or a step of each in the same place.
struct Pair<'a> {
    steps: [Option<&'a Step>; 2],
    differences: Vec<Difference>,
}

/// Where two runs go separate ways.
#[derive(Serialize)]
struct Parting<'a> {
    step: usize,
    /// Empty if only one run has this step.
    differences: Vec<&'a Difference>,
    /// The first difference of each kind in the steps before, with its step.
    earlier: Vec<(usize, &'a Difference)>,
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let settings = global.settings()?;
    let reader = run::reader(&settings)?;
    let contents = Contents::new(global, &settings, &reader.mapping);
    let [a, b] = IdPrefix::find([&args.a, &args.b], &args.inputs)?;
    let a = Run::read(&reader, &a).with_context(|| args.a.names_no_run())?;
    let b = Run::read(&reader, &b).with_context(|| args.b.names_no_run())?;
    let steps = [&a, &b].map(|run| steps::read(run, &contents));
    let has_arguments = |steps: &Vec<Step>| {
        let mut calls = steps.iter().flat_map(|step| &step.calls).peekable();
        calls.peek().is_none() || calls.any(|call| call.arguments.is_some())
    };
    let with_arguments = steps.iter().all(has_arguments);
    let in_order = in_order(&steps, with_arguments);
    let parting = parting(&in_order);
    let aligned = align(&steps, with_arguments);

    let mut out = terminal::stdout();
    if args.json {
        let rows = aligned.iter().map(|pair| {
            let [a, b] = pair.steps.map(|step| step.map(|step| step.number));
            let aspects: Vec<_> = pair.differences.iter().map(|it| it.aspect).collect();
            json!({"a": a, "b": b, "differences": aspects})
        });
        let object = json!({
            "a": a.row(),
            "b": b.row(),
            "arguments_compared": with_arguments,
            "parting": parting,
            "steps": rows.collect::<Vec<_>>(),
        });
        terminal::json_line(&mut out, &object)?;
    } else {
        for (name, run) in [("A", &a), ("B", &b)] {
            write!(out, "{}  ", paint(BOLD, name))?;
            run.write_heading(&mut out)?;
            writeln!(out)?;
        }
        write_parting(parting.as_ref(), &steps, &mut out)?;
        if !with_arguments {
            let note = "Arguments were not recorded, so calls are compared by name and outcome.";
            writeln!(out, "{}", paint(ODD, note))?;
        }
        writeln!(out)?;
        write_alignment(&aligned, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl<'a> Pair<'a> {
    fn new(steps: [Option<&'a Step>; 2], with_arguments: bool) -> Self {
        let differences = match steps {
            [Some(a), Some(b)] => difference::between(a, b, with_arguments),
            _ => Vec::new(),
        };
        Self { steps, differences }
    }

    fn parts_runs(&self) -> bool {
        self.steps.iter().any(Option::is_none)
            || self.differences.iter().any(|it| it.aspect.parts_runs())
    }
}

/// Steps of the same number, up to the first pair that parts the runs.
fn in_order([a, b]: &[Vec<Step>; 2], with_arguments: bool) -> Vec<Pair<'_>> {
    let mut pairs = Vec::new();
    for at in 0..a.len().max(b.len()) {
        pairs.push(Pair::new([a.get(at), b.get(at)], with_arguments));
        if pairs[at].parts_runs() {
            break;
        }
    }
    pairs
}

/// Runs that act alike to the end part where anything first differs.
fn parting<'a>(pairs: &'a [Pair<'_>]) -> Option<Parting<'a>> {
    let at = (pairs.iter().position(Pair::parts_runs))
        .or_else(|| pairs.iter().position(|pair| !pair.differences.is_empty()))?;
    let mut earlier: Vec<(usize, &Difference)> = Vec::new();
    let mut differences = Vec::new();
    for (step, pair) in (1..).zip(&pairs[..=at]) {
        for difference in &pair.differences {
            let said = |aspect| earlier.iter().any(|(_, it)| it.aspect == aspect);
            // Other words in a reply are other words in every context after it.
            let is_echo = difference.aspect == Aspect::Context && said(Aspect::Wording);
            match (said(difference.aspect) || is_echo, step > at) {
                (true, _) => {}
                (false, true) => differences.push(difference),
                (false, false) => earlier.push((step, difference)),
            }
        }
    }
    Some(Parting {
        step: at + 1,
        differences,
        earlier,
    })
}

/// Matches steps that made the same calls, so that a detour shows as one. Between those it matches
/// steps that only called the same tools, or both replied.
fn align([a, b]: &[Vec<Step>; 2], with_arguments: bool) -> Vec<Pair<'_>> {
    // Any two replies count as the same choice, so they would match in the wrong places.
    let calls = |side, step: &Step| {
        let own = step.calls.is_empty().then_some(side);
        (own, difference::signature(step, with_arguments))
    };
    let tools = |_, step: &Step| difference::signature(step, false);
    let mut pairs = Vec::new();
    for [a, b] in stretches([a, b], calls).flat_map(|stretch| stretches(stretch, tools)) {
        let places = 0..a.len().max(b.len());
        pairs.extend(places.map(|at| Pair::new([a.get(at), b.get(at)], with_arguments)));
    }
    pairs
}

/// Cuts both sides into stretches in which their steps have equal keys, and those between.
fn stretches<K: Hash + Ord>(
    [a, b]: [&[Step]; 2],
    key: impl Fn(usize, &Step) -> K,
) -> impl Iterator<Item = [&[Step]; 2]> {
    let keys = |side, steps: &[Step]| steps.iter().map(|it| key(side, it)).collect::<Vec<_>>();
    let operations = similar::capture_diff_slices(Algorithm::Myers, &keys(0, a), &keys(1, b));
    (operations.into_iter()).map(|it| [&a[it.old_range()], &b[it.new_range()]])
}

fn write_parting(
    parting: Option<&Parting<'_>>,
    steps: &[Vec<Step>; 2],
    out: &mut impl Write,
) -> io::Result<()> {
    let Some(parting) = parting else {
        return writeln!(out, "{}", paint(GOOD, "The runs take the same steps."));
    };
    let title = format!("They part at step {}", parting.step);
    writeln!(out, "{}", paint(BOLD, &title))?;
    if parting.differences.is_empty() {
        let step = |steps: &Vec<Step>| steps.get(parting.step - 1).map(difference::choice);
        let [a, b] = steps
            .each_ref()
            .map(|it| step(it).unwrap_or("has ended".into()));
        write_sides("only one run goes on", &a, &b, out)?;
    }
    for Difference { aspect, a, b } in parting.differences.iter().copied() {
        write_sides(aspect.in_words(), a, b, out)?;
    }
    if !parting.earlier.is_empty() {
        writeln!(out, "{}", paint(BOLD, "Before that"))?;
    }
    for (step, Difference { aspect, a, b }) in &parting.earlier {
        write_sides(&format!("step {step}: {}", aspect.in_words()), a, b, out)?;
    }
    Ok(())
}

/// Writes two texts, leaving out the middle of a long start that they share.
fn write_sides(title: &str, a: &str, b: &str, out: &mut impl Write) -> io::Result<()> {
    const HEAD: usize = 30;
    const LEAD: usize = 30;
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    writeln!(out, "  {title}")?;
    for (name, style, text) in [("A", BAD, a), ("B", GOOD, b)] {
        let excerpt: String = match shared > HEAD + LEAD + 10 {
            true => (text.chars().take(HEAD).chain(['…']))
                .chain(text.chars().skip(shared - LEAD).take(200))
                .collect(),
            false => text.chars().take(200).collect(),
        };
        writeln!(out, "    {name}  {}", paint(style, &shorten(&excerpt, 160)))?;
    }
    Ok(())
}

fn write_alignment(pairs: &[Pair<'_>], out: &mut impl Write) -> io::Result<()> {
    let mut table = Table::new(&[
        ("", Right),
        ("A", Left),
        ("", Left),
        ("", Right),
        ("B", Left),
    ]);
    for pair in pairs {
        let has = |aspect| pair.differences.iter().any(|it| it.aspect == aspect);
        let (style, mark) = match pair.steps {
            [_, None] => (BAD, "<"),
            [None, _] => (GOOD, ">"),
            _ if has(Aspect::Choice) => (ODD, "≠"),
            _ if pair.parts_runs() => (ODD, "~"),
            _ => (PLAIN, "="),
        };
        let side = |row: Cells, step: Option<&Step>| {
            let choice = step.map(difference::choice).unwrap_or_default();
            let words: Vec<_> = choice.split_whitespace().take(50).collect();
            row.add_styled(
                DIM,
                step.map(|it| it.number.to_string()).unwrap_or_default(),
            )
            .add_styled(style, shorten(&words.join(" "), 52))
        };
        let row = side(Cells::default(), pair.steps[0]).add_styled(style, mark);
        table.push(side(row, pair.steps[1]));
    }
    table.write(out)?;
    let key = "= same choice   ~ same choice, other result or decision   ≠ other choice   < > in one run only";
    writeln!(out, "{}", paint(DIM, key))
}
