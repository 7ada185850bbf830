//! Plays tau-bench's airline runs through runtail, and counts the runs that are kept.
//!
//! `cargo run -p runtail-examples --bin airline -- TRAJECTORIES [SPAN_FILE]`
//!
//! Spans go to `SPAN_FILE`, or else where the `OTEL_EXPORTER_OTLP_*` variables say.

use anyhow::{Context, Result};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::{Destination, Runtail};

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let path = arguments
        .next()
        .context("usage: airline TRAJECTORIES [SPAN_FILE]")?;
    let trajectories = runtail_examples::load_airline(path)?;

    let (tell, verdicts) = std::sync::mpsc::channel();
    let runtail = Runtail::builder()
        .destination(arguments.next().map(Destination::file).unwrap_or_default())
        .on_run(move |_, verdict| _ = tell.send(verdict.is_kept()))
        .build()?;
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name("airline").build())
        .with_span_processor(runtail.processor())
        .build();

    let agent = runtail.agent(&provider, "airline");
    for trajectory in &trajectories {
        trajectory.record(&agent);
    }
    runtail.shutdown()?;

    let kept = verdicts.try_iter().filter(|&kept| kept).count();
    println!("kept {kept} of {} runs", trajectories.len());
    Ok(())
}
