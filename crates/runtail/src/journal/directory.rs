//! One service's directory, which several processes may share: its lock, its listing and its quota.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use super::name::{self, FileKind, Name};

/// A process that holds the lock for longer than this is taken to be stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// Room for the directory itself and its few files of fixed name.
const OVERHEAD: u64 = 32 << 10;

pub(crate) struct Directory {
    pub(crate) path: PathBuf,
    pub(super) limit: u64,
    /// This process's name in the directory.
    pub(super) writer: u64,
    next_number: AtomicU64,
    lock: Mutex<File>,
    pub(super) known: Mutex<Known>,
}

/// What the last listing showed, and what this process has done since.
#[derive(Default)]
pub(super) struct Known {
    pub(super) bytes: u64,
    pub(super) outbox: BTreeSet<Name>,
    pub(super) losses: Losses,
}

/// What the journal has given up or could not read.
#[derive(Default)]
pub(crate) struct Losses {
    pub(crate) spans_evicted: u64,
    pub(crate) spans_damaged: u64,
    pub(crate) runs_not_held: u64,
    pub(crate) damage: u64,
}

/// What a new file is for, which decides what may be given up for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// New spans, which must leave the outbox its share.
    Segment,
    /// Parcels, for which older ones up to this kind may go. They must leave open runs their share.
    Outbox(FileKind),
    /// Something small, or that frees more than it takes.
    Upkeep,
    /// A process's empty file, without which a full journal could never be emptied.
    Presence,
}

struct Locked<'a>(MutexGuard<'a, File>);

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Options for a file that only its owner can read.
pub(super) fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

