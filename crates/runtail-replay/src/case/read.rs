//! From a case's layout to a recording, with every request in full.

use std::sync::Arc;

use runtail::{Failure, Message, Part, Reply, Role, Termination, ToolCall, ToolDefinition, Usage};

use super::file::{CallFile, Edit, MessageFile, RunFile, StepFile, TurnFile};
use crate::recording::{Asked, Event, Recording, Step, ToolRun, Turn};

/// The most messages that all of a case's requests may add up to: about 4,000 steps that drop nothing.
const MAX_MESSAGES: usize = 16_000_000;

/// A fault is a sentence that starts with its place.
#[derive(Default)]
pub(super) struct Reader {
    messages: usize,
}

impl Reader {
    pub(super) fn run(&mut self, file: RunFile) -> Result<Arc<Recording>, String> {
        let agent = file.agent.clone();
        let (ended, events) = (
            file.ended.or(Some(Termination::Completed)),
            self.events(file),
        );
        let events = events.map_err(|fault| format!("run {agent:?}, {fault}"))?;
        Ok(Arc::new(Recording {
            agent,
            ended,
            events,
        }))
    }

    fn events(&mut self, mut file: RunFile) -> Result<Vec<Event>, String> {
        let mut events = Vec::new();
        file.call.iter_mut().for_each(|call| call.unasked = true);
        self.what_followed(file.call, file.subagent, file.user, &mut events)?;
        let mut request = Request {
            provider: file.provider,
            model: file.model,
            messages: file.message.into_iter().map(Into::into).collect(),
            tools: file.tool.into_iter().map(Into::into).collect(),
        };
        for (number, step) in (1..).zip(file.step) {
            self.step(step, &mut request, &mut events)
                .map_err(|fault| format!("step {number}: {fault}"))?;
        }
        Ok(events)
    }

    /// Leaves `request` as the next step would be without edits.
    fn step(
        &mut self,
        mut file: StepFile,
        request: &mut Request,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        if let Some(provider) = file.provider.take() {
            request.provider = provider;
        }
        if let Some(model) = file.model.take() {
            request.model = model;
        }
        if let Some(tools) = file.tool.take() {
            request.tools = tools.into_iter().map(Into::into).collect();
        }
        request.messages = edited(&request.messages, std::mem::take(&mut file.edit))?;
        self.messages += request.messages.len();
        if self.messages > MAX_MESSAGES {
            return Err(format!(
                "the requests add up to more than {MAX_MESSAGES} messages"
            ));
        }
        let result = reply(&mut file)?;
        events.push(Event::Model(Arc::new(Step {
            provider: request.provider.clone(),
            model: request.model.clone(),
            messages: request.messages.clone(),
            tools: Arc::clone(&request.tools),
            result: result.clone(),
        })));
        request.messages.extend(result.map(|reply| reply.message));
        request
            .messages
            .extend(file.call.iter().filter_map(CallFile::message));
        let known = events.len();
        self.what_followed(file.call, file.subagent, file.user, events)?;
        request.messages.extend(
            events[known..]
                .iter()
                .filter_map(|event| event.turn()?.said.clone().ok()),
        );
        Ok(())
    }

    fn what_followed(
        &mut self,
        calls: Vec<CallFile>,
        subagents: Vec<RunFile>,
        turns: Vec<TurnFile>,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        for call in calls {
            let name = call.name.clone();
            events.extend(
                self.call(call)
                    .map_err(|fault| format!("call of {name}: {fault}"))?,
            );
        }
        for run in subagents {
            events.push(Event::Subagent(self.run(run)?));
        }
        for TurnFile {
            name,
            text,
            error_kind,
            error,
            inferred,
            part,
        } in turns
        {
            let is_said = text.is_some() || !part.is_empty();
            let said = match failure(error_kind, error, is_said, "text")? {
                Some(failure) => Err(failure),
                None => Ok(MessageFile {
                    role: Role::User,
                    name,
                    text,
                    part,
                }
                .into()),
            };
            events.push(Event::User(Turn { said, inferred }));
        }
        Ok(())
    }

