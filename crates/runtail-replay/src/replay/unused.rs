//! The recordings that a run has yet to use, indexed so that finding one does not read the others.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use runtail::ToolCall;
use runtail_core::content::Redactor;
use serde_json::{Map, Value};

use crate::json;
use crate::recording::Event;

/// What a recording is listed under.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Step,
    Turn,
    /// A turn that the recorded agent waited for.
    AwaitedTurn,
    Subagent,
    /// A tool's name and canonical arguments.
    Call(String, String),
    /// For arguments with a placeholder: the tool's name, and the members that have none.
    OpenCall(String, Vec<(String, String)>),
}

impl Key {
    fn call(name: &str, arguments: &str) -> Self {
        Self::Call(name.into(), json::canonical_arguments(arguments))
    }

    fn all_of(event: &Event, as_asked: bool) -> Vec<Self> {
        match event {
            Event::Model(_) => vec![Self::Step],
            Event::User(turn) if turn.inferred => vec![Self::Turn],
            Event::User(_) => vec![Self::Turn, Self::AwaitedTurn],
            Event::Subagent(_) => vec![Self::Subagent],
            Event::Tool(tool) => {
                let (name, arguments) = (&tool.call.name, tool.arguments(as_asked));
                let open = has_placeholder(arguments).then(|| {
                    let members = members(arguments).into_iter();
                    let fixed = members.map(|(key, value)| (key, value.to_string()));
                    let fixed =
                        fixed.filter(|it| !has_placeholder(&it.0) && !has_placeholder(&it.1));
                    Self::OpenCall(name.clone(), fixed.collect())
                });
                Vec::from_iter(open.into_iter().chain([Self::call(name, arguments)]))
            }
        }
    }
}

fn has_placeholder(text: &str) -> bool {
    Redactor::placeholders(text).next().is_some()
}

fn members(arguments: &str) -> Map<String, Value> {
    match json::parse(arguments) {
        Some(Value::Object(members)) => members,
        _ => Map::new(),
    }
}

#[derive(Default)]
pub(super) struct Unused {
    /// By place. Places count down from 0, since recordings are added at the front.
    entries: BTreeMap<i64, Entry>,
    places: HashMap<Key, BTreeSet<i64>>,
    first: i64,
    /// For each tool, the names of the members in its [`Key::OpenCall`]s.
    shapes: HashMap<String, BTreeSet<Vec<String>>>,
}

struct Entry {
    /// The number of the recorded step that it is or follows.
    step: u32,
    event: Event,
    keys: Vec<Key>,
}

impl Unused {
    /// Puts `events`, which follow `step`, before those that are already here.
    pub(super) fn prepend(&mut self, events: &[Event], mut step: u32, as_asked: bool) {
        self.first -= events.len() as i64;
        for (place, event) in (self.first..).zip(events.iter().cloned()) {
            step += u32::from(event.step().is_some());
            let keys = Key::all_of(&event, as_asked);
            for key in &keys {
                self.places.entry(key.clone()).or_default().insert(place);
                if let Key::OpenCall(tool, fixed) = key {
                    let shape = fixed.iter().map(|(name, _)| name.clone()).collect();
                    self.shapes.entry(tool.clone()).or_default().insert(shape);
                }
            }
            self.entries.insert(place, Entry { step, event, keys });
        }
    }

    /// Takes the first recording under `key`.
    pub(super) fn take(&mut self, key: &Key) -> Option<Event> {
        self.take_among(key, 1, |_| true)
    }

    /// Takes the first that is wanted of the first `count` recordings under `key`.
    pub(super) fn take_among(
        &mut self,
        key: &Key,
        count: usize,
        mut is_wanted: impl FnMut(&Event) -> bool,
    ) -> Option<Event> {
        let mut places = self.places.get(key)?.iter().take(count);
        let place = *places.find(|place| is_wanted(&self.entries[place].event))?;
        let Entry { event, keys, .. } = self.entries.remove(&place)?;
        for key in keys {
            self.places.get_mut(&key)?.remove(&place);
        }
        Some(event)
    }

    /// Takes the first recorded call with these very arguments, or else one with placeholders that `fits`.
    pub(super) fn take_call(
        &mut self,
        call: &ToolCall,
        mut fits: impl FnMut(&Event) -> bool,
    ) -> Option<Event> {
        self.take(&Key::call(&call.name, &call.arguments))
            .or_else(|| {
                let given = members(&call.arguments);
                let member = |name: &String| Some((name.clone(), given.get(name)?.to_string()));
                let shapes = self.shapes.get(&call.name)?.iter();
                let fixed = shapes.filter_map(|shape| shape.iter().map(member).collect());
                let keys =
                    Vec::from_iter(fixed.map(|fixed| Key::OpenCall(call.name.clone(), fixed)));
                keys.iter()
                    .find_map(|key| self.take_among(key, usize::MAX, &mut fits))
            })
    }

    /// In order, each with its step.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Event)> {
        self.entries.values().map(|it| (it.step, &it.event))
    }
}
