//! Opening and closing the journal, and the thread that feeds its hold log.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use runtail_core::policy::Histories;

use super::Engine;
use crate::journal::{Identity, Journal, Service};
use crate::log;

/// How long a span may wait for the disk. It leaves most of the promised 200 ms to the scheduler.
const ROUND: Duration = Duration::from_millis(40);
const RETRY: Duration = Duration::from_millis(500);

impl Engine {
    /// Opens the journal of this process's service, the first time that it is called.
    pub(crate) fn open_journal(self: &Arc<Self>, identity: Identity) {
        self.journal_opened.call_once(|| {
            let journal = &self.settings.journal;
            let service = Service::new(identity, self.destination.clone(), &self.settings);
            match &journal.dir {
                _ if !journal.enabled => self.warn_of_journal("it is switched off"),
                None => self.warn_of_journal("there is no state directory; set RUNTAIL_DIR"),
                Some(root) => {
                    if let Err(error) = self.attach_journal(root, &service) {
                        self.warn_of_journal(format_args!("{}: {error}", root.display()));
                        let engine = Arc::clone(self);
                        // The application may change its working directory meanwhile.
                        let root = std::path::absolute(root).unwrap_or_else(|_| root.clone());
                        // Without the thread, the warning stays true.
                        let _ = self.opener.start("runtail-opener", move || {
                            engine.keep_opening(&root, &service)
                        });
                    }
                }
            }
        });
    }

    /// A volume may be mounted, or given room, after the process has started.
    fn keep_opening(self: &Arc<Self>, root: &Path, service: &Service) {
        while self.journal.get().is_none() {
            thread::park_timeout(RETRY);
            if self.closed.load(Ordering::Acquire) || self.is_stopped() {
                return;
            }
            let _ = self.attach_journal(root, service);
        }
    }

    pub(crate) fn attach_journal(
        self: &Arc<Self>,
        root: &Path,
        service: &Service,
    ) -> std::io::Result<()> {
        let journal = Journal::open(root, service)?;
        if self.settings.journal.history {
            let mut stored = Histories::default();
            journal.load_histories(&mut stored);
            self.sampler.lock().policy.histories.merge(stored);
            let runs_seen = self.sampler.lock().policy.histories.runs_seen();
            self.upkeep.lock().runs_saved = runs_seen;
        }
        self.recovering.store(true, Ordering::Release);
        self.journal.get_or_init(|| journal);
        let (for_writing, for_upkeep) = (Arc::clone(self), Arc::clone(self));
        self.writer
            .start("runtail-journal", move || for_writing.keep_writing())?;
        self.sampler.lock().handle_journal_opened();
        self.keeper
            .start("runtail-upkeep", move || for_upkeep.keep_up())
    }

    pub(crate) fn need_no_journal(&self) {
        self.journal_warning.call_once(|| {});
    }

    pub(super) fn warn_of_journal(&self, cause: impl Display) {
        self.journal_warning.call_once(|| {
            if self.acknowledges {
                return log::warn(format_args!(
                    "senders are told to retry while the journal cannot be written: {cause}"
                ));
            }
            log::warn(format_args!(
                "working from memory, so a crash or a long outage loses runs and a dropped run cannot be flagged; \
                 the journal cannot be written: {cause}"
            ));
        });
    }

    fn keep_writing(&self) {
        while !self.is_stopped() {
            if self.write_journal() {
                thread::park_timeout(ROUND);
            } else {
                // Not parked, since recording threads would keep waking it.
                thread::sleep(RETRY);
            }
        }
    }

    /// Writes all that the sampler has for the journal. Says whether that is now on disk.
    pub(crate) fn write_journal(&self) -> bool {
        let Some(journal) = self.journal.get() else {
            return false;
        };
        let mut hold = journal.hold.lock();
        if hold.is_closed {
            return false;
        }
        loop {
            let more = self.sampler.lock().poll_journal(&mut hold.pending);
            let written = hold.write_pending();
            // Segments that cannot be let go of now are tried again in the next round.
            let _ = hold.tidy();
            if let Err(error) = written {
                drop(hold);
                self.sampler.lock().handle_journal_stalled();
                self.warn_of_journal(format_args!("{}: {error}", journal.path().display()));
                return false;
            }
            self.sampler.lock().handle_journal_written();
            if !more {
                return true;
            }
            parking_lot::MutexGuard::bump(&mut hold);
        }
    }

    /// Leaves on disk all that is undelivered. Says whether the hold log has what the outbox could not take.
    pub(super) fn close_journal(&self) -> bool {
        let Some(journal) = self.journal.get() else {
            return false;
        };
        let mut upkeep = self.upkeep.lock();
        {
            let mut sampler = self.sampler.lock();
            let (in_flight, now) = (sampler.outgoing.taken(), sampler.now());
            sampler.outgoing.give_back(in_flight, now);
        }
        self.shelve_waiting(journal);
        let is_written = self.write_journal();
        upkeep.finish(self, journal);
        journal.close();
        is_written
    }
}
