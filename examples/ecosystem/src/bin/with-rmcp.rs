//! An agent's call to an MCP server, as one trace. rmcp carries `_meta` but fills nothing in, so the client
//! puts `traceparent` there and the server takes it out. Here the two share a process and talk over a pipe.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, RequestParamsMeta,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleClient, RoleServer, ServerHandler, ServiceExt};
use runtail::{Runtail, record_tool};
use runtail_ecosystem::{TOOL, look_up_order, subscriber};
use serde_json::{Value, json};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let runtail = Runtail::from_env()?;
    let provider = SdkTracerProvider::builder()
        .with_span_processor(runtail.processor())
        .build();
    tracing::subscriber::set_global_default(subscriber(&provider))?;

    let (client_end, server_end) = tokio::io::duplex(4096);
    let server = tokio::spawn(async { anyhow::Ok(Shop.serve(server_end).await?.waiting().await?) });
    let client = ().serve(client_end).await?;

    let arguments = json!({"id": 7});
    let task = |_| record_tool(TOOL, &arguments, call(&client, TOOL, &arguments));
    println!("{}", runtail.agent(&provider, "support").run(task).await?);

    client.cancel().await?;
    server.await??;
    Ok(runtail.shutdown()?)
}

async fn call(server: &Peer<RoleClient>, name: &str, arguments: &Value) -> anyhow::Result<String> {
    let mut request = CallToolRequestParams::new(name.to_owned());
    request.arguments = arguments.as_object().cloned();

    // This must happen here: the transport runs in another task, outside the run.
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(&Context::current(), &mut fields);
    for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        request.meta_or_default().insert(key, value.into());
    }

    let result = server.call_tool(request).await?;
    let texts = result.content.iter().filter_map(ContentBlock::as_text);
    let text: String = texts.map(|block| block.text.as_str()).collect();
    // A tool that fails gives a result, not an error.
    anyhow::ensure!(result.is_error != Some(true), text);
    Ok(text)
}

struct Shop;

impl ServerHandler for Shop {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let fields = context
            .meta
            .iter()
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        let fields: HashMap<_, _> = fields.collect();
        let span = tracing::info_span!(parent: None, "tools/call", otel.kind = "server");
        // It fails only where no subscriber listens.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&fields));

        let arguments = Value::from(request.arguments.unwrap_or_default());
        let result = match look_up_order(&arguments).instrument(span).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        };
        Ok(result.into())
    }
}
