//! The whole module, checked against opentelemetry-proto's generated types.

mod arbitrary;
mod json;
mod protobuf;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        max_shrink_iters: 32,
        failure_persistence: None,
        ..Config::default()
    }
}
