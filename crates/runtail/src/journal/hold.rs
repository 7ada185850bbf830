//! This process's hold log: every run's spans, appended to a series of segments.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;

use foldhash::HashSet;
use runtail_core::journal::{self, Entries, Entry, Header, Kind};

use super::directory::{Directory, Need};
use super::footer;
use super::ledger::Ledger;
use super::lot::StoredLot;
use super::name::{self, FileKind, Name};

/// A buffer that a burst has made larger than this is given back.
const KEPT_BUFFER_LEN: usize = 2 << 20;

pub(crate) struct Hold {
    directory: Arc<Directory>,
    /// `limits.hold` in milliseconds.
    hold: u64,
    ledger: Ledger,
    head: Option<Head>,
    /// Entries that are not written yet.
    pub(crate) pending: Vec<u8>,
    pub(crate) is_closed: bool,
    /// Whether it is copying a dead process's segments, which makes room once it is done.
    pub(super) is_inheriting: bool,
}

/// The segment that is being written.
struct Head {
    name: Name,
    file: File,
    len: usize,
    traces: Vec<u32>,
}

impl Head {
    /// How many bytes of these entries it has room for.
    fn fitting(&self, entries: &[u8]) -> usize {
        let ends = Entry::all(entries).map(|(offset, entry)| offset + entry.bytes.len());
        let fits = |&(end, added): &(usize, usize)| {
            self.len + end + footer::len(self.traces.len() + added) <= self.name.bytes as usize
        };
        ends.zip(1..)
            .take_while(fits)
            .last()
            .map_or(0, |(end, _)| end)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        // An earlier write may have failed halfway.
        self.file.seek(SeekFrom::Start(self.len as u64))?;
        self.file.write_all(bytes)?;
        self.len += bytes.len();
        Ok(())
    }
}

impl Hold {
    pub(super) fn new(directory: Arc<Directory>, hold: u64) -> Self {
        Self {
            directory,
            hold,
            ledger: Ledger::default(),
            head: None,
            pending: Vec::new(),
            is_closed: false,
            is_inheriting: false,
        }
    }

