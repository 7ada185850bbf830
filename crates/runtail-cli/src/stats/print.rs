//! Aggregates as tables.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::aggregate::ToolTotals;
use super::distribution::ratio;
use super::figure::Unit::{Count, Seconds, Share, Usd};
use super::figure::{FIGURES, Figure, OVERALL, Unit};
use super::{Aggregate, Totals};
use crate::run::style_of;
use crate::table::Align::{Left, Right};
use crate::table::{Cells, Table};
use crate::terminal::{BAD, BOLD, DIM, ODD, PLAIN, paint, shorten};
use crate::units::counted;

/// The tools with the most errors come first; `--json` has them all.
const MAX_TOOLS: usize = 20;
const NAME_COLUMNS: usize = 40;

/// How many runs there are, and how far their figures can be trusted.
pub(super) fn heading(label: &str, totals: &Totals, out: &mut impl Write) -> io::Result<()> {
    let runs = format!("{label}{}", counted(totals.all.recorded, "recorded run"));
    writeln!(out, "{}", paint(BOLD, &runs))?;
    let caveats = totals.all.caveats();
    let mut caveats = caveats.iter().map(String::as_str).chain(totals.bias());
    caveats.try_for_each(|caveat| writeln!(out, "{}", paint(ODD, caveat)))
}

pub(super) fn overview(all: &Aggregate, out: &mut impl Write) -> io::Result<()> {
    let known = FIGURES[..OVERALL]
        .iter()
        .filter(|it| (it.of)(all).is_some());
    let figures = known.map(|figure| Cells::default().add(figure.name).add(figure.show(all)));
    table(&["FIGURE", "VALUE"], figures, out)?;

    let distributions = [
        ("steps", &all.steps, Count),
        ("duration", &all.duration_s, Seconds),
        ("tokens", &all.tokens, Count),
        ("cost", &all.cost_usd, Usd),
        ("peak context, tokens", &all.peak_context, Count),
        ("context growth a step", &all.context_growth, Count),
    ];
    let known = distributions.iter().filter(|(_, it, _)| it.max().is_some());
    let rows = known.map(|(name, it, unit)| {
        let [p50, p95, p99] = [0.5, 0.95, 0.99].map(|share| it.quantile(share));
        let values = [p50, p95, p99, it.max(), it.mean()].map(|value| unit.show(value));
        values.iter().fold(Cells::default().add(name), Cells::add)
    });
    table(
        &["DISTRIBUTION", "P50", "P95", "P99", "MAX", "MEAN"],
        rows,
        out,
    )?;

    let endings = all.terminations.iter().map(|(&ending, &runs)| {
        Cells::default()
            .add_styled(style_of(ending), ending.as_str())
            .add(Count.show(Some(runs.round())))
            .add(Share.show(ratio(runs, all.runs)))
    });
    table(&["ENDED", "RUNS", "SHARE"], endings, out)?;

    let tools = worst_tools(all).map(|(name, tool)| {
        let style = if tool.errors > 0.0 { BAD } else { PLAIN };
        named(name)
            .add(Count.show(Some(tool.calls.round())))
            .add(Count.show(Some(tool.errors.round())))
            .add_styled(style, Share.show(tool.error_rate()))
            .add(Count.show(Some(tool.repeats.round())))
    });
    table(
        &["TOOL", "CALLS", "ERRORS", "ERROR RATE", "REPEATS"],
        tools,
        out,
    )?;
    more_tools(all, out)
}

/// A row for each group.
pub(super) fn groups(
    kind: &str,
    groups: &BTreeMap<String, Aggregate>,
    out: &mut impl Write,
) -> io::Result<()> {
    const COLUMNS: [(&str, &str); 11] = [
        ("RUNS", "runs"),
        ("FAILED", "failure_rate"),
        ("RESOLVED", "resolved_rate"),
        ("STEPS P50", "steps_p50"),
        ("P95", "steps_p95"),
        ("P99", "steps_p99"),
        ("TOOL ERRORS", "tool_error_rate"),
        ("REPEATS", "repeat_rate"),
        ("GROWTH", "context_growth"),
        ("COST/RUN", "cost_per_run"),
        ("COST/RESOLVED", "cost_per_resolved"),
    ];
    let rows = groups.iter().map(|(name, group)| {
        let figures = COLUMNS.iter().filter_map(|(_, name)| Figure::named(name));
        figures.fold(named(name), |row, figure| row.add(figure.show(group)))
    });
    table(
        &[&[kind][..], &COLUMNS.map(|(heading, _)| heading)].concat(),
        rows,
        out,
    )
}

