//! Answers twenty questions about parcels, and writes the runs that the sampler keeps to a file.
//!
//! Usage: `parcels FILE`. With `PARCELS_BUG=1`, one run loops.

use anyhow::{Context, Result};
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::settings::ContentLevel;
use runtail::{Destination, Runtail};
use runtail_examples::parcels;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let file = std::env::args_os().nth(1).context("usage: parcels FILE")?;
    let runtail = Runtail::builder()
        .destination(Destination::file(file))
        .configure(|settings| {
            // A case is made from content, which is off by default.
            settings.content.messages = ContentLevel::Redacted;
            settings.content.tools = ContentLevel::Redacted;
            // So that the file holds only what went wrong.
            (
                settings.keep.warmup,
                settings.keep.baseline,
                settings.keep.suspicious,
            ) = (0, 0.0, 0.0);
        })
        .build()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    let agent = runtail.agent(&provider, "parcels");

    for parcel in 1001..=1020 {
        let question = format!("Where is P-{parcel}? Write to me at ada@example.com.");
        if let Err(error) = parcels::answer(&agent, &question, parcels::is_fixed()).await {
            println!("P-{parcel}: {error}");
        }
    }
    Ok(runtail.shutdown()?)
}
