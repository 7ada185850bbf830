//! A recorded run, and the ways to choose and print one that all commands share.

mod filter;
mod id;
mod notes;
mod row;
mod sampling;
mod tree;

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use opentelemetry::SpanId;
use runtail_core::cost::Prices;
use runtail_core::otlp::{Origin, SpanView};
use runtail_core::settings::Settings;
use runtail_core::summary::{Ending, Reader, RunSummary, Step, Tally, ToolUse};
use runtail_mapping::{Facts, Mapping, SpanSource};

pub(crate) use self::filter::Filter;
pub(crate) use self::id::IdPrefix;
pub(crate) use self::notes::{describe_decision, repeat_notes};
pub(crate) use self::row::{Row, id_digits, oddities, style_of, without_noise};
pub(crate) use self::sampling::Sampling;
pub(crate) use self::tree::{Detail, Kind, Line};
use crate::input::{Inputs, Spool, Trace};
use crate::{terminal, units};

/// What reads and prices spans under these settings.
pub(crate) fn reader(settings: &Settings) -> Result<Reader> {
    Ok(Reader {
        mapping: Mapping::load(&settings.mapping)?,
        prices: Prices::new(settings.prices.clone()),
    })
}

/// Says why input that holds traces gave no result.
pub(crate) fn warn_of_no_runs(inputs: &Inputs, spool: &Spool) {
    terminal::warn(format_args!(
        "{}: read {}, but no span is an agent, a model call or a tool call in any convention that runtail knows",
        inputs.describe(),
        units::counted(spool.entries().count() as u64, "trace"),
    ));
}

/// A trace with an agent, a model call or a tool call.
pub(crate) struct Run<'a> {
    pub(crate) summary: RunSummary,
    /// As stamped on its spans. A command that has just judged the run replaces it.
    pub(crate) sampling: Sampling,
    /// In order of their end.
    pub(crate) spans: Vec<RunSpan<'a>>,
}

pub(crate) struct RunSpan<'a> {
    pub(crate) origin: &'a Arc<Origin>,
    pub(crate) view: SpanView<'a>,
    pub(crate) facts: Facts<'a>,
}

/// The calls that a run's totals count, by the span that stands for each.
pub(crate) struct Calls<'a> {
    /// With its number, from 1.
    pub(crate) steps: HashMap<SpanId, (usize, &'a Step)>,
    /// With their numbers, from 1. Where a run has no tool spans, a model call has those it asked for.
    pub(crate) tools: HashMap<SpanId, Vec<(usize, &'a ToolUse)>>,
}

impl<'a> Run<'a> {
    /// The run in a trace, if it is one.
    pub(crate) fn read(reader: &Reader, trace: &'a Trace) -> Option<Self> {
        let read = |(origin, view)| RunSpan {
            origin,
            view,
            facts: reader.mapping.read(&view),
        };
        let spans: Vec<_> = trace.spans().map(read).collect();
        let call = spans.iter().find(|span| span.facts.role.makes_run())?;
        let mut tally = Tally::of_unique_spans(call.view.trace_id);
        for RunSpan {
            origin,
            view,
            facts,
        } in &spans
        {
            tally.add(&reader.read(view, origin, facts), view.name());
        }
        let summary = tally.summary(Ending::Inferred);
        let sampling = Sampling::stamped(&spans, summary.span_id);
        Some(Self {
            summary,
            sampling,
            spans,
        })
    }

    pub(crate) fn row(&self) -> Row<'_> {
        Row {
            run: &self.summary,
            sampling: &self.sampling,
        }
    }

    pub(crate) fn calls(&self) -> Calls<'_> {
        let steps = (1..).zip(&self.summary.steps);
        let mut calls = Calls {
            steps: steps
                .map(|numbered| (numbered.1.span_id, numbered))
                .collect(),
            tools: HashMap::default(),
        };
        for numbered in (1..).zip(&self.summary.tools) {
            calls
                .tools
                .entry(numbered.1.span_id)
                .or_default()
                .push(numbered);
        }
        calls
    }
}
