//! What a run did, with every request in full. Freezing and replaying both make one.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use runtail::{Failure, Message, Part, Reply, Role, Termination, ToolCall, ToolDefinition};

use crate::json;

/// One invocation of an agent.
#[derive(Clone, Default)]
pub(crate) struct Recording {
    /// Empty for calls that a tool made with no agent of its own.
    pub(crate) agent: String,
    pub(crate) ended: Option<Termination>,
    /// In order of their start.
    pub(crate) events: Vec<Event>,
}

#[derive(Clone)]
pub(crate) enum Event {
    Model(Arc<Step>),
    Tool(Arc<ToolRun>),
    User(Turn),
    Subagent(Arc<Recording>),
}

/// A model call.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) provider: String,
    pub(crate) model: String,
    /// Empty if unknown.
    pub(crate) messages: Vec<Message>,
    pub(crate) tools: Arc<[ToolDefinition]>,
    pub(crate) result: Result<Reply, Failure>,
}

#[derive(Clone)]
pub(crate) struct ToolRun {
    /// As it was run.
    pub(crate) call: ToolCall,
    pub(crate) result: Result<String, Failure>,
    pub(crate) subagents: Vec<Arc<Recording>>,
    /// The model's side of the call, where a case says that the model asked for it.
    pub(crate) asked: Option<Asked>,
}

/// A harness may change both the arguments and the result on their way.
#[derive(Clone)]
pub(crate) struct Asked {
    pub(crate) arguments: String,
    pub(crate) shown: String,
}

#[derive(Clone)]
pub(crate) struct Turn {
    pub(crate) said: Result<Message, Failure>,
    /// It is known only from the next request, so the agent need not wait for it.
    pub(crate) inferred: bool,
}

impl Recording {
    /// Its own model calls.
    pub(crate) fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.events.iter().filter_map(Event::step)
    }

    /// Visits every event, subagents' included, in order.
    pub(crate) fn visit<'a>(&'a self, each: &mut impl FnMut(&'a Event)) {
        for event in &self.events {
            each(event);
            match event {
                Event::Tool(tool) => tool.subagents.iter().for_each(|run| run.visit(each)),
                Event::Subagent(run) => run.visit(each),
                Event::Model(_) | Event::User(_) => {}
            }
        }
    }

    /// What came before the first step, and then each step with what followed it.
    pub(crate) fn by_step(&self) -> (&[Event], Vec<(&Step, &[Event])>) {
        let first = self.events.iter().position(|event| event.step().is_some());
        let (before, rest) = self.events.split_at(first.unwrap_or(self.events.len()));
        let groups = rest.chunk_by(|_, next| next.step().is_none());
        let steps = groups.filter_map(|group| Some((group[0].step()?, &group[1..])));
        (before, steps.collect())
    }
}

impl Event {
    pub(crate) fn step(&self) -> Option<&Step> {
        match self {
            Self::Model(step) => Some(step),
            _ => None,
        }
    }

    pub(crate) fn tool(&self) -> Option<&ToolRun> {
        match self {
            Self::Tool(tool) => Some(tool),
            _ => None,
        }
    }

    pub(crate) fn turn(&self) -> Option<&Turn> {
        match self {
            Self::User(turn) => Some(turn),
            _ => None,
        }
    }
}

impl Step {
    pub(crate) fn asked(&self) -> Vec<&ToolCall> {
        self.result.iter().flat_map(Reply::tool_calls).collect()
    }

    /// The messages after the model's latest.
    pub(crate) fn news(&self) -> &[Message] {
        let mut pieces = self.messages.rsplit(|it| it.role() == Role::Assistant);
        pieces.next().unwrap_or_default()
    }

