//! What is measured of a run, and how it is put in words. More is worse.

use std::time::Duration;

use super::Window;
use crate::policy::rules::time;
use crate::summary::{RunSummary, ToolUse};

/// Differences between runs shorter than this are the scheduler's doing, and trouble nobody.
const NOTICEABLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Repeats,
    ToolErrors,
    Steps,
    Cost,
    Duration,
    Context,
    Path,
}

impl Signal {
    pub(super) const ALL: [Self; 7] = [
        Self::Repeats,
        Self::ToolErrors,
        Self::Steps,
        Self::Cost,
        Self::Duration,
        Self::Context,
        Self::Path,
    ];

    pub(super) fn measures_size(self) -> bool {
        matches!(self, Self::Steps | Self::Cost | Self::Duration)
    }

    /// Earlier values down to this share of a run's count as equal to it, so that jitter is not news.
    pub(super) fn tolerance(self) -> f32 {
        match self {
            Self::Duration => 0.67,
            Self::Cost | Self::Context => 0.9,
            Self::Repeats | Self::ToolErrors | Self::Steps | Self::Path => 1.0,
        }
    }

    pub(super) fn measure(self, run: &RunSummary, path_rarity: impl FnOnce() -> f32) -> f32 {
        match self {
            Self::Repeats => {
                let unchanged = run.tools.iter().filter(|call| call.same_result).count();
                (run.repeated_calls as usize + unchanged + cycles(run).count()) as f32
            }
            Self::ToolErrors => run.tool_errors as f32,
            Self::Steps => run.model_calls as f32,
            Self::Cost => run.known_cost_usd as f32,
            Self::Duration if run.duration() < NOTICEABLE => 0.0,
            Self::Duration => run.duration().as_secs_f32(),
            Self::Context => unchecked_growth(run).unwrap_or(0.0),
            Self::Path => path_rarity(),
        }
    }

    pub(super) fn describe(self, run: &RunSummary, recent: &Window) -> String {
        let value = self.measure(run, || 0.0);
        let (name, usual) = Some(("p95", recent.percentile(95)))
            .filter(|&(_, p95)| value > p95)
            .unwrap_or(("median", recent.percentile(50)));
        let seconds = |seconds| time(Duration::try_from_secs_f32(seconds).unwrap_or_default());
        match self {
            Self::Repeats => describe_repeats(run),
            Self::ToolErrors => {
                let tool = run
                    .tools
                    .iter()
                    .rfind(|call| call.failed)
                    .map_or("", ToolUse::name);
                match run.tool_errors {
                    1 => format!("{tool} failed, and the run went on"),
                    errors => format!("{errors} tool errors, the last from {tool}"),
                }
            }
            Self::Steps => format!("{value} steps; this agent's {name} is {usual}"),
            Self::Cost => format!("cost ${value:.4}; this agent's {name} is ${usual:.4}"),
            Self::Duration => format!(
                "took {}; this agent's {name} is {}",
                seconds(value),
                seconds(usual)
            ),
            Self::Context => format!(
                "the context only grew, to {:.0}% of the model's window",
                value * 100.0
            ),
            Self::Path => String::new(),
        }
    }
}

/// Pairs of different calls, one after the other, that were made in that order before.
fn cycles(run: &RunSummary) -> impl Iterator<Item = &[ToolUse]> {
    run.tools.windows(2).filter(|pair| {
        let follows = |first: usize| {
            run.tools
                .get(first + 1)
                .map(|next| next.repeat_of.unwrap_or(first + 1))
        };
        pair[1].repeat_of.is_some()
            && pair[0].repeat_of != pair[1].repeat_of
            && pair[0].repeat_of.and_then(follows) == pair[1].repeat_of
    })
}

fn describe_repeats(run: &RunSummary) -> String {
    let mut tallies = vec![(1, 0); run.tools.len()];
    for call in &run.tools {
        if let Some((calls, unchanged)) = call.repeat_of.and_then(|first| tallies.get_mut(first)) {
            *calls += 1;
            *unchanged += u32::from(call.same_result);
        }
    }
    let Some((tool, (calls, unchanged))) = run
        .tools
        .iter()
        .zip(tallies)
        .max_by_key(|(_, tally)| *tally)
    else {
        return format!("{} repeated calls", run.repeated_calls);
    };
    let result = if unchanged + 1 == calls {
        " and the same result"
    } else {
        ""
    };
    let cycle = cycles(run)
        .next()
        .map(|pair| format!(", in a cycle of {} and {}", pair[0].name(), pair[1].name()));
    format!(
        "{} called {calls} times with the same arguments{result}{}",
        tool.name(),
        cycle.unwrap_or_default()
    )
}

/// The share of the model's window that the leading agent's context reached, if it never shrank and got
/// far enough to matter.
fn unchecked_growth(run: &RunSummary) -> Option<f32> {
    const WORRYING_SHARE: f32 = 0.25;
    let leader = run.steps.first()?.agent_span_id;
    let steps = run
        .steps
        .iter()
        .filter(|step| step.agent_span_id == leader && step.usage.input.is_some());
    let (first, last) = (steps.clone().next()?, steps.clone().next_back()?);
    let share = last.usage.input? as f32 / last.context_window.filter(|&window| window > 0)? as f32;
    let only_grew =
        last.usage.input > first.usage.input && steps.is_sorted_by_key(|step| step.usage.input);
    (only_grew && share >= WORRYING_SHARE).then_some(share)
}
