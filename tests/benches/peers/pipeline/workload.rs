//! The runs that are recorded.

use runtail::{Failure, FinishReason, Message, Part, Reply, Role, ToolCall, ToolDefinition, Usage};
use runtail_examples::{Turn, load_airline, load_coding};
use runtail_tests::shared;
use serde::{Deserialize, Serialize};

pub(super) use runtail_examples::Trajectory as Script;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Workload {
    /// A root and 12 steps of a model call and a tool call.
    Metadata,
    /// The same with a 6 kB opening, 0.5 kB replies and 2 kB results.
    Synthetic,
    /// A root and one such step.
    Short,
    /// Traces of the same size with no agent in them.
    Ordinary,
    Airline,
    Coding,
}

impl Workload {
    pub(super) fn scripts(self) -> Vec<Script> {
        let data = |file| shared("data/trajectories").join(file);
        match self {
            Self::Metadata | Self::Ordinary => vec![synthetic(12, 0)],
            Self::Synthetic => vec![synthetic(12, 1)],
            Self::Short => vec![synthetic(1, 0)],
            Self::Airline => {
                load_airline(data("tau-airline-gpt-4o.jsonl")).expect("the airline runs")
            }
            Self::Coding => {
                load_coding(data("mini-swe-agent-gemini-3-pro.jsonl")).expect("the coding runs")
            }
        }
    }
}

fn prose(seed: usize, len: usize) -> String {
    const WORDS: [&str; 11] = [
        "order",
        "the",
        "refund",
        "\"status\"",
        "was",
        "shipped\n",
        "to",
        "42",
        "customer",
        "and",
        "policy",
    ];
    let mut text = String::new();
    for index in seed.. {
        if text.len() >= len {
            break;
        }
        text.extend([WORDS[index * (index + seed) % WORDS.len()], " "]);
    }
    text
}

/// `size` scales the text.
fn synthetic(steps: usize, size: usize) -> Script {
    const TOOLS: [&str; 4] = [
        "search_orders",
        "read_document",
        "check_policy",
        "update_ticket",
    ];
    let step = |step: usize| {
        let arguments = format!(r#"{{"query":"late order","page":{step}}}"#);
        let call = ToolCall::new(TOOLS[step % TOOLS.len()], arguments)
            .with_id(format!("call_9pw1qnYScqvGrCH58HWCvF{step:02}"));
        let parts = vec![
            Part::text(prose(step, 400 * size)),
            Part::ToolCall(call.clone()),
        ];
        let reply = Reply::new(Message::new(Role::Assistant, parts))
            .with_finish_reason(FinishReason::ToolCall, "tool_calls")
            .with_model("gpt-4o-mini-2024-07-18")
            .with_id(format!("chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJK{step:02}"))
            .with_usage(
                Usage::new(1500 + 600 * step as u64, 90).with_cache_read(600 * step as u64),
            );
        let result = format!("page {step}: {}", prose(step + 20, 2000 * size));
        [
            Turn::Model(reply),
            Turn::Tool {
                message: Message::tool_result(&call, &result),
                call,
                result: Ok(result),
            },
        ]
    };
    Script {
        id: "conversation-5j66UpCpwteGg4YS".into(),
        provider: "openai",
        model: "gpt-4o-mini".into(),
        tools: TOOLS.into_iter().map(ToolDefinition::new).collect(),
        opening: vec![
            Message::system(prose(50, 5500 * size)),
            Message::user(prose(60, 500 * size)),
        ],
        turns: (0..steps).flat_map(step).collect(),
        resolved: None,
    }
}

/// The agent's own side of a run, which every stack pays for alike. With content, each run's text is a
/// new copy that ends in the run's number, so that no cache carries over from one run to the next.
pub(super) struct Actor {
    suffix: Option<String>,
    pub(super) history: Vec<Message>,
}

impl Actor {
    /// An actor that has played the turns before `turn`.
    pub(super) fn new(script: &Script, number: usize, turn: usize, has_content: bool) -> Self {
        let mut actor = Self {
            suffix: has_content.then(|| format!(" #{number}")),
            history: Vec::new(),
        };
        let earlier = script.turns[..turn].iter().map(|turn| match turn {
            Turn::Model(Reply { message, .. })
            | Turn::Tool { message, .. }
            | Turn::User(message)
            | Turn::Retry(message) => message,
        });
        if has_content {
            actor.history = script
                .opening
                .iter()
                .chain(earlier)
                .map(|message| actor.message(message))
                .collect();
        }
        actor
    }

    fn text(&self, text: &str) -> String {
        [text, self.suffix.as_deref().unwrap_or_default()].concat()
    }

    /// Instructions are the same in every run.
    pub(super) fn message(&self, message: &Message) -> Message {
        if self.suffix.is_none() || message.role() == Role::System {
            return message.clone();
        }
        let part = |part: &Part| match part {
            Part::Text { text } => Part::text(self.text(text)),
            Part::ToolResult { id, result } => Part::ToolResult {
                id: id.clone(),
                result: self.text(result),
            },
            Part::ToolCall(call) => Part::ToolCall(
                call.clone()
                    .with_id(self.text(call.id.as_deref().unwrap_or_default())),
            ),
            other => other.clone(),
        };
        message.with_parts(message.parts().iter().map(part).collect())
    }

    pub(super) fn reply(&self, reply: &Reply) -> Reply {
        let mut own = reply.clone();
        if self.suffix.is_some() {
            own.message = self.message(&reply.message);
        }
        own
    }

    pub(super) fn result(&self, result: &Result<String, Failure>) -> Result<String, Failure> {
        result
            .as_ref()
            .map(|text| self.text(text))
            .map_err(Failure::clone)
    }

    pub(super) fn remember(&mut self, message: Message) {
        if self.suffix.is_some() {
            self.history.push(message);
        }
    }

    pub(super) fn remember_result(&mut self, call: &ToolCall, result: Result<String, Failure>) {
        if self.suffix.is_some() {
            let text = result.unwrap_or_else(|failure| self.text(failure.message()));
            self.history.push(Message::tool_result(call, text));
        }
    }
}
