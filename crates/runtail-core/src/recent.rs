//! A map that remembers its newest entries, in bounded memory.

use std::hash::Hash;

use foldhash::HashMap;

/// Two generations: when the new one is full, the old one is forgotten.
#[derive(Debug)]
pub(crate) struct Recent<K, V> {
    new: HashMap<K, V>,
    old: HashMap<K, V>,
    new_bytes: usize,
    /// What the values of the new and the old generation hold beside themselves.
    heap_bytes: [usize; 2],
    generation_bytes: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub(crate) fn within(bytes: usize) -> Self {
        Self {
            new: HashMap::default(),
            old: HashMap::default(),
            new_bytes: 0,
            heap_bytes: [0; 2],
            generation_bytes: bytes / 2,
        }
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.new.get(key).or_else(|| self.old.get(key))
    }

    /// Each key once, the older generation first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let old = self.old.iter();
        old.filter(|(key, _)| !self.new.contains_key(key))
            .chain(&self.new)
    }

    /// `heap_bytes` is what the value holds beside itself.
    pub(crate) fn insert(&mut self, key: K, value: V, heap_bytes: usize) {
        // A table can be half empty.
        let bytes = 2 * size_of::<(K, V)>() + heap_bytes;
        if self.new_bytes + bytes > self.generation_bytes {
            std::mem::swap(&mut self.new, &mut self.old);
            self.new.clear();
            self.new_bytes = 0;
            self.heap_bytes = [0, self.heap_bytes[0]];
        }
        if bytes <= self.generation_bytes {
            self.new_bytes += bytes;
            self.heap_bytes[0] += heap_bytes;
            self.new.insert(key, value);
        }
    }

    /// The bytes that the two tables and their values take up.
    pub(crate) fn footprint(&self) -> usize {
        crate::table_footprint::<(K, V)>(self.new.capacity() + self.old.capacity())
            + self.heap_bytes[0]
            + self.heap_bytes[1]
    }
}
