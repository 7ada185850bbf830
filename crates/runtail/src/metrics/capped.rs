//! Limits on attribute values that a model or a caller can invent without end.

use foldhash::HashMap;

/// The value that stands for all those past a limit.
pub(super) const OTHER: &str = "_OTHER";
/// The value where a span gives none.
pub(super) const UNKNOWN: &str = "unknown";

pub(super) const MAX_AGENTS: usize = 100;
/// For each agent.
pub(super) const MAX_MODELS: usize = 32;
const MAX_NAME_LEN: usize = 128;

/// How many tools an agent can have for a new one to get its own series. A tool that the model made up
/// fails, so failed calls get only half of the places, and cannot crowd out real tools.
pub(super) const fn max_tools(call_failed: bool) -> usize {
    if call_failed { 64 } else { 128 }
}

/// Something for each of the first names that come, and one more for the rest.
pub(super) struct Capped<T> {
    positions: HashMap<Box<str>, usize>,
    items: Vec<T>,
}

impl<T> Default for Capped<T> {
    fn default() -> Self {
        Self {
            positions: HashMap::default(),
            items: Vec::new(),
        }
    }
}

impl<T> Capped<T> {
    /// `make` is given the name to use, which is [`OTHER`] if there are `limit` names already.
    #[inline]
    pub(super) fn get(&mut self, name: &str, limit: usize, make: impl FnOnce(&str) -> T) -> &mut T {
        let position = match self.positions.get(name) {
            Some(&position) => position,
            None => self.admit(name, limit, make),
        };
        &mut self.items[position]
    }

    #[cold]
    fn admit(&mut self, name: &str, limit: usize, make: impl FnOnce(&str) -> T) -> usize {
        let named = self.items.len() - usize::from(self.positions.contains_key(OTHER));
        let name = if named < limit && name.len() <= MAX_NAME_LEN {
            name
        } else {
            OTHER
        };
        if let Some(&position) = self.positions.get(name) {
            return position;
        }
        self.items.push(make(name));
        self.positions.insert(name.into(), self.items.len() - 1);
        self.items.len() - 1
    }
}
