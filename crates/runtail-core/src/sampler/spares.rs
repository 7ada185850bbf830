//! The allocations of runs that are over, ready for the next ones.

use super::trace::Trace;
use crate::summary::Tally;

/// So many of each kind are kept, of up to so many bytes.
const COUNT: usize = 2;
const LARGEST: usize = 128 << 10;

pub(super) struct Spares {
    buffers: Vec<Vec<u8>>,
    tallies: [Option<Box<Tally>>; COUNT],
    largest: usize,
}

impl Spares {
    pub(super) fn new(memory_limit: usize) -> Self {
        Self {
            buffers: Vec::new(),
            tallies: Default::default(),
            largest: LARGEST.min(memory_limit / 64),
        }
    }

    /// Gives a new run what it has not allocated yet.
    pub(super) fn equip(&mut self, trace: &mut Trace) {
        if trace.lot.records.is_empty() {
            trace.lot.records = self.buffers.pop().unwrap_or_default();
        }
        if trace.tally.is_none() {
            trace.tally = self.tallies.iter_mut().find_map(Option::take);
            trace
                .tally
                .iter_mut()
                .for_each(|tally| tally.reuse_for(trace.id));
        }
    }

    fn wants(&self, buffer: &Vec<u8>) -> bool {
        buffer.capacity() <= self.largest && self.buffers.len() < COUNT
    }

    pub(super) fn add_buffer(&mut self, mut buffer: Vec<u8>) {
        if self.wants(&buffer) {
            buffer.clear();
            self.buffers.push(buffer);
        }
    }

    /// The same bytes with no room to spare. One copy costs less than growing the next run's buffer.
    pub(super) fn trimmed(&mut self, mut buffer: Vec<u8>) -> Vec<u8> {
        if !self.wants(&buffer) {
            buffer.shrink_to_fit();
            return buffer;
        }
        let copy = buffer.clone();
        self.add_buffer(buffer);
        copy
    }

    pub(super) fn add_tally(&mut self, tally: Option<Box<Tally>>) {
        if let Some(slot) = self.tallies.iter_mut().find(|slot| slot.is_none()) {
            *slot = tally.filter(|tally| tally.footprint() <= self.largest / 8);
        }
    }
}
