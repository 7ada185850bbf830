//! An agent loop, which is the same in production and in a replay, and the world that it calls.

use std::collections::VecDeque;

use parking_lot::Mutex;
use runtail::{
    Agent, Failure, Message, Part, Reply, Role, Run, Termination, ToolCall, ToolDefinition,
    Toolset, Usage,
};
use runtail_replay::{Replay, Report};

pub(super) const GOODBYE: &str = "###STOP###";

#[derive(Clone)]
pub(super) struct Harness {
    pub(super) model: String,
    pub(super) opening: Vec<Message>,
    pub(super) tools: Toolset,
    /// Whether an answer goes to the user, until one says goodbye.
    pub(super) converses: bool,
    /// The pruning rule: how many messages follow the system prompt in a request.
    pub(super) window: usize,
    /// The number of a tool call, from 1, and other arguments for it.
    pub(super) changed_call: Option<(usize, String)>,
    pub(super) at_start: fn(&Run),
}

/// The real model, tools and user.
#[derive(Default)]
pub(super) struct World {
    pub(super) replies: Mutex<VecDeque<Result<Reply, Failure>>>,
    pub(super) results: Mutex<VecDeque<Result<String, Failure>>>,
    pub(super) turns: Mutex<VecDeque<Message>>,
    /// `model`, `user` or a tool's name, for each real call.
    pub(super) calls: Mutex<Vec<String>>,
}

impl Harness {
    pub(super) fn asked(task: &str) -> Self {
        Self {
            model: "gpt-4o-mini".into(),
            opening: vec![Message::system("You handle orders."), Message::user(task)],
            tools: Toolset::new(["find", "refund"].map(ToolDefinition::new)),
            converses: false,
            window: usize::MAX,
            changed_call: None,
            at_start: |_| {},
        }
    }

    pub(super) fn run(&self, agent: &Agent, world: &World) -> Result<String, Failure> {
        agent.run_sync(|run| {
            (self.at_start)(&run);
            let (mut history, mut calls) = (self.opening.clone(), 0);
            let mut answer = String::new();
            for _ in 0..30 {
                let kept = history.len().saturating_sub(self.window).max(1);
                let context = [&history[..1], &history[kept..]].concat();
                let chat = run.chat("openai", &self.model).messages(&context);
                let reply = chat.tools(&self.tools).call_sync(|| world.reply())?;
                history.push(reply.message.clone());
                if !reply.text().is_empty() {
                    answer = reply.text().into();
                }
                for asked in reply.tool_calls() {
                    calls += 1;
                    let mut call = asked.clone();
                    if let Some((_, other)) = self.changed_call.iter().find(|it| it.0 == calls) {
                        call.arguments.clone_from(other);
                    }
                    let result = run.tool(&call).call_sync(|| world.tool(&call.name));
                    let text = result.unwrap_or_else(|failure| failure.to_string());
                    history.push(Message::tool_result(asked, text));
                    if call.name == "transfer_to_human_agents" {
                        return Ok(answer);
                    }
                }
                if reply.is_final() {
                    let said = self
                        .converses
                        .then(|| run.user_turn().call_sync(|| world.user()));
                    match said.transpose()? {
                        Some(said) if !said.text().contains(GOODBYE) => history.push(said),
                        _ => return Ok(answer),
                    }
                }
            }
            run.set_termination(Termination::StepCap);
            Ok(answer)
        })
    }

    pub(super) fn replay_in(&self, world: &World, replay: &Replay) -> Report {
        replay.run_sync(|session| self.run(&session.agent(), world))
    }

    /// Replays with nothing real behind it, and checks that nothing real is called.
    #[track_caller]
    pub(super) fn replay(&self, replay: &Replay) -> Report {
        let world = World::default();
        let report = self.replay_in(&world, replay);
        assert_eq!(world.called(), [""; 0]);
        report
    }
}

impl World {
    pub(super) fn new(replies: impl IntoIterator<Item = Reply>, results: &[&str]) -> Self {
        Self {
            replies: Mutex::new(replies.into_iter().map(Ok).collect()),
            results: Mutex::new(results.iter().map(|&text| Ok(text.into())).collect()),
            ..Self::default()
        }
    }

    /// The model finds order 7, refunds it and says so.
    pub(super) fn of_a_refund() -> Self {
        Self::new(refund_replies(), &["order 7 is late", "refunded"])
    }

    pub(super) fn called(&self) -> Vec<String> {
        self.calls.lock().clone()
    }

    pub(super) fn reply(&self) -> Result<Reply, Failure> {
        self.next("model", &self.replies)?
    }

    pub(super) fn tool(&self, name: &str) -> Result<String, Failure> {
        self.next(name, &self.results)?
    }

    fn user(&self) -> Result<Message, Failure> {
        self.next("user", &self.turns)
    }

    fn next<T>(&self, name: &str, script: &Mutex<VecDeque<T>>) -> Result<T, Failure> {
        self.calls.lock().push(name.into());
        let next = script.lock().pop_front();
        next.ok_or_else(|| Failure::new("script_ended", name))
    }
}

pub(super) const REFUND: &str = "Refund order 7.";

/// The run of [`World::of_a_refund`].
pub(super) fn refund(agent: &Agent) {
    let run = Harness::asked(REFUND).run(agent, &World::of_a_refund());
    run.unwrap();
}

pub(super) fn refund_replies() -> [Reply; 3] {
    [
        asks(&[("find", r#"{"order":7}"#)]),
        asks(&[("refund", r#"{"order":7,"usd":20}"#)]),
        says("I have refunded $20."),
    ]
}

/// A reply that asks for these tools. Each call has the same id, as some models give.
pub(super) fn asks(calls: &[(&str, &str)]) -> Reply {
    let part = |&(name, arguments): &(&str, &str)| {
        Part::ToolCall(ToolCall::new(name, arguments).with_id("call_0"))
    };
    let message = Message::new(Role::Assistant, calls.iter().map(part).collect());
    Reply::new(message).with_usage(Usage::new(100, 10))
}

pub(super) fn says(text: &str) -> Reply {
    Reply::new(Message::assistant(text)).with_usage(Usage::new(100, 10))
}
