//! Limits on figures, for CI.

use std::str::FromStr;

use serde::Serialize;

use super::Aggregate;
use super::figure::{FIGURES, Figure, Unit};

/// The limits of a command line. A figure that is unknown breaks any limit on it.
#[derive(clap::Args)]
#[command(next_help_heading = "Limits (exit status 1 if one is broken)")]
pub(super) struct Limits {
    /// The most that a figure may be, such as failure_rate=5% or duration_p95=90s
    #[arg(long, value_name = "FIGURE=VALUE", value_parser = level)]
    max: Vec<Limit>,
    /// The least that a figure may be, such as resolved_rate=80%
    #[arg(long, value_name = "FIGURE=VALUE", value_parser = level)]
    min: Vec<Limit>,
    /// How far a figure may rise: by an amount (steps_p95=3), or by a share of what it was (steps_p95=20%)
    #[arg(long, value_name = "FIGURE=CHANGE", requires = "comparison")]
    max_rise: Vec<Limit>,
    /// How far a figure may fall
    #[arg(long, value_name = "FIGURE=CHANGE", requires = "comparison")]
    max_fall: Vec<Limit>,
}

#[derive(Clone)]
struct Limit {
    figure: &'static Figure,
    amount: f64,
    is_percentage: bool,
    typed: String,
}

/// How one limit fared.
#[derive(Serialize)]
pub(super) struct Check {
    pub(super) limit: String,
    pub(super) passed: bool,
    value: Option<f64>,
    /// The value at which the limit lies.
    bound: Option<f64>,
    #[serde(skip)]
    pub(super) finding: String,
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let figure = Figure::named(&name.trim().replace('-', "_")).ok_or_else(|| {
            let names: Vec<_> = FIGURES.iter().map(|figure| figure.name).collect();
            format!("the figures are {}", names.join(", "))
        })?;
        let value = value.trim();
        let percentage = value.strip_suffix('%');
        let amount = match (percentage, figure.unit) {
            (Some(number), _) => number.trim().parse().ok().map(|it: f64| it / 100.0),
            (None, Unit::Usd) => value.trim_start_matches('$').parse().ok(),
            (None, Unit::Seconds) => (value.parse().ok())
                .or_else(|| Some(humantime::parse_duration(value).ok()?.as_secs_f64())),
            (None, _) => value.parse().ok(),
        };
        let amount = (amount.filter(|it| it.is_finite() && *it >= 0.0))
            .ok_or_else(|| format!("expected a number of zero or more after {}=", figure.name))?;
        if figure.unit == Unit::Share && percentage.is_none() && amount > 1.0 {
            return Err(format!(
                "a rate is at most 1; for a percentage, write {value}%"
            ));
        }
        Ok(Self {
            figure,
            amount,
            is_percentage: percentage.is_some(),
            typed: text.into(),
        })
    }
}

fn level(text: &str) -> Result<Limit, String> {
    let limit: Limit = text.parse()?;
    if limit.is_percentage && limit.figure.unit != Unit::Share {
        let name = limit.figure.name;
        return Err(format!(
            "{name} is not a rate; --max-rise takes a change in percent"
        ));
    }
    Ok(limit)
}

impl Limits {
    pub(super) fn check(&self, now: &Aggregate, before: Option<&Aggregate>) -> Vec<Check> {
        let mut checks = Vec::new();
        for (option, limits, sign, is_change) in [
            ("--max", &self.max, 1.0, false),
            ("--min", &self.min, -1.0, false),
            ("--max-rise", &self.max_rise, 1.0, true),
            ("--max-fall", &self.max_fall, -1.0, true),
        ] {
            for limit in limits {
                let Figure { name, unit, of } = limit.figure;
                let (value, was) = (of(now), before.and_then(of));
                let bound = match (is_change, limit.is_percentage) {
                    (false, _) => Some(limit.amount),
                    (true, true) => was.map(|was| was * (1.0 + sign * limit.amount)),
                    (true, false) => was.map(|was| was + sign * limit.amount),
                };
                // The slack lets a figure that is exactly at its limit pass, whatever the rounding.
                let within =
                    |(value, bound): (f64, f64)| sign * (value - bound) <= bound.abs() * 1e-9;
                checks.push(Check {
                    limit: format!("{option} {}", limit.typed),
                    passed: value.zip(bound).is_some_and(within),
                    value,
                    bound,
                    finding: match (value, bound) {
                        (None, _) | (_, None) => format!("the runs do not give {name}"),
                        _ if is_change => {
                            format!("it went from {} to {}", unit.show(was), unit.show(value))
                        }
                        _ => format!("it is {}", unit.show(value)),
                    },
                });
            }
        }
        checks
    }
}