    /// Nothing for a call that was asked for and never run.
    fn call(&mut self, file: CallFile) -> Result<Option<Event>, String> {
        let asked = file.as_shown().map(|shown| Asked {
            arguments: file.arguments.clone(),
            shown: shown.into(),
        });
        let failure = failure(file.error_kind, file.error, file.result.is_some(), "result")?;
        let Some(result) = failure.map(Err).or(file.result.map(Ok)) else {
            let was_run = file.unasked || file.ran_with.is_some() || !file.subagent.is_empty();
            return if was_run {
                Err("it needs a result or an error".into())
            } else {
                Ok(None)
            };
        };
        let call = ToolCall {
            id: file.id,
            name: file.name,
            arguments: file.ran_with.unwrap_or(file.arguments),
        };
        let subagents = file
            .subagent
            .into_iter()
            .map(|run| self.run(run))
            .collect::<Result<_, _>>()?;
        Ok(Some(Event::Tool(Arc::new(ToolRun {
            call,
            result,
            subagents,
            asked,
        }))))
    }
}

/// What a step inherits from the one before.
struct Request {
    provider: String,
    model: String,
    messages: Vec<Message>,
    tools: Arc<[ToolDefinition]>,
}

impl CallFile {
    fn as_shown(&self) -> Option<&str> {
        [&self.shown, &self.result, &self.error]
            .into_iter()
            .find_map(Option::as_deref)
            .filter(|_| !self.unasked)
    }

    /// What the call adds to the conversation.
    pub(super) fn message(&self) -> Option<Message> {
        let part = Part::ToolResult {
            id: self.id.clone(),
            result: self.as_shown()?.into(),
        };
        Some(Message::new(Role::Tool, vec![part]))
    }
}

fn edited(so_far: &[Message], edits: Vec<Edit>) -> Result<Vec<Message>, String> {
    let (mut messages, mut passed) = (Vec::with_capacity(so_far.len()), 0);
    for Edit {
        after,
        remove,
        insert,
    } in edits
    {
        let end = after.saturating_add(remove);
        if end > so_far.len() {
            return Err(format!(
                "an edit reaches message {end}, but the conversation so far has {}",
                so_far.len()
            ));
        }
        let kept = so_far
            .get(passed..after)
            .ok_or("edits must be in order and must not overlap")?;
        messages.extend(
            kept.iter()
                .cloned()
                .chain(insert.into_iter().map(Into::into)),
        );
        passed = end;
    }
    messages.extend_from_slice(&so_far[passed..]);
    Ok(messages)
}

fn reply(file: &mut StepFile) -> Result<Result<Reply, Failure>, String> {
    let asked = file.call.iter().filter(|call| !call.unasked).map(|call| {
        Part::ToolCall(ToolCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        })
    });
    let reasoning = file.reasoning.take().map(|text| Part::Reasoning { text });
    let parts = reasoning
        .into_iter()
        .chain(file.text.take().map(Part::text));
    let parts = Vec::from_iter(parts.chain(file.part.drain(..)).chain(asked));
    if let Some(failure) = failure(
        file.error_kind.take(),
        file.error.take(),
        !parts.is_empty(),
        "reply",
    )? {
        return Ok(Err(failure));
    }
    let mut reply = Reply::new(Message::new(Role::Assistant, parts));
    reply.finish_reason = file.finish.unwrap_or(reply.finish_reason);
    reply.raw_finish_reason = file.raw_finish.take();
    reply.model = file.served_model.take();
    reply.cost_usd = file.cost_usd;
    reply.usage = Usage {
        input: file.input_tokens,
        output: file.output_tokens,
        cache_read: file.cache_read_tokens,
        cache_write: file.cache_write_tokens,
        reasoning: file.reasoning_tokens,
    };
    match reply.cost_usd {
        Some(usd) if !(0.0..f64::INFINITY).contains(&usd) => {
            Err("cost_usd must be an amount such as 0.25".into())
        }
        _ => Ok(Ok(reply)),
    }
}

fn failure(
    kind: Option<String>,
    message: Option<String>,
    has_success: bool,
    success: &str,
) -> Result<Option<Failure>, String> {
    match (kind, message) {
        (None, None) => Ok(None),
        _ if has_success => Err(format!("it has both a {success} and an error")),
        (kind, message) => Ok(Some(Failure::new(
            kind.unwrap_or("_OTHER".into()),
            message.unwrap_or_default(),
        ))),
    }
}