/// Two sets side by side: all runs, and then each group.
pub(super) fn comparison(
    (before, after): (&Totals, &Totals),
    by: Option<super::Grouping>,
    out: &mut impl Write,
) -> io::Result<()> {
    side_by_side("FIGURE", &before.all, &after.all, out)?;
    let (before_all, after_all) = (&before.all, &after.all);
    let endings = before_all
        .terminations
        .keys()
        .chain(after_all.terminations.keys());
    let endings = endings.collect::<BTreeSet<_>>().into_iter().map(|ending| {
        let share = |it: &Aggregate| ratio(*it.terminations.get(ending).unwrap_or(&0.0), it.runs);
        changed(ending.as_str(), Share, share(before_all), share(after_all))
    });
    table(&["ENDED", "BEFORE", "AFTER", "CHANGE"], endings, out)?;
    let tools = worst_tools(after_all).map(|(name, tool)| {
        let was = before_all.tools.get(name).and_then(ToolTotals::error_rate);
        changed(name, Share, was, tool.error_rate())
    });
    table(
        &["TOOL ERROR RATE", "BEFORE", "AFTER", "CHANGE"],
        tools,
        out,
    )?;
    more_tools(after_all, out)?;

    let Some(by) = by else { return Ok(()) };
    let (before, after, none) = (before.groups(by), after.groups(by), Aggregate::default());
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let [was, is] = [before, after].map(|groups| groups.get(name).unwrap_or(&none));
        side_by_side(&shorten(name, NAME_COLUMNS), was, is, out)?;
    }
    Ok(())
}

fn side_by_side(
    title: &str,
    before: &Aggregate,
    after: &Aggregate,
    out: &mut impl Write,
) -> io::Result<()> {
    let rows = FIGURES.iter().filter_map(|Figure { name, unit, of }| {
        let (was, is) = (of(before), of(after));
        was.or(is).map(|_| changed(name, *unit, was, is))
    });
    table(&[title, "BEFORE", "AFTER", "CHANGE"], rows, out)
}

fn changed(name: &str, unit: Unit, was: Option<f64>, is: Option<f64>) -> Cells {
    let change = match was.zip(is) {
        Some((was, is)) if (is - was).abs() <= was * 1e-9 => String::new(),
        Some((was, is)) if unit == Share => format!("{:+.1} points", (is - was) * 100.0),
        Some((was, is)) if was > 0.0 => format!("{:+.1}%", (is / was - 1.0) * 100.0),
        _ => String::new(),
    };
    named(name)
        .add(unit.show(was))
        .add(unit.show(is))
        .add(change)
}

fn worst_tools(all: &Aggregate) -> impl Iterator<Item = (&String, &ToolTotals)> {
    let mut tools: Vec<_> = all.tools.iter().collect();
    tools.sort_by(|(_, a), (_, b)| {
        (b.errors.total_cmp(&a.errors)).then(b.calls.total_cmp(&a.calls))
    });
    tools.into_iter().take(MAX_TOOLS)
}

fn more_tools(all: &Aggregate, out: &mut impl Write) -> io::Result<()> {
    match all.tools.len().saturating_sub(MAX_TOOLS) as u64 {
        0 => Ok(()),
        more => {
            let note = format!("and {}, which --json lists", counted(more, "other tool"));
            writeln!(out, "{}", paint(DIM, &note))
        }
    }
}

fn named(name: &str) -> Cells {
    Cells::default().add(shorten(name, NAME_COLUMNS))
}

/// A blank line and a table of names and numbers, unless it has no rows.
fn table(
    headings: &[&str],
    rows: impl Iterator<Item = Cells>,
    out: &mut impl Write,
) -> io::Result<()> {
    let aligns = [Left].into_iter().chain(std::iter::repeat(Right));
    let mut table = Table::new(&headings.iter().copied().zip(aligns).collect::<Vec<_>>());
    if rows.map(|row| table.push(row)).count() > 0 {
        writeln!(out)?;
    }
    table.write(out)
}
