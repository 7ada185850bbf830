//! From a run's summary to measurements.

use opentelemetry::metrics::{BoundCounter, BoundHistogram, Counter, Meter};
use opentelemetry::{KeyValue, Value};
use runtail_core::sampler::Finished;

use super::capped::{Capped, MAX_AGENTS, MAX_MODELS, OTHER, UNKNOWN, max_tools};
use super::instruments::{Instruments, key};
use crate::{DecisionKind, FinishReason, RunSummary, Step, Termination, Usage};

const TOKEN_TYPES: [&str; 5] = ["input", "output", "cache_read", "cache_write", "reasoning"];
/// For each model that is asked for.
const MAX_SERVED_MODELS: usize = 16;

pub(super) struct Runs {
    instruments: Instruments,
    agents: Capped<AgentSeries>,
}

impl Runs {
    pub(super) fn new(meter: &Meter) -> Self {
        Self {
            instruments: Instruments::new(meter),
            agents: Capped::default(),
        }
    }

    pub(super) fn count(&mut self, finished: &Finished) {
        let trace = &finished.summary;
        if trace.invocations.is_empty() {
            return self.count_invocation(trace, finished.stragglers);
        }
        let mut unlisted = Totals::of(trace);
        for invocation in &trace.invocations {
            self.count_invocation(invocation, finished.stragglers);
            unlisted.subtract(&Totals::of(invocation));
        }
        if !unlisted.is_empty() {
            let (agent, instruments) = self.agent(trace);
            agent.count_unlisted(&unlisted, instruments);
        }
    }

    /// Stragglers add their calls, but their run has been counted.
    fn count_invocation(&mut self, run: &RunSummary, stragglers: bool) {
        let mut unlisted = Totals::of(run);
        if stragglers && unlisted.is_empty() && run.decisions.is_empty() {
            return;
        }
        let (agent, instruments) = self.agent(run);
        if !stragglers {
            agent.count_outcome(run);
        }
        for &(kind, count) in &run.decisions {
            agent.decisions[kind as usize].add(count);
        }
        for steps in run.steps.chunk_by(|a, b| model_of(a) == model_of(b)) {
            let model = agent.model(model_of(&steps[0]), instruments);
            unlisted.subtract(&model.count(steps, instruments));
        }
        for call in &run.tools {
            let name = Some(call.name()).filter(|name| !name.is_empty());
            let counts = [1, call.failed.into(), call.repeat_of.is_some().into()];
            add_each(
                agent.tool(name.unwrap_or(UNKNOWN), call.failed, instruments),
                counts,
            );
            subtract_each(&mut unlisted.tools, counts);
        }
        agent.count_unlisted(&unlisted, instruments);
    }

    fn agent(&mut self, run: &RunSummary) -> (&mut AgentSeries, &Instruments) {
        let new = |name: &str| AgentSeries::new(name, &self.instruments);
        (
            self.agents.get(&run.agent, MAX_AGENTS, new),
            &self.instruments,
        )
    }
}

fn model_of(step: &Step) -> &str {
    step.request_model()
        .or(step.served_model())
        .unwrap_or(UNKNOWN)
}

/// What counters take from a run. Its totals can exceed its listed calls: some frameworks give tokens
/// only for the whole agent, and an endless trace lists only its latest calls.
#[derive(Default)]
struct Totals {
    steps: u64,
    /// In the order of [`TOKEN_TYPES`].
    tokens: [u64; 5],
    cost_usd: f64,
    /// Calls, errors and repeats.
    tools: [u64; 3],
}

impl Totals {
    fn of(run: &RunSummary) -> Self {
        Self {
            steps: run.model_calls,
            tokens: [
                run.input_tokens,
                run.output_tokens,
                run.cache_read_tokens,
                run.cache_write_tokens,
                run.reasoning_tokens,
            ],
            cost_usd: run.known_cost_usd,
            tools: [run.tool_calls, run.tool_errors, run.repeated_calls],
        }
    }

    fn add_step(&mut self, step: &Step) {
        let Usage {
            input,
            output,
            cache_read,
            cache_write,
            reasoning,
        } = step.usage;
        for (total, count) in
            self.tokens
                .iter_mut()
                .zip([input, output, cache_read, cache_write, reasoning])
        {
            *total += count.unwrap_or(0);
        }
        self.steps += 1;
        self.cost_usd += step.cost_usd.unwrap_or(0.0);
    }

    fn subtract(&mut self, part: &Self) {
        self.steps = self.steps.saturating_sub(part.steps);
        self.cost_usd = (self.cost_usd - part.cost_usd).max(0.0);
        subtract_each(&mut self.tokens, part.tokens);
        subtract_each(&mut self.tools, part.tools);
    }

