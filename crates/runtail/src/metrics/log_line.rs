//! One `tracing` event for every run.

use opentelemetry::Context;
use runtail_core::sampler::Finished;

pub(crate) fn log_run(finished: &Finished) {
    let Finished {
        summary: run,
        verdict,
        ..
    } = finished;
    if finished.stragglers {
        return;
    }
    // runtail's thread suppresses telemetry, and a bridge to OpenTelemetry logs would drop the event.
    let _unsuppressed = Context::new().attach();
    let reasons =
        || Vec::from_iter(verdict.reasons.iter().map(|reason| reason.cause.as_str())).join(",");
    tracing::info!(
        target: "runtail::runs",
        trace_id = %run.trace_id,
        agent = run.agent,
        conversation_id = run.conversation_id,
        termination = run.termination.as_str(),
        resolved = run.resolved,
        model_calls = run.model_calls,
        tool_calls = run.tool_calls,
        tool_errors = run.tool_errors,
        repeated_calls = run.repeated_calls,
        input_tokens = run.input_tokens,
        output_tokens = run.output_tokens,
        cost_usd = run.cost_usd,
        duration_s = run.duration().as_secs_f64(),
        kept = verdict.is_kept(),
        reasons = reasons(),
        "run ended"
    );
}
