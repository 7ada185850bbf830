//! The sampler, prices, redaction and shortening.

mod cost;
mod redact;
mod sampler;
mod shorten;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// JSON whose strings and keys come from `text`, with more JSON inside some of its strings.
fn json(text: impl Strategy<Value = String> + Clone + 'static) -> impl Strategy<Value = Value> {
    let numbers = prop_oneof![
        any::<i64>(),
        Just(4_111_111_111_111_111),
        Just(-4_111_111_111_111_111)
    ];
    let leaf = prop_oneof![4 => text.clone().prop_map(Value::from), 1 => numbers.prop_map(Value::from), 1 => Just(Value::Null)];
    leaf.prop_recursive(4, 40, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((text.clone(), inner.clone()), 0..6).prop_map(Value::from_iter),
            inner.prop_map(|value| Value::from(Value::from(vec![value]).to_string())),
        ]
    })
}

/// The runs in one file of recorded trajectories.
fn trajectories(file: &str) -> Vec<Value> {
    let path = format!(
        "{}/../../../shared/data/trajectories/{file}",
        env!("CARGO_MANIFEST_DIR")
    );
    let lines = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
