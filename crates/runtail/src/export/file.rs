//! OTLP JSON Lines in a local file.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use runtail_core::otlp::{Batch, json};

use super::ExportError;
use super::courier::{Failure, Outcome, Transport};

/// A file of OTLP JSON Lines, one export request a line, readable by its owner alone.
///
/// Lines are appended. When `spans.jsonl` reaches half the size limit or half the age limit, it
/// becomes `spans.previous.jsonl`, **replacing the file of that name**. The previous file is deleted
/// once its first line reaches the age limit. Limits are checked at set-up and at every write and
/// flush. Several processes can share a file.
#[derive(Clone, Debug)]
pub struct SpanFile {
    path: PathBuf,
    max_size: u64,
    max_age: Duration,
}

impl SpanFile {
    /// Appends to `path`, keeping at most 1 GiB for at most 7 days.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            max_size: 1 << 30,
            max_age: Duration::from_hours(7 * 24),
        }
    }

    /// Limits the bytes in the file and the previous one together. A line is never divided.
    #[must_use]
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.max_size = bytes;
        self
    }

    /// Limits how long a line is kept. Every line is kept for half of this, if size allows.
    #[must_use]
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = age;
        self
    }

    /// Never renames or deletes anything.
    #[must_use]
    pub fn unlimited(self) -> Self {
        self.max_size(u64::MAX).max_age(Duration::MAX)
    }

    pub(super) fn open(mut self) -> Result<Appender, ExportError> {
        if self.max_size == 0 {
            return Err(ExportError::setting("SpanFile::max_size", "it is zero"));
        }
        if self.max_age.is_zero() {
            return Err(ExportError::setting("SpanFile::max_age", "it is zero"));
        }
        // The application may change its working directory later.
        self.path = std::path::absolute(&self.path)
            .map_err(|error| ExportError::setting("SpanFile::new", error))?;
        // A file that cannot be written is reported by the first write, and tried again.
        let _ = self.tidy();
        Ok(Appender {
            file: self,
            line: Vec::new(),
        })
    }

    /// Applies the age limit to what earlier writes left, and returns the file if there is one.
    fn tidy(&self) -> io::Result<Option<File>> {
        if self.path.is_file() {
            return self.lock_with_room(0).map(Some);
        }
        self.expire(&previous(&self.path)).map(|()| None)
    }

    /// Opens the file afresh, so that it can be moved or deleted under a running program.
    fn lock_with_room(&self, len: u64) -> io::Result<File> {
        loop {
            let file = open_private(&self.path)?;
            // Where the file system has no locks, one process can still write.
            let _ = file.lock();
            let held = file.metadata()?;
            if !held.is_file() {
                return Ok(file);
            }
            let path = match fs::canonicalize(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                path => path?,
            };
            if !fs::metadata(&path).is_ok_and(|named| is_same_file(&named, &held)) {
                continue; // Another process rotated it while we waited for the lock.
            }
            let is_full = held.len().saturating_add(len) > self.max_size / 2;
            if held.len() > 0 && (is_full || first_line_age(&held) > self.max_age / 2) {
                fs::rename(&path, previous(&path))?;
                continue;
            }
            self.expire(&previous(&path))?;
            return Ok(file);
        }
    }

    fn expire(&self, previous: &Path) -> io::Result<()> {
        match fs::metadata(previous) {
            Ok(found)
                if first_line_age(&found) > self.max_age
                    && age(found.modified()) > self.max_age / 2 =>
            {
                fs::remove_file(previous)
            }
            _ => Ok(()),
        }
    }

    fn append(&self, line: &[u8]) -> io::Result<()> {
        let mut file = self.lock_with_room(line.len() as u64)?;
        let len = file.metadata()?.len();
        if len > 0 && ends_in_torn_line(&self.path)? {
            file.write_all(b"\n")?;
        }
        file.write_all(line).inspect_err(|_| {
            let _ = file.set_len(len);
        })
    }
}

fn previous(path: &Path) -> PathBuf {
    let marked = path.with_extension("previous");
    marked.with_added_extension(path.extension().unwrap_or_default())
}

fn age(time: io::Result<SystemTime>) -> Duration {
    time.ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}

/// Not every file system records creation, and a copy keeps only its last change.
fn first_line_age(file: &Metadata) -> Duration {
    age(file.created()).max(age(file.modified()))
}

#[cfg(unix)]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(not(unix))]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.len() == b.len()
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let (mut folder, mut file) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folder.mode(0o700);
        file.mode(0o600);
    }
    if let Some(parent) = path.parent() {
        folder.recursive(true).create(parent)?;
    }
    file.create(true).append(true).open(path)
}

fn ends_in_torn_line(path: &Path) -> io::Result<bool> {
    let (mut file, mut last) = (File::open(path)?, [0]);
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last != *b"\n")
}

pub(super) struct Appender {
    file: SpanFile,
    line: Vec<u8>,
}

impl Transport for Appender {
    fn send(&mut self, batch: &Arc<Batch>) -> Outcome {
        self.line.clear();
        // One huge span should not leave its buffer behind.
        self.line.shrink_to(4 << 20);
        if let Err(error) = json::write_request(&batch.to_request(), &mut self.line) {
            return Outcome::Failed(Failure::Unsendable, format!("a span is malformed: {error}"));
        }
        self.line.push(b'\n');
        if self.line.len() as u64 > self.file.max_size / 2 {
            let cause = "a span is over half the file's size limit";
            return Outcome::Failed(Failure::TooLarge, cause.into());
        }
        match self.file.append(&self.line) {
            Ok(()) => Outcome::ACCEPTED,
            Err(error) => Outcome::Failed(Failure::Wait(None), format!("cannot write: {error}")),
        }
    }

    fn describe(&self) -> String {
        self.file.path.display().to_string()
    }

    fn flush(&mut self) -> Result<(), String> {
        let synced = self
            .file
            .tidy()
            .and_then(|file| file.map_or(Ok(()), |file| file.sync_data()));
        synced.map_err(|error| format!("cannot sync {}: {error}", self.describe()))
    }
}
