//! The metrics that the mapping's conventions define, for the spans that runtail records itself.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};
use parking_lot::RwLock;
use runtail_mapping::{Facts, Instrument, Mapping, Measure, SpanRole, StandardMetric};

use super::capped::{Capped, MAX_AGENTS, max_tools};

/// Of providers, of models and of error types.
const MAX_NAMES: usize = 100;
/// Past this many combinations, new ones are recorded with every name as `_OTHER`.
const MAX_COMBINATIONS: usize = 2000;

/// A recorded span, at its end.
pub(crate) struct EndedSpan<'a> {
    pub(crate) facts: &'a Facts<'a>,
    pub(crate) agent: &'a str,
    pub(crate) duration: Duration,
    /// The calls so far of the span's own agent invocation.
    pub(crate) model_calls: u32,
    pub(crate) tool_calls: u32,
}

/// The agent, tool, provider, model asked for, model that served, and error type.
type Names<'a> = [Option<&'a str>; 6];

impl EndedSpan<'_> {
    fn names(&self) -> Names<'_> {
        let facts = self.facts;
        [
            Some(self.agent),
            Some(&*facts.tool.name).filter(|name| !name.is_empty()),
            facts.provider.as_deref(),
            facts.request_model.as_deref(),
            facts.response_model.as_deref(),
            facts.error_type.as_deref(),
        ]
    }

    /// The facts that have few values, and so can be attributes.
    fn facts_with<'a>(&self, names: Names<'a>) -> Facts<'a> {
        let [
            agent,
            tool,
            provider,
            request_model,
            response_model,
            error_type,
        ] = names.map(|name| name.map(Cow::Borrowed));
        let Facts {
            role,
            termination,
            resolved,
            finish_reason,
            tool_outcome,
            ..
        } = *self.facts;
        let mut facts = Facts {
            role,
            agent,
            provider,
            request_model,
            response_model,
            error_type,
            termination,
            resolved,
            finish_reason,
            tool_outcome,
            ..Facts::default()
        };
        facts.tool.name = tool.unwrap_or_default();
        facts
    }

    /// A hash of what [`facts_with`](Self::facts_with) gives.
    fn key(&self, names: Names<'_>, hasher: &RandomState) -> u64 {
        let Facts {
            role,
            termination,
            resolved,
            finish_reason,
            tool_outcome,
            ..
        } = *self.facts;
        hasher.hash_one((
            names,
            role,
            termination,
            resolved,
            finish_reason,
            tool_outcome,
        ))
    }

    fn measure(&self, measure: Measure) -> Option<f64> {
        let usage = &self.facts.usage;
        let count = match measure {
            Measure::Duration => return Some(self.duration.as_secs_f64()),
            Measure::TimeToFirstToken => {
                return Some(self.facts.time_to_first_token?.as_secs_f64());
            }
            Measure::InputTokens => usage.input?,
            Measure::OutputTokens => usage.output?,
            Measure::CacheReadTokens => usage.cache_read?,
            Measure::CacheWriteTokens => usage.cache_write?,
            Measure::ReasoningTokens => usage.reasoning?,
            Measure::ModelCalls => self.model_calls.into(),
            Measure::ToolCalls => self.tool_calls.into(),
        };
        Some(count as f64)
    }
}

enum Made {
    Histogram(Histogram<f64>),
    Counter(Counter<f64>),
}

type Record = Box<dyn Fn(f64) + Send + Sync>;

impl Made {
    fn new(meter: &Meter, metric: &StandardMetric) -> Self {
        let StandardMetric {
            name,
            unit,
            description,
            ..
        } = *metric;
        if metric.instrument == Instrument::Counter {
            return Self::Counter(
                meter
                    .f64_counter(name)
                    .with_unit(unit)
                    .with_description(description)
                    .build(),
            );
        }
        let mut histogram = meter
            .f64_histogram(name)
            .with_unit(unit)
            .with_description(description);
        if !metric.buckets.is_empty() {
            histogram = histogram.with_boundaries(metric.buckets.clone());
        }
        Self::Histogram(histogram.build())
    }

    fn bind(&self, attributes: &[KeyValue]) -> Record {
        match self {
            Self::Histogram(histogram) => {
                let series = histogram.bind(attributes);
                Box::new(move |value| series.record(value))
            }
            Self::Counter(counter) => {
                let series = counter.bind(attributes);
                Box::new(move |value| series.add(value))
            }
        }
    }
}

pub(crate) struct Standard {
    metrics: Vec<(StandardMetric, Made)>,
    measured_roles: [bool; SpanRole::ALL.len()],
    hasher: RandomState,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    series: HashMap<u64, Vec<(Measure, Record)>>,
    names: [Capped<Box<str>>; 6],
}

impl Standard {
    pub(super) fn new(meter: &Meter, mapping: &Mapping) -> Self {
        let metrics = mapping.metrics();
        Self {
            metrics: metrics
                .iter()
                .map(|metric| (metric.clone(), Made::new(meter, metric)))
                .collect(),
            measured_roles: SpanRole::ALL
                .map(|role| metrics.iter().any(|metric| metric.role == role)),
            hasher: RandomState::default(),
            known: RwLock::default(),
        }
    }

    #[inline]
    pub(crate) fn record(&self, span: &EndedSpan<'_>) {
        if !self.measured_roles[span.facts.role as usize] {
            return;
        }
        let key = span.key(span.names(), &self.hasher);
        if let Some(series) = self.known.read().series.get(&key) {
            return record(series, span);
        }
        self.record_new(span);
    }

    #[cold]
    fn record_new(&self, span: &EndedSpan<'_>) {
        let Known { series, names } = &mut *self.known.write();
        let mut limits = [MAX_NAMES; 6];
        limits[..2].copy_from_slice(&[MAX_AGENTS, max_tools(span.facts.failed)]);
        let mut capped = span.names();
        for ((name, known), limit) in capped.iter_mut().zip(names).zip(limits) {
            *name = name.map(|name| &**known.get(name, limit, |name| name.into()));
        }
        if series.len() >= MAX_COMBINATIONS && !series.contains_key(&span.key(capped, &self.hasher))
        {
            capped = capped.map(|name| name.and(Some(super::capped::OTHER)));
        }
        let series = series
            .entry(span.key(capped, &self.hasher))
            .or_insert_with(|| {
                let facts = span.facts_with(capped);
                let of_role = self
                    .metrics
                    .iter()
                    .filter(|(metric, _)| metric.role == facts.role);
                let bind = |(metric, made): &(StandardMetric, Made)| {
                    let mut attributes = Vec::new();
                    metric.write_attributes(&facts, &mut attributes);
                    (metric.measure, made.bind(&attributes))
                };
                of_role.map(bind).collect()
            });
        record(series, span);
    }
}

fn record(series: &[(Measure, Record)], span: &EndedSpan<'_>) {
    for (measure, record) in series {
        if let Some(value) = span.measure(*measure) {
            record(value);
        }
    }
}
