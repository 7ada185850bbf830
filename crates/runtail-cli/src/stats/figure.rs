//! The single numbers that describe a set of runs. They can be compared, and given limits.

use std::time::Duration;

use super::Aggregate;
use super::distribution::ratio;
use crate::units;

pub(super) struct Figure {
    pub(super) name: &'static str,
    pub(super) unit: Unit,
    /// Nothing, where the runs do not say.
    pub(super) of: fn(&Aggregate) -> Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Count,
    Share,
    Seconds,
    Usd,
}

impl Unit {
    pub(super) fn show(self, value: Option<f64>) -> String {
        let Some(value) = value else {
            return "?".into();
        };
        match self {
            Self::Count if value < 100.0 && (value - value.round()).abs() >= 0.05 => {
                format!("{value:.1}")
            }
            Self::Count => units::count(value.round() as u64),
            Self::Share if value > 0.0 && value < 0.001 => format!("{:.3}%", value * 100.0),
            Self::Share => format!("{:.1}%", value * 100.0),
            Self::Seconds => {
                units::duration(Duration::try_from_secs_f64(value).unwrap_or(Duration::MAX))
            }
            Self::Usd => units::usd(Some(value)),
        }
    }
}

const fn figure(name: &'static str, unit: Unit, of: fn(&Aggregate) -> Option<f64>) -> Figure {
    Figure { name, unit, of }
}

/// Figures that no distribution shows come first, and there are this many.
pub(super) const OVERALL: usize = 11;

#[rustfmt::skip]
pub(super) const FIGURES: &[Figure] = &[
    figure("runs", Unit::Count, |it| Some(it.runs)),
    figure("failure_rate", Unit::Share, |it| {
        let failed = it.terminations.iter().filter(|(ending, _)| ending.is_failure());
        ratio(failed.fold(0.0, |sum, (_, runs)| sum + runs), it.runs)
    }),
    figure("resolved_rate", Unit::Share, |it| ratio(it.resolved, it.resolved + it.unresolved)),
    figure("truncated_rate", Unit::Share, |it| ratio(it.truncated, it.runs)),
    figure("loop_rate", Unit::Share, |it| ratio(it.with_loop, it.runs)),
    figure("repeat_rate", Unit::Share, |it| ratio(it.with_repeats, it.runs)),
    figure("repeated_call_rate", Unit::Share, |it| ratio(it.all_tools.repeats, it.all_tools.calls)),
    figure("tool_error_rate", Unit::Share, |it| it.all_tools.error_rate()),
    figure("cache_read_rate", Unit::Share, |it| ratio(it.cached_tokens, it.input_tokens)),
    figure("cost_total", Unit::Usd, |it| it.cost_usd.sum()),
    figure("cost_per_resolved", Unit::Usd, |it| ratio(it.cost_usd.sum()?, it.resolved_and_priced)),
    figure("cost_per_run", Unit::Usd, |it| it.cost_usd.mean()),
    figure("steps_p50", Unit::Count, |it| it.steps.quantile(0.5)),
    figure("steps_p95", Unit::Count, |it| it.steps.quantile(0.95)),
    figure("steps_p99", Unit::Count, |it| it.steps.quantile(0.99)),
    figure("duration_p50", Unit::Seconds, |it| it.duration_s.quantile(0.5)),
    figure("duration_p95", Unit::Seconds, |it| it.duration_s.quantile(0.95)),
    figure("tokens_per_run", Unit::Count, |it| it.tokens.mean()),
    figure("peak_context_p95", Unit::Count, |it| it.peak_context.quantile(0.95)),
    figure("context_growth", Unit::Count, |it| it.context_growth.mean()),
];

impl Figure {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FIGURES.iter().find(|figure| figure.name == name)
    }

    pub(super) fn show(&self, aggregate: &Aggregate) -> String {
        self.unit.show((self.of)(aggregate))
    }
}
