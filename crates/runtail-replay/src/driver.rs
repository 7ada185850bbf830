//! Two agents for replays with no code: one repeats the recording, and one lets a model lead.

use std::collections::BTreeSet;

use runtail::{Failure, Message, Reply, Role, Run, Termination, ToolDefinition, Toolset};

use crate::recording::{Event, Recording, Step};
use crate::totals::tool_runs;
use crate::{Replay, Report};

/// Makes each recorded call again, so that a case is judged by its own recording.
pub fn play_back(mut replay: Replay) -> Report {
    let case = replay.case.clone();
    // Here a tool is only `repeat`, which must run for its subagents to be in the trace.
    for tool in tool_runs(&case.0.runs)
        .into_iter()
        .filter(|tool| !tool.subagents.is_empty())
    {
        replay = replay.allow_tool(&tool.call.name);
    }
    replay.run_sync(|session| {
        case.0
            .runs
            .iter()
            .for_each(|recording| repeat_as(&session.agent_named(&recording.agent), recording));
        Ok::<_, Failure>(())
    })
}

fn repeat_as(agent: &runtail::Agent, recording: &Recording) {
    let run = agent.start();
    run.in_scope(|| repeat(&run, recording));
    run.set_termination(recording.ended.unwrap_or(Termination::Completed));
    run.finish();
}

fn repeat(run: &Run, recording: &Recording) {
    let nested = |inner: &Recording| match inner.agent.is_empty() {
        true => repeat(run, inner),
        false => repeat_as(&run.subagent(&inner.agent), inner),
    };
    // A recorded error is one more thing to repeat.
    for event in &recording.events {
        match event {
            Event::Model(step) => {
                let tools = Toolset::new(step.tools.iter().cloned());
                let chat = run
                    .chat(&step.provider, &step.model)
                    .messages(&step.messages)
                    .tools(&tools);
                let _ = chat.call_sync(|| step.result.clone());
            }
            Event::Tool(tool) => {
                let _ = run.tool(&tool.call).call_sync(|| {
                    tool.subagents.iter().for_each(|inner| nested(inner));
                    tool.result.clone()
                });
            }
            Event::User(turn) if !turn.inferred => {
                let _ = run.user_turn().call_sync(|| turn.said.clone());
            }
            Event::User(_) => {}
            Event::Subagent(inner) => nested(inner),
        }
    }
}

/// A real model.
pub trait Model: Sync {
    /// Its provider, as the conventions spell it.
    fn provider(&self) -> &str;

    /// Its reply.
    fn complete(
        &self,
        model: &str,
        messages: &[Message],
        tools: &[ToolDefinition],
    ) -> impl Future<Output = Result<Reply, Failure>> + Send;
}

/// What to change of the recorded requests.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// The model to ask for.
    pub model: Option<String>,
    /// The system prompt.
    pub system: Option<String>,
}

/// The plainest agent loop, with the case's opening, tools and user turns.
pub async fn converse(mut replay: Replay, model: &impl Model, prompt: &Prompt) -> Report {
    replay.as_asked = true;
    let case = replay.case.clone();
    let agent = async |session: crate::Session| {
        for recording in &case.0.runs {
            session
                .agent_named(&recording.agent)
                .run(|run| lead(run, recording, model, prompt))
                .await?;
        }
        Ok::<_, Failure>(())
    };
    replay.run(agent).await
}

async fn lead(
    run: Run,
    recording: &Recording,
    model: &impl Model,
    prompt: &Prompt,
) -> Result<(), Failure> {
    let (before, steps) = recording.by_step();
    let ran = || {
        steps
            .iter()
            .flat_map(|(_, after)| *after)
            .filter_map(Event::tool)
    };
    let is_loop = ran().next().is_none() || ran().any(|tool| tool.asked.is_some());
    let Some(&(first, _)) = steps
        .first()
        .filter(|(first, _)| is_loop && !first.messages.is_empty())
    else {
        return Err(Failure::new(
            "replay",
            "this agent is not a loop of a model and its tool calls, so only its own code can replay it live",
        ));
    };
    let mut history = first.messages.clone();
    if let Some(system) = &prompt.system {
        let instructions = history
            .iter()
            .take_while(|message| message.role() == Role::System)
            .count();
        history.splice(..instructions, [Message::system(system)]);
    }
    let tools: Toolset = match first.tools.is_empty() {
        true => BTreeSet::from_iter(ran().map(|tool| &tool.call.name))
            .into_iter()
            .map(ToolDefinition::new)
            .collect(),
        false => first.tools.iter().cloned().collect(),
    };
    let name = prompt.model.as_ref().unwrap_or(&first.model);
    let unheard = || async { Err::<Message, _>(Failure::new("replay", "there is no user")) };
    // These are in the opening already.
    for _ in before.iter().filter_map(Event::turn) {
        let _ = run.user_turn().call(unheard).await;
    }
    // For each time that the user spoke: how many messages, and whether the model answered.
    let turns = steps.iter().enumerate().map(|(at, (_, after))| {
        (
            after.iter().filter_map(Event::turn).count(),
            at + 1 < steps.len(),
        )
    });
    let mut turns = turns
        .filter(|&(messages, _)| messages > 0)
        .collect::<Vec<_>>()
        .into_iter();
    loop {
        let chat = run
            .chat(model.provider(), name)
            .messages(&history)
            .tools(&tools);
        let reply = chat
            .call(|| model.complete(name, &history, tools.definitions()))
            .await?;
        history.push(reply.message.clone());
        for call in reply.tool_calls() {
            let result = run
                .tool(call)
                .call_sync(|| Err::<String, _>(Failure::new("replay", "there is no tool")));
            history.push(Message::tool_result(
                call,
                result.unwrap_or_else(|failure| failure.to_string()),
            ));
        }
        if reply.is_final() {
            let (messages, is_answered) = turns.next().unwrap_or_default();
            for _ in 0..messages {
                history.extend(run.user_turn().call(unheard).await);
            }
            if !is_answered {
                return Ok(());
            }
        } else if reply
            .tool_calls()
            .any(|call| ends_with_call(&steps, recording, &call.name))
        {
            return Ok(());
        }
    }
}

/// Whether the recorded agent completed at its only call of this tool, as it does at a hand-over.
fn ends_with_call(steps: &[(&Step, &[Event])], recording: &Recording, name: &str) -> bool {
    let calls = |step: &Step| step.asked().iter().any(|call| call.name == name);
    recording.ended == Some(Termination::Completed)
        && steps.split_last().is_some_and(|((last, _), earlier)| {
            calls(last) && !earlier.iter().any(|(step, _)| calls(step))
        })
}
