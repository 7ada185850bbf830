//! A rig agent with only runtail's processor, which reads rig's own spans.

use opentelemetry_sdk::trace::SdkTracerProvider;
use rig_agent::AgentBuilder;
use rig_core::providers::openai::OpenAI;
use runtail::Runtail;
use runtail_ecosystem::{INSTRUCTIONS, RigTool, model, question, subscriber};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtail = Runtail::from_env()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    tracing::subscriber::set_global_default(subscriber(&provider))?;

    let agent = AgentBuilder::new(OpenAI::from_env()?.chat(model()))
        .name("support")
        .preamble(INSTRUCTIONS)
        .default_max_turns(8)
        .tool(RigTool)
        .build();
    println!("{}", agent.prompt(question()).await?.output());
    Ok(runtail.shutdown()?)
}
