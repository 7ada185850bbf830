//! What a replay must do to pass.

use std::collections::BTreeSet;
use std::sync::Arc;

use runtail::{FinishReason, Termination};
use serde::{Deserialize, Serialize};

use crate::matching::Bindings;
use crate::recording::Recording;
use crate::totals::{self, Totals};

/// The `[expect]` table of a case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Expect {
    ends: Option<Termination>,
    max_steps: Option<u64>,
    max_tokens: Option<u64>,
    max_cost_usd: Option<f64>,
    max_repeats: Option<u64>,
    max_tool_errors: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    must_call: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    must_not_call: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    order: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    answer_contains: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    answer_lacks: Vec<String>,
    #[serde(skip_serializing_if = "is_false")]
    last_reply_whole: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub(crate) must_differ: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub(crate) uses_all: bool,
}

pub(crate) fn is_false(value: &bool) -> bool {
    !value
}

/// What a replay did.
pub(crate) struct Observed<'a> {
    pub(crate) runs: &'a [Arc<Recording>],
    pub(crate) totals: &'a Totals,
    pub(crate) answer: &'a str,
    /// Whether it made the recorded calls and gave the recorded answer.
    pub(crate) is_as_recorded: bool,
    pub(crate) recorded_ending: Termination,
    pub(crate) bindings: &'a Bindings,
}

impl Expect {
    /// For a bad run, what it fails and a fix would pass. For a good one, that it stays about as good.
    ///
    /// `is_disputed` says that someone found the run wrong, for a reason that its calls may not show.
    pub(crate) fn propose(runs: &[Arc<Recording>], is_disputed: bool) -> Self {
        let (totals, tools) = (Totals::of(runs), totals::tool_runs(runs));
        let calls = Vec::from_iter(
            tools
                .iter()
                .map(|tool| (totals::identity(&tool.call), tool.text())),
        );
        // A loop can be known only once a call has been repeated, so a fix may make that one repeat.
        let second_in_loop = calls
            .windows(3)
            .position(|w| w[0] == w[1] && w[1] == w[2])
            .map(|first| first + 1);
        let cured = Self {
            ends: Some(Termination::Completed),
            max_repeats: second_in_loop.map(|second| totals::repeats(&tools[..=second])),
            last_reply_whole: cut_short(runs).is_some(),
            ..Self::default()
        };
        if totals.termination != Termination::Completed
            || second_in_loop.is_some()
            || cured.last_reply_whole
        {
            return cured;
        } else if is_disputed {
            return Self {
                must_differ: true,
                ..cured
            };
        }
        let useful = BTreeSet::from_iter(
            tools
                .iter()
                .filter(|tool| tool.result.is_ok())
                .map(|tool| &tool.call.name),
        );
        Self {
            max_steps: Some(totals.steps + (totals.steps / 4).max(2)),
            max_repeats: Some(totals.repeated_calls),
            must_call: useful.into_iter().cloned().collect(),
            uses_all: true,
            ..cured
        }
    }

    /// What no run could meet, or every run would.
    pub(crate) fn fault(&self) -> Option<String> {
        let mut required = self.must_call.iter().chain(&self.order);
        if let Some(tool) = required.find(|tool| self.must_not_call.contains(tool)) {
            return Some(format!("{tool} is both required and in must_not_call"));
        }
        let is_bad = self
            .max_cost_usd
            .is_some_and(|usd| usd.is_nan() || usd < 0.0);
        is_bad.then(|| "max_cost_usd must be an amount such as 0.25".into())
    }

    /// A sentence for each expectation that is not met, led by its key.
    pub(crate) fn unmet(&self, run: &Observed<'_>) -> Vec<String> {
        let (totals, mut unmet) = (run.totals, Vec::new());
        // With no ending given, a new failure must still not pass.
        let is_new = totals.termination != run.recorded_ending;
        let ends = self.ends.or(is_new.then_some(Termination::Completed));
        if let Some(ending) = ends.filter(|&ending| ending != totals.termination) {
            unmet.push(format!(
                "ends: expected {ending}, got {}",
                totals.termination
            ));
        }
        for (key, limit, value) in [
            ("max_steps", self.max_steps, totals.steps),
            ("max_tokens", self.max_tokens, totals.tokens()),
            ("max_repeats", self.max_repeats, totals.repeated_calls),
            ("max_tool_errors", self.max_tool_errors, totals.tool_errors),
        ] {
            let passed = limit.filter(|&limit| value > limit);
            unmet.extend(
                passed.map(|limit| format!("{key}: expected at most {limit}, got {value}")),
            );
        }
        match (self.max_cost_usd, totals.cost_usd) {
            (Some(_), None) => unmet.push("max_cost_usd: the cost is unknown; give the model's price under [prices] in the settings".into()),
            // Sums of prices are not exact.
            (Some(limit), Some(cost)) if cost > limit + 1e-12 => unmet.push(format!("max_cost_usd: expected at most {limit}, got {cost:.6}")),
            _ => {}
        }

        let names = || totals.calls.iter().map(|call| &call.name);
        let was_called = |tool: &&String| names().any(|name| name == *tool);
        let missing = self.must_call.iter().filter(|tool| !was_called(tool));
        unmet.extend(missing.map(|tool| format!("must_call: {tool} was not called")));
        unmet.extend(
            self.must_not_call
                .iter()
                .filter(was_called)
                .map(|tool| format!("must_not_call: {tool} was called")),
        );
        let mut later = names();
        if let Some(at) = self
            .order
            .iter()
            .position(|tool| !later.any(|name| name == tool))
        {
            let after = self.order[..at]
                .last()
                .map_or(String::new(), |tool| format!(" after {tool}"));
            unmet.push(format!("order: {} was not called{after}", self.order[at]));
        }

        let answer = run.bindings.fill(run.answer).to_lowercase();
        let is_said = |text: &&String| answer.contains(&run.bindings.fill(text).to_lowercase());
        let unsaid = self.answer_contains.iter().filter(|text| !is_said(text));
        unmet.extend(unsaid.map(|text| format!("answer_contains: {text:?} is not in the answer")));
        unmet.extend(
            self.answer_lacks
                .iter()
                .filter(is_said)
                .map(|text| format!("answer_lacks: {text:?} is in the answer")),
        );
        if let Some(reason) = cut_short(run.runs).filter(|_| self.last_reply_whole) {
            unmet.push(format!(
                "last_reply_whole: the last reply ended with {reason}"
            ));
        }
        if self.must_differ && run.is_as_recorded {
            unmet.push(
                "must_differ: the run made the same calls and gave the same answer as the bad one"
                    .into(),
            );
        }
        unmet
    }
}

fn cut_short(runs: &[Arc<Recording>]) -> Option<FinishReason> {
    let reason = totals::last_replies(runs).next()?.finish_reason;
    matches!(
        reason,
        FinishReason::Length | FinishReason::Refusal | FinishReason::Filter
    )
    .then_some(reason)
}
