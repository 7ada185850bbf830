//! How the replays of each case went, as a table or as JSON.

use std::io::{self, Write};

use runtail_replay::{Case, Finding, Report, Totals};
use serde::Serialize;

use crate::run::without_noise;
use crate::table::Align::{Left, Right};
use crate::table::{Cells, Table};
use crate::terminal::{self, BAD, BOLD, DIM, GOOD, PLAIN, paint};
use crate::units;

#[derive(Serialize)]
pub(super) struct CaseResult {
    case: String,
    pub(super) passed: bool,
    passes: usize,
    original: Run,
    replays: Vec<Attempt>,
}

#[derive(Serialize)]
struct Run {
    trace_id: Option<String>,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Serialize)]
pub(super) struct Attempt {
    passed: bool,
    as_recorded: bool,
    #[serde(flatten)]
    run: Run,
    findings: Vec<Finding>,
}

impl Run {
    fn new(trace_id: Option<String>, mut totals: Totals) -> Self {
        totals.cost_usd = totals.cost_usd.map(without_noise);
        totals.calls = Vec::new();
        Self { trace_id, totals }
    }
}

impl From<Report> for Attempt {
    fn from(report: Report) -> Self {
        Self {
            passed: report.passed(),
            as_recorded: report.is_as_recorded,
            run: Run::new(report.trace_id.map(|id| id.to_string()), report.totals),
            findings: report.findings,
        }
    }
}

impl CaseResult {
    pub(super) fn new(case: &Case, replays: Vec<Attempt>) -> Self {
        let passes = replays.iter().filter(|replay| replay.passed).count();
        Self {
            case: case.path().display().to_string(),
            passed: passes == replays.len(),
            passes,
            original: Run::new(case.trace_id().map(Into::into), case.totals()),
            replays,
        }
    }

    /// The first replay that failed, or else the first.
    fn telling(&self) -> &Attempt {
        self.replays
            .iter()
            .find(|replay| !replay.passed)
            .unwrap_or(&self.replays[0])
    }

    fn cells(&self) -> Cells {
        let count = self.replays.len();
        let mean = |of: fn(&Totals) -> Option<f64>| {
            self.replays
                .iter()
                .map(|replay| of(&replay.run.totals))
                .sum::<Option<f64>>()
                .map(|sum| sum / count as f64)
        };
        let whole = |mean: Option<f64>| units::count(mean.unwrap_or_default().round() as u64);
        let beside = |now: String, was: String| [(PLAIN, now), (DIM, format!(" ({was})"))];
        let (style, word) = if self.passed {
            (GOOD, "pass")
        } else {
            (BAD, "FAIL")
        };
        let rate = if count > 1 {
            format!(" {}/{count}", self.passes)
        } else {
            String::new()
        };
        let was = &self.original.totals;
        Cells::default()
            .add(&self.case)
            .add_styled(style, format!("{word}{rate}"))
            .add_parts(beside(
                self.telling().run.totals.termination.to_string(),
                was.termination.to_string(),
            ))
            .add_parts(beside(
                whole(mean(|it| Some(it.steps as f64))),
                units::count(was.steps),
            ))
            .add_parts(beside(
                whole(mean(|it| Some(it.tokens() as f64))),
                units::count(was.tokens()),
            ))
            .add_parts(beside(
                units::usd(mean(|it| it.cost_usd)),
                units::usd(was.cost_usd),
            ))
    }
}

pub(super) fn write(
    results: &[CaseResult],
    is_traced: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut table = Table::new(&[
        ("CASE", Left),
        ("RESULT", Left),
        ("ENDED (WAS)", Left),
        ("STEPS (WAS)", Right),
        ("TOKENS (WAS)", Right),
        ("COST (WAS)", Right),
    ]);
    results.iter().for_each(|result| table.push(result.cells()));
    table.write(out)?;
    for result in results {
        let replay = result.telling();
        if !replay.findings.is_empty() {
            let trace = replay
                .run
                .trace_id
                .as_ref()
                .filter(|_| is_traced)
                .map_or(String::new(), |id| format!(", replayed as trace {id}"));
            writeln!(out, "\n{}{trace}", paint(BOLD, &result.case))?;
        }
        for line in replay
            .findings
            .iter()
            .flat_map(|finding| Vec::from_iter(finding.to_string().lines().map(String::from)))
        {
            writeln!(out, "  {}", terminal::safe(&line))?;
        }
    }
    let passed = results.iter().filter(|result| result.passed).count();
    writeln!(
        out,
        "\n{passed} of {} passed",
        units::counted(results.len() as u64, "case")
    )
}
