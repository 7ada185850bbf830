//! Histogram boundaries, from the preferred numbers of ISO 3.

use std::ops::RangeInclusive;

/// Each is at most 15% above the one before, which bounds the error of a percentile.
const FINE: [u16; 20] = [
    100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800,
    900,
];
/// Every fourth is enough for what is only charted.
const COARSE: usize = 4;

fn series(range: RangeInclusive<f64>, stride: usize) -> impl Iterator<Item = f64> {
    let decade = move |power| {
        // Dividing whole numbers gives bounds that print as they are written above.
        let scaled = move |&digits| f64::from(digits) * 10f64.powi(power) / 1e6;
        FINE.iter().step_by(stride).map(scaled)
    };
    (0..12)
        .flat_map(decade)
        .filter(move |bound| range.contains(bound))
}

/// Without the bound below 1, a percentile of one step would be interpolated from 0.
pub(super) fn steps() -> Vec<f64> {
    [0.0].into_iter().chain(series(0.9..=2000.0, 1)).collect()
}

pub(super) fn cost_usd() -> Vec<f64> {
    [0.0].into_iter().chain(series(0.0001..=200.0, 1)).collect()
}

pub(super) fn run_seconds() -> Vec<f64> {
    series(0.1..=40_000.0, COARSE).collect()
}

pub(super) fn step_seconds() -> Vec<f64> {
    series(0.04..=630.0, COARSE).collect()
}

pub(super) fn context_tokens() -> Vec<f64> {
    series(250.0..=2.5e6, COARSE).collect()
}

pub(super) fn context_bytes() -> Vec<f64> {
    series(1000.0..=1e7, COARSE).collect()
}

pub(super) fn shares() -> Vec<f64> {
    vec![
        0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How far from `value` an estimate can be that lies anywhere in its bucket.
    fn worst_error(bounds: &[f64], value: f64) -> f64 {
        let above = bounds.partition_point(|&bound| bound < value);
        (bounds[above] - value).max(value - bounds[above - 1]) / value
    }

    #[test]
    fn any_percentile_of_steps_or_cost_is_within_15_percent() {
        let (steps, cost) = (steps(), cost_usd());
        for count in 1..=2000 {
            assert!(worst_error(&steps, count.into()) <= 0.15, "{count} steps");
        }
        let amounts = std::iter::successors(Some(0.000_100_1), |usd| Some(usd * 1.001));
        for usd in amounts.take_while(|&usd| usd <= 200.0) {
            assert!(worst_error(&cost, usd) <= 0.15, "${usd}");
        }
    }
}
