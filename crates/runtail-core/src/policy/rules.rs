//! The fixed rules. Each, once true of a run, stays true as the run goes on.

use std::time::Duration;

use runtail_mapping::Termination;

use super::{Cause, Reason};
use crate::settings::{Always, Keep};
use crate::summary::RunSummary;

pub(super) fn reasons(keep: &Keep, run: &RunSummary) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let mut add = |cause, detail: String| reasons.push(Reason::new(cause, detail));
    if run.failed() {
        add(Cause::Failed, failure(run));
    } else if run.request_failed && run.termination == Termination::Completed {
        let Reason { cause, detail } = Reason::request_failed();
        add(cause, detail);
    }
    run.flags
        .iter()
        .for_each(|why| add(Cause::Flagged, why.clone()));
    for rule in &keep.always {
        let (cause, detail) = match rule {
            Always::Unresolved if run.resolved == Some(false) => {
                (Cause::Unresolved, "the task was not resolved")
            }
            Always::Aborted if run.termination == Termination::Aborted => {
                (Cause::Aborted, "stopped or cancelled before its end")
            }
            Always::Incomplete if run.termination == Termination::Incomplete => {
                (Cause::Incomplete, "its end never came")
            }
            Always::Truncated if run.truncated => {
                (Cause::Truncated, "a reply was cut at the token limit")
            }
            Always::Refused if run.refused => (Cause::Refused, "the model declined a request"),
            Always::Filtered if run.filtered => {
                (Cause::Filtered, "a content filter stopped a reply")
            }
            Always::Loop => {
                if let Some(tool) = &run.looping_tool {
                    add(
                        Cause::Loop,
                        format!("{tool} gave the same result to the same call 3 times in a row"),
                    );
                }
                continue;
            }
            _ => continue,
        };
        add(cause, detail.into());
    }
    let counts = [
        (Cause::StepsOver, keep.steps_over, run.model_calls, "steps"),
        (Cause::TokensOver, keep.tokens_over, run.tokens(), "tokens"),
        (
            Cause::RepeatsOver,
            keep.repeats_over,
            run.repeated_calls,
            "repeated calls",
        ),
    ];
    for (cause, limit, count, unit) in counts {
        if let Some(limit) = limit.filter(|&limit| count > limit) {
            add(cause, format!("{count} {unit}, over {limit}"));
        }
    }
    if let Some(limit) = keep.duration_over.filter(|&limit| run.duration() > limit) {
        add(
            Cause::DurationOver,
            format!("ran for {}, over {}", time(run.duration()), time(limit)),
        );
    }
    if let Some(limit) = keep
        .cost_usd_over
        .filter(|&limit| run.known_cost_usd > limit)
    {
        add(
            Cause::CostOver,
            format!("cost ${:.4}, over ${limit}", run.known_cost_usd),
        );
    }
    if let Some(tag) = run.tags.iter().find(|tag| keep.tags.contains(tag)) {
        add(Cause::Tag, format!("tagged {tag}"));
    }
    reasons
}

fn failure(run: &RunSummary) -> String {
    match (run.termination, &run.error_type) {
        (Termination::StepCap, _) => {
            format!("stopped at the step cap after {} steps", run.model_calls)
        }
        (Termination::Crashed, _) => "its process died".into(),
        (_, Some(error_type)) => format!("ended in an error ({error_type})"),
        (_, None) => "ended in an error".into(),
    }
}

/// A duration to the precision that a reader cares about.
pub(super) fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{duration:.0?}"),
        1..60 => format!("{duration:.1?}"),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
