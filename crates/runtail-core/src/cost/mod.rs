//! What a model call costs, from the `genai-prices` table and the user's own prices.

mod price;
mod rates;
mod table;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::{PoisonError, RwLock};

use foldhash::HashMap;
use runtail_mapping::Usage;

pub use self::price::Price;
use self::rates::Tiers;
use self::table::Listing;

/// Prices in the table change only on the half hour, so rates are looked up once for each.
const PERIOD_NANOS: u64 = 30 * 60 * 1_000_000_000;
/// Names can be invented, so the cache starts again when it holds this many.
const MAX_CACHED: usize = 4096;
/// A longer name is no model's or provider's.
const MAX_NAME: usize = 512;
/// Not empty, because some processors are slow to compare texts at a dangling address.
const NO_PROVIDER: &str = " ";

/// Prices model calls. Share one between threads: it caches each model's rates.
#[derive(Default)]
pub struct Prices {
    /// By lower-case name.
    overrides: BTreeMap<String, Price>,
    /// By a hash of the question, so that asking allocates nothing.
    cache: RwLock<HashMap<u64, Known>>,
    hasher: foldhash::fast::RandomState,
}

/// The answer for one model in one period. An unknown model has no tiers.
struct Known {
    provider: Box<str>,
    model: Box<str>,
    period: u64,
    tiers: Tiers,
    context_window: Option<u64>,
}

impl Prices {
    /// The bundled table, with `overrides` before it.
    ///
    /// An override's key is `MODEL` or `PROVIDER/MODEL`, in any case. It also covers the names that
    /// the table knows as that model, so `gpt-4o` covers `gpt-4o-2024-08-06`.
    pub fn new(overrides: BTreeMap<String, Price>) -> Self {
        let overrides = overrides
            .into_iter()
            .map(|(name, price)| (name.to_lowercase(), price));
        Self {
            overrides: overrides.collect(),
            ..Self::default()
        }
    }

    /// Loads the table, which takes tens of milliseconds, so that the first lookup need not.
    pub fn warm() {
        table::warm();
    }

    /// The cost in US dollars of one call made at `unix_nanos`. Prices have size tiers, so do not
    /// pass the sum of several calls.
    ///
    /// It is `None` for an unknown model, a missing input or output count, more cached tokens than
    /// input tokens, or input or output that has no price. Cache reads and writes with no price of
    /// their own cost as other input does.
    #[inline]
    pub fn cost(
        &self,
        provider: Option<&str>,
        model: &str,
        usage: &Usage,
        unix_nanos: u64,
    ) -> Option<f64> {
        self.with_known(provider, model, unix_nanos / PERIOD_NANOS, |known| {
            known.tiers.cost(usage)
        })
    }

    /// The [`cost`](Self::cost), and the most tokens that the model's context can hold, in one look-up.
    #[inline]
    pub fn cost_and_window(
        &self,
        provider: Option<&str>,
        model: &str,
        usage: &Usage,
        unix_nanos: u64,
    ) -> (Option<f64>, Option<u64>) {
        let both = |known: &Known| Some((known.tiers.cost(usage), known.context_window));
        self.with_known(provider, model, unix_nanos / PERIOD_NANOS, both)
            .unwrap_or_default()
    }

    #[inline]
    fn with_known<T>(
        &self,
        provider: Option<&str>,
        model: &str,
        period: u64,
        answer: impl Fn(&Known) -> Option<T>,
    ) -> Option<T> {
        let question = (provider.unwrap_or(NO_PROVIDER), model, period);
        if question.0.len().max(model.len()) > MAX_NAME {
            return None;
        }
        let hash = self.hasher.hash_one(question);
        if let Some(known) = self
            .cache
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&hash)
            && (&*known.provider, &*known.model, known.period) == question
        {
            return answer(known);
        }
        let known = self.look_up(question.0, model, period);
        let answer = answer(&known);
        let mut cache = self.cache.write().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(hash, known);
        answer
    }

    #[cold]
    fn look_up(&self, provider: &str, model: &str, period: u64) -> Known {
        let (provider_name, name) = (provider.trim().to_lowercase(), model.trim().to_lowercase());
        let listing = Listing::find(&provider_name, &name, period * PERIOD_NANOS);
        let names = [
            Some(&*name),
            name.rsplit('/').next(),
            listing.as_ref().map(Listing::id),
        ];
        let own = names.into_iter().flatten().find_map(|name| {
            let qualified = self.overrides.get(&format!("{provider_name}/{name}"));
            qualified.or_else(|| self.overrides.get(name))
        });
        let listed = listing.as_ref();
        Known {
            provider: provider.into(),
            model: model.into(),
            period,
            tiers: own
                .map(Price::tiers)
                .or_else(|| listed?.tiers())
                .unwrap_or_default(),
            context_window: own
                .and_then(|own| own.context_window)
                .or_else(|| listed?.context_window()),
        }
    }
}

impl fmt::Debug for Prices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prices")
            .field("overrides", &self.overrides)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invented_names_do_not_grow_the_cache() {
        let prices = Prices::default();
        for n in 0..MAX_CACHED + 10 {
            assert_eq!(
                prices.cost(Some("ollama"), &format!("m{n}"), &Usage::new(1, 1), 0),
                None
            );
        }
        assert_eq!(prices.cache.read().unwrap().len(), 10);
    }
}
