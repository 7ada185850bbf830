//! Turning token counts into dollars.

use runtail_mapping::Usage;

/// US dollars a token. `None` is a kind of token that has no price.
#[derive(Clone, Copy)]
pub(super) struct Rates {
    pub(super) input: Option<f64>,
    pub(super) cache_read: Option<f64>,
    pub(super) cache_write: Option<f64>,
    pub(super) output: Option<f64>,
    pub(super) reasoning: Option<f64>,
    /// A fee for the call itself.
    pub(super) call: f64,
}

impl Rates {
    /// Whether they differ by no more than rounding.
    pub(super) fn same_as(&self, other: &Self) -> bool {
        let all = |rates: &Self| {
            [
                rates.input,
                rates.cache_read,
                rates.cache_write,
                rates.output,
                rates.reasoning,
            ]
            .map(Option::unwrap_or_default)
        };
        let mut pairs = all(self).into_iter().zip(all(other));
        pairs.all(|(ours, theirs)| (ours - theirs).abs() <= ours * 1e-9)
    }
}

/// Rates for the whole call, each with the least input that it applies to, in rising order.
#[derive(Default)]
pub(super) struct Tiers(pub(super) Vec<(u64, Rates)>);

impl Tiers {
    #[inline]
    pub(super) fn cost(&self, usage: &Usage) -> Option<f64> {
        let (input, output) = (usage.input?, usage.output?);
        let (_, rates) = self.0.iter().rfind(|(least, _)| input >= *least)?;
        let read = usage.cache_read.unwrap_or(0);
        let written = usage.cache_write.unwrap_or(0);
        let fresh = input.checked_sub(read)?.checked_sub(written)?;
        let reasoning = usage.reasoning.unwrap_or(0).min(output);
        let part = |tokens: u64, rate: Option<f64>| match tokens {
            0 => Some(0.0),
            _ => Some(tokens as f64 * rate?),
        };
        let cost = part(fresh, rates.input)?
            + part(read, rates.cache_read)?
            + part(written, rates.cache_write)?
            + part(output - reasoning, rates.output)?
            + part(reasoning, rates.reasoning)?
            + rates.call;
        cost.is_finite().then_some(cost)
    }
}
