//! Finding the runs that are least like their agent's recent ones.
//!
//! Each signal of a run is ranked among the agent's last [`WINDOW`] runs. The rarer so high a value, the
//! more the signal adds to the run's score. The best scores are kept, within a budget.

mod path;
mod signal;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::path::{Path, Paths};
use self::signal::Signal;
use crate::summary::RunSummary;

/// How many recent runs say what is normal.
const WINDOW: usize = 200;
/// With fewer runs than this to compare with, nothing is unusual.
const LEAST_HISTORY: usize = 10;
/// A signal is worth naming if at most this share of recent runs reach it.
const NOTABLE: f32 = 0.25;
/// Agents past this many share one history.
const MAX_AGENTS: usize = 128;
/// How many runs ahead of the budget a record score may go.
const OVERDRAFT: f64 = 2.0;

/// What is normal for each agent. It holds counts and hashes of tool names, and no content.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histories {
    agents: BTreeMap<String, History>,
    others: History,
}

impl Histories {
    pub(super) fn of(&mut self, agent: &str) -> &mut History {
        if self.agents.len() < MAX_AGENTS && !self.agents.contains_key(agent) {
            self.agents.insert(agent.to_owned(), History::default());
        }
        self.agents.get_mut(agent).unwrap_or(&mut self.others)
    }

    /// How many runs have been seen, which grows whenever anything is learnt.
    pub fn runs_seen(&self) -> u64 {
        self.agents
            .values()
            .chain([&self.others])
            .fold(0, |sum, history| sum.wrapping_add(history.runs))
    }

    /// Takes from `other` the history of each agent that it has seen more runs of.
    pub fn merge(&mut self, other: Self) {
        for (agent, theirs) in other.agents {
            let own = self.of(&agent);
            if theirs.runs > own.runs {
                *own = theirs;
            }
        }
        if other.others.runs > self.others.runs {
            self.others = other.others;
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct History {
    runs: u64,
    /// The recent values of each of [`Signal::ALL`].
    signals: [Window; Signal::ALL.len()],
    /// The recent scores of runs that nothing else had kept.
    scores: Window,
    paths: Paths,
    /// How many runs the budget has room for now.
    credit: f64,
}

impl History {
    /// Counts a run, and says which it is, from 1.
    pub(super) fn count_run(&mut self) -> u64 {
        self.runs = self.runs.saturating_add(1);
        self.runs
    }

    /// Learns from a run. If it is a `candidate` and earns a place, says what is unusual about it.
    pub(super) fn judge(
        &mut self,
        run: &RunSummary,
        share: f64,
        kept_anyway: bool,
        candidate: bool,
    ) -> Option<String> {
        let path = Path::of(run);
        let values = Signal::ALL.map(|signal| signal.measure(run, || self.paths.rarity(&path)));
        let tails: [f32; Signal::ALL.len()] = std::array::from_fn(|index| match values[index] {
            value if value > 0.0 => {
                self.signals[index].share_at_least(value * Signal::ALL[index].tolerance())
            }
            _ => 1.0,
        });
        // Savings are capped, so that a quiet spell does not pay for a flood.
        self.credit = (self.credit + share).min(1.0 + share * WINDOW as f64 / 2.0);

        let mut explanation = None;
        if self.signals[0].values.len() >= LEAST_HISTORY && !kept_anyway {
            let score = score(&tails);
            let rank = self.scores.count_at_least(score);
            let among_best = (rank as f64) < share * (self.scores.values.len() + 1) as f64;
            let affordable = self.credit >= if rank == 0 { 1.0 - OVERDRAFT } else { 1.0 };
            if candidate && among_best && affordable {
                explanation = self.explain(run, &path, &tails);
                self.credit -= f64::from(explanation.is_some());
            }
            self.scores.push(score);
        }
        self.signals
            .iter_mut()
            .zip(values)
            .for_each(|(window, value)| window.push(value));
        self.paths.push(&path);
        explanation
    }

    /// The most notable signals in words, rarest first.
    fn explain(&self, run: &RunSummary, path: &Path, tails: &[f32]) -> Option<String> {
        let mut notable: Vec<usize> = (0..tails.len())
            .filter(|&index| tails[index] <= NOTABLE)
            .collect();
        notable.sort_by(|&a, &b| tails[a].total_cmp(&tails[b]));
        let words = notable
            .iter()
            .take(3)
            .map(|&index| match Signal::ALL[index] {
                Signal::Path => self.paths.describe(run, path),
                signal => signal.describe(run, &self.signals[index]),
            });
        Some(words.collect::<Vec<_>>().join(". ")).filter(|words| !words.is_empty())
    }
}

/// The sum of each signal's surprise. Steps, cost and duration rise together, so only the rarest counts.
fn score(tails: &[f32]) -> f32 {
    let (mut size, mut others) = (1.0f32, 1.0);
    for (signal, &tail) in Signal::ALL.iter().zip(tails) {
        if signal.measures_size() {
            size = size.min(tail)
        } else {
            others *= tail
        }
    }
    -(size * others).ln()
}

/// The last [`WINDOW`] values, in no order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Window {
    values: Vec<f32>,
    next: usize,
}

impl Window {
    fn push(&mut self, value: f32) {
        match self.values.len() {
            ..WINDOW => self.values.push(value),
            _ => self.values[self.next % WINDOW] = value,
        }
        self.next = (self.next % WINDOW + 1) % WINDOW;
    }

    fn count_at_least(&self, value: f32) -> u32 {
        self.values
            .iter()
            .map(|&earlier| u32::from(earlier >= value))
            .sum()
    }

    /// The share of values at least this high, counting the new one.
    fn share_at_least(&self, value: f32) -> f32 {
        (self.count_at_least(value) + 1) as f32 / (self.values.len() + 1) as f32
    }

    fn percentile(&self, percent: usize) -> f32 {
        let mut values = self.values.clone();
        let rank = (values.len() * percent).div_ceil(100).saturating_sub(1);
        if values.is_empty() {
            0.0
        } else {
            *values.select_nth_unstable_by(rank, f32::total_cmp).1
        }
    }
}
