//! A streamed model call made with reqwest alone. It prints the events as they come.

use std::io::Write;

use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::Runtail;
use runtail_ecosystem::{chat_request, model, question};
use runtail_providers::RecordLayer;
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtail = Runtail::from_env()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    let http = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(RecordLayer::new())
        .build();

    let body = json!({
        "model": model(),
        "messages": [{"role": "user", "content": question()}],
        "stream": true,
        // Without this, OpenAI's stream has no token counts.
        "stream_options": {"include_usage": true},
    });
    let task = async |_| {
        let mut response = chat_request(&http)
            .json(&body)
            .send()
            .await?
            .error_for_status()?;
        while let Some(chunk) = response.chunk().await? {
            std::io::stdout().write_all(&chunk)?;
        }
        anyhow::Ok(())
    };
    runtail.agent(&provider, "support").run(task).await?;
    Ok(runtail.shutdown()?)
}
