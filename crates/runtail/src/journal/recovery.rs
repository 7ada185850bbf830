//! Taking over what a dead process left: its open runs, and its kept runs that were not acknowledged.

use std::fs::File;
use std::io;

use runtail_core::journal::{Entries, Entry, Kind};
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

/// Carries on with a dead process's open traces, where otherwise they would be judged as crashed.
pub(crate) trait Heir {
    /// Takes an entry of an open lot, which it may have been given before.
    fn take(&self, entry: &Entry<'_>);
    /// Says whether all that it has taken is in its own journal.
    fn secure(&self) -> bool;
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
    /// Does a little more, and says whether all is done. Runs that were open go to the `heir`, or else to
    /// `judge`. After an error, such as an outbox with no room yet, it can go on.
    pub(crate) fn step(
        &mut self,
        journal: &Journal,
        heir: Option<&impl Heir>,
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
            && let Some(number) = lots.pop()
        {
            let lot = self.ledger.read(&journal.directory, number);
            let parcel = match lot.label(Kind::Kept) {
                Some(label) => Some(journal.parcel_of(lot.trace_id, label, lot.records())),
                None if heir.is_some() => continue,
                None => judge(&lot),
            };
            self.ledger.close(number, name::now());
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
        if let Some(heir) = heir {
            journal.hold.lock().is_inheriting = true;
            self.bequeath(journal, heir)?;
        }
        self.retire_all_but(journal, 0)?;
        journal.hold.lock().is_inheriting = false;
        journal.directory.remove(&self.writer).map(|()| true)
    }

    /// A segment at a time, so that the old ones can make room for the new if the two do not fit.
    fn bequeath(&mut self, journal: &Journal, heir: &impl Heir) -> io::Result<()> {
        for left in (1..=self.ledger.segments.len()).rev() {
            let segment = &self.ledger.segments[self.ledger.segments.len() - left];
            if segment.live_bytes == 0 {
                continue;
            }
            Entries::new(&read(journal, &segment.name)?)
                .filter(|(_, entry)| self.ledger.is_live(entry.header.lot))
                .for_each(|(_, entry)| heir.take(&entry));
            if !heir.secure() {
                self.retire_all_but(journal, left)?;
                if !heir.secure() {
                    return Err(io::Error::other("open traces cannot be journaled again"));
                }
            }
        }
        Ok(())
    }

    fn retire_all_but(&mut self, journal: &Journal, newest: usize) -> io::Result<()> {
        while self.ledger.segments.len() > newest {
            self.ledger
                .retire_oldest(&journal.directory, journal.service.hold_ms)?;
        }
        Ok(())
    }

    /// Gives up on the shelves, and hands over their parcels, for when the outbox cannot take them.
    pub(crate) fn take_parcels(&mut self) -> Vec<Parcel> {
        std::mem::take(&mut self.shelves)
            .iter()
            .flat_map(Shelf::parcels)
            .collect()
    }

    fn read_segment(&mut self, journal: &Journal, name: Name) -> io::Result<()> {
        let bytes = read(journal, &name)?;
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

fn read(journal: &Journal, segment: &Name) -> io::Result<Vec<u8>> {
    match std::fs::read(journal.directory.path_of(segment)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}
