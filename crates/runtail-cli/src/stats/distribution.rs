//! Weighted values in bounded memory.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::json;

/// Values share a bucket if they agree in this many leading bits, so whole numbers up to 512 are
/// exact and the rest are within 0.4%.
const PRECISION: u32 = 9;
const MAX_BINS: f64 = 28.0;

/// Values of zero or more, each with a weight.
#[derive(Default)]
pub(crate) struct Distribution {
    buckets: BTreeMap<u32, Bucket>,
    weight: f64,
    sum: f64,
}

#[derive(Default)]
struct Bucket {
    largest: f64,
    weight: f64,
    /// The part of `weight` that comes from runs which failed.
    failed: f64,
}

/// Bins of equal width from zero. The last also holds all that lies beyond it.
#[derive(Serialize)]
pub(crate) struct Histogram {
    width: f64,
    /// The weight of all runs in each bin, and of those that failed.
    bins: Vec<[f64; 2]>,
}

impl Distribution {
    pub(super) fn add(&mut self, value: f64, weight: f64, failed: bool) {
        let value = value.clamp(0.0, f64::MAX).abs();
        // The bits of positive floats are in the order of their values.
        let key = value.to_bits() >> (f64::MANTISSA_DIGITS - PRECISION);
        let bucket = self.buckets.entry(key as u32).or_default();
        bucket.largest = bucket.largest.max(value);
        bucket.weight += weight;
        bucket.failed += if failed { weight } else { 0.0 };
        self.weight += weight;
        self.sum += value * weight;
    }

    /// The smallest value that at least this share of the weight does not exceed.
    pub(crate) fn quantile(&self, share: f64) -> Option<f64> {
        // The slack keeps rounding in the sums from moving the answer up a bucket.
        let mut wanted = self.weight * (share - 1e-9);
        let found = self.buckets.values().find(|bucket| {
            wanted -= bucket.weight;
            wanted <= 0.0
        });
        found.map(|bucket| bucket.largest)
    }

    pub(super) fn max(&self) -> Option<f64> {
        Some(self.buckets.last_key_value()?.1.largest)
    }

    pub(super) fn mean(&self) -> Option<f64> {
        ratio(self.sum, self.weight)
    }

    pub(super) fn sum(&self) -> Option<f64> {
        (self.weight > 0.0).then_some(self.sum)
    }

    /// Bins of a round width, at least `min_width`, that reach the 99th percentile.
    pub(crate) fn histogram(&self, min_width: f64) -> Histogram {
        let reach = self.quantile(0.99).unwrap_or(0.0);
        let least = (reach / MAX_BINS).max(min_width);
        let decade = 10f64.powf(least.log10().floor());
        let mut widths = [1.0, 2.0, 5.0].into_iter().map(|step| step * decade);
        let width = widths
            .find(|&width| width >= least)
            .unwrap_or(10.0 * decade);
        let bin_of = |value: f64| (value / width + 1e-9) as usize;
        let last = bin_of(self.max().unwrap_or(0.0)).min(bin_of(reach) + 1);
        let mut bins = vec![[0.0; 2]; if self.buckets.is_empty() { 0 } else { last + 1 }];
        for bucket in self.buckets.values() {
            let [all, failed] = &mut bins[bin_of(bucket.largest).min(last)];
            *all += bucket.weight;
            *failed += bucket.failed;
        }
        Histogram { width, bins }
    }
}

impl Serialize for Distribution {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let [p50, p95, p99] = [0.5, 0.95, 0.99].map(|share| self.quantile(share));
        json!({"p50": p50, "p95": p95, "p99": p99, "max": self.max(), "mean": self.mean()})
            .serialize(to)
    }
}

/// `part / whole`, unless there is no whole.
pub(super) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_exact_for_small_numbers_and_close_for_large_ones() {
        let (mut small, mut large) = (Distribution::default(), Distribution::default());
        (1..=500).for_each(|value| small.add(value.into(), 0.1, false));
        (1..=100_000).for_each(|value| large.add(value.into(), 1.0, false));
        let shares = [0.5, 0.95, 0.99];
        assert_eq!(
            shares.map(|it| small.quantile(it).unwrap()),
            [250.0, 475.0, 495.0]
        );
        for share in shares {
            let error = large.quantile(share).unwrap() / (share * 1e5) - 1.0;
            assert!((0.0..0.004).contains(&error), "{error}");
        }
        assert!(large.buckets.len() < 2500);
    }

    #[test]
    fn an_outlier_does_not_stretch_a_histogram() {
        let mut values = Distribution::default();
        values.add(2.0, 1000.0, false);
        values.add(1e9, 1.0, true);
        let expected = [[0.0, 0.0], [0.0, 0.0], [1000.0, 0.0], [1.0, 1.0]];
        assert_eq!(values.histogram(1.0).bins, expected);
    }
}
