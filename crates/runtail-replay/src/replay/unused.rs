//! The recordings that a run has yet to use, indexed so that finding one does not read the others.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use runtail_core::content::Redactor;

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
    /// The name of a tool whose arguments have a placeholder.
    OpenCall(String),
}

impl Key {
    pub(super) fn call(name: &str, arguments: &str) -> Self {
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
                let open = Redactor::placeholders(arguments).next();
                let open = open.map(|_| Self::OpenCall(name.clone()));
                Vec::from_iter(open.into_iter().chain([Self::call(name, arguments)]))
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Unused {
    /// By place. Places count down from 0, since recordings are added at the front.
    entries: BTreeMap<i64, Entry>,
    places: HashMap<Key, BTreeSet<i64>>,
    first: i64,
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

    /// In order, each with its step.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Event)> {
        self.entries.values().map(|it| (it.step, &it.event))
    }
}
