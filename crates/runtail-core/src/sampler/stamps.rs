//! What the sampler itself writes: verdicts, totals, and spans of its own.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use opentelemetry::trace::SpanKind;
use opentelemetry::{SpanId, TraceId};
use runtail_mapping::{CalledTool, Facts, Mapping, SpanRole, SpanSource, Termination};

use super::Sampler;
use super::open_spans::OpenSpan;
use super::trace::Trace;
use crate::keys::{self, total};
use crate::otlp::{FLAG_KNOWS_REMOTE, FLAG_SAMPLED, SpanView, SpanWriter};
use crate::parcel::records::SpanRecord;
use crate::policy::Verdict;
use crate::settings::Mode;
use crate::summary::{Reading, RunSummary};

pub(super) fn verdict(out: &mut Vec<u8>, verdict: &Verdict, mode: Mode) {
    let mut span = SpanWriter(out);
    if verdict.is_kept() {
        span.texts(
            keys::KEEP_REASONS,
            verdict.reasons.iter().map(|reason| reason.cause.as_str()),
        );
        span.texts(
            keys::KEEP_DETAILS,
            verdict.reasons.iter().map(|reason| &reason.detail),
        );
    }
    if mode == Mode::DryRun {
        span.text(
            keys::KEEP_VERDICT,
            if verdict.is_kept() { "keep" } else { "drop" },
        );
    }
}

pub(super) fn totals(out: &mut Vec<u8>, run: &RunSummary) {
    let mut span = SpanWriter(out);
    span.text(total::TERMINATION, run.termination.as_str())
        .count(total::MODEL_CALLS, run.model_calls)
        .count(total::TOOL_CALLS, run.tool_calls)
        .count(total::TOOL_ERRORS, run.tool_errors)
        .count(total::REPEATED_CALLS, run.repeated_calls)
        .count(total::INPUT_TOKENS, run.input_tokens)
        .count(total::OUTPUT_TOKENS, run.output_tokens)
        .count(total::CACHE_READ_TOKENS, run.cache_read_tokens)
        .count(total::CACHE_WRITE_TOKENS, run.cache_write_tokens)
        .count(total::REASONING_TOKENS, run.reasoning_tokens);
    if let Some(usd) = run.cost_usd {
        span.value(total::COST_USD, usd);
    }
    if run.uncertain {
        span.value(total::UNCERTAIN, true);
    }
}

/// An open span as far as it is known, with no end.
pub(super) fn sketch(trace_id: TraceId, open: &OpenSpan, mapping: &Mapping) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    let mut span = SpanWriter(&mut out);
    let so_far = open
        .fields
        .as_ref()
        .map_or(&[][..], |fields| &fields.so_far);
    if SpanView::parse(so_far).is_err() {
        span.ids(trace_id, open.id, open.parent_id)
            .times(open.start, open.start)
            .flags(open.flags.into());
        match open.role {
            None => {
                span.name("unfinished span", &SpanKind::Internal);
            }
            Some(role) => {
                let subject = |wanted| (role == wanted).then(|| open.subject.as_str().into());
                let tool = CalledTool {
                    name: subject(SpanRole::Tool).unwrap_or_default(),
                    ..CalledTool::default()
                };
                let facts = Facts {
                    role,
                    agent: subject(SpanRole::Agent),
                    request_model: subject(SpanRole::Model),
                    tool,
                    ..Facts::default()
                };
                let mut attributes = Vec::new();
                mapping.write_start(&facts, &mut attributes);
                span.name(&mapping.span_name(&facts), &mapping.span_kind(role))
                    .attributes(&attributes);
            }
        }
    }
    out.extend_from_slice(so_far);
    out.extend(open.fields.iter().flat_map(|fields| &fields.events));
    out
}

/// Turns a sketch into the stand-in for a span that never ended.
pub(super) fn end_sketch(sketch: &mut Vec<u8>, start: u64, end: u64, termination: Termination) {
    let mut span = SpanWriter(sketch);
    span.times(start, end.max(start))
        .value(keys::UNFINISHED, true)
        .text(runtail_mapping::keys::TERMINATION, termination.as_str());
    if termination == Termination::Crashed {
        span.status(&opentelemetry::trace::Status::error("the process died"));
    }
}

/// A span of no duration that carries `fields`. With no parent, it is a second root of its trace.
pub(super) fn verdict_span(
    trace_id: TraceId,
    parent_id: SpanId,
    time: u64,
    fields: &[u8],
) -> (SpanId, Vec<u8>) {
    let span_id = SpanId::from(RandomState::new().hash_one(time) | 1);
    let mut out = Vec::new();
    SpanWriter(&mut out)
        .ids(trace_id, span_id, parent_id)
        .name(keys::VERDICT_SPAN, &SpanKind::Internal)
        .times(time, time)
        .flags(FLAG_SAMPLED | FLAG_KNOWS_REMOTE);
    out.extend_from_slice(fields);
    (span_id, out)
}

impl Sampler {
    /// Gives each open span a stand-in.
    pub(super) fn add_stand_ins(&mut self, trace: &mut Trace, termination: Termination) {
        for open in trace.open.take() {
            let mut span = sketch(trace.id, &open, &self.config.mapping);
            end_sketch(&mut span, open.start, self.now, termination);
            self.add_stand_in(trace, open.origin.into(), &span, termination, false);
        }
    }

    /// `with_decisions` says that the tally has not counted the span's decision events yet.
    pub(super) fn add_stand_in(
        &mut self,
        trace: &mut Trace,
        origin: usize,
        span: &[u8],
        termination: Termination,
        with_decisions: bool,
    ) {
        let Ok(view) = SpanView::parse(span) else {
            return;
        };
        let mut facts = Facts {
            termination: Some(termination),
            ..self.config.mapping.read(&view)
        };
        if !with_decisions {
            facts.decisions.clear();
        }
        trace
            .tally(self.config.source)
            .add(&Reading::unpriced((&view).into(), &facts), view.name());
        trace.has_head |= facts.role == SpanRole::Agent || view.is_local_root();
        trace.lot.has_content |= facts.has_content;
        trace.lot.push(
            SpanRecord {
                origin,
                vital: true,
                bytes: span,
            },
            &[],
            self.now,
        );
        self.counters.spans_made += 1;
    }

    /// Adds a small span under the run's own, to carry what that one no longer can.
    pub(super) fn add_verdict_span(
        &mut self,
        trace: &mut Trace,
        parent_id: SpanId,
        time: u64,
        fields: &[u8],
    ) -> SpanId {
        let (span_id, span) = verdict_span(trace.id, parent_id, time, fields);
        if trace.origins.is_empty() {
            trace.origins.push(Arc::clone(&self.own_origin));
        }
        trace.lot.push(
            SpanRecord {
                origin: 0,
                vital: true,
                bytes: &span,
            },
            &[],
            self.now,
        );
        self.counters.spans_made += 1;
        span_id
    }
}
