//! The journal's entries as bytes. Files are the business of the `runtail` crate.
//!
//! A *lot* is the spans that one trace gathers between its start, or its last parcel, and its next
//! parcel or its drop. Entries follow the life of each lot.

use memchr::memmem;
use opentelemetry::TraceId;

/// No UTF-8 text has the first byte, so content cannot pass for the start of an entry.
const MAGIC: [u8; 4] = *b"\xffRT1";
const CRC_AT: usize = 4;
const CHECKED_FROM: usize = 8;
/// Magic, CRC-32, payload length, kind, trace id, lot and position.
pub const HEADER_LEN: usize = 4 + 4 + 4 + 1 + 16 + 8 + 4;

/// What an entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// More records of a lot.
    Spans = 1,
    /// Records of stand-ins for spans that are open, in case they never end.
    Open = 2,
    /// The lot is a parcel with this label, and waits to be exported.
    Kept = 3,
    /// The lot was dropped. The payload is its label, should it be brought back.
    Dropped = 4,
    /// The lot was exported, given up or moved to the outbox.
    Settled = 5,
    /// A dropped lot was brought back. The payload names its writer.
    Revived = 6,
    /// The last entry of a finished segment.
    End = 7,
    /// A whole parcel in the outbox: its label as field 1, and its records as field 2.
    Parcel = 8,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::{Dropped, End, Kept, Open, Parcel, Revived, Settled, Spans};
        [Spans, Open, Kept, Dropped, Settled, Revived, End, Parcel]
            .into_iter()
            .find(|&kind| kind as u8 == byte)
    }
}

/// What an entry is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What it says.
    pub kind: Kind,
    /// The trace.
    pub trace_id: TraceId,
    /// The lot, by a number that its writer uses once.
    pub lot: u64,
    /// The entry's place among those of its lot. A copy keeps it.
    pub position: u32,
}

impl Header {
    /// The header of an entry that belongs to no lot.
    pub fn of(kind: Kind, trace_id: TraceId) -> Self {
        Self {
            kind,
            trace_id,
            lot: 0,
            position: 0,
        }
    }

    /// Appends an entry, with its checksum left for [`seal`].
    pub fn put(&self, out: &mut Vec<u8>, payload: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.extend_from_slice(&MAGIC);
        out.extend_from_slice(&[0; 8]);
        out.push(self.kind as u8);
        out.extend_from_slice(&self.trace_id.to_bytes());
        out.extend_from_slice(&self.lot.to_le_bytes());
        out.extend_from_slice(&self.position.to_le_bytes());
        payload(out);
        let len = (out.len() - start - HEADER_LEN) as u32;
        out[start + CHECKED_FROM..][..4].copy_from_slice(&len.to_le_bytes());
    }
}

/// One entry.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// What it is about.
    pub header: Header,
    /// All of its bytes.
    pub bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The entry that `bytes` start with, its checksum unchecked.
    pub fn at(bytes: &'a [u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(&MAGIC)?.get(4..)?;
        let (len, rest) = rest.split_first_chunk()?;
        let (kind, rest) = rest.split_first()?;
        let (trace_id, rest) = rest.split_first_chunk()?;
        let (lot, rest) = rest.split_first_chunk()?;
        let header = Header {
            kind: Kind::from_byte(*kind)?,
            trace_id: TraceId::from_bytes(*trace_id),
            lot: u64::from_le_bytes(*lot),
            position: u32::from_le_bytes(*rest.first_chunk()?),
        };
        Some(Self {
            header,
            bytes: bytes.get(..HEADER_LEN.checked_add(u32::from_le_bytes(*len) as usize)?)?,
        })
    }

    /// Each of a run of entries that this process made, and its offset.
    pub fn all(bytes: &'a [u8]) -> impl Iterator<Item = (usize, Self)> {
        let at = |offset: usize| Some((offset, Self::at(&bytes[offset..])?));
        std::iter::successors(at(0), move |(offset, entry)| at(offset + entry.bytes.len()))
    }

    /// What follows the header.
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    /// Whether the checksum holds.
    pub fn is_intact(&self) -> bool {
        self.bytes[CRC_AT..CHECKED_FROM] == checksum(self.bytes)
    }
}

fn checksum(entry: &[u8]) -> [u8; 4] {
    crc32fast::hash(&entry[CHECKED_FROM..]).to_le_bytes()
}

/// Fills in the checksum of each of a run of entries.
pub fn seal(mut entries: &mut [u8]) {
    while let Some(len) = Entry::at(entries).map(|entry| entry.bytes.len()) {
        let (entry, rest) = entries.split_at_mut(len);
        let checksum = checksum(entry);
        entry[CRC_AT..CHECKED_FROM].copy_from_slice(&checksum);
        entries = rest;
    }
}

/// The intact entries of a file. Damage costs only the entries that it touches.
pub struct Entries<'a> {
    file: &'a [u8],
    offset: usize,
    /// How many damaged stretches were skipped so far. Zeros at the end are space that was never written.
    pub damaged: u64,
}

impl<'a> Entries<'a> {
    /// Starts at the beginning of `file`.
    pub fn new(file: &'a [u8]) -> Self {
        Self {
            file,
            offset: 0,
            damaged: 0,
        }
    }
}

impl<'a> Iterator for Entries<'a> {
    /// An entry and its offset in the file.
    type Item = (usize, Entry<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let rest = &self.file[self.offset..];
        let intact_at = |skipped: usize| {
            Some((
                skipped,
                Entry::at(&rest[skipped..]).filter(Entry::is_intact)?,
            ))
        };
        let Some((skipped, entry)) =
            intact_at(0).or_else(|| memmem::find_iter(rest, &MAGIC).find_map(intact_at))
        else {
            self.damaged += u64::from(rest.iter().any(|&byte| byte != 0));
            self.offset = self.file.len();
            return None;
        };
        self.damaged += u64::from(skipped > 0);
        let offset = self.offset + skipped;
        self.offset = offset + entry.bytes.len();
        Some((offset, entry))
    }
}
