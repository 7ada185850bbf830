//! An agent loop on async-openai.

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::middleware::{HttpRequestFactory, retry::OpenAIRetryLayer};
use async_openai::types::chat::*;
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail_ecosystem::{
    INSTRUCTIONS, TOOL, TOOL_DESCRIPTION, look_up_order, model, question, tool_parameters,
};
use tower::Layer;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtail = runtail::Runtail::from_env()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    let http = runtail_providers::RecordLayer::new().layer(reqwest::Client::new());
    let http = http.building(async |request: HttpRequestFactory| request.build().await);
    let client = Client::new().with_http_service(OpenAIRetryLayer::default().layer(http));
    let support = runtail.agent(&provider, "support");
    let answer = support.run(|_| answer(&client, question())).await?;
    println!("{answer}");
    Ok(())
}

async fn answer(client: &Client<OpenAIConfig>, question: String) -> anyhow::Result<String> {
    let function = FunctionObjectArgs::default()
        .name(TOOL)
        .description(TOOL_DESCRIPTION)
        .parameters(tool_parameters())
        .build()?;
    let mut request = CreateChatCompletionRequestArgs::default()
        .model(model())
        .tools([ChatCompletionTools::Function(ChatCompletionTool {
            function,
        })])
        .messages([
            ChatCompletionRequestSystemMessage::from(INSTRUCTIONS).into(),
            ChatCompletionRequestUserMessage::from(question).into(),
        ])
        .build()?;
    for _ in 0..8 {
        let mut completion = client.chat().create(request.clone()).await?;
        let Some(ChatChoice { message, .. }) = completion.choices.pop() else {
            anyhow::bail!("the reply is empty");
        };
        let Some(calls) = message.tool_calls.filter(|calls| !calls.is_empty()) else {
            return Ok(message.content.unwrap_or_default());
        };
        let asked = ChatCompletionRequestAssistantMessageArgs::default()
            .tool_calls(calls.clone())
            .build()?;
        request.messages.push(asked.into());
        for call in calls {
            let ChatCompletionMessageToolCalls::Function(call) = call else {
                continue;
            };
            request.messages.push(run_tool(call).await.into());
        }
    }
    anyhow::bail!("too many steps")
}

async fn run_tool(call: ChatCompletionMessageToolCall) -> ChatCompletionRequestToolMessage {
    let FunctionCall { name, arguments } = &call.function;
    let result = runtail::record_tool(name, arguments, dispatch(name, arguments)).await;
    let text = result.unwrap_or_else(|error| error.to_string());
    ChatCompletionRequestToolMessage {
        content: text.into(),
        tool_call_id: call.id,
    }
}

async fn dispatch(name: &str, arguments: &str) -> anyhow::Result<String> {
    anyhow::ensure!(name == TOOL, "there is no tool called {name}");
    Ok(look_up_order(&serde_json::from_str(arguments)?).await?)
}
