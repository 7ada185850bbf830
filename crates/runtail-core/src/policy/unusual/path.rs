//! Which tools an agent uses, and which follows which.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::WINDOW;
use crate::summary::RunSummary;

/// A move is rare if at most one in this many recent runs made it.
const RARE_ONE_IN: usize = 20;
/// How many of a run's distinct moves are remembered.
const MAX_MOVES: usize = 128;

/// The distinct moves of one run: each tool used, and each change from one tool to the next.
pub(super) struct Path(Vec<Move>);

#[derive(Clone, Copy)]
struct Move {
    /// A hash of the names, which is the same in every process.
    key: u32,
    /// Where in the run's tool calls it was made.
    position: usize,
    from_previous: bool,
}

impl Path {
    pub(super) fn of(run: &RunSummary) -> Self {
        let mut moves: Vec<Move> = Vec::with_capacity(MAX_MOVES.min(2 * run.tools.len()));
        let mut previous = None;
        for (position, call) in run.tools.iter().enumerate() {
            let tool = xxh3_64(call.name().as_bytes()) as u32;
            let change = previous
                .replace(tool)
                .map(|previous| (previous.rotate_left(13).wrapping_add(tool), true));
            for (key, from_previous) in [(tool, false)].into_iter().chain(change) {
                if moves.len() < MAX_MOVES && moves.iter().all(|known| known.key != key) {
                    moves.push(Move {
                        key,
                        position,
                        from_previous,
                    });
                }
            }
        }
        Self(moves)
    }
}

/// The moves of the recent runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "VecDeque<Vec<u32>>", into = "VecDeque<Vec<u32>>")]
pub(super) struct Paths {
    runs: VecDeque<Vec<u32>>,
    /// How many of those runs made each move.
    counts: HashMap<u32, u16>,
}

impl Paths {
    fn count(&self, key: u32) -> usize {
        self.counts.get(&key).copied().unwrap_or(0).into()
    }

    /// Adds up the rare moves of a path. One never seen counts 1.
    pub(super) fn rarity(&self, path: &Path) -> f32 {
        let counts = path.0.iter().map(|step| self.count(step.key));
        counts
            .filter(|count| count * RARE_ONE_IN <= self.runs.len())
            .map(|count| 1.0 / (1 + count) as f32)
            .sum()
    }

    pub(super) fn describe(&self, run: &RunSummary, path: &Path) -> String {
        let Some(rarest) = path
            .0
            .iter()
            .min_by_key(|step| (self.count(step.key), step.from_previous))
        else {
            return String::new();
        };
        let tool = run.tools[rarest.position].name();
        let seen = format!(
            "seen in {} of this agent's last {} runs",
            self.count(rarest.key),
            self.runs.len()
        );
        match rarest.from_previous {
            true => format!(
                "{tool} after {}, {seen}",
                run.tools[rarest.position - 1].name()
            ),
            false => format!("used {tool}, {seen}"),
        }
    }

    pub(super) fn push(&mut self, path: &Path) {
        self.push_keys(path.0.iter().map(|step| step.key));
    }

    fn push_keys(&mut self, keys: impl Iterator<Item = u32>) {
        let mut run = if self.runs.len() == WINDOW {
            self.runs.pop_front().unwrap_or_default()
        } else {
            Vec::new()
        };
        for key in run.drain(..) {
            match self.counts.get_mut(&key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.counts.remove(&key)),
            }
        }
        run.extend(keys.take(MAX_MOVES));
        run.iter()
            .for_each(|&key| *self.counts.entry(key).or_default() += 1);
        self.runs.push_back(run);
    }
}

impl From<VecDeque<Vec<u32>>> for Paths {
    fn from(runs: VecDeque<Vec<u32>>) -> Self {
        let mut paths = Self::default();
        runs.into_iter()
            .for_each(|keys| paths.push_keys(keys.into_iter()));
        paths
    }
}

impl From<Paths> for VecDeque<Vec<u32>> {
    fn from(paths: Paths) -> Self {
        paths.runs
    }
}