    /// Cost is left out, since rounding leaves crumbs of it.
    fn has_model_calls(&self) -> bool {
        self.steps > 0 || self.tokens != [0; 5]
    }

    fn is_empty(&self) -> bool {
        !self.has_model_calls() && self.tools[0] == 0
    }
}

fn subtract_each<const N: usize>(totals: &mut [u64; N], counts: [u64; N]) {
    for (total, count) in totals.iter_mut().zip(counts) {
        *total = total.saturating_sub(count);
    }
}

fn add_each<const N: usize>(counters: &[BoundCounter<u64>; N], counts: [u64; N]) {
    for (counter, count) in counters.iter().zip(counts).filter(|(_, count)| *count > 0) {
        counter.add(count);
    }
}

fn with(attributes: &[KeyValue], key: &'static str, value: impl Into<Value>) -> Vec<KeyValue> {
    [attributes, &[KeyValue::new(key, value)]].concat()
}

/// A series that starts at zero. Prometheus's `rate` would miss the first error of one that starts at 1.
fn from_zero(counter: &Counter<u64>, attributes: &[KeyValue]) -> BoundCounter<u64> {
    let series = counter.bind(attributes);
    series.add(0);
    series
}

struct AgentSeries {
    attributes: [KeyValue; 1],
    terminations: Vec<BoundCounter<u64>>,
    /// Unresolved, and resolved.
    tasks: [BoundCounter<u64>; 2],
    looping: BoundCounter<u64>,
    unpriced: BoundCounter<u64>,
    decisions: Vec<BoundCounter<u64>>,
    steps: BoundHistogram<f64>,
    cost: BoundHistogram<f64>,
    duration: BoundHistogram<f64>,
    models: Capped<ModelSeries>,
    tools: Capped<[BoundCounter<u64>; 3]>,
}

impl AgentSeries {
    fn new(name: &str, all: &Instruments) -> Self {
        let attributes = [KeyValue::new(key::AGENT, name.to_owned())];
        let by = |counter, key, value: Value| from_zero(counter, &with(&attributes, key, value));
        let terminations = Termination::ALL
            .iter()
            .map(|end| by(&all.runs, key::TERMINATION, end.as_str().into()));
        let decisions = DecisionKind::ALL
            .iter()
            .map(|kind| by(&all.decisions, key::DECISION, kind.as_str().into()));
        Self {
            terminations: terminations.collect(),
            tasks: [false, true].map(|resolved| by(&all.tasks, key::RESOLVED, resolved.into())),
            looping: from_zero(&all.looping_runs, &attributes),
            unpriced: from_zero(&all.unpriced_runs, &attributes),
            decisions: decisions.collect(),
            steps: all.run_steps.bind(&attributes),
            cost: all.run_cost.bind(&attributes),
            duration: all.run_duration.bind(&attributes),
            models: Capped::default(),
            tools: Capped::default(),
            attributes,
        }
    }

    fn count_outcome(&self, run: &RunSummary) {
        self.terminations[run.termination as usize].add(1);
        if let Some(resolved) = run.resolved {
            self.tasks[usize::from(resolved)].add(1);
        }
        if run.looping_tool.is_some() {
            self.looping.add(1);
        }
        match run.cost_usd {
            Some(usd) => self.cost.record(usd),
            None => self.unpriced.add(1),
        }
        self.steps.record(run.model_calls as f64);
        self.duration.record(run.duration().as_secs_f64());
    }

    fn count_unlisted(&mut self, totals: &Totals, all: &Instruments) {
        if totals.has_model_calls() {
            let model = self.model(UNKNOWN, all);
            model.count_usage(totals);
            if totals.steps > 0 {
                model.steps(None, all).add(totals.steps);
            }
        }
        if totals.tools[0] > 0 {
            add_each(self.tool(OTHER, false, all), totals.tools);
        }
    }

    fn model(&mut self, name: &str, all: &Instruments) -> &mut ModelSeries {
        self.models.get(name, MAX_MODELS, |name| {
            ModelSeries::new(with(&self.attributes, key::MODEL, name.to_owned()), all)
        })
    }

    fn tool(&mut self, name: &str, failed: bool, all: &Instruments) -> &[BoundCounter<u64>; 3] {
        self.tools.get(name, max_tools(failed), |name| {
            let attributes = with(&self.attributes, key::TOOL, name.to_owned());
            [&all.tool_calls, &all.tool_errors, &all.tool_repeats]
                .map(|counter| from_zero(counter, &attributes))
        })
    }
}

