//! Runs of mini-swe-agent on SWE-bench tasks, with the replies that OpenRouter gave.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use runtail::{FinishReason, Message, Part, Reply, Role, ToolCall, ToolDefinition, Toolset, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Trajectory, Turn, read_json};

const TOOL: &str = "bash";

#[derive(Deserialize)]
struct Line {
    instance_id: String,
    info: Value,
    messages: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    role: Role,
    content: String,
    #[serde(default)]
    extra: Value,
}

/// Reads mini-swe-agent trajectories, one a line, with their token counts and billed costs. Outcomes come
/// from the file beside them whose name ends in `.resolved.json`.
///
/// A reply's one fenced command is a call to the tool `bash`, which fails if the command times out or
/// exits with an error. A reply with none or several is followed by a retry.
pub fn load_coding(path: impl AsRef<Path>) -> Result<Vec<Trajectory>> {
    let path = path.as_ref();
    let outcomes: HashMap<String, bool> = read_json(&path.with_extension("resolved.json"))?
        .pop()
        .unwrap_or_default();
    let tools = Toolset::new([ToolDefinition::new(TOOL)]);
    let trajectory = |line: Line| {
        let model = line.info["config"]["model"]["model_name"]
            .as_str()
            .with_context(|| format!("{} names no model", line.instance_id))?;
        let (opening, turns) = conversation(line.messages);
        Ok(Trajectory {
            resolved: outcomes.get(&line.instance_id).copied(),
            id: line.instance_id,
            provider: "openrouter",
            model: model.into(),
            tools: tools.clone(),
            opening,
            turns,
        })
    };
    read_json(path)?.into_iter().map(trajectory).collect()
}

fn conversation(entries: Vec<Entry>) -> (Vec<Message>, Vec<Turn>) {
    let (mut opening, mut turns) = (Vec::new(), Vec::new());
    let mut unanswered = None;
    for entry in entries {
        let text = entry.content;
        if entry.role == Role::Assistant {
            unanswered = only_command(&text)
                .map(|command| ToolCall::new(TOOL, json!({ "command": command }).to_string()));
            let parts = [
                Some(Part::text(text)),
                unanswered.clone().map(Part::ToolCall),
            ];
            let message = Message::new(Role::Assistant, parts.into_iter().flatten().collect());
            turns.push(Turn::Model(reply(message, &entry.extra["response"])));
        } else if let Some(call) = unanswered.take() {
            let failed = text.starts_with("The last command")
                || text
                    .strip_prefix("<returncode>")
                    .is_some_and(|rest| !rest.starts_with("0<"));
            turns.push(Turn::tool(call, text, failed));
        } else if turns.is_empty() {
            opening.push(Message::new(entry.role, vec![Part::text(text)]));
        } else {
            turns.push(Turn::Retry(Message::user(text)));
        }
    }
    (opening, turns)
}

/// The command in a reply, if it has exactly one.
fn only_command(reply: &str) -> Option<&str> {
    fn next(text: &str) -> Option<(&str, &str)> {
        text.split_once("```bash\n")?.1.split_once("\n```")
    }
    let (command, rest) = next(reply)?;
    next(rest).is_none().then_some(command.trim())
}

fn reply(message: Message, response: &Value) -> Reply {
    let text = |value: &Value| value.as_str().map(String::from);
    let usage = &response["usage"];
    let mut reply = Reply::new(message).with_usage(Usage {
        input: usage["prompt_tokens"].as_u64(),
        output: usage["completion_tokens"].as_u64(),
        cache_read: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
        cache_write: None,
        reasoning: usage["completion_tokens_details"]["reasoning_tokens"].as_u64(),
    });
    reply.id = text(&response["id"]);
    reply.model = text(&response["model"]);
    reply.cost_usd = usage["cost"].as_f64();
    reply.raw_finish_reason = text(&response["choices"][0]["finish_reason"]);
    if reply.raw_finish_reason.as_deref() == Some("length") {
        reply.finish_reason = FinishReason::Length;
    }
    reply
}
