//! The last entry of a finished segment: hashes of its trace ids, so that a search can pass it by.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use opentelemetry::TraceId;
use runtail_core::journal::{self, Entry, HEADER_LEN, Header, Kind};

pub(super) fn hash(trace_id: TraceId) -> u32 {
    let bytes = trace_id.to_bytes();
    bytes
        .as_chunks()
        .0
        .iter()
        .fold(0, |hash, word| hash ^ u32::from_le_bytes(*word))
}

/// The hashes, and then their count.
pub(super) fn len(hashes: usize) -> usize {
    HEADER_LEN + 4 * hashes + 4
}

pub(super) fn encode(mut hashes: Vec<u32>) -> Vec<u8> {
    hashes.sort_unstable();
    hashes.dedup();
    let mut entry = Vec::with_capacity(len(hashes.len()));
    Header::of(Kind::End, TraceId::INVALID).put(&mut entry, |out| {
        out.extend(
            hashes
                .iter()
                .chain([&(hashes.len() as u32)])
                .flat_map(|word| word.to_le_bytes()),
        );
    });
    journal::seal(&mut entry);
    entry
}

/// The sorted hashes of a segment of `bytes` bytes, if it is finished and they are intact.
pub(super) fn read(mut file: &File, bytes: u64) -> Option<Vec<u32>> {
    let mut last = |len: usize| {
        file.seek(SeekFrom::Start(bytes.checked_sub(len as u64)?))
            .ok()?;
        let mut tail = vec![0; len];
        file.read_exact(&mut tail).ok().map(|()| tail)
    };
    let count = u32::from_le_bytes(*last(4)?.first_chunk()?) as usize;
    let footer = last(len(count))?;
    let entry =
        Entry::at(&footer).filter(|entry| entry.header.kind == Kind::End && entry.is_intact())?;
    Some(
        entry
            .payload()
            .as_chunks()
            .0
            .iter()
            .take(count)
            .map(|word| u32::from_le_bytes(*word))
            .collect(),
    )
}
