//! An agent loop, recorded. The model and the tool are stand-ins for yours.
//!
//! `cargo run -p runtail-examples --bin minimal -- [SPAN_FILE]`
//!
//! Spans go to `SPAN_FILE`, or else where the `OTEL_EXPORTER_OTLP_*` variables say.

use std::io;

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use runtail::{
    Destination, Failure, Message, Part, Reply, Role, Run, Runtail, Termination, ToolCall, Usage,
};

const MAX_STEPS: usize = 10;

fn main() -> anyhow::Result<()> {
    let file = std::env::args_os().nth(1);
    let runtail = Runtail::builder()
        .destination(file.map(Destination::file).unwrap_or_default())
        .build()?;
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name("minimal").build())
        .with_span_processor(runtail.processor())
        .build();

    let agent = runtail.agent(&provider, "weather");
    let answer = agent.run_sync(|run| answer(&run, "Is it raining in Oslo?"))?;
    println!("{answer}");
    Ok(runtail.shutdown()?)
}

fn answer(run: &Run, question: &str) -> Result<String, Failure> {
    let mut history = vec![Message::user(question)];
    for _ in 0..MAX_STEPS {
        let reply = run
            .chat("openai", "gpt-4o-mini")
            .messages(&history)
            .call_sync(|| complete(&history))?;
        if reply.is_final() {
            return Ok(reply.text().into_owned());
        }
        history.push(reply.message.clone());
        for call in reply.tool_calls() {
            let result = run.tool(call).call_sync(|| forecast(call));
            let text = result.unwrap_or_else(|failure| format!("Error: {failure}"));
            history.push(Message::tool_result(call, text));
        }
    }
    run.set_termination(Termination::StepCap);
    Err(Failure::new("step_cap", "no answer in time"))
}

fn complete(history: &[Message]) -> io::Result<Reply> {
    let part = match history.last().map(Message::role) {
        Some(Role::Tool) => Part::text("Yes, take an umbrella."),
        _ => Part::ToolCall(ToolCall::new("forecast", r#"{"city":"Oslo"}"#).with_id("call_1")),
    };
    Ok(Reply::new(Message::new(Role::Assistant, vec![part])).with_usage(Usage::new(120, 15)))
}

fn forecast(_: &ToolCall) -> io::Result<String> {
    Ok("rain, 9 °C".into())
}
