//! `runs --spans`: one flat JSON object a span, with the same fields in every dialect.

use std::io;

use runtail_core::otlp::ValueView;
use runtail_core::summary::Step;
use runtail_mapping::{DecisionKind, FinishReason, SpanRole, SpanSource, Termination, ToolOutcome};
use serde::Serialize;

use crate::run::{Run, without_noise};
use crate::{terminal, units};

/// Only the span that stands for a call has its number, tokens and cost, so that columns can be summed.
#[derive(Serialize)]
struct SpanRow<'a> {
    trace_id: &'a str,
    span_id: String,
    parent_span_id: Option<String>,
    service: Option<&'a str>,
    name: &'a str,
    role: &'static str,
    start: String,
    duration_s: f64,
    failed: bool,
    error_type: Option<&'a str>,
    step: Option<usize>,
    model: Option<&'a str>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    cost_usd: Option<f64>,
    finish_reason: Option<FinishReason>,
    time_to_first_token_s: Option<f64>,
    tool_call: Option<usize>,
    tool: Option<&'a str>,
    repeat_of: Option<usize>,
    decisions: &'a [DecisionKind],
    agent: &'a str,
    termination: Termination,
    weight: f64,
}

/// Writes a run's spans in order of their start.
pub(super) fn write(run: &Run<'_>, out: &mut Vec<u8>) -> io::Result<()> {
    let (calls, trace_id) = (run.calls(), run.summary.trace_id.to_string());
    let mut spans: Vec<_> = run.spans.iter().rev().collect();
    spans.sort_by_key(|span| span.view.start);
    for span in spans {
        let (view, facts) = (&span.view, &span.facts);
        let (number, step) = calls.steps.get(&view.span_id).copied().unzip();
        let tools = calls
            .tools
            .get(&view.span_id)
            .filter(|_| facts.role == SpanRole::Tool);
        let (tool_call, tool) = tools.and_then(|tools| tools.first().copied()).unzip();
        let usage = step.map(|step| step.usage).unwrap_or_default();
        let row = SpanRow {
            trace_id: &trace_id,
            span_id: view.span_id.to_string(),
            parent_span_id: (view.parent_id != opentelemetry::SpanId::INVALID)
                .then(|| view.parent_id.to_string()),
            service: span
                .origin
                .resource_attribute("service.name")
                .and_then(ValueView::as_str),
            name: view.name(),
            role: match facts.role {
                SpanRole::Agent => "agent",
                SpanRole::Model if step.is_some() => "model",
                SpanRole::Tool if tool.is_some() => "tool",
                SpanRole::Model | SpanRole::Tool => "duplicate",
                SpanRole::UserTurn => "user_turn",
                SpanRole::Other => "other",
            },
            start: units::timestamp(view.start),
            duration_s: view.end.saturating_sub(view.start) as f64 / 1e9,
            failed: facts.failed
                || facts.tool_outcome == Some(ToolOutcome::Error)
                || step.is_some_and(|step| step.failed)
                || tool.is_some_and(|tool| tool.failed),
            error_type: facts.error_type.as_deref(),
            step: number,
            model: step
                .and_then(Step::served_model)
                .or(step.and_then(Step::request_model)),
            input_tokens: usage.input,
            output_tokens: usage.output,
            cache_read_tokens: usage.cache_read,
            cache_write_tokens: usage.cache_write,
            reasoning_tokens: usage.reasoning,
            cost_usd: step.and_then(|step| step.cost_usd).map(without_noise),
            finish_reason: step.and_then(|step| step.finish_reason),
            time_to_first_token_s: step
                .and_then(|step| step.time_to_first_token)
                .map(|time| time.as_secs_f64()),
            tool_call,
            tool: tool.map(|tool| tool.name()),
            repeat_of: tool.and_then(|tool| Some(tool.repeat_of? + 1)),
            decisions: &facts.decisions,
            agent: &run.summary.agent,
            termination: run.summary.termination,
            weight: run.sampling.weight,
        };
        terminal::json_line(out, &row)?;
    }
    Ok(())
}
