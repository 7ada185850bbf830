//! What a run adds up to, whether it was recorded or replayed.

use std::sync::Arc;

use foldhash::HashSet;
use runtail::{Reply, Termination, ToolCall};
use serde::Serialize;

use crate::json;
use crate::recording::{Event, Recording, ToolRun};

/// A run's outcome and totals, subagents included.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// How it ended; the worst, if it has several outermost agents.
    pub termination: Termination,
    /// Model calls.
    #[serde(rename = "model_calls")]
    pub steps: u64,
    /// Tool calls.
    pub tool_calls: u64,
    /// Tool calls that failed.
    pub tool_errors: u64,
    /// Tool calls with the same name and arguments as an earlier one.
    pub repeated_calls: u64,
    /// Input tokens, cache reads and writes included.
    pub input_tokens: u64,
    /// Output tokens, reasoning included.
    pub output_tokens: u64,
    /// The cost, unless that of any reply is unknown.
    pub cost_usd: Option<f64>,
    /// The tool calls, in order of their start.
    #[serde(skip)]
    pub calls: Vec<ToolCall>,
}

impl Totals {
    pub(crate) fn of(runs: &[Arc<Recording>]) -> Self {
        let (tools, mut steps) = (tool_runs(runs), Vec::new());
        runs.iter()
            .for_each(|run| run.visit(&mut |event| steps.extend(event.step())));
        let replies = || steps.iter().flat_map(|step| &step.result);
        Self {
            termination: Self::ending(runs),
            steps: steps.len() as u64,
            tool_calls: tools.len() as u64,
            tool_errors: tools.iter().filter(|tool| tool.result.is_err()).count() as u64,
            repeated_calls: repeats(&tools),
            input_tokens: replies()
                .filter_map(|reply| reply.usage.input)
                .fold(0, u64::saturating_add),
            output_tokens: replies()
                .filter_map(|reply| reply.usage.output)
                .fold(0, u64::saturating_add),
            cost_usd: replies().try_fold(0.0, |sum, reply| Some(sum + reply.cost_usd?)),
            calls: tools.iter().map(|tool| tool.call.clone()).collect(),
        }
    }

    pub(crate) fn ending(runs: &[Arc<Recording>]) -> Termination {
        let ending = |run: &Arc<Recording>| run.ended.unwrap_or(Termination::Incomplete);
        let worst = runs.iter().map(ending).max();
        worst.unwrap_or(Termination::Incomplete)
    }

    /// Input and output tokens together.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

pub(crate) fn tool_runs(runs: &[Arc<Recording>]) -> Vec<&ToolRun> {
    let mut tools = Vec::new();
    runs.iter()
        .for_each(|run| run.visit(&mut |event: &Event| tools.extend(event.tool())));
    tools
}

/// Equal for calls that repeat each other.
pub(crate) fn identity(call: &ToolCall) -> (&str, String) {
    (&call.name, json::canonical_arguments(&call.arguments))
}

pub(crate) fn repeats(tools: &[&ToolRun]) -> u64 {
    (tools.len() - HashSet::from_iter(tools.iter().map(|tool| identity(&tool.call))).len()) as u64
}

/// The replies to the outermost agents, latest first.
pub(crate) fn last_replies(runs: &[Arc<Recording>]) -> impl Iterator<Item = &Reply> {
    runs.iter()
        .rev()
        .flat_map(|run| run.steps().rev())
        .flat_map(|step| &step.result)
}

/// The last thing that the model said.
pub(crate) fn answer(runs: &[Arc<Recording>]) -> String {
    last_replies(runs)
        .map(Reply::text)
        .find(|text| !text.is_empty())
        .unwrap_or_default()
        .into()
}
