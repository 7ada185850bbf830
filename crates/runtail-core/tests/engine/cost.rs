use std::time::{Duration, UNIX_EPOCH};

use genai_prices::{Calculator, PriceRequest, UsageKey};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use runtail_core::cost::{Price, Prices};
use runtail_mapping::Usage;

const SECOND: u64 = 1_000_000_000;
/// 2026-01-01T00:00:00Z.
const NEW_YEAR: u64 = 1_767_225_600 * SECOND;

fn reference(
    provider: &str,
    model: &str,
    usage: &Usage,
    unix_nanos: u64,
) -> Option<(f64, f64, f64)> {
    let mut counts = genai_prices::Usage::new();
    for (key, count) in [
        (UsageKey::INPUT_TOKENS, usage.input),
        (UsageKey::OUTPUT_TOKENS, usage.output),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write),
        (UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning),
    ] {
        counts.insert(key, count.unwrap_or(0) as f64);
    }
    let request = PriceRequest::new(model, &counts)
        .with_provider_id(provider)
        .with_timestamp(UNIX_EPOCH + Duration::from_nanos(unix_nanos));
    let price = Calculator::bundled().calculate(&request).ok()?;
    Some((price.input_price, price.output_price, price.total_price))
}

#[track_caller]
fn assert_close(ours: Option<f64>, expected: f64, what: &str) {
    assert!(
        ours.is_some_and(|ours| (ours - expected).abs() <= expected * 1e-9),
        "{what}: {ours:?}, not {expected}"
    );
}

#[test]
fn cached_rates_agree_with_the_table_for_every_model() {
    let edges = prop::sample::select(vec![
        32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288,
    ]);
    let input = prop_oneof![
        10..2_000_000u64,
        (edges, 0..2u64).prop_map(|(edge, past)| edge + past)
    ];
    let usage =
        (input, 2..50_000u64, 0..45u64, 0..45u64).prop_map(|(input, output, read, written)| {
            Usage::new(input, output)
                .with_cache_read(input * read / 100)
                .with_cache_write(input * written / 100)
                .with_reasoning(output / 3)
        });
    let calls = (
        NEW_YEAR - 300 * 86_400 * SECOND..NEW_YEAR + 500 * 86_400 * SECOND,
        prop::collection::vec(usage, 4),
    );
    let mut runner = TestRunner::new(crate::seeded(1));
    let (prices, mut compared) = (Prices::default(), 0);
    for provider in Calculator::bundled().providers() {
        for model in provider.models() {
            let (time, usages) = calls.new_tree(&mut runner).unwrap().current();
            for usage in usages {
                let Some((input, output, total)) =
                    reference(provider.id(), model.id(), &usage, time)
                else {
                    continue;
                };
                let ours = prices.cost(Some(provider.id()), model.id(), &usage, time);
                let what = format!("{provider:?} {model:?} {usage:?} at {time}");
                if input > 0.0 && output > 0.0 {
                    assert_close(ours, total, &what);
                    compared += 1;
                } else {
                    assert_eq!(ours, None, "{what}");
                }
            }
        }
    }
    assert!(compared > 7_000, "{compared}");
}

#[test]
fn prices_change_at_the_very_moment_that_the_table_says() {
    let (prices, usage) = (Prices::default(), Usage::new(1000, 100));
    let mut seen = Vec::new();
    for time in
        (0..96).flat_map(|quarter| [0, 1].map(|early| NEW_YEAR + quarter * 900 * SECOND - early))
    {
        let (_, _, expected) = reference("deepseek", "deepseek-chat", &usage, time).unwrap();
        assert_close(
            prices.cost(Some("deepseek"), "deepseek-chat", &usage, time),
            expected,
            "deepseek-chat",
        );
        seen.push(expected);
    }
    assert!(
        seen.iter().any(|cost| *cost != seen[0]),
        "this model has an off-peak price"
    );
}

