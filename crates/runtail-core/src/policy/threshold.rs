//! OpenTelemetry's consistent probability sampling: the `th` and `rv` values of the `ot` tracestate member.

use std::fmt;

use opentelemetry::TraceId;

const BITS: u32 = 56;
const DIGITS: usize = 14;
const RANGE: u64 = 1 << BITS;

/// A rejection threshold: a trace is kept if its randomness is at least this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Threshold(u64);

impl Threshold {
    /// Keeps everything.
    pub const ALWAYS: Self = Self(0);

    /// The threshold that keeps `share` of traces, to the precision that the specification suggests.
    /// A share of zero has none.
    pub(crate) fn for_share(share: f64) -> Option<Self> {
        let kept = (share.min(1.0) * RANGE as f64).round() as u64;
        let exact = RANGE.checked_sub(kept).filter(|&exact| exact < RANGE)?;
        let leading_fs = (exact << (64 - BITS)).leading_ones() as usize / 4;
        let spare_bits = 4 * DIGITS.saturating_sub(4 + leading_fs) as u32;
        let rounded = (exact + ((1 << spare_bits) >> 1)) >> spare_bits << spare_bits;
        Some(Self(rounded.min(RANGE - 1)))
    }

    /// The threshold in a `tracestate`.
    pub fn in_trace_state(trace_state: &str) -> Option<Self> {
        let digits =
            ot_value(trace_state, "th:").filter(|digits| (1..=DIGITS).contains(&digits.len()))?;
        Some(Self(hex(digits)? << (4 * (DIGITS - digits.len()))))
    }

    /// How many traces a kept one stands for.
    pub fn weight(self) -> f64 {
        RANGE as f64 / (RANGE - self.0) as f64
    }

    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits.min(RANGE - 1))
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = format!("{:014x}", self.0);
        f.write_str(&digits[..digits.trim_end_matches('0').len().max(1)])
    }
}

/// A trace's luck, and the sampling that it has been through already.
#[derive(Clone, Copy, Debug)]
pub struct Randomness {
    value: u64,
    /// The threshold of an earlier sampler.
    pub incoming: Option<Threshold>,
}

impl Randomness {
    /// From `rv` if the `tracestate` has it, and otherwise from the trace id.
    #[inline]
    pub fn new(trace_id: TraceId, trace_state: &str) -> Self {
        let explicit = ot_value(trace_state, "rv:")
            .filter(|digits| digits.len() == DIGITS)
            .and_then(hex);
        let value = explicit.unwrap_or(u128::from_be_bytes(trace_id.to_bytes()) as u64 % RANGE);
        // A threshold that the trace would not have passed is wrong.
        let incoming =
            Threshold::in_trace_state(trace_state).filter(|threshold| value >= threshold.0);
        Self { value, incoming }
    }

    /// Whether a sampler with this threshold keeps the trace.
    pub fn passes(self, threshold: Threshold) -> bool {
        self.value >= threshold.0
    }
}

fn members(trace_state: &str) -> impl Iterator<Item = &str> {
    trace_state
        .split(',')
        .map(str::trim)
        .filter(|member| !member.is_empty())
}

fn ot_pairs(trace_state: &str) -> impl Iterator<Item = &str> {
    let ot = members(trace_state).find_map(|member| member.strip_prefix("ot="));
    ot.unwrap_or_default()
        .split(';')
        .filter(|pair| !pair.is_empty())
}

fn ot_value<'a>(trace_state: &'a str, key: &str) -> Option<&'a str> {
    if trace_state.is_empty() {
        return None;
    }
    ot_pairs(trace_state).find_map(|pair| pair.strip_prefix(key))
}

fn hex(digits: &str) -> Option<u64> {
    let lower_case = digits
        .bytes()
        .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    u64::from_str_radix(digits, 16).ok().filter(|_| lower_case)
}

/// A `tracestate` with its threshold replaced, or erased. Everything else stays.
pub(crate) fn with_threshold(trace_state: &str, threshold: Option<Threshold>) -> String {
    const MAX_VALUE_LEN: usize = 256;
    const MAX_MEMBERS: usize = 32;
    let others = || ot_pairs(trace_state).filter(|pair| !pair.starts_with("th:"));
    let threshold = threshold.map(|threshold| format!("th:{threshold}"));
    let mut ot = threshold
        .as_deref()
        .into_iter()
        .chain(others())
        .collect::<Vec<_>>()
        .join(";");
    if ot.len() > MAX_VALUE_LEN {
        // No weight is better than the old, wrong one.
        ot = others().collect::<Vec<_>>().join(";");
    }
    let ot = (!ot.is_empty()).then(|| format!("ot={ot}"));
    let rest = members(trace_state).filter(|member| !member.starts_with("ot="));
    ot.as_deref()
        .into_iter()
        .chain(rest)
        .take(MAX_MEMBERS)
        .collect::<Vec<_>>()
        .join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_give_the_specifications_thresholds() {
        let vectors = [
            (1, "0"),
            (2, "8"),
            (3, "aaab"),
            (4, "c"),
            (5, "cccd"),
            (8, "e"),
            (10, "e666"),
            (16, "f"),
            (100, "fd70a"),
            (1000, "ffbe77"),
            (10_000, "fff9724"),
        ];
        for (one_in, digits) in vectors {
            let threshold = Threshold::for_share(1.0 / f64::from(one_in)).unwrap();
            assert_eq!(threshold.to_string(), digits);
            assert_eq!(
                Threshold::in_trace_state(&format!("ot=th:{digits}")),
                Some(threshold)
            );
            assert!((threshold.weight() / f64::from(one_in) - 1.0).abs() < 1e-4);
        }
        assert_eq!(Threshold::for_share(0.99).unwrap().to_string(), "028f");
        assert_eq!(Threshold::for_share(0.0), None);
    }

    #[test]
    fn only_the_threshold_of_a_trace_state_changes() {
        let half = Threshold::for_share(0.5);
        assert_eq!(with_threshold("", half), "ot=th:8");
        assert_eq!(
            with_threshold("a=1, ot=rv:0123456789abcd;th:c,b=2", half),
            "ot=th:8;rv:0123456789abcd,a=1,b=2"
        );
        assert_eq!(with_threshold("ot=th:c,a=1", None), "a=1");
        let full = format!("ot=th:c;x:{}", "y".repeat(249));
        assert_eq!(
            Threshold::in_trace_state(&with_threshold(&full, Threshold::for_share(0.1))),
            None
        );
    }

    #[test]
    fn explicit_randomness_wins_and_an_impossible_threshold_is_ignored() {
        let low_id = TraceId::from(1);
        let half = Threshold::for_share(0.5).unwrap();
        assert!(!Randomness::new(low_id, "").passes(half));
        assert!(Randomness::new(low_id, "ot=rv:80000000000000").passes(half));
        assert_eq!(Randomness::new(low_id, "ot=th:8").incoming, None);
        assert_eq!(
            Randomness::new(low_id, "ot=th:8;rv:f0000000000000").incoming,
            Some(half)
        );
    }
}
