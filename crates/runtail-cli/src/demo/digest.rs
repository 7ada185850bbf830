//! What the demo says about its verdicts.

use std::collections::BTreeMap;
use std::io::{self, Write};

use runtail::settings::Mode;
use runtail::{Cause, Reason, RunSummary, Termination, Verdict};

use crate::run::{Row, Sampling};
use crate::table::Align::{Left, Right};
use crate::table::{Cells, Table};
use crate::terminal::{self, ACCENT, BOLD, DIM, paint, shorten};
use crate::units::{count, counted, share};

/// A run of the demo, and what became of it.
#[derive(Clone)]
pub(super) struct Judged {
    pub(super) index: u32,
    pub(super) run: RunSummary,
    pub(super) verdict: Verdict,
}

impl Judged {
    /// The start of its trace id, as typed in a command.
    pub(super) fn short_id(&self) -> String {
        self.run.trace_id.to_string()[..8].into()
    }

    /// A loop is the more telling of a looping run's reasons.
    fn main_reason(&self) -> Option<&Reason> {
        let reasons = &self.verdict.reasons;
        let looped = reasons.iter().find(|reason| reason.cause == Cause::Loop);
        looped.filter(|_| !self.run.failed()).or(reasons.first())
    }

    pub(super) fn write_json(&self, mode: Mode, out: &mut impl Write) -> io::Result<()> {
        let sampling = &match mode {
            Mode::Off => Sampling {
                kept: true,
                reasons: Vec::new(),
                why: Vec::new(),
                weight: 1.0,
            },
            _ => Sampling::from(&self.verdict),
        };
        terminal::json_line(
            out,
            &Row {
                run: &self.run,
                sampling,
            },
        )
    }
}

/// Counts of runs, with an example of each reason.
#[derive(Default)]
pub(super) struct Digest {
    runs: u64,
    failed: u64,
    failed_kept: u64,
    by_reason: BTreeMap<Cause, (u64, Judged)>,
    /// The first run that reached its step cap, or else the first that failed, or else the first.
    pub(super) worst: Option<Judged>,
    /// A healthy run of the same agent as the worst.
    pub(super) healthy: Option<Judged>,
}

impl Digest {
    pub(super) fn add(&mut self, judged: Judged) {
        self.runs += 1;
        self.failed += u64::from(judged.run.failed());
        let Some(reason) = judged.main_reason() else {
            return;
        };
        self.failed_kept += u64::from(judged.run.failed());
        let example = || (0, judged.clone());
        self.by_reason.entry(reason.cause).or_insert_with(example).0 += 1;

        let badness = |run: &RunSummary| (run.termination == Termination::StepCap, run.failed());
        match &self.worst {
            Some(worst) if badness(&worst.run) >= badness(&judged.run) => {
                if worst.run.agent == judged.run.agent && !judged.verdict.has_cause() {
                    self.healthy.get_or_insert(judged);
                }
            }
            _ => self.worst = Some(judged),
        }
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let kept: u64 = self.by_reason.values().map(|(runs, _)| runs).sum();
        let heading = format!(
            "Kept {} of {} ({}), including {} of the {} that failed.",
            count(kept),
            counted(self.runs, "run"),
            share(kept, self.runs),
            count(self.failed_kept),
            count(self.failed),
        );
        writeln!(out, "{}\n", paint(BOLD, &heading))?;
        let mut table = Table::new(&[
            ("KEPT AS", Left),
            ("RUNS", Right),
            ("SUCH AS", Left),
            ("AGENT", Left),
            ("WHY", Left),
        ]);
        for (cause, (runs, example)) in &self.by_reason {
            let why = example.main_reason().map_or("", |reason| &reason.detail);
            table.push(
                Cells::default()
                    .add(cause.as_str())
                    .add(count(*runs))
                    .add_styled(ACCENT, example.short_id())
                    .add(&example.run.agent)
                    .add(shorten(why, 76)),
            );
        }
        let dropped = Cells::default().add_styled(DIM, "dropped");
        table.push(dropped.add_styled(DIM, count(self.runs - kept)));
        table.write(out)
    }
}
