//! What many runs add up to. `stats` prints it and `report` draws it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use runtail_core::summary::RunSummary;
use runtail_mapping::Termination;
use serde::{Serialize, Serializer};
use serde_json::{Map, json};

use super::distribution::{Distribution, ratio};
use super::figure::FIGURES;
use crate::run::Row;
use crate::units::{count, counted};

/// Names come from the input, so past these limits the rest are added up under [`OTHERS`].
const MAX_GROUPS: usize = 100;
const MAX_TOOLS: usize = 1000;
const OTHERS: &str = "(others)";
/// How many of a run's steps have a distribution of their own.
const MAX_STEPS: usize = 100;

/// Totals in which each run counts as often as its sampling weight says.
#[derive(Default)]
pub(crate) struct Aggregate {
    /// The runs in the input.
    pub(crate) recorded: u64,
    /// Those of them that were brought back after their drop, and so stand for none.
    weightless: u64,
    /// Those that stand for others too.
    representatives: u64,
    unpriced: u64,
    /// The runs that they all stand for, and the variance of that estimate.
    pub(super) runs: f64,
    variance: f64,
    pub(super) terminations: BTreeMap<Termination, f64>,
    pub(super) resolved: f64,
    pub(super) unresolved: f64,
    /// Resolved runs whose cost is known.
    pub(super) resolved_and_priced: f64,
    pub(super) with_repeats: f64,
    pub(super) with_loop: f64,
    pub(super) truncated: f64,
    pub(super) input_tokens: f64,
    pub(super) cached_tokens: f64,
    pub(super) all_tools: ToolTotals,
    pub(super) tools: BTreeMap<String, ToolTotals>,
    pub(crate) steps: Distribution,
    pub(super) tokens: Distribution,
    pub(crate) duration_s: Distribution,
    pub(crate) cost_usd: Distribution,
    /// The most input tokens of any step of a run.
    pub(super) peak_context: Distribution,
    /// The input tokens that a step has more than its agent's step before.
    pub(super) context_growth: Distribution,
    /// The input tokens of each step of a run's first agent.
    pub(crate) context_by_step: Vec<Distribution>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct ToolTotals {
    pub(super) calls: f64,
    pub(super) errors: f64,
    pub(super) repeats: f64,
}

impl ToolTotals {
    fn add(&mut self, weight: f64, calls: u64, errors: u64, repeats: u64) {
        self.calls += weight * calls as f64;
        self.errors += weight * errors as f64;
        self.repeats += weight * repeats as f64;
    }

    pub(super) fn error_rate(&self) -> Option<f64> {
        ratio(self.errors, self.calls)
    }
}

impl Aggregate {
    fn add(&mut self, run: &RunSummary, weight: f64) {
        self.recorded += 1;
        if weight == 0.0 {
            self.weightless += 1;
            return;
        }
        let when = |applies: bool| if applies { weight } else { 0.0 };
        self.representatives += u64::from(weight > 1.0);
        self.runs += weight;
        self.variance += weight * (weight - 1.0);
        *self.terminations.entry(run.termination).or_default() += weight;
        self.resolved += when(run.resolved == Some(true));
        self.unresolved += when(run.resolved == Some(false));
        self.resolved_and_priced += when(run.resolved == Some(true) && run.cost_usd.is_some());
        self.with_repeats += when(run.repeated_calls > 0);
        self.with_loop += when(run.looping_tool.is_some());
        self.truncated += when(run.truncated);
        self.input_tokens += weight * run.input_tokens as f64;
        self.cached_tokens += weight * run.cache_read_tokens as f64;
        self.unpriced += u64::from(run.cost_usd.is_none());

        let peak = run.steps.iter().filter_map(|step| step.usage.input).max();
        let tokens = Some(run.tokens()).filter(|&tokens| tokens > 0);
        for (distribution, value) in [
            (&mut self.steps, Some(run.model_calls as f64)),
            (&mut self.tokens, tokens.map(|tokens| tokens as f64)),
            (&mut self.duration_s, Some(run.duration().as_secs_f64())),
            (&mut self.cost_usd, run.cost_usd),
            (&mut self.peak_context, peak.map(|tokens| tokens as f64)),
        ] {
            if let Some(value) = value {
                distribution.add(value, weight, run.failed());
            }
        }
        self.add_context(run, weight);
        (self.all_tools).add(weight, run.tool_calls, run.tool_errors, run.repeated_calls);
        for tool in &run.tools {
            let (errors, repeats) = (tool.failed.into(), tool.repeat_of.is_some().into());
            slot(&mut self.tools, tool.name(), MAX_TOOLS).add(weight, 1, errors, repeats);
        }
    }