struct ModelSeries {
    attributes: Vec<KeyValue>,
    /// By finish reason, the unknown one last.
    steps: [Option<BoundCounter<u64>>; FinishReason::ALL.len() + 1],
    served: Capped<BoundCounter<u64>>,
    tokens: [BoundCounter<u64>; 5],
    cost: BoundCounter<f64>,
    context_tokens: BoundHistogram<f64>,
    context_bytes: BoundHistogram<f64>,
    context_share: BoundHistogram<f64>,
    duration: BoundHistogram<f64>,
    first_token: BoundHistogram<f64>,
}

impl ModelSeries {
    fn new(attributes: Vec<KeyValue>, all: &Instruments) -> Self {
        Self {
            steps: Default::default(),
            served: Capped::default(),
            tokens: TOKEN_TYPES
                .map(|kind| all.tokens.bind(&with(&attributes, key::TOKEN_TYPE, kind))),
            cost: all.cost.bind(&attributes),
            context_tokens: all.context_tokens.bind(&attributes),
            context_bytes: all.context_bytes.bind(&attributes),
            context_share: all.context_share.bind(&attributes),
            duration: all.step_duration.bind(&attributes),
            first_token: all.first_token.bind(&attributes),
            attributes,
        }
    }

    /// Counts calls to this model, and gives their totals.
    fn count(&mut self, steps: &[Step], all: &Instruments) -> Totals {
        let mut totals = Totals::default();
        for step in steps {
            totals.add_step(step);
            let reason = if step.failed {
                Some(FinishReason::Error)
            } else {
                step.finish_reason
            };
            self.steps(reason, all).add(1);
            self.count_substitution(step, all);
            self.duration.record(step.duration.as_secs_f64());
            if let Some(wait) = step.time_to_first_token {
                self.first_token.record(wait.as_secs_f64());
            }
            if let Some(bytes) = step.context_bytes {
                self.context_bytes.record(bytes as f64);
            }
            if let Some(tokens) = step.usage.input {
                self.context_tokens.record(tokens as f64);
                if let Some(window) = step.context_window.filter(|&window| window > 0) {
                    self.context_share.record(tokens as f64 / window as f64);
                }
            }
        }
        self.count_usage(&totals);
        totals
    }

    fn count_usage(&self, totals: &Totals) {
        add_each(&self.tokens, totals.tokens);
        if totals.cost_usd > 0.0 {
            self.cost.add(totals.cost_usd);
        }
    }

    fn steps(&mut self, reason: Option<FinishReason>, all: &Instruments) -> &BoundCounter<u64> {
        let position = reason.map_or(FinishReason::ALL.len(), |reason| reason as usize);
        self.steps[position].get_or_insert_with(|| {
            let reason = reason.map_or(UNKNOWN, FinishReason::as_str);
            all.steps
                .bind(&with(&self.attributes, key::FINISH_REASON, reason))
        })
    }

    fn count_substitution(&mut self, step: &Step, all: &Instruments) {
        let models = step.request_model().zip(step.served_model());
        let Some((asked, served)) = models.filter(|(asked, served)| asked != served) else {
            return;
        };
        let series = self.served.get(served, MAX_SERVED_MODELS, |served| {
            let attributes = with(&self.attributes, key::SERVED_MODEL, served.to_owned());
            all.substitutions.bind(&with(
                &attributes,
                key::SNAPSHOT,
                is_snapshot(asked, served),
            ))
        });
        series.add(1);
    }
}

/// Whether `served` is `asked` with a date or build number, as `gpt-4o-2024-08-06` is of `gpt-4o`.
fn is_snapshot(asked: &str, served: &str) -> bool {
    fn without_vendor(name: &str) -> &str {
        name.rsplit('/').next().unwrap_or(name)
    }
    let alias = without_vendor(asked).trim_end_matches("-latest");
    let Some(suffix) = without_vendor(served).strip_prefix(alias) else {
        return false;
    };
    // A shorter number is a version: `claude-opus-4-1` is not `claude-opus-4`.
    let mut numbers = suffix.split(['-', '@']);
    suffix.is_empty()
        || numbers.next() == Some("")
            && numbers.clone().next().is_some_and(|first| first.len() >= 3)
            && numbers.all(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::is_snapshot;

    #[test]
    fn a_dated_name_is_a_snapshot_and_a_sibling_is_not() {
        for (asked, served, expected) in [
            ("gpt-4o", "gpt-4o-2024-08-06", true),
            ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", true),
            ("models/gemini-2.0-flash", "gemini-2.0-flash-001", true),
            ("openai/gpt-4o", "gpt-4o", true),
            ("gpt-4o", "gpt-4o-mini-2024-07-18", false),
            ("gpt-4", "gpt-4.1", false),
            ("claude-opus-4", "claude-opus-4-1-20250805", false),
        ] {
            assert_eq!(is_snapshot(asked, served), expected, "{asked} and {served}");
        }
    }
}