    /// What this request shows as the result of each of the previous reply's calls.
    pub(crate) fn shown(&self, asked: &[&ToolCall]) -> Vec<Option<&str>> {
        let parts = self.news().iter().flat_map(Message::parts);
        let results = Vec::from_iter(parts.filter_map(|part| match part {
            Part::ToolResult { id, result } => Some((id, result.as_str())),
            _ => None,
        }));
        let mut by_id = queues(results.iter().copied());
        let found = asked
            .iter()
            .map(|call| by_id.get_mut(&call.id)?.pop_front());
        let found = Vec::from_iter(found);
        match found.contains(&None) && results.len() == asked.len() {
            true => results.iter().map(|&(_, result)| Some(result)).collect(),
            false => found,
        }
    }
}

impl ToolRun {
    pub(crate) fn new(call: ToolCall, result: Result<String, Failure>) -> Self {
        Self {
            call,
            result,
            subagents: Vec::new(),
            asked: None,
        }
    }

    /// Its arguments as the model asked for them, or as it was run with them.
    pub(crate) fn arguments(&self, as_asked: bool) -> &str {
        let asked = self.asked.as_ref().filter(|_| as_asked);
        asked.map_or(&self.call.arguments, |asked| &asked.arguments)
    }

    /// The result, or else the error's message.
    pub(crate) fn text(&self) -> &str {
        self.result.as_deref().unwrap_or_else(Failure::message)
    }
}

/// For each call that the model asked for, the position among `events` of the tool run that carried it out.
pub(crate) fn pair(asked: &[&ToolCall], events: &[Event]) -> Vec<Option<usize>> {
    let (mut pairs, mut is_taken) = (vec![None; asked.len()], vec![false; events.len()]);
    for (by_id, by_arguments) in [(true, true), (false, true), (true, false), (false, false)] {
        let key = |call: &ToolCall| {
            let arguments = by_arguments.then(|| json::canonical_arguments(&call.arguments));
            (call.name.clone(), by_id.then(|| call.id.clone()), arguments)
        };
        let free = events.iter().enumerate().filter(|&(at, _)| !is_taken[at]);
        let mut free = queues(free.filter_map(|(at, event)| Some((key(&event.tool()?.call), at))));
        let unpaired = pairs.iter_mut().zip(asked).filter(|it| it.0.is_none());
        for (pair, call) in unpaired {
            *pair = free.get_mut(&key(call)).and_then(VecDeque::pop_front);
            pair.inspect(|&at| is_taken[at] = true);
        }
    }
    pairs
}

/// The values of each key, in order.
pub(crate) fn queues<K: Hash + Eq, V>(
    items: impl Iterator<Item = (K, V)>,
) -> HashMap<K, VecDeque<V>> {
    let mut queues: HashMap<K, VecDeque<V>> = HashMap::default();
    items.for_each(|(key, value)| queues.entry(key).or_default().push_back(value));
    queues
}

/// The result of a call that ended with none.
pub(crate) fn cancelled<T>() -> Result<T, Failure> {
    Err(Failure::new("cancelled", ""))
}

/// A message with each of its texts changed. Inline media is no text: it is kept whole, or emptied.
pub(crate) fn map_message(
    message: &Message,
    change: &mut impl FnMut(&str) -> String,
    keep_media: bool,
) -> Message {
    let mut parts = message.parts().to_vec();
    for part in &mut parts {
        let (text, is_media) = match part {
            Part::Text { text } | Part::Reasoning { text } => (text, false),
            Part::ToolCall(call) => (&mut call.arguments, false),
            Part::ToolResult { result, .. } => (result, false),
            Part::Other { json } => (json, false),
            Part::Blob(media) => (&mut media.source, true),
            Part::Uri(media) | Part::File(media) => {
                let is_inline = media.source.starts_with("data:");
                (&mut media.source, is_inline)
            }
        };
        if !is_media {
            *text = change(text);
        } else if !keep_media {
            text.clear();
        }
    }
    match message.name() {
        Some(name) => Message::named(message.role(), change(name), parts),
        None => Message::new(message.role(), parts),
    }
}
