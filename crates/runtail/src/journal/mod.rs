//! The journal's files. The *hold* log takes every run's spans as they end, and the *outbox* takes kept
//! runs that cannot go out at once. What their entries mean is in `runtail_core::journal`.

mod directory;
mod footer;
mod hold;
mod ledger;
mod lot;
mod name;
mod notes;
mod outbox;
mod recovery;
mod search;
mod service;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use opentelemetry::TraceId;
use parking_lot::Mutex;
use runtail_core::parcel::{Label, Parcel};
use runtail_core::sampler::{Counters, Loss};

use self::directory::{Directory, Losses, Need};
use self::hold::Hold;
use self::name::{FileKind, Name};
pub(crate) use self::outbox::{Claim, Shelf};
pub(crate) use self::recovery::{Heir, Recovery};
pub(crate) use self::search::Found;
pub(crate) use self::service::{Identity, Service, default_root, identity};

/// One process's way into a service's journal. Its methods wait for the disk.
pub(crate) struct Journal {
    directory: Arc<Directory>,
    pub(crate) hold: Mutex<Hold>,
    service: Service,
    /// While this is locked, other processes know that this one lives.
    writer: Mutex<Option<(Name, File)>>,
}

/// Says whose the directory is, and that this process is at work in it.
fn enter(directory: &Directory, service: &Service) -> io::Result<(Name, File)> {
    service.write(directory)?;
    let name = directory.new_name(FileKind::Writer, 0, 0);
    let lock = directory.create(name, Need::Presence, |file| file.lock())?;
    Ok((name, lock))
}

impl Journal {
    pub(crate) fn open(root: &Path, service: &Service) -> io::Result<Self> {
        let directory = Arc::new(Directory::open(service.path(root), service.disk_bytes)?);
        let writer = enter(&directory, service)?;
        Ok(Self {
            hold: Mutex::new(Hold::new(Arc::clone(&directory), service.hold_ms)),
            directory,
            service: service.clone(),
            writer: Mutex::new(Some(writer)),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.directory.path
    }

    /// Deletes what has expired, and lists the rest.
    pub(crate) fn sweep(&self) -> Vec<Name> {
        self.directory.list().unwrap_or_default()
    }

    /// Deletes what has expired in other services' folders.
    pub(crate) fn sweep_neighbours(&self) {
        directory::expire_beside(self.path());
    }

    /// Makes the folder again if it was deleted, and counts what waited in it as lost. Says whether it did.
    pub(crate) fn restore(&self) -> io::Result<bool> {
        let mut writer = self.writer.lock();
        let Some(writer) = writer.as_mut() else {
            return Ok(false);
        };
        if self.directory.path_of(&writer.0).try_exists()? {
            return Ok(false);
        }
        let mut hold = self.hold.lock();
        if hold.is_closed {
            return Ok(false);
        }
        hold.finish_segment();
        hold.is_inheriting = false;
        let waited = std::mem::take(&mut self.directory.known.lock().outbox);
        let gone = waited
            .iter()
            .filter(|name| !self.directory.path_of(name).exists());
        let spans_gone: u64 = gone.map(|name| name.count).sum();
        self.directory.known.lock().losses.spans_damaged += spans_gone;
        self.directory.reopen()?;
        *writer = enter(&self.directory, &self.service)?;
        Ok(true)
    }

    /// The bytes that count against `limits.disk`, as last listed.
    pub(crate) fn footprint(&self) -> u64 {
        self.directory.known.lock().bytes
    }

    /// Adds what was lost since the last call to `counters`.
    pub(crate) fn count_losses(&self, counters: &mut Counters) {
        let Losses {
            spans_evicted,
            spans_damaged,
            runs_not_held,
            damage,
        } = std::mem::take(&mut self.directory.known.lock().losses);
        counters.lose(Loss::Disk, spans_evicted);
        counters.lose(Loss::Damaged, spans_damaged);
        counters.runs_not_held += runs_not_held;
        counters.journal_damage += damage;
    }

    /// The whole of a parcel whose first spans are only in the hold log.
    pub(crate) fn read_back(&self, parcel: &Parcel) -> Option<Parcel> {
        let lot = parcel.lot.filter(|_| parcel.spilled_entries > 0)?;
        let stored = self.hold.lock().read(lot);
        let mut records = stored.first_records(parcel.spilled_entries);
        parcel.write_records(&mut records);
        Some(self.parcel_of(parcel.trace_id, parcel.label.clone(), records))
    }

    /// A parcel of what was read back, with what is missing counted.
    fn parcel_of(&self, trace_id: TraceId, label: Label, records: Vec<u8>) -> Parcel {
        let expected = label.spans;
        let parcel = Parcel::from_records(trace_id, label, records);
        self.directory.known.lock().losses.spans_damaged +=
            expected.saturating_sub(parcel.label.spans);
        parcel
    }

    /// Leaves the directory. Lots that are not settled are then another process's to recover.
    pub(crate) fn close(&self) {
        let is_clean = self.hold.lock().close();
        if let Some((name, _lock)) = self.writer.lock().take().filter(|_| is_clean) {
            // If it stays, the next process finds nothing to recover and deletes it.
            let _ = self.directory.remove(&name);
        }
    }
}
