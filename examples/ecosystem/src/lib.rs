//! What the examples share: a shop's one tool, and the environment that they read.

pub mod rig_reqwest;

use std::io;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rig_agent::tool::{Tool, ToolContext};
use serde_json::{Value, json};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

/// What the model is told first.
pub const INSTRUCTIONS: &str =
    "You answer a shop's customers. Look an order up before you speak of it.";

/// The tool's name.
pub const TOOL: &str = "look_up_order";

/// What the model is told about the tool.
pub const TOOL_DESCRIPTION: &str = "Says where an order is.";

/// The JSON Schema of the tool's arguments.
pub fn tool_parameters() -> Value {
    json!({"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]})
}

/// The tool. The shop has had a hundred orders.
pub async fn look_up_order(arguments: &Value) -> io::Result<String> {
    match arguments["id"].as_u64() {
        Some(id @ 1..=100) => Ok(format!("Order {id} left the warehouse on Monday.")),
        _ => Err(io::Error::new(io::ErrorKind::NotFound, "no such order")),
    }
}

/// The tool as rig takes it, with nothing of runtail's in it.
#[derive(Debug)]
pub struct RigTool;

impl Tool for RigTool {
    const NAME: &'static str = TOOL;
    type Args = Value;
    type Output = String;
    type Error = io::Error;

    fn description(&self) -> String {
        TOOL_DESCRIPTION.into()
    }

    fn parameters(&self) -> Value {
        tool_parameters()
    }

    async fn call(&self, _: &mut ToolContext, arguments: Value) -> io::Result<String> {
        look_up_order(&arguments).await
    }
}

/// The program's first argument, or a question about an order.
pub fn question() -> String {
    std::env::args()
        .nth(1)
        .unwrap_or_else(|| "Where is order 7?".into())
}

/// `OPENAI_MODEL`, or a small model.
pub fn model() -> String {
    std::env::var("OPENAI_MODEL").unwrap_or_else(|_| "gpt-4o-mini".into())
}

/// A request for the Chat Completions API at `OPENAI_BASE_URL`, with `OPENAI_API_KEY`.
pub fn chat_request(
    http: &reqwest_middleware::ClientWithMiddleware,
) -> reqwest_middleware::RequestBuilder {
    let base =
        std::env::var("OPENAI_BASE_URL").unwrap_or_else(|_| "https://api.openai.com/v1".into());
    http.post(format!("{}/chat/completions", base.trim_end_matches('/')))
        .bearer_auth(std::env::var("OPENAI_API_KEY").unwrap_or_default())
}

/// Sends `tracing`'s spans to `provider`, and prints warnings.
pub fn subscriber(provider: &SdkTracerProvider) -> impl Subscriber + Send + Sync + use<> {
    let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    let warnings = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    tracing_subscriber::registry()
        .with(spans.with_filter(LevelFilter::INFO))
        .with(warnings.with_filter(LevelFilter::WARN))
}