    /// Writes what is pending. What cannot be written stays pending, for as long as it matters.
    pub(crate) fn write_pending(&mut self) -> io::Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        journal::seal(&mut pending);
        let mut rest = &pending[..];
        let need = if self.is_inheriting {
            Need::Upkeep
        } else {
            Need::Segment
        };
        let outcome = self.append(&mut rest, need);
        if let Err(error) = &outcome {
            self.directory.give_way_to(error);
            self.pending = self.still_needed(rest);
        } else if pending.capacity() <= KEPT_BUFFER_LEN {
            pending.clear();
            self.pending = pending;
        }
        outcome
    }

    /// Closes the lots that unwritten entries close, so that their segments can make room.
    fn still_needed(&mut self, unwritten: &[u8]) -> Vec<u8> {
        let (mut closed, mut needed) = (HashSet::default(), Vec::new());
        for (_, Entry { header, .. }) in Entry::all(unwritten) {
            if matches!(header.kind, Kind::Dropped | Kind::Settled) {
                closed.insert(header.lot);
                self.directory.known.lock().losses.runs_not_held +=
                    u64::from(header.kind == Kind::Dropped);
                self.ledger.close(header.lot, name::now());
                Header {
                    kind: Kind::Settled,
                    position: u32::MAX,
                    ..header
                }
                .put(&mut needed, |_| {});
            }
        }
        for (_, entry) in Entry::all(unwritten).filter(|(_, entry)| {
            entry.header.kind == Kind::Revived || !closed.contains(&entry.header.lot)
        }) {
            needed.extend_from_slice(entry.bytes);
        }
        needed
    }

    /// Takes each entry off the front of `entries` as it is written.
    fn append(&mut self, entries: &mut &[u8], need: Need) -> io::Result<()> {
        let now = name::now();
        while let Some(first) = Entry::at(entries) {
            let fitting = self.head.as_ref().map_or(0, |head| head.fitting(entries));
            let Some(head) = self.head.as_mut().filter(|_| fitting > 0) else {
                self.finish_segment();
                self.begin_segment(first.bytes.len() + footer::len(1), need)?;
                continue;
            };
            let ((written, rest), start) = (entries.split_at(fitting), head.len);
            head.append(written)?;
            for (offset, entry) in Entry::all(written) {
                self.ledger.note(start + offset, &entry, now);
                let hash = footer::hash(entry.header.trace_id);
                if head.traces.last() != Some(&hash) {
                    head.traces.push(hash);
                }
            }
            *entries = rest;
        }
        Ok(())
    }

    fn begin_segment(&mut self, at_least: usize, need: Need) -> io::Result<()> {
        let usual = (self.directory.limit / 64).clamp(32 << 10, 4 << 20) as usize;
        let name = self
            .directory
            .new_name(FileKind::Live, 0, usual.max(at_least));
        // At its full length from the start, so that a shorter file is known to be damaged.
        let file = self
            .directory
            .create(name, need, |file| file.set_len(name.bytes))?;
        self.ledger.begin_segment(name);
        self.head = Some(Head {
            name,
            file,
            len: 0,
            traces: Vec::new(),
        });
        Ok(())
    }

    /// If this fails, the segment is only slower to search and larger than it need be.
    pub(super) fn finish_segment(&mut self) {
        let Some(mut head) = self.head.take() else {
            return;
        };
        let footer = footer::encode(std::mem::take(&mut head.traces));
        let _ = head.append(&footer);
        let finished = Name {
            bytes: head.len as u64,
            ..head.name
        };
        if let Some(segment) = self.ledger.segments.back_mut()
            && self.directory.rename(&head.name, &finished).is_ok()
        {
            segment.name = finished;
            let _ = head.file.set_len(finished.bytes);
        }
    }

    /// Lets go of segments that are no longer needed, copying forward the long runs that pin one.
    pub(crate) fn tidy(&mut self) -> io::Result<()> {
        let now = name::now();
        if self
            .head
            .as_ref()
            .is_some_and(|head| now.abs_diff(head.name.time) > (self.hold / 8).max(1000))
        {
            self.finish_segment();
        }
        self.retire_unneeded()?;
        let finished = || {
            self.ledger
                .segments
                .iter()
                .rev()
                .skip(self.head.is_some().into())
        };
        let (live, total) = finished().fold((0, 0), |(live, total), segment| {
            (live + segment.live_bytes, total + segment.name.footprint())
        });
        // Runs that only wait for the next export let go of their segments by themselves.
        let can_wait = total < self.directory.limit / 8
            && finished().all(|segment| now.abs_diff(segment.name.time) < 1000);
        let is_wasteful = finished().count() > 2 && live < total / 4 && !can_wait;
        let holds_too_long = finished().any(|segment| {
            segment.dropped_runs > 0
                && now.saturating_sub(segment.name.time) > (self.hold / 2).max(60_000)
        });
        if is_wasteful || holds_too_long {
            self.copy_oldest_forward()?;
            self.retire_unneeded()?;
        }
        Ok(())
    }

    fn retire_unneeded(&mut self) -> io::Result<()> {
        while self.ledger.segments.len() > self.head.is_some().into()
            && self.ledger.segments[0].live_bytes == 0
        {
            self.ledger.retire_oldest(&self.directory, self.hold)?;
        }
        Ok(())
    }

    fn copy_oldest_forward(&mut self) -> io::Result<()> {
        let segment = match std::fs::read(self.directory.path_of(&self.ledger.segments[0].name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let mut copies = Vec::new();
        for (_, entry) in Entries::new(&segment) {
            if matches!(entry.header.kind, Kind::Spans | Kind::Open | Kind::Kept)
                && self.ledger.is_live(entry.header.lot)
            {
                copies.extend_from_slice(entry.bytes);
            }
        }
        self.append(&mut &copies[..], Need::Upkeep)?;
        self.ledger.retire_oldest(&self.directory, self.hold)
    }

    pub(super) fn read(&self, lot: u64) -> StoredLot {
        self.ledger.read(&self.directory, lot)
    }

    /// Says whether nothing is left for another process to recover.
    pub(super) fn close(&mut self) -> bool {
        self.is_closed = true;
        self.finish_segment();
        self.retire_unneeded().is_ok() && self.ledger.segments.is_empty()
    }
}
