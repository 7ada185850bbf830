//! Choosing runs on the command line.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use runtail_core::policy::Cause;
use runtail_mapping::Termination;

use super::Row;
use super::row::models;
use crate::units;

/// The runs that a command works on. A run must pass every option, and one value of each.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Choosing runs")]
pub(crate) struct Filter {
    /// Runs of this agent
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// Runs that ended this way; `failed` is error, step_cap or crashed
    #[arg(long, alias = "termination", value_delimiter = ',', value_parser = outcomes())]
    outcome: Vec<String>,
    /// Short for --outcome failed
    #[arg(long)]
    failed: bool,
    /// Runs that were kept for this reason, or that plainly meet it
    #[arg(long, value_delimiter = ',', value_parser = causes())]
    reason: Vec<Cause>,
    /// Runs that called this tool
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// Runs that called a model whose name starts like this
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    /// Runs with this tag
    #[arg(long)]
    tag: Vec<String>,
    /// Runs of this conversation
    #[arg(long, value_name = "ID")]
    conversation: Vec<String>,
    /// Runs that started at or after this: 2026-01-31, 2026-01-31T09:30 (UTC), or an age like 2h
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    since: Option<u64>,
    /// Runs that started before this
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    until: Option<u64>,
    /// Runs with more model calls than this
    #[arg(long, value_name = "N")]
    steps_over: Option<u64>,
    /// Runs with more input and output tokens than this
    #[arg(long, value_name = "N")]
    tokens_over: Option<u64>,
    /// Runs with more repeated tool calls than this
    #[arg(long, value_name = "N")]
    repeats_over: Option<u64>,
    /// Runs with more failed tool calls than this
    #[arg(long, value_name = "N")]
    tool_errors_over: Option<u64>,
    /// Runs known to cost more than this
    #[arg(long, alias = "cost-over", value_name = "USD", value_parser = amount)]
    cost_usd_over: Option<f64>,
    /// Runs that took longer than this, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration_over: Option<Duration>,
}

fn outcomes() -> PossibleValuesParser {
    let endings = Termination::ALL.iter().map(|ending| ending.as_str());
    PossibleValuesParser::new(endings.chain(["failed", "resolved", "unresolved"]))
}

fn causes() -> impl TypedValueParser<Value = Cause> {
    let named = |name: String| {
        Cause::ALL
            .iter()
            .copied()
            .find(|cause| cause.as_str() == name)
    };
    PossibleValuesParser::new(Cause::ALL.iter().map(|cause| cause.as_str()))
        .try_map(move |name| named(name).ok_or("no such reason"))
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim_start_matches('$').parse().ok();
    amount
        .filter(|&usd| usd >= 0.0)
        .ok_or("expected an amount such as 0.25")
}

impl Filter {
    pub(crate) fn admits(&self, row: Row<'_>) -> bool {
        fn any<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(matches)
        }
        fn over<T: PartialOrd>(limit: Option<T>, value: T) -> bool {
            limit.is_none_or(|limit| value > limit)
        }
        let run = row.run;
        any(&self.agent, |name| *name == run.agent)
            && any(&self.outcome, |outcome| match outcome.as_str() {
                "failed" => run.failed(),
                "resolved" => run.resolved == Some(true),
                "unresolved" => run.resolved == Some(false),
                ending => ending == run.termination.as_str(),
            })
            && (!self.failed || run.failed())
            && any(&self.reason, |&cause| meets(row, cause))
            && any(&self.tool, |name| {
                run.tools.iter().any(|tool| tool.name() == name)
            })
            && any(&self.model, |name| {
                let asked_for = run.steps.iter().filter_map(|step| step.request_model());
                models(run)
                    .chain(asked_for)
                    .any(|model| model.starts_with(name))
            })
            && any(&self.tag, |tag| run.tags.contains(tag))
            && any(&self.conversation, |id| {
                run.conversation_id.as_ref() == Some(id)
            })
            && self.since.is_none_or(|since| run.start >= since)
            && self.until.is_none_or(|until| run.start < until)
            && over(self.steps_over, run.model_calls)
            && over(self.tokens_over, run.tokens())
            && over(self.repeats_over, run.repeated_calls)
            && over(self.tool_errors_over, run.tool_errors)
            && over(self.cost_usd_over, run.known_cost_usd)
            && over(self.duration_over, run.duration())
    }
}

/// Traces that never passed through a sampler carry no reasons, but some can be seen in the run.
fn meets(Row { run, sampling }: Row<'_>, cause: Cause) -> bool {
    sampling
        .reasons
        .iter()
        .any(|reason| reason == cause.as_str())
        || match cause {
            Cause::Failed => run.failed(),
            Cause::Flagged => !run.flags.is_empty(),
            Cause::Unresolved => run.resolved == Some(false),
            Cause::Aborted => run.termination == Termination::Aborted,
            Cause::Incomplete => run.termination == Termination::Incomplete,
            Cause::Truncated => run.truncated,
            Cause::Refused => run.refused,
            Cause::Filtered => run.filtered,
            Cause::Loop => run.looping_tool.is_some(),
            _ => false,
        }
}