    fn add_context(&mut self, run: &RunSummary, weight: f64) {
        let mut latest = HashMap::default();
        let mut position = 0;
        for step in &run.steps {
            let Some(tokens) = step.usage.input.filter(|&tokens| tokens > 0) else {
                continue;
            };
            let before = latest.insert(step.agent_span_id, tokens);
            // A context that shrank was pruned, which says nothing of how fast it grows.
            if let Some(growth) = before.and_then(|before| tokens.checked_sub(before)) {
                self.context_growth.add(growth as f64, weight, false);
            }
            if step.agent_span_id == run.steps[0].agent_span_id && position < MAX_STEPS {
                if position == self.context_by_step.len() {
                    self.context_by_step.push(Distribution::default());
                }
                self.context_by_step[position].add(tokens as f64, weight, false);
                position += 1;
            }
        }
    }

    pub(super) fn is_estimate(&self) -> bool {
        self.representatives > 0
    }

    /// What a reader must know to trust the figures, in sentences.
    pub(super) fn caveats(&self) -> Vec<String> {
        let estimate = self.is_estimate().then(|| {
            format!(
                "Figures are estimates: {} picked by chance {} for those that were dropped, \
                 making about {} runs in all (±{} at 95% confidence).",
                counted(self.representatives, "run"),
                if self.representatives == 1 {
                    "stands"
                } else {
                    "stand"
                },
                count(self.runs.round() as u64),
                count((1.96 * self.variance.sqrt()).round() as u64),
            )
        });
        let weightless = (self.weightless > 0).then(|| {
            let runs = counted(self.weightless, "run");
            format!("Figures leave out {runs} brought back after being dropped.")
        });
        let unpriced = (self.unpriced > 0).then(|| {
            let runs = counted(self.unpriced, "run");
            format!("Costs leave out {runs} whose cost is unknown.")
        });
        [estimate, weightless, unpriced]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Serialize for Aggregate {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let figures = FIGURES.iter();
        let figures = figures.map(|figure| (figure.name.into(), json!((figure.of)(self))));
        json!({
            "recorded_runs": self.recorded,
            "estimated": self.is_estimate(),
            "caveats": self.caveats(),
            "figures": figures.collect::<Map<_, _>>(),
            "terminations": self.terminations,
            "tools": self.tools,
            "distributions": {
                "steps": self.steps,
                "tokens": self.tokens,
                "duration_s": self.duration_s,
                "cost_usd": self.cost_usd,
                "peak_context": self.peak_context,
                "context_growth": self.context_growth,
            },
        })
        .serialize(to)
    }
}

/// What runs are grouped by.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Grouping {
    /// The outermost agent
    Agent,
    /// The model that served most of a run's steps
    Model,
}

impl Grouping {
    pub(crate) fn name_of(self, run: &RunSummary) -> &str {
        if self == Self::Agent {
            return &run.agent;
        }
        let mut served = BTreeMap::<_, (u64, u64)>::new();
        for step in &run.steps {
            // A call that failed names only the model that was asked for.
            if let Some(model) = step.served_model() {
                served.entry(model).or_default().0 += 1;
            } else if let Some(model) = step.request_model() {
                served.entry(model).or_default().1 += 1;
            }
        }
        let most = served.into_iter().max_by_key(|&(_, steps)| steps);
        most.map_or("(no model)", |(model, _)| model)
    }
}

/// The aggregate of a set of runs, and of each group in it.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) all: Aggregate,
    pub(crate) by_agent: BTreeMap<String, Aggregate>,
    pub(crate) by_model: BTreeMap<String, Aggregate>,
    kept_for_a_cause: bool,
    /// Whether any run shows what the ordinary ones are like.
    has_ordinary: bool,
}

impl Totals {
    /// Looks at a run of the input, and counts it if it is `chosen`.
    pub(crate) fn add(&mut self, row: Row<'_>, chosen: bool, groupings: &[Grouping]) {
        let reasons = &row.sampling.reasons;
        self.kept_for_a_cause |= reasons.iter().any(|reason| reason != "warmup");
        self.has_ordinary |= reasons.is_empty() || reasons.iter().any(|it| it == "baseline");
        if !chosen {
            return;
        }
        self.all.add(row.run, row.sampling.weight);
        for &grouping in groupings {
            let groups = match grouping {
                Grouping::Agent => &mut self.by_agent,
                Grouping::Model => &mut self.by_model,
            };
            slot(groups, grouping.name_of(row.run), MAX_GROUPS).add(row.run, row.sampling.weight);
        }
    }

    pub(super) fn groups(&self, grouping: Grouping) -> &BTreeMap<String, Aggregate> {
        match grouping {
            Grouping::Agent => &self.by_agent,
            Grouping::Model => &self.by_model,
        }
    }

    /// Says so if the input was sampled and holds nothing to stand for the runs that were dropped.
    pub(crate) fn bias(&self) -> Option<&'static str> {
        (self.kept_for_a_cause && !self.has_ordinary).then_some(
            "A sampler kept these runs, and none as a baseline, so nothing stands for any it dropped.",
        )
    }
}

fn slot<'a, T: Default>(map: &'a mut BTreeMap<String, T>, name: &str, most: usize) -> &'a mut T {
    let has_room = map.len() < most || map.contains_key(name);
    (map.entry(if has_room { name } else { OTHERS }.into())).or_default()
}
