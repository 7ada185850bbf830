//! runtail beside its alternatives: `cargo bench --bench peers -- [--json] [--rounds N] [CASE...]`.
//!
//! Each module measures the cases that it is asked for. docs/performance.md has the method.

mod bench;
mod cli_read;
mod http_layer;
mod pipeline;
mod relay;
mod relay_load;

use clap::Parser;

use bench::Bench;

fn main() {
    let bench = Bench::parse();
    if let Some(trial) = &bench.trial {
        return pipeline::run_trial(trial);
    }
    pipeline::run(&bench);
    http_layer::run(&bench);
    cli_read::run(&bench);
    relay::run(&bench);
}
