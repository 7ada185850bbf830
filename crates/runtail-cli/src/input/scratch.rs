//! Bytes set aside: in memory while they are few, then in a temporary file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// This much never touches the disk.
const IN_MEMORY: usize = 4 << 20;
/// From then on bytes are written this many at a time, while they are in the processor's cache.
const WRITE: usize = 256 << 10;

/// Its file has no name, and so is gone when the process ends.
#[derive(Default)]
pub(super) struct Scratch {
    file: Option<Mutex<File>>,
    file_len: u64,
    /// The bytes that come after those in the file.
    recent: Vec<u8>,
}

impl Scratch {
    /// Keeps what `write` appends, and says where it lies.
    pub(super) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<Range<u64>> {
        let start = self.len();
        write(&mut self.recent);
        if self.recent.len() > self.file.as_ref().map_or(IN_MEMORY, |_| WRITE) {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?.into()),
            };
            let file = file.get_mut().unwrap_or_else(PoisonError::into_inner);
            file.write_all(&self.recent)?;
            self.file_len = self.len();
            self.recent.clear();
            self.recent.shrink_to(2 * WRITE);
        }
        Ok(start..self.len())
    }

    /// Appends to `out` what lies at `place`. Nothing may be pushed afterwards.
    pub(super) fn read(&self, place: &Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| place.start < self.file_len) {
            let start = out.len();
            let len = place.end.min(self.file_len) - place.start;
            out.resize(start + len as usize, 0);
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            file.seek(SeekFrom::Start(place.start))?;
            file.read_exact(&mut out[start..])?;
        }
        let in_recent = |offset: u64| offset.saturating_sub(self.file_len) as usize;
        out.extend_from_slice(&self.recent[in_recent(place.start)..in_recent(place.end)]);
        Ok(())
    }

    fn len(&self) -> u64 {
        self.file_len + self.recent.len() as u64
    }
}
