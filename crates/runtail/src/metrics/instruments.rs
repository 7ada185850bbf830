//! The names and units of the run metrics. They are the same under every mapping.

use opentelemetry::metrics::{Counter, Histogram, Meter};

use super::buckets;

/// Attribute keys.
pub(super) mod key {
    pub(crate) use runtail_mapping::keys::TERMINATION;

    pub(crate) const AGENT: &str = "runtail.agent";
    pub(crate) const MODEL: &str = "runtail.model";
    pub(crate) const SERVED_MODEL: &str = "runtail.served_model";
    pub(crate) const SNAPSHOT: &str = "runtail.snapshot";
    pub(crate) const TOOL: &str = "runtail.tool";
    pub(crate) const RESOLVED: &str = "runtail.resolved";
    pub(crate) const FINISH_REASON: &str = "runtail.finish_reason";
    pub(crate) const TOKEN_TYPE: &str = "runtail.token_type";
    pub(crate) const DECISION: &str = "runtail.decision";
    pub(crate) const REASON: &str = "runtail.reason";
    pub(crate) const CAUSE: &str = "runtail.cause";
}

pub(super) struct Instruments {
    pub(super) runs: Counter<u64>,
    pub(super) looping_runs: Counter<u64>,
    pub(super) unpriced_runs: Counter<u64>,
    pub(super) tasks: Counter<u64>,
    pub(super) decisions: Counter<u64>,
    pub(super) run_steps: Histogram<f64>,
    pub(super) run_cost: Histogram<f64>,
    pub(super) run_duration: Histogram<f64>,

    pub(super) steps: Counter<u64>,
    pub(super) substitutions: Counter<u64>,
    pub(super) tokens: Counter<u64>,
    pub(super) cost: Counter<f64>,
    pub(super) context_tokens: Histogram<f64>,
    pub(super) context_bytes: Histogram<f64>,
    pub(super) context_share: Histogram<f64>,
    pub(super) step_duration: Histogram<f64>,
    pub(super) first_token: Histogram<f64>,

    pub(super) tool_calls: Counter<u64>,
    pub(super) tool_errors: Counter<u64>,
    pub(super) tool_repeats: Counter<u64>,
}

pub(super) fn counter(
    meter: &Meter,
    name: &'static str,
    unit: &'static str,
    about: &'static str,
) -> Counter<u64> {
    meter
        .u64_counter(name)
        .with_unit(unit)
        .with_description(about)
        .build()
}

impl Instruments {
    #[rustfmt::skip]
    pub(super) fn new(meter: &Meter) -> Self {
        let counter = |name, unit, about| counter(meter, name, unit, about);
        let histogram = |name, unit, bounds, about| {
            meter.f64_histogram(name).with_unit(unit).with_description(about).with_boundaries(bounds).build()
        };
        Self {
            runs: counter("runtail.runs", "{run}", "Runs, by how they ended."),
            looping_runs: counter("runtail.runs.looping", "{run}", "Runs in which a call gave the same result three times in a row."),
            unpriced_runs: counter("runtail.runs.unpriced", "{run}", "Runs with a model call whose cost is unknown."),
            tasks: counter("runtail.tasks", "{task}", "Runs that say whether their task was resolved."),
            decisions: counter("runtail.decisions", "{decision}", "Choices that the harness made."),
            run_steps: histogram("runtail.run.steps", "{step}", buckets::steps(), "Model calls of a run."),
            run_cost: histogram("runtail.run.cost_usd", "{USD}", buckets::cost_usd(), "The cost of a run, where all of it is known."),
            run_duration: histogram("runtail.run.duration", "s", buckets::run_seconds(), "How long a run took."),

            steps: counter("runtail.steps", "{step}", "Model calls, by why the model stopped."),
            substitutions: counter("runtail.steps.substituted", "{step}", "Model calls served by another model than the one asked for."),
            tokens: counter("runtail.tokens", "{token}", "Tokens. Input includes cache reads and writes, and output includes reasoning."),
            cost: meter.f64_counter("runtail.cost_usd").with_unit("{USD}").with_description("The cost of the calls whose cost is known.").build(),
            context_tokens: histogram("runtail.step.context_tokens", "{token}", buckets::context_tokens(), "Input tokens of a model call."),
            context_bytes: histogram("runtail.step.context_size", "By", buckets::context_bytes(), "The size of a model call's messages."),
            context_share: histogram("runtail.step.context_share", "{window}", buckets::shares(), "Input tokens as a share of the model's window."),
            step_duration: histogram("runtail.step.duration", "s", buckets::step_seconds(), "How long a model call took."),
            first_token: histogram("runtail.step.time_to_first_token", "s", buckets::step_seconds(), "Time to the first output of a streamed reply."),

            tool_calls: counter("runtail.tool.calls", "{call}", "Tool calls."),
            tool_errors: counter("runtail.tool.errors", "{call}", "Tool calls that failed."),
            tool_repeats: counter("runtail.tool.repeats", "{call}", "Tool calls with the name and arguments of an earlier one in their run."),
        }
    }
}
