//! What a test hands to the agent's code.

use std::fmt;

use runtail::{Agent, Message, Reply, Role, Toolset};

use super::stage::Stage;
use crate::recording::Step;
use crate::{Case, Tracing};

/// One replay that is going on: an agent to record with, and the case's inputs. It is cheap to clone.
#[derive(Clone)]
pub struct Session {
    pub(super) case: Case,
    pub(super) stage: Stage,
    pub(super) tracing: Tracing,
}

impl Session {
    /// An agent of the recorded name, whose runs are replayed wherever they start.
    pub fn agent(&self) -> Agent {
        self.agent_named(&self.case.0.runs[0].agent)
    }

    /// Another, for code that takes several.
    pub fn agent_named(&self, name: &str) -> Agent {
        self.intercept(&self.tracing.agent(name))
    }

    /// Your own agent, with its runs replayed wherever they start. Their spans go where its spans do.
    pub fn intercept(&self, agent: &Agent) -> Agent {
        agent.intercepted_by(self.stage.interceptor())
    }

    /// The case.
    pub fn case(&self) -> &Case {
        &self.case
    }

    /// The text of the last user message in the first request.
    pub fn task(&self) -> String {
        let task = self
            .opening()
            .iter()
            .rfind(|message| message.role() == Role::User);
        task.map(|message| message.text().into())
            .unwrap_or_default()
    }

    /// The messages of the first request, system prompt included.
    pub fn opening(&self) -> &[Message] {
        self.first_step().map_or(&[], |step| &step.messages)
    }

    /// The tools on offer in the first request.
    pub fn tools(&self) -> Toolset {
        self.first_step()
            .iter()
            .flat_map(|step| step.tools.iter().cloned())
            .collect()
    }

    /// The model of the first request.
    pub fn model(&self) -> &str {
        self.first_step().map_or("", |step| &step.model)
    }

    fn first_step(&self) -> Option<&Step> {
        let mut first = self.case.0.runs.iter().find_map(|run| run.steps().next());
        if first.is_none() {
            self.case.0.runs[0].visit(&mut |event| first = first.or(event.step()));
        }
        first
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.case).finish()
    }
}

/// What an agent's code can return to a replay.
pub trait Answer {
    /// The answer that expectations are checked against. With none, it is the last thing the model said.
    fn into_text(self) -> Option<String>;
}

impl Answer for () {
    fn into_text(self) -> Option<String> {
        None
    }
}

impl Answer for String {
    fn into_text(self) -> Option<String> {
        Some(self)
    }
}

impl Answer for Message {
    fn into_text(self) -> Option<String> {
        Some(self.text().into())
    }
}

impl Answer for Reply {
    fn into_text(self) -> Option<String> {
        self.message.into_text()
    }
}