pub(super) fn create_private_dirs(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

fn open_lock(directory: &Path) -> io::Result<File> {
    create_private_dirs(directory)?;
    private_file().open(directory.join("lock"))
}

/// Deletes what has long expired in the folders beside `own`, whose services may never run again.
pub(super) fn expire_beside(own: &Path) {
    /// A service that runs deletes its own files sooner, so its lock is not needed.
    const GRACE_MILLIS: u64 = 60_000;
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let cutoff = name::now().saturating_sub(GRACE_MILLIS);
    let folders = own.parent().into_iter().flat_map(entries);
    for folder in folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        for file in entries(&folder.path()) {
            let name = file.file_name().to_str().and_then(Name::parse);
            if name.is_some_and(|name| name.has_expired_by(cutoff)) {
                // Another user's folder is for that user's processes to sweep.
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

impl Directory {
    pub(super) fn open(path: PathBuf, limit: u64) -> io::Result<Self> {
        // The application may change its working directory later.
        let path = std::path::absolute(path)?;
        Ok(Self {
            lock: Mutex::new(open_lock(&path)?),
            path,
            limit,
            writer: RandomState::new().hash_one((SystemTime::now(), std::process::id())),
            next_number: AtomicU64::new(0),
            known: Mutex::default(),
        })
    }

    /// Makes the directory again, after it was deleted.
    pub(super) fn reopen(&self) -> io::Result<()> {
        let lock = open_lock(&self.path)?;
        *self.lock.lock() = lock;
        Ok(())
    }

    pub(super) fn path_of(&self, name: &Name) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// Held for every listing and every change of a name, so that no listing misses a file.
    fn lock(&self) -> io::Result<Locked<'_>> {
        let (file, began) = (self.lock.lock(), Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Locked(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                    return Err(io::Error::new(
                        ErrorKind::TimedOut,
                        "another process keeps it locked",
                    ));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(500)),
            }
        }
    }

    /// The directory's files in order, once those that have expired are deleted.
    pub(super) fn list(&self) -> io::Result<Vec<Name>> {
        self.list_locked(&self.lock()?)
    }

    fn list_locked(&self, _: &Locked<'_>) -> io::Result<Vec<Name>> {
        let now = name::now();
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let Some(name) = entry?.file_name().to_str().and_then(Name::parse) else {
                continue;
            };
            if !name.has_expired_by(now) || fs::remove_file(self.path_of(&name)).is_err() {
                names.push(name);
            }
        }
        names.sort_unstable();
        let mut known = self.known.lock();
        known.bytes = footprint(&names, |_| true);
        known.outbox = names
            .iter()
            .filter(|name| name.kind.is_outbox())
            .copied()
            .collect();
        Ok(names)
    }

    /// A name for this process's next file.
    pub(super) fn new_name(&self, kind: FileKind, count: u64, bytes: usize) -> Name {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        Name {
            kind,
            time: name::now(),
            writer: self.writer,
            number,
            count,
            bytes: bytes as u64,
        }
    }

    /// Makes room for a file and lets `fill` write it. It appears under its name only once that is done.
    pub(super) fn create(
        &self,
        name: Name,
        need: Need,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<File> {
        let partial = Name {
            kind: FileKind::Partial,
            writer: self.writer,
            ..name
        };
        let locked = self.lock()?;
        if need != Need::Presence {
            self.make_room(&locked, name.footprint(), need)?;
        }
        let mut file = private_file().open(self.path_of(&partial))?;
        drop(locked);
        fill(&mut file)
            .and_then(|()| self.rename(&partial, &name))
            .inspect_err(|error| {
                let _ = fs::remove_file(self.path_of(&partial));
                self.give_way_to(error);
            })?;
        Ok(file)
    }

    pub(super) fn write(&self, name: Name, need: Need, bytes: &[u8]) -> io::Result<()> {
        self.create(name, need, |file| file.write_all(bytes))
            .map(drop)
    }

    pub(super) fn rename(&self, from: &Name, to: &Name) -> io::Result<()> {
        let _locked = self.lock()?;
        fs::rename(self.path_of(from), self.path_of(to))?;
        self.known
            .lock()
            .outbox
            .extend(Some(to).filter(|name| name.kind.is_outbox()));
        Ok(())
    }

    pub(super) fn remove(&self, name: &Name) -> io::Result<()> {
        // A delivered file must go even if the lock cannot be had.
        let _locked = self.lock();
        self.known.lock().outbox.remove(name);
        fs::remove_file(self.path_of(name))
    }

    /// Opens and locks a file, unless another process has it or has finished with it.
    pub(super) fn claim(&self, name: &Name) -> Option<File> {
        let path = self.path_of(name);
        let file = File::options().read(true).write(true).open(&path).ok()?;
        (file.try_lock().is_ok() && path.exists()).then_some(file)
    }

    fn make_room(&self, locked: &Locked<'_>, bytes: u64, need: Need) -> io::Result<()> {
        let names = self.list_locked(locked)?;
        let over = |share: u64, counts: fn(FileKind) -> bool| {
            (footprint(&names, counts) + bytes).saturating_sub(share)
        };
        let mut excess = over(self.limit.saturating_sub(OVERHEAD), |_| true);
        let (mut outbox_excess, last_to_go) = match need {
            Need::Outbox(last_to_go) => (
                over(self.limit - self.limit / 8, FileKind::is_outbox),
                last_to_go,
            ),
            _ => (0, FileKind::Held),
        };
        let full = || io::Error::new(ErrorKind::QuotaExceeded, "limits.disk is reached");
        if need == Need::Segment
            && over(self.limit - self.limit / 4, |kind| kind == FileKind::Live) > 0
        {
            return Err(full());
        }
        // Nothing is given up unless that is enough.
        let mut victims = Vec::new();
        for name in names.iter().take_while(|name| name.kind <= last_to_go) {
            let is_wanted = excess > 0 || (outbox_excess > 0 && name.kind.is_outbox());
            // One that is locked is being delivered.
            if is_wanted && (name.kind == FileKind::Held || self.claim(name).is_some()) {
                excess = excess.saturating_sub(name.footprint());
                if name.kind.is_outbox() {
                    outbox_excess = outbox_excess.saturating_sub(name.footprint());
                }
                victims.push(name);
            }
        }
        if excess > 0 || outbox_excess > 0 {
            return Err(full());
        }
        victims.into_iter().try_for_each(|name| self.evict(name))?;
        self.known.lock().bytes += bytes;
        Ok(())
    }

    fn evict(&self, name: &Name) -> io::Result<()> {
        fs::remove_file(self.path_of(name))?;
        let mut known = self.known.lock();
        known.bytes = known.bytes.saturating_sub(name.footprint());
        if known.outbox.remove(name) {
            known.losses.spans_evicted += name.count;
        } else {
            known.losses.runs_not_held += name.count;
        }
        Ok(())
    }

    /// If `error` says that the disk itself is full, gives up the oldest dropped runs.
    pub(super) fn give_way_to(&self, error: &io::Error) {
        if error.kind() == ErrorKind::StorageFull
            && let Ok(names) = self.list()
            && let Some(oldest) = names.first().filter(|name| name.kind == FileKind::Held)
        {
            let _ = self.evict(oldest);
        }
    }
}

fn footprint(names: &[Name], counts: fn(FileKind) -> bool) -> u64 {
    names
        .iter()
        .filter(|name| counts(name.kind))
        .map(Name::footprint)
        .sum()
}
