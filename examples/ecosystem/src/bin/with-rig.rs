//! A rig agent inside a run, with its model calls read from the wire.

use opentelemetry_sdk::trace::SdkTracerProvider;
use rig_agent::AgentBuilder;
use rig_agent::tool::{Tool, ToolContext, ToolExecutionError};
use rig_core::providers::openai::OpenAIConfig;
use runtail_ecosystem::{
    INSTRUCTIONS, RigTool, TOOL, look_up_order, model, question, rig_reqwest, subscriber,
};
use serde_json::Value;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtail = runtail::Runtail::from_env()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    tracing::subscriber::set_global_default(subscriber(&provider))?;
    let http = reqwest_middleware::ClientBuilder::new(reqwest::Client::new());
    let http = http.with(runtail_providers::RecordLayer::new()).build();
    let http = rig_reqwest::ReqwestMiddlewareClient::from(http);
    let openai = OpenAIConfig::from_env()?.connect(http);
    let agent = AgentBuilder::new(openai.chat(model()))
        .preamble(INSTRUCTIONS)
        .default_max_turns(8)
        .tool(LookUpOrder)
        .build();
    let task = |_| tracing::info_span!("rig").in_scope(|| agent.prompt(question()).run());
    let answer = runtail.agent(&provider, "support").run(task).await?;
    println!("{}", answer.output());
    Ok(())
}

struct LookUpOrder;

impl Tool for LookUpOrder {
    const NAME: &'static str = TOOL;
    type Args = Value;
    type Output = String;
    type Error = ToolExecutionError;

    fn description(&self) -> String {
        RigTool.description()
    }

    fn parameters(&self) -> Value {
        RigTool.parameters()
    }

    async fn call(&self, _: &mut ToolContext, args: Value) -> Result<String, Self::Error> {
        let result = runtail::record_tool(Self::NAME, &args, look_up_order(&args)).await;
        result.map_err(ToolExecutionError::from_error)
    }
}
