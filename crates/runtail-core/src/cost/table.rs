//! Finding a model in `genai-prices`. It gives costs and not rates, so rates are learned by pricing
//! made-up calls.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};

use super::rates::{Rates, Tiers};

/// More input than any size tier starts at.
const HUGE_INPUT: u64 = 1 << 26;
/// Servers that run on the user's own machines, where no list price applies.
const SELF_HOSTED: &[&str] = &[
    "ollama",
    "vllm",
    "hosted_vllm",
    "sglang",
    "lmstudio",
    "lm_studio",
    "llamacpp",
    "llama_cpp",
    "llamafile",
];
/// Providers whose name is also given to calls that another maker serves at its own price.
const GATEWAYS: &[&str] = &["openai", "openrouter"];

pub(super) fn warm() {
    // A miss also compiles the patterns that the table builds on first use.
    Listing::find("openai", "unknown-20250101", 0);
}

/// A model that the table has, at one time.
pub(super) struct Listing {
    provider: String,
    name: String,
    id: String,
    time: SystemTime,
}

impl Listing {
    /// Both names are in lower case, and `provider` may be empty.
    pub(super) fn find(provider: &str, model: &str, unix_nanos: u64) -> Option<Self> {
        let time = UNIX_EPOCH + Duration::from_nanos(unix_nanos);
        let listed = |provider: Option<&str>, name: &str| {
            let found = calculate(provider, name, &Usage::new(), time)?;
            Some(Self {
                provider: found.provider_id,
                name: name.into(),
                id: found.model_id,
                time,
            })
        };
        let (prefix, rest) = model.split_once('/').unwrap_or(("", model));
        if SELF_HOSTED
            .iter()
            .any(|host| provider.starts_with(host) || prefix.starts_with(host))
        {
            return None;
        }
        let bare = rest.rsplit('/').next().unwrap_or(rest);
        let provider = provider_id(provider);
        if let Some(id) = provider {
            let found = listed(provider, model).or_else(|| listed(provider, bare));
            if found.is_some() || !GATEWAYS.contains(&id) {
                return found;
            }
        }
        if model.ends_with(":free") {
            return None;
        }
        let by_prefix = provider_id(prefix).and_then(|id| listed(Some(id), rest));
        by_prefix.or_else(|| listed(None, bare))
    }

    /// The table's own name for the model.
    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// The provider's own figure, or else that of another that lists the same model.
    pub(super) fn context_window(&self) -> Option<u64> {
        let providers = || Calculator::bundled().providers();
        let own = providers().filter(|provider| provider.id() == self.provider);
        let models = own
            .chain(providers())
            .flat_map(|provider| provider.models());
        models
            .filter(|model| model.id() == self.id)
            .find_map(|model| model.context_window())
    }

    /// Finds where each size tier starts by bisection.
    pub(super) fn tiers(&self) -> Option<Tiers> {
        let last = self.rates(HUGE_INPUT)?;
        let (mut low, mut rates) = (1, self.rates(1)?);
        if rates.input.is_none() && rates.output.is_none() {
            return None;
        }
        let mut tiers = vec![(0, rates)];
        while !rates.same_as(&last) {
            let mut high = HUGE_INPUT;
            while high - low > 1 {
                let middle = low.midpoint(high);
                if self.rates(middle)?.same_as(&rates) {
                    low = middle;
                } else {
                    high = middle;
                }
            }
            (low, rates) = (high, self.rates(high)?);
            tiers.push((low, rates));
        }
        Some(Tiers(tiers))
    }

    /// The rates for a call with this much input.
    fn rates(&self, input: u64) -> Option<Rates> {
        let tokens = input as f64;
        let price = |all_of: &[UsageKey]| {
            let mut usage = Usage::new();
            for key in [UsageKey::INPUT_TOKENS, UsageKey::OUTPUT_TOKENS]
                .iter()
                .chain(all_of)
            {
                usage.insert(key.clone(), tokens);
            }
            calculate(Some(&self.provider), &self.name, &usage, self.time)
        };
        let plain = price(&[])?;
        let read = price(&[
            UsageKey::CACHE_READ_TOKENS,
            UsageKey::OUTPUT_REASONING_TOKENS,
        ])?;
        let written = price(&[UsageKey::CACHE_WRITE_TOKENS])?;
        // The table prices at zero what it has no price for. A free cache beside priced input is real.
        let priced = |whole: f64, part: f64| (whole > 0.0).then_some(part / tokens);
        Some(Rates {
            input: priced(plain.input_price, plain.input_price),
            cache_read: priced(plain.input_price, read.input_price),
            cache_write: priced(plain.input_price, written.input_price),
            output: priced(plain.output_price, plain.output_price),
            reasoning: priced(plain.output_price, read.output_price),
            call: plain.total_price - (plain.input_price + plain.output_price),
        })
    }
}

fn calculate(
    provider: Option<&str>,
    model: &str,
    usage: &Usage,
    time: SystemTime,
) -> Option<PriceCalculation> {
    let mut request = PriceRequest::new(model, usage).with_timestamp(time);
    request.provider_id = provider;
    Calculator::bundled().calculate(&request).ok()
}

/// The table's id for a provider, as conventions and frameworks spell it.
fn provider_id(name: &str) -> Option<&'static str> {
    let find = |name| {
        Calculator::bundled()
            .find_provider(Some(name), None)
            .ok()
            .flatten()
    };
    let family = match name.split(['.', '_']).next().unwrap_or(name) {
        "az" | "azure" => return Some("azure"),
        "gcp" => "google",
        "x" => "x-ai",
        family => family,
    };
    find(name)
        .or_else(|| find(family))
        .map(|provider| provider.id())
}