#[test]
fn providers_are_found_as_conventions_and_frameworks_spell_them() {
    let (prices, usage) = (Prices::default(), Usage::new(1000, 100));
    for (provider, model, listed_by, listed_as) in [
        (
            Some("gcp.gemini"),
            "models/gemini-2.5-flash",
            "google",
            "gemini-2.5-flash",
        ),
        (
            Some("gcp.gen_ai"),
            "gemini-2.5-flash",
            "google",
            "gemini-2.5-flash",
        ),
        (
            Some("aws.bedrock"),
            "amazon.nova-pro-v1:0",
            "aws",
            "amazon.nova-pro-v1:0",
        ),
        (Some("azure.ai.inference"), "phi-4", "azure", "phi-4"),
        (Some("x_ai"), "grok-3", "x-ai", "grok-3"),
        (
            Some("mistral_ai"),
            "mistral-large-latest",
            "mistral",
            "mistral-large-latest",
        ),
        (
            Some("groq.chat"),
            "llama-3.3-70b-versatile",
            "groq",
            "llama-3.3-70b-versatile",
        ),
        (
            Some("strands-agents"),
            "GPT-4o-mini",
            "openai",
            "gpt-4o-mini",
        ),
        (Some("openai"), "deepseek-chat", "deepseek", "deepseek-chat"),
        (None, "google/gemini-2.5-pro", "google", "gemini-2.5-pro"),
    ] {
        let (_, _, expected) = reference(listed_by, listed_as, &usage, NEW_YEAR).expect(model);
        assert_close(
            prices.cost(provider, model, &usage, NEW_YEAR),
            expected,
            model,
        );
    }
    assert_eq!(
        prices
            .cost_and_window(None, "gpt-4o-mini-2024-07-18", &Usage::default(), 0)
            .1,
        Some(128_000)
    );
}

#[test]
fn what_is_not_known_is_not_zero() {
    let (prices, usage) = (Prices::default(), Usage::new(1000, 100));
    for (provider, model, usage) in [
        ("openai", "no-such-model", usage),
        ("ollama", "deepseek-r1", usage),
        ("openai", "text-embedding-3-small", usage),
        (
            "openai",
            "gpt-4o",
            Usage {
                output: None,
                ..usage
            },
        ),
        (
            "openai",
            "gpt-4o",
            usage.with_cache_read(600).with_cache_write(600),
        ),
    ] {
        assert_eq!(
            prices.cost(Some(provider), model, &usage, u64::MAX),
            None,
            "{model}"
        );
    }
}

#[test]
fn the_users_prices_win() {
    let overrides = r#"
        "GPT-4o" = { input = 1, output = 2, cache_read = 0.5, cache_write = 4 }
        "ollama/mine" = { input = 0, output = 0, context_window = 8192 }
    "#;
    let prices = Prices::new(toml::from_str(overrides).unwrap());
    let usage = Usage::new(3_000_000, 1_000_000)
        .with_cache_read(1_000_000)
        .with_cache_write(1_000_000);
    assert_close(
        prices.cost(Some("openai"), "gpt-4o-2024-08-06", &usage, 0),
        7.5,
        "a dated name",
    );
    assert_eq!(
        prices
            .cost_and_window(Some("openai"), "gpt-4o", &Usage::default(), 0)
            .1,
        Some(128_000)
    );
    assert_eq!(prices.cost(Some("ollama"), "mine", &usage, 0), Some(0.0));
    assert_eq!(
        prices
            .cost_and_window(Some("ollama"), "mine", &Usage::default(), 0)
            .1,
        Some(8192)
    );
    assert_eq!(prices.cost(None, "mine", &usage, 0), None);
}

#[test]
fn bad_prices_are_refused() {
    for (bad, cause) in [
        ("output = -1", "not -1"),
        ("output = nan", "not NaN"),
        ("output = 1\ncache_read = inf", "not inf"),
        ("output = 1\ncontext_window = 0", "at least one token"),
        ("output = 1\ncached = 1", "unknown field `cached`"),
        ("", "missing field `output`"),
    ] {
        let error = toml::from_str::<Price>(&format!("input = 1\n{bad}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn token_counts_reproduce_what_the_coding_runs_were_billed() {
    let prices = Prices::default();
    let (mut calls, mut billed, mut ours) = (0, 0.0, 0.0);
    for run in crate::trajectories("mini-swe-agent-gemini-3-pro.jsonl") {
        for message in run["messages"].as_array().unwrap() {
            let reply = &message["extra"]["response"];
            let Some(cost) = reply["usage"]["cost"].as_f64() else {
                continue;
            };
            let count = |path| reply["usage"].pointer(path).unwrap().as_u64().unwrap();
            let usage = Usage::new(count("/prompt_tokens"), count("/completion_tokens"))
                .with_cache_read(count("/prompt_tokens_details/cached_tokens"));
            let time = reply["created"].as_u64().unwrap() * SECOND;
            ours += prices
                .cost(None, reply["model"].as_str().unwrap(), &usage, time)
                .unwrap();
            billed += cost;
            calls += 1;
        }
    }
    println!("{calls} calls billed ${billed:.6}, priced ${ours:.6}");
    assert_eq!(
        (calls, format!("{billed:.6}").as_str()),
        (1342, "18.509429")
    );
    assert!((ours / billed - 1.0).abs() < 0.001);
}
