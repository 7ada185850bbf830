//! Deleting the values that no run has used for the retention period.

use std::fs::{self, DirEntry, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use super::files::{Files, TEMPORARY};
use super::format::Name;
use crate::log;

/// How long a process that is ending waits for its first sweep.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn is_expired(file: &Metadata, retention: Duration) -> bool {
    let age = file.modified().ok().and_then(|used| used.elapsed().ok());
    age.is_some_and(|age| age > retention)
}

/// Deletes all that it can, for as long as `go_on` says, and reports the last thing that it could not.
pub(super) fn sweep(
    files: &Files,
    retention: Duration,
    go_on: impl Fn() -> bool,
) -> io::Result<()> {
    // Processes too short-lived to finish must not all cover the same part.
    let first = RandomState::new().hash_one(0) as u8;
    let folders = (0..=u8::MAX).map(|offset| files.folder(first.wrapping_add(offset)));
    let mut outcome = Ok(());
    let mut note = |result: io::Result<()>| match result {
        // Another process may be sweeping too.
        Err(error) if error.kind() != io::ErrorKind::NotFound => outcome = Err(error),
        _ => {}
    };
    for folder in folders.take_while(|_| go_on()) {
        match fs::read_dir(folder) {
            Ok(entries) => {
                entries.for_each(|entry| note(entry.and_then(|it| expire(&it, retention))))
            }
            Err(error) => note(Err(error)),
        }
    }
    outcome
}

fn expire(entry: &DirEntry, retention: Duration) -> io::Result<()> {
    let (name, path, metadata) = (entry.file_name(), entry.path(), entry.metadata()?);
    let name = name.to_string_lossy();
    if !metadata.is_file() || !is_expired(&metadata, retention) {
        return Ok(());
    }
    if name.starts_with(TEMPORARY) {
        return fs::remove_file(path);
    }
    if Name::parse(&name).is_none() {
        return Ok(());
    }
    // A writer may be reusing it right now. Once it is moved, the writer either has touched it, or
    // finds it gone and writes it again.
    let aside = path.with_file_name(format!(
        "{TEMPORARY}{:x}",
        RandomState::new().hash_one(&name)
    ));
    fs::rename(&path, &aside)?;
    match is_expired(&fs::metadata(&aside)?, retention) {
        true => fs::remove_file(aside),
        false => fs::rename(aside, path),
    }
}

/// A thread that sweeps at once and then at intervals, until this is dropped.
pub(super) struct Sweeper {
    _running: Sender<()>,
    /// Disconnects when the first sweep is over.
    first_sweep: Receiver<()>,
}

impl Sweeper {
    pub(super) fn start(files: Files, retention: Duration) -> io::Result<Self> {
        let interval = (retention / 10).clamp(Duration::from_millis(100), Duration::from_hours(1));
        let (running, stopped) = mpsc::channel();
        let (sweeping, first_sweep) = mpsc::channel();
        thread::Builder::new()
            .name("runtail-store".into())
            .spawn(move || {
                let (mut first, mut was_failing) = (Some(sweeping), false);
                loop {
                    let outcome = sweep(&files, retention, || {
                        stopped.try_recv() == Err(TryRecvError::Empty)
                    });
                    if let Some(error) = outcome.as_ref().err().filter(|_| !was_failing) {
                        let root = files.root().display();
                        log::warn(format_args!(
                            "cannot delete expired content in {root}: {error}"
                        ));
                    }
                    was_failing = outcome.is_err();
                    drop(first.take());
                    if stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                        return;
                    }
                }
            })?;
        Ok(Self {
            _running: running,
            first_sweep,
        })
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let _ = self.first_sweep.recv_timeout(PATIENCE);
    }
}
