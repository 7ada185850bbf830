//! Where the unsettled lots of one writer are in its live segments.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use foldhash::HashMap;
use runtail_core::journal::{Entries, Entry, Kind};

use super::directory::Directory;
use super::lot::StoredLot;
use super::name::{FileKind, Name};

pub(super) struct Segment {
    pub(super) name: Name,
    /// The bytes in it of lots that are neither dropped nor settled.
    pub(super) live_bytes: u64,
    pub(super) dropped_runs: u64,
    /// When a lot in it was last written to or closed, from which `limits.hold` counts.
    last_used: u64,
}

/// Entries of one lot that lie side by side.
#[derive(Clone, Copy)]
struct Extent {
    segment: u32,
    offset: u32,
    len: u32,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) segments: VecDeque<Segment>,
    /// How many segments were retired before these.
    retired: u32,
    lots: HashMap<u64, Vec<Extent>>,
}

impl Ledger {
    pub(super) fn begin_segment(&mut self, name: Name) {
        self.segments.push_back(Segment {
            name,
            live_bytes: 0,
            dropped_runs: 0,
            last_used: name.time,
        });
    }

    /// Takes note of an entry in the newest segment.
    pub(super) fn note(&mut self, offset: usize, entry: &Entry<'_>, now: u64) {
        let number = (self.retired + self.segments.len() as u32).saturating_sub(1);
        let Some(segment) = self.segments.back_mut() else {
            return;
        };
        segment.last_used = now;
        match entry.header.kind {
            Kind::Spans | Kind::Open | Kind::Kept => {
                let (offset, len) = (offset as u32, entry.bytes.len() as u32);
                segment.live_bytes += u64::from(len);
                let extents = self
                    .lots
                    .entry(entry.header.lot)
                    .or_insert_with(|| Vec::with_capacity(2));
                if extents
                    .first()
                    .is_some_and(|first| first.segment < self.retired)
                {
                    extents.retain(|extent| extent.segment >= self.retired);
                }
                match extents.last_mut() {
                    Some(last) if last.segment == number && last.offset + last.len == offset => {
                        last.len += len
                    }
                    _ => extents.push(Extent {
                        segment: number,
                        offset,
                        len,
                    }),
                }
            }
            Kind::Dropped | Kind::Settled => {
                segment.dropped_runs += u64::from(entry.header.kind == Kind::Dropped);
                self.close(entry.header.lot, now);
            }
            Kind::Revived | Kind::End | Kind::Parcel => {}
        }
    }

    /// Forgets a lot. Says whether it was known.
    pub(super) fn close(&mut self, lot: u64, now: u64) -> bool {
        let Some(extents) = self.lots.remove(&lot) else {
            return false;
        };
        for extent in extents {
            if let Some(segment) = self
                .segments
                .get_mut(extent.segment.wrapping_sub(self.retired) as usize)
            {
                segment.live_bytes -= u64::from(extent.len);
                segment.last_used = now;
            }
        }
        true
    }

    pub(super) fn is_live(&self, lot: u64) -> bool {
        self.lots.contains_key(&lot)
    }

    pub(super) fn live_lots(&self) -> impl Iterator<Item = u64> {
        self.lots.keys().copied()
    }

    /// As much of a lot as can be read.
    pub(super) fn read(&self, directory: &Directory, lot: u64) -> StoredLot {
        let mut stored = StoredLot::default();
        let mut bytes = Vec::new();
        let extents = self.lots.get(&lot).map_or(&[][..], Vec::as_slice);
        for extents in extents.chunk_by(|a, b| a.segment == b.segment) {
            let segment = self
                .segments
                .get(extents[0].segment.wrapping_sub(self.retired) as usize);
            let Some(mut file) =
                segment.and_then(|segment| File::open(directory.path_of(&segment.name)).ok())
            else {
                continue;
            };
            for extent in extents {
                bytes.clear();
                bytes.reserve(extent.len as usize);
                // What is missing shows in the count of spans.
                let _ = file
                    .seek(SeekFrom::Start(extent.offset.into()))
                    .and_then(|_| (&file).take(extent.len.into()).read_to_end(&mut bytes));
                Entries::new(&bytes).for_each(|(_, entry)| stored.add(&entry));
            }
        }
        stored
    }

    /// Leaves the oldest segment to expire. They go strictly in order, so that a recovery never sees the
    /// start of a lot without its end.
    pub(super) fn retire_oldest(&mut self, directory: &Directory, hold: u64) -> io::Result<()> {
        let Some(Segment {
            name,
            dropped_runs,
            last_used,
            ..
        }) = self.segments.front()
        else {
            return Ok(());
        };
        let held = Name {
            kind: FileKind::Held,
            time: last_used.saturating_add(hold),
            count: *dropped_runs,
            ..*name
        };
        match directory.rename(name, &held) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        self.segments.pop_front();
        self.retired += 1;
        if self.lots.capacity() > 1024 + 8 * self.lots.len() {
            self.lots.shrink_to_fit();
        }
        Ok(())
    }
}
