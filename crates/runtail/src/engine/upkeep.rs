//! The thread that looks after the journal: it recovers dead processes' runs, moves waiting parcels to
//! the outbox, serves flags, and saves what was learnt.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use runtail_core::parcel::{Class, Parcel};

use super::Engine;
use crate::journal::{Journal, Recovery, Shelf};
use crate::log;

const TICK: Duration = Duration::from_millis(250);
const SWEEP: Duration = Duration::from_secs(1);
const SWEEP_NEIGHBOURS: Duration = Duration::from_mins(10);
const SAVE: Duration = Duration::from_secs(10);
/// How long a parcel waits in memory for the destination before it goes to the outbox.
const PATIENCE: Duration = Duration::from_secs(5);
/// It waits that long again for every so many files there, so that a long outage makes fewer of them.
const FILES_PER_PATIENCE: usize = 100;

#[derive(Default)]
pub(super) struct Upkeep {
    recovery: Option<Recovery>,
    swept: Option<Instant>,
    swept_neighbours: Option<Instant>,
    saved: Option<Instant>,
    shelving_failed: Option<Instant>,
    /// How many runs the histories had seen when they were last saved.
    pub(super) runs_saved: u64,
}

fn is_due(last: Option<Instant>, period: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= period)
}

impl Upkeep {
    /// Says whether there is more to do at once.
    fn step(&mut self, engine: &Engine, journal: &Journal) -> bool {
        if is_due(self.shelving_failed, SWEEP) && engine.should_shelve(journal) {
            self.shelving_failed = (!engine.shelve_waiting(journal)).then(Instant::now);
        }
        if is_due(self.swept, SWEEP) {
            self.swept = Some(Instant::now());
            self.restore(engine, journal);
            let files = journal.sweep();
            for (trace_id, flag) in journal.take_flags(&files) {
                engine.queue_flag(trace_id, flag, None);
            }
            self.recovery = self
                .recovery
                .take()
                .or_else(|| journal.begin_recovery(&files));
        }
        if is_due(self.swept_neighbours, SWEEP_NEIGHBOURS) {
            self.swept_neighbours = Some(Instant::now());
            journal.sweep_neighbours();
        }
        let is_busy = self.recover(engine, journal);
        // Until it is recovered, a crashed run looks open.
        if !is_busy {
            engine.serve_flags();
        }
        let is_recovering = is_busy || self.recovery.is_some();
        engine.recovering.store(is_recovering, Ordering::Release);
        if !is_recovering {
            engine.sampler.lock().set_resuming(false);
        }
        if is_due(self.saved, SAVE) {
            self.save_histories(engine, journal);
        }
        is_busy
    }

    fn restore(&mut self, engine: &Engine, journal: &Journal) {
        let path = journal.path().display();
        match journal.restore() {
            Ok(false) => {}
            Ok(true) => {
                (self.recovery, self.runs_saved) = (None, 0);
                log::warn(format_args!(
                    "the journal in {path} was deleted with all that it held, and has been made again"
                ));
            }
            Err(error) => engine.warn_of_journal(format_args!("{path}: {error}")),
        }
    }

    fn recover(&mut self, engine: &Engine, journal: &Journal) -> bool {
        let Some(recovery) = &mut self.recovery else {
            return false;
        };
        let heir = engine.acknowledges.then_some(engine);
        let outcome = recovery.step(journal, heir, |lot| {
            let (records, sketches) = (lot.records(), lot.sketches());
            engine.sampler.lock().handle_crashed(
                &engine.intake.reader,
                lot.trace_id,
                records,
                &sketches,
            )
        });
        engine.exporter.wake();
        match outcome {
            Ok(true) => (self.recovery, self.swept) = (None, None),
            Ok(false) => {}
            Err(_) => {
                // If no delivery can make room, the parcels go by way of memory, a shelf at a time.
                let mut sampler = engine.sampler.lock();
                if journal.waiting().0 == 0 && sampler.outgoing.queued_bytes() == 0 {
                    recovery
                        .take_parcels()
                        .into_iter()
                        .for_each(|parcel| sampler.handle_parcel(parcel));
                }
                return false;
            }
        }
        true
    }

    fn save_histories(&mut self, engine: &Engine, journal: &Journal) {
        let sampler = engine.sampler.lock();
        let runs_seen = sampler.policy.histories.runs_seen();
        if engine.settings.journal.history && runs_seen != self.runs_saved {
            let histories = sampler.policy.histories.clone();
            drop(sampler);
            self.saved = Some(Instant::now());
            if journal.save_histories(histories).is_ok() {
                self.runs_saved = runs_seen;
            }
        }
    }

    pub(super) fn finish(&mut self, engine: &Engine, journal: &Journal) {
        self.recovery = None;
        self.save_histories(engine, journal);
    }
}

impl Engine {
    pub(super) fn keep_up(&self) {
        let Some(journal) = self.journal.get() else {
            return;
        };
        loop {
            let mut upkeep = self.upkeep.lock();
            if self.is_stopped() {
                return;
            }
            let is_busy = upkeep.step(self, journal);
            drop(upkeep);
            if !is_busy {
                thread::park_timeout(TICK);
            }
        }
    }

    /// With this many bytes of parcels in memory, the destination is not keeping up.
    pub(super) fn bytes_to_shelve(&self) -> usize {
        self.settings.limits.memory as usize / 8
    }

    fn should_shelve(&self, journal: &Journal) -> bool {
        let patience = if self.delivers {
            PATIENCE * (1 + journal.waiting().0 / FILES_PER_PATIENCE) as u32
        } else {
            Duration::ZERO
        };
        let sampler = self.sampler.lock();
        let has_waited =
            |since| Duration::from_nanos(sampler.now().saturating_sub(since)) >= patience;
        sampler.outgoing.queued_bytes() >= self.bytes_to_shelve()
            || sampler.outgoing.waiting_since().is_some_and(has_waited)
    }

    /// Says whether the outbox took the shelf.
    pub(super) fn shelve(&self, journal: &Journal, shelf: &Shelf, may_evict: bool) -> bool {
        match may_evict && !self.acknowledges {
            true => journal.shelve(shelf).is_ok(),
            false => journal.shelve_without_loss(shelf).is_ok(),
        }
    }

    /// Moves the parcels that are queued now to the outbox. Says whether it took them all.
    pub(super) fn shelve_waiting(&self, journal: &Journal) -> bool {
        let mut budget = self.sampler.lock().outgoing.queued_bytes();
        // While the destination takes parcels and memory has room, no older one need go for these.
        let may_evict = self.is_stopped()
            || budget >= self.settings.limits.memory as usize / 2
            || self.delivery.lock().problem.is_some();
        let mut took_all = true;
        for class in [Class::Urgent, Class::Kept, Class::PassThrough] {
            while took_all {
                let (mut shelf, mut parcels) = (Shelf::default(), Vec::<Arc<Parcel>>::new());
                while budget > 0 && !journal.is_full(&shelf) {
                    let Some(parcel) = self.sampler.lock().outgoing.take(class) else {
                        break;
                    };
                    shelf.add(journal.read_back(&parcel).as_ref().unwrap_or(&parcel));
                    budget = budget.saturating_sub(parcel.footprint());
                    parcels.push(parcel);
                }
                if parcels.is_empty() {
                    break;
                }
                took_all = self.shelve(journal, &shelf, may_evict);
                let mut sampler = self.sampler.lock();
                let now = sampler.now();
                if took_all {
                    sampler.handle_settled(&parcels)
                } else {
                    sampler.outgoing.give_back(parcels, now)
                }
            }
        }
        self.exporter.wake();
        took_all
    }
}
