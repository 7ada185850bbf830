//! The metrics that a convention defines.

use std::collections::BTreeSet;
use std::fmt;

use opentelemetry::KeyValue;
use serde::Deserialize;

use crate::file::MetricSpec;
use crate::intern::intern;
use crate::write::{Lineage, Rule, constants, inherited};
use crate::{Facts, MappingError, SpanRole};

/// The kind of instrument that records a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instrument {
    /// A distribution.
    Histogram,
    /// A sum that only grows.
    Counter,
}

/// What a metric records about a span. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// How long the span took.
    Duration,
    /// The time to the first output of a streamed reply.
    TimeToFirstToken,
    /// Input tokens, cache reads and writes included.
    InputTokens,
    /// Output tokens, reasoning included.
    OutputTokens,
    /// Tokens read from the provider's cache.
    CacheReadTokens,
    /// Tokens written to the provider's cache.
    CacheWriteTokens,
    /// Reasoning tokens.
    ReasoningTokens,
    /// The model calls of an agent invocation, without those of its subagents.
    ModelCalls,
    /// The tool calls of an agent invocation, without those of its subagents.
    ToolCalls,
}

/// One measurement that a convention asks for. Several may share a name, and so an instrument.
#[derive(Clone)]
pub struct StandardMetric {
    /// The instrument's name.
    pub name: &'static str,
    /// The instrument's description.
    pub description: &'static str,
    /// The instrument's unit.
    pub unit: &'static str,
    /// The kind of instrument.
    pub instrument: Instrument,
    /// A histogram's bucket boundaries.
    pub buckets: Vec<f64>,
    /// The spans that it is recorded for.
    pub role: SpanRole,
    /// What is recorded.
    pub measure: Measure,
    constants: Vec<KeyValue>,
    rules: Vec<Rule>,
}

impl StandardMetric {
    /// Appends the attributes of the measurement for a span with these facts.
    pub fn write_attributes(&self, facts: &Facts, out: &mut Vec<KeyValue>) {
        out.extend_from_slice(&self.constants);
        for rule in &self.rules {
            if let Some(datum) = rule.fact.of(facts) {
                rule.write(datum, out);
            }
        }
    }

    /// Adds the metrics of one convention. One that an earlier convention has gains its attributes.
    pub(crate) fn compile(lineage: &Lineage, all: &mut Vec<Self>) -> Result<(), MappingError> {
        let mut seen = BTreeSet::new();
        let specs = lineage
            .iter()
            .flat_map(|it| it.file.metrics.iter().map(move |spec| (it, spec)));
        for (parsed, (id, spec)) in specs.filter(|(_, (id, _))| seen.insert(*id)) {
            let metrics =
                Self::of(lineage, id).map_err(|fault| parsed.invalid(spec.span(), fault))?;
            for metric in metrics.into_iter().filter(|metric| !metric.name.is_empty()) {
                let identity = |it: &Self| (it.name, it.role, it.measure);
                match all
                    .iter_mut()
                    .find(|known| identity(known) == identity(&metric))
                {
                    Some(known) => {
                        let mut rules = metric.rules;
                        rules.retain(|rule| known.rules.iter().all(|it| it.key != rule.key));
                        known.rules.extend(rules);
                    }
                    None => all.push(metric),
                }
            }
        }
        Ok(())
    }

    fn of(lineage: &Lineage, id: &str) -> Result<Vec<Self>, &'static str> {
        macro_rules! field {
            ($name:ident) => {
                inherited(lineage, |file| {
                    let spec: &MetricSpec = file.metrics.get(id)?.get_ref();
                    spec.$name.as_ref()
                })
            };
        }
        let (Some(name), Some(&role), Some(measures)) =
            (field!(name), field!(on), field!(measures))
        else {
            return Err("a metric needs `name`, `on` and `measures`");
        };
        let buckets = field!(buckets).cloned().unwrap_or_default();
        if !buckets.is_sorted_by(|a, b| a < b) || !buckets.iter().all(|bound| bound.is_finite()) {
            return Err("`buckets` must be finite and rising");
        }
        let facts = field!(attributes).into_iter().flatten();
        let rules: Vec<_> = facts
            .flat_map(|&fact| Rule::all(lineage, fact, role))
            .collect();
        let metrics = measures.iter().map(|(&measure, own)| Self {
            name: intern(name),
            description: field!(description).map_or("", |text| intern(text)),
            unit: field!(unit).map_or("", |text| intern(text)),
            instrument: field!(instrument).copied().unwrap_or(Instrument::Histogram),
            buckets: buckets.clone(),
            role,
            measure,
            constants: field!(with)
                .into_iter()
                .chain([own])
                .flat_map(constants)
                .collect(),
            rules: rules.clone(),
        });
        Ok(metrics.collect())
    }
}

impl fmt::Debug for StandardMetric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StandardMetric({}, {:?})", self.name, self.measure)
    }
}
