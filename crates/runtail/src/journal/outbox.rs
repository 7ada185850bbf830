//! Parcels that wait on disk, in files that are written once and deleted when delivered.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};

use runtail_core::journal::{self, Entries, Entry, Header, Kind};
use runtail_core::otlp::wire;
use runtail_core::parcel::{Class, Label, Parcel};

use super::Journal;
use super::directory::Need;
use super::name::{FileKind, Name};

const LABEL: u32 = 1;
const RECORDS: u32 = 2;

/// Parcels on their way into one outbox file.
#[derive(Default)]
pub(crate) struct Shelf {
    entries: Vec<u8>,
    spans: u64,
    urgent: bool,
}

impl Shelf {
    pub(crate) fn add(&mut self, parcel: &Parcel) {
        let start = self.entries.len();
        Header::of(Kind::Parcel, parcel.trace_id).put(&mut self.entries, |out| {
            wire::put_message(out, LABEL, |out| parcel.label.encode(out));
            wire::put_message(out, RECORDS, |out| parcel.write_records(out));
        });
        journal::seal(&mut self.entries[start..]);
        self.spans += parcel.label.spans;
        self.urgent |= parcel.label.class == Class::Urgent;
    }

    pub(super) fn parcels(&self) -> impl Iterator<Item = Parcel> {
        Entry::all(&self.entries).map(|(_, entry)| parcel_in(&entry))
    }
}

fn parcel_in(entry: &Entry<'_>) -> Parcel {
    let [label, records] = [LABEL, RECORDS].map(|field| wire::bytes(entry.payload(), field));
    Parcel::from_records(
        entry.header.trace_id,
        Label::decode(label),
        records.to_vec(),
    )
}

/// An outbox file that this process is delivering. If it is dropped, the file is anyone's again.
pub(crate) struct Claim {
    name: Name,
    _lock: File,
    damage: u64,
    spans_damaged: u64,
}

/// The outbox files of one moment.
pub(crate) struct Backlog(BTreeSet<Name>);

impl Journal {
    pub(crate) fn is_full(&self, shelf: &Shelf) -> bool {
        shelf.entries.len() as u64 >= (self.directory.limit / 32).min(1 << 20)
    }

    /// Writes a shelf, giving up older parcels that matter no more than these if there is no other room.
    pub(crate) fn shelve(&self, shelf: &Shelf) -> io::Result<()> {
        self.write_shelf(shelf, FileKind::Urgent)
    }

    /// Writes a shelf if no waiting parcel has to go for it.
    pub(crate) fn shelve_without_loss(&self, shelf: &Shelf) -> io::Result<()> {
        self.write_shelf(shelf, FileKind::Held)
    }

    fn write_shelf(&self, shelf: &Shelf, last_to_go: FileKind) -> io::Result<()> {
        if shelf.entries.is_empty() {
            return Ok(());
        }
        let kind = if shelf.urgent {
            FileKind::Urgent
        } else {
            FileKind::Waiting
        };
        let name = self
            .directory
            .new_name(kind, shelf.spans, shelf.entries.len());
        self.directory
            .write(name, Need::Outbox(kind.min(last_to_go)), &shelf.entries)
    }

    /// The next file that nobody is delivering, failed runs first, and its parcels.
    pub(crate) fn claim_waiting(&self) -> Option<(Claim, Vec<Parcel>)> {
        /// More than all the processes that share a directory have in hand at once.
        const CANDIDATES: usize = 512;
        let candidates: Vec<Name> = {
            let outbox = &self.directory.known.lock().outbox;
            let first_urgent = Name {
                kind: FileKind::Urgent,
                time: 0,
                ..*outbox.first()?
            };
            outbox
                .range(first_urgent..)
                .chain(outbox.range(..first_urgent))
                .take(CANDIDATES)
                .copied()
                .collect()
        };
        let (name, file, bytes) = candidates.into_iter().find_map(|name| {
            let (mut file, mut bytes) = (self.directory.claim(&name)?, Vec::new());
            // What cannot be read counts as damage below.
            let _ = file.read_to_end(&mut bytes);
            Some((name, file, bytes))
        })?;
        let mut entries = Entries::new(&bytes);
        let parcels: Vec<Parcel> = entries
            .by_ref()
            .map(|(_, entry)| parcel_in(&entry))
            .collect();
        let spans_damaged = name
            .count
            .saturating_sub(parcels.iter().map(|parcel| parcel.label.spans).sum());
        Some((
            Claim {
                name,
                _lock: file,
                damage: entries.damaged.max((spans_damaged > 0).into()),
                spans_damaged,
            },
            parcels,
        ))
    }

    /// Deletes a file whose parcels are delivered.
    pub(crate) fn settle(&self, claim: &Claim) {
        {
            let losses = &mut self.directory.known.lock().losses;
            losses.damage += claim.damage;
            losses.spans_damaged += claim.spans_damaged;
        }
        // If it stays, it is only delivered again.
        let _ = self.directory.remove(&claim.name);
    }

    pub(crate) fn backlog(&self) -> Backlog {
        // If the listing fails, the last one stands.
        let _ = self.directory.list();
        Backlog(self.directory.known.lock().outbox.clone())
    }

    pub(crate) fn is_delivered(&self, backlog: &Backlog) -> bool {
        self.directory.known.lock().outbox.is_disjoint(&backlog.0)
    }

    /// How many files wait, and how many spans they hold.
    pub(crate) fn waiting(&self) -> (usize, u64) {
        let outbox = &self.directory.known.lock().outbox;
        (
            outbox.len(),
            outbox
                .iter()
                .fold(0, |sum, name| name.count.saturating_add(sum)),
        )
    }
}
