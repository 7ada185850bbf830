//! A parcel-tracking agent that once looped, and the stand-ins that let it run with no network.
//!
//! docs/replay.md takes it from a bad trace to a passing test.

use runtail::{
    Agent, Decision, Failure, Message, Part, Reply, Role, Termination, ToolCall, ToolDefinition,
    Toolset, Usage,
};
use serde_json::json;

const SYSTEM: &str = "You help customers find their parcels.\nLook a parcel up before you answer.";
const MAX_STEPS: usize = 6;

/// Answers one question. This is the code that runs in production, and the code that is replayed.
///
/// Without `stops_at_repeat` it has its old bug.
pub async fn answer(
    agent: &Agent,
    question: &str,
    stops_at_repeat: bool,
) -> Result<String, Failure> {
    let schema = json!({ "type": "object", "properties": { "parcel": { "type": "string" } } });
    let tools = Toolset::new([ToolDefinition::new("track")
        .with_description("Says where a parcel is.")
        .with_parameters(&schema)]);
    agent
        .run(|run| async move {
            let mut history = vec![Message::system(SYSTEM), Message::user(question)];
            let mut made = Vec::new();
            for _ in 0..MAX_STEPS {
                let chat = run
                    .chat("openai", "gpt-4o-mini")
                    .messages(&history)
                    .tools(&tools);
                let reply = chat.call(|| model(&history)).await?;
                history.push(reply.message.clone());
                if reply.is_final() {
                    return Ok(reply.text().into_owned());
                }
                for call in reply.tool_calls() {
                    let asked = (call.name.clone(), call.arguments.clone());
                    // The fix.
                    if stops_at_repeat && made.contains(&asked) {
                        run.decision(Decision::tool_rejected(&call.name, "repeat"));
                        return Ok(
                            "I cannot find that parcel, so a colleague will write to you.".into(),
                        );
                    }
                    made.push(asked);
                    let result = run.tool(call).call(|| track(call)).await;
                    history.push(Message::tool_result(
                        call,
                        result.unwrap_or_else(|error| error.to_string()),
                    ));
                }
            }
            run.set_termination(Termination::StepCap);
            Err(Failure::new("step_cap", "too many steps"))
        })
        .await
}

/// Whether the fix is in. `PARCELS_BUG=1` takes it out.
pub fn is_fixed() -> bool {
    std::env::var_os("PARCELS_BUG").is_none()
}

/// Stands in for a model that does what an error message tells it to.
async fn model(history: &[Message]) -> Result<Reply, Failure> {
    let question = history[1].text();
    let parcel = question
        .split([' ', '?'])
        .find(|word| word.starts_with("P-"));
    let message = match history[history.len() - 1].parts() {
        [Part::ToolResult { result, .. }] if !result.contains("try again") => {
            Message::assistant(format!("Your parcel is {result}."))
        }
        _ => {
            let call = ToolCall::new("track", json!({ "parcel": parcel }).to_string());
            Message::new(
                Role::Assistant,
                vec![Part::ToolCall(
                    call.with_id(format!("call_{}", history.len() / 2)),
                )],
            )
        }
    };
    Ok(Reply::new(message).with_usage(Usage::new(40 * history.len() as u64, 18)))
}

/// Stands in for the carrier's API, which has lost one parcel.
async fn track(call: &ToolCall) -> Result<String, Failure> {
    match call.arguments.contains("P-1013") {
        true => Err(Failure::new("not_found", "no such parcel, try again later")),
        false => Ok("out for delivery".into()),
    }
}
