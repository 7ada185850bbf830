//! A price that the user sets.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::rates::{Rates, Tiers};

/// A model's price, in US dollars for a million tokens. Zero means free.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Input that is neither read from the cache nor written to it.
    #[serde(deserialize_with = "rate")]
    pub input: f64,
    /// Output, reasoning included.
    #[serde(deserialize_with = "rate")]
    pub output: f64,
    /// Input read from the cache. Unset, it costs as `input` does.
    #[serde(
        default,
        deserialize_with = "optional_rate",
        skip_serializing_if = "Option::is_none"
    )]
    pub cache_read: Option<f64>,
    /// Input written to the cache. Unset, it costs as `input` does.
    #[serde(
        default,
        deserialize_with = "optional_rate",
        skip_serializing_if = "Option::is_none"
    )]
    pub cache_write: Option<f64>,
    /// How many tokens the model's context holds.
    #[serde(
        default,
        deserialize_with = "window",
        skip_serializing_if = "Option::is_none"
    )]
    pub context_window: Option<u64>,
}

impl Price {
    /// A price with no separate rates for the cache.
    pub const fn new(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cache_read: None,
            cache_write: None,
            context_window: None,
        }
    }

    /// A bad number set in code leaves its tokens unpriced.
    pub(super) fn tiers(&self) -> Tiers {
        let per_token = |rate: f64| is_rate(rate).then_some(rate / 1e6);
        let rates = Rates {
            input: per_token(self.input),
            cache_read: per_token(self.cache_read.unwrap_or(self.input)),
            cache_write: per_token(self.cache_write.unwrap_or(self.input)),
            output: per_token(self.output),
            reasoning: per_token(self.output),
            call: 0.0,
        };
        Tiers(vec![(0, rates)])
    }
}

fn is_rate(rate: f64) -> bool {
    rate.is_finite() && rate >= 0.0
}

fn checked<E: Error>(rate: f64) -> Result<f64, E> {
    is_rate(rate).then_some(rate).ok_or_else(|| {
        E::custom(format_args!(
            "a price is US dollars for a million tokens, zero or more, not {rate}"
        ))
    })
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    checked(f64::deserialize(deserializer)?)
}

fn optional_rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    Option::deserialize(deserializer)?.map(checked).transpose()
}

fn window<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    match Option::deserialize(deserializer)? {
        Some(0) => Err(D::Error::custom(
            "a context window holds at least one token",
        )),
        tokens => Ok(tokens),
    }
}
