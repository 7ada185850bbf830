//! Published runs of real agents, played through the recording API.

mod airline;
mod coding;

use std::path::Path;

use anyhow::{Context, Result};
use runtail::{Agent, Decision, Failure, Message, Reply, Run, ToolCall, Toolset, TraceId};
use serde::de::DeserializeOwned;

pub use airline::load_airline;
pub use coding::load_coding;

/// One run of an agent, as it happened.
#[derive(Clone, Debug)]
pub struct Trajectory {
    /// The task's name, which becomes the run's conversation id.
    pub id: String,
    /// The provider that was called.
    pub provider: &'static str,
    /// The model that was asked for.
    pub model: String,
    /// The tools on offer.
    pub tools: Toolset,
    /// The instructions and the task.
    pub opening: Vec<Message>,
    /// What followed.
    pub turns: Vec<Turn>,
    /// Whether the task was resolved. Set it to `None` to keep that from the sampler.
    pub resolved: Option<bool>,
}

/// One thing that happened in a run, and the message that it added to the history.
#[derive(Clone, Debug)]
pub enum Turn {
    /// The model replied.
    Model(Reply),
    /// A tool ran.
    Tool {
        /// What the model asked for.
        call: ToolCall,
        /// What the tool returned.
        result: Result<String, Failure>,
        /// The result as the model saw it.
        message: Message,
    },
    /// The user spoke.
    User(Message),
    /// The harness could not use a reply, and asked for another.
    Retry(Message),
}

impl Trajectory {
    /// Records this as one run of `agent`, and gives its trace id.
    pub fn record(&self, agent: &Agent) -> TraceId {
        let mut trace_id = TraceId::INVALID;
        // A failure is already on the run.
        let _ = agent.run_sync(|run| {
            trace_id = run.trace_id();
            self.play(&run)
        });
        trace_id
    }

    /// Records its turns in a run that the caller has started.
    pub fn play(&self, run: &Run) -> Result<(), Failure> {
        run.set_conversation_id(&self.id);
        let mut history = Vec::with_capacity(self.opening.len() + self.turns.len());
        history.extend_from_slice(&self.opening);
        let mut retries = 0;
        for turn in &self.turns {
            let message = match turn {
                Turn::Model(reply) => {
                    run.chat(self.provider, &self.model)
                        .messages(&history)
                        .tools(&self.tools)
                        .call_sync(|| Ok::<_, Failure>(reply.clone()))?
                        .message
                }
                Turn::Tool {
                    call,
                    result,
                    message,
                } => {
                    // A tool's error goes to the model, and does not end the run.
                    let _ = run.tool(call).call_sync(|| result.clone());
                    message.clone()
                }
                Turn::User(message) => run
                    .user_turn()
                    .call_sync(|| Ok::<_, Failure>(message.clone()))?,
                Turn::Retry(message) => {
                    retries += 1;
                    run.decision(Decision::retry_injected(retries, "malformed reply"));
                    message.clone()
                }
            };
            history.push(message);
        }
        if let Some(resolved) = self.resolved {
            run.set_resolved(resolved);
        }
        Ok(())
    }
}

impl Turn {
    fn tool(call: ToolCall, text: String, failed: bool) -> Self {
        Self::Tool {
            message: Message::tool_result(&call, &text),
            result: match failed {
                true => Err(Failure::new("tool_error", text)),
                false => Ok(text),
            },
            call,
        }
    }
}

/// Every JSON value in a file.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let name = || path.display().to_string();
    let text = std::fs::read_to_string(path).with_context(name)?;
    serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'))
        .into_iter()
        .collect::<Result<_, _>>()
        .with_context(name)
}
