//! Runs of GPT-4o as an airline's support agent, as Sierra's tau-bench publishes them.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use anyhow::{Context, Result};
use runtail::{Message, Part, Reply, Role, ToolCall, ToolDefinition, Toolset};
use serde::Deserialize;

use super::{Trajectory, Turn, read_json};

#[derive(Deserialize)]
struct Line {
    task_id: u32,
    trial: u32,
    reward: f64,
    traj: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    role: Role,
    content: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: String,
}

/// Reads tau-bench trajectories, one a line. They have no token counts or times.
///
/// The tools on offer are all those called anywhere in the file. A result that starts with `Error` is a
/// tool error, and a reward of 1 means resolved.
pub fn load_airline(path: impl AsRef<Path>) -> Result<Vec<Trajectory>> {
    let lines: Vec<Line> = read_json(path.as_ref())?;
    let names: BTreeSet<&str> = lines
        .iter()
        .flat_map(|line| &line.traj)
        .flat_map(|entry| entry.tool_calls.iter().flatten())
        .map(|call| call.function.name.as_str())
        .collect();
    let tools: Toolset = names.into_iter().map(ToolDefinition::new).collect();
    lines
        .into_iter()
        .map(|line| trajectory(line, tools.clone()))
        .collect()
}

fn trajectory(line: Line, tools: Toolset) -> Result<Trajectory> {
    let id = format!("task-{}-trial-{}", line.task_id, line.trial);
    let (mut opening, mut turns) = (Vec::new(), Vec::new());
    // Models reuse call ids, so results are paired with calls by position.
    let mut unanswered = VecDeque::new();
    for entry in line.traj {
        match entry.role {
            Role::Assistant => {
                let calls = entry.tool_calls.into_iter().flatten().map(|call| {
                    ToolCall::new(call.function.name, call.function.arguments).with_id(call.id)
                });
                unanswered = calls.collect();
                let parts = (entry.content.map(Part::text).into_iter())
                    .chain(unanswered.iter().cloned().map(Part::ToolCall));
                let message = Message::new(Role::Assistant, parts.collect());
                turns.push(Turn::Model(Reply::new(message)));
            }
            Role::Tool => {
                let call = unanswered
                    .pop_front()
                    .with_context(|| format!("{id} has a tool result that answers no call"))?;
                let text = entry.content.unwrap_or_default();
                let failed = text.starts_with("Error");
                turns.push(Turn::tool(call, text, failed));
            }
            role => {
                let message =
                    Message::new(role, entry.content.map(Part::text).into_iter().collect());
                match turns.is_empty() {
                    true => opening.push(message),
                    false => turns.push(Turn::User(message)),
                }
            }
        }
    }
    Ok(Trajectory {
        id,
        provider: "openai",
        model: "gpt-4o".into(),
        tools,
        opening,
        turns,
        resolved: Some(line.reward >= 1.0),
    })
}
