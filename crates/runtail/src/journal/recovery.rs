//! Taking over what a dead process left: its open runs, and its kept runs that were not acknowledged.

use std::fs::File;
use std::io;

use runtail_core::journal::{Entries, Kind};
use runtail_core::parcel::{Class, Parcel};

use super::Journal;
use super::ledger::Ledger;
use super::lot::StoredLot;
use super::name::{self, FileKind, Name};
use super::outbox::Shelf;

/// A recovery in progress. It goes a step at a time, so that other work is not kept waiting. If it is
/// dropped unfinished, the next one starts over.
pub(crate) struct Recovery {
    writer: Name,
    /// The dead writer's lock, which makes this the only recovery of it.
    _lock: File,
    /// Newest first.
    unread: Vec<Name>,
    ledger: Ledger,
    /// The lots left to move to the outbox, newest first, once all segments are read.
    lots: Option<Vec<u64>>,
    /// For failed runs, and for the rest.
    shelves: [Shelf; 2],
}

impl Journal {
    /// Starts on a writer of `names` whose process is dead, if there is one that nobody else has taken.
    pub(crate) fn begin_recovery(&self, names: &[Name]) -> Option<Recovery> {
        let mut others = names
            .iter()
            .filter(|name| name.kind == FileKind::Writer && name.writer != self.directory.writer);
        let (writer, lock) = others.find_map(|name| Some((*name, self.directory.claim(name)?)))?;
        // It may have written more since `names` were listed.
        let mut unread = self.directory.list().ok()?;
        unread.retain(|name| name.writer == writer.writer);
        for partial in unread.iter().filter(|name| name.kind == FileKind::Partial) {
            let _ = self.directory.remove(partial);
        }
        unread.retain(|name| name.kind == FileKind::Live);
        unread.sort_unstable_by_key(|name| std::cmp::Reverse(name.number));
        Some(Recovery {
            writer,
            _lock: lock,
            unread,
            ledger: Ledger::default(),
            lots: None,
            shelves: Default::default(),
        })
    }
}

impl Recovery {
    /// Does a little more, and says whether all is done. `judge` is given each run that was open. After
    /// an error, such as an outbox with no room yet, it can go on.
    pub(crate) fn step(
        &mut self,
        journal: &Journal,
        mut judge: impl FnMut(&StoredLot) -> Option<Parcel>,
    ) -> io::Result<bool> {
        if let Some(&segment) = self.unread.last() {
            self.read_segment(journal, segment)?;
            self.unread.pop();
            return Ok(false);
        }
        let lots = self.lots.get_or_insert_with(|| {
            let mut lots: Vec<_> = self.ledger.live_lots().collect();
            lots.sort_unstable_by(|a, b| b.cmp(a));
            lots
        });
        while !self.shelves.iter().any(|shelf| journal.is_full(shelf))
            && let Some(lot) = lots.pop()
        {
            let lot = self.ledger.read(&journal.directory, lot);
            let parcel = match lot.label(Kind::Kept) {
                Some(label) => Some(journal.parcel_of(lot.trace_id, label, lot.records())),
                None => judge(&lot),
            };
            parcel.inspect(|parcel| {
                self.shelves[usize::from(parcel.label.class != Class::Urgent)].add(parcel)
            });
        }
        for shelf in self
            .shelves
            .iter_mut()
            .filter(|shelf| lots.is_empty() || journal.is_full(shelf))
        {
            journal.shelve_without_loss(shelf)?;
            *shelf = Shelf::default();
        }
        if !lots.is_empty() {
            return Ok(false);
        }
        while !self.ledger.segments.is_empty() {
            self.ledger
                .retire_oldest(&journal.directory, journal.hold_millis)?;
        }
        journal.directory.remove(&self.writer).map(|()| true)
    }

    /// Gives up on the shelves, and hands over their parcels, for when the outbox cannot take them.
    pub(crate) fn take_parcels(&mut self) -> Vec<Parcel> {
        std::mem::take(&mut self.shelves)
            .iter()
            .flat_map(Shelf::parcels)
            .collect()
    }

    fn read_segment(&mut self, journal: &Journal, name: Name) -> io::Result<()> {
        let bytes = match std::fs::read(journal.directory.path_of(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        self.ledger.begin_segment(name);
        let (mut entries, now) = (Entries::new(&bytes), name::now());
        entries
            .by_ref()
            .for_each(|(offset, entry)| self.ledger.note(offset, &entry, now));
        let is_cut = (bytes.len() as u64) < name.bytes;
        journal.directory.known.lock().losses.damage += entries.damaged.max(is_cut.into());
        Ok(())
    }
}
