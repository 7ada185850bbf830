//! The page's list of runs, which holds the most notable if it cannot hold them all.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use runtail_mapping::Termination;
use serde::Serialize;

use crate::input::Entry;
use crate::run::{Row, oddities, without_noise};
use crate::stats::Grouping;
use crate::terminal::shorten;

const MAX_RUNS: usize = 20_000;
/// Bounds on a row, whose texts come from the input.
const MAX_WORDS: usize = 40;
const MAX_COLUMNS: usize = 200;

#[derive(Default)]
pub(super) struct List<'a>(Vec<(Entry<'a>, Listed)>);

/// A row of the list, and the heading of a run.
#[derive(Serialize)]
pub(super) struct Listed {
    id: String,
    agent: String,
    model: String,
    start_ms: u64,
    seconds: f64,
    ended: Termination,
    resolved: Option<bool>,
    steps: u64,
    tools: u64,
    tokens: u64,
    cost: Option<f64>,
    notes: Vec<String>,
    /// Why a sampler kept it.
    why: Vec<String>,
    /// What else it can be found by: tags, conversation and tools.
    words: Vec<String>,
    /// Which of the page's details is its own.
    detail: Option<usize>,
    concern: Concern,
}

/// How much is wrong with a run. The page has it as a number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "u8")]
enum Concern {
    None,
    /// A repeat, an error that it recovered from, or whatever else a sampler kept it for.
    Odd,
    /// It did not fail, and yet did not do its job.
    Wrong,
    Failed,
}

impl From<Concern> for u8 {
    fn from(concern: Concern) -> Self {
        concern as Self
    }
}

impl<'a> List<'a> {
    pub(super) fn add(&mut self, entry: Entry<'a>, row: Row<'_>) {
        self.0.push((entry, Listed::of(row)));
        if self.0.len() >= 2 * MAX_RUNS {
            self.trim();
        }
    }

    pub(super) fn most_notable_first(mut self) -> (Vec<Entry<'a>>, Vec<Listed>) {
        self.trim();
        self.0.into_iter().unzip()
    }

    fn trim(&mut self) {
        (self.0).sort_by_key(|(_, run)| Reverse((run.concern, run.start_ms)));
        self.0.truncate(MAX_RUNS);
    }
}

impl Listed {
    fn of(Row { run, sampling }: Row<'_>) -> Self {
        fn short<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
            let texts = texts.into_iter().take(MAX_WORDS);
            texts.map(|text| shorten(text, MAX_COLUMNS)).collect()
        }
        let notes = oddities(run);
        let by_chance = |reason: &String| reason == "baseline" || reason == "warmup";
        let is_odd = !notes.is_empty() || !sampling.reasons.iter().all(by_chance);
        let is_wrong = run.termination != Termination::Completed
            || run.resolved == Some(false)
            || run.truncated
            || run.refused
            || run.filtered
            || run.looping_tool.is_some()
            || !run.flags.is_empty();
        let why = [&sampling.why, &sampling.reasons][usize::from(sampling.why.is_empty())];
        let tools: BTreeSet<_> = run.tools.iter().map(|tool| tool.name()).collect();
        let labels = run.conversation_id.iter().chain(&run.tags);
        Self {
            id: run.trace_id.to_string(),
            agent: shorten(&run.agent, MAX_COLUMNS),
            model: shorten(Grouping::Model.name_of(run), MAX_COLUMNS),
            start_ms: run.start / 1_000_000,
            seconds: run.duration().as_secs_f64(),
            ended: run.termination,
            resolved: run.resolved,
            steps: run.model_calls,
            tools: run.tool_calls,
            tokens: run.tokens(),
            cost: run.cost_usd.map(without_noise),
            notes: short(notes.iter().map(String::as_str)),
            why: short(why.iter().filter(|_| sampling.kept).map(String::as_str)),
            words: short(labels.map(String::as_str).chain(tools)),
            detail: None,
            concern: match (run.failed(), is_wrong, is_odd) {
                (true, ..) => Concern::Failed,
                (_, true, _) => Concern::Wrong,
                (.., true) => Concern::Odd,
                _ => Concern::None,
            },
        }
    }

    pub(super) fn link(&mut self, detail: usize, has_vanished_context: bool) {
        self.detail = Some(detail);
        if has_vanished_context {
            self.notes.push("context vanished".into());
            self.concern = self.concern.max(Concern::Wrong);
        }
    }
}
