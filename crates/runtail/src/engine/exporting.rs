//! The thread that turns waiting parcels into requests, and tries again until they are taken.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use runtail_core::otlp::Batch;
use runtail_core::parcel::{Parcel, Unpacker};
use runtail_core::sampler::Loss;

use super::Engine;
use super::supply::{Debt, Supply};
use crate::export::{Courier, Delivery, Setback};
use crate::log;
use crate::store::StoreWriter;

/// How long a parcel may wait for others to share its request.
const GATHER: Duration = Duration::from_millis(250);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// The longest backoff while someone waits for a flush.
const HURRIED_BACKOFF: Duration = Duration::from_millis(500);

/// What the exporter and those who wait for it share.
#[derive(Default)]
pub(super) struct Status {
    /// Why the latest request failed, unless one has succeeded since.
    pub(super) problem: Option<String>,
    /// What the destination last said about spans that it refused.
    pub(super) rejection: Option<String>,
    /// How many callers are waiting for a flush.
    pub(super) waiters: usize,
    /// Flushes of the destination that were asked for, and done.
    pub(super) flushes_asked: u64,
    pub(super) flushes_done: u64,
    pub(super) flush_problem: Option<String>,
    /// How many lost spans earlier flushes have reported.
    pub(super) lost_reported: u64,
    pub(super) ended: bool,
}

struct Exporter<'a> {
    engine: &'a Engine,
    courier: Courier,
    store: Option<StoreWriter>,
    /// The parcel that the last request ended within.
    current: Option<(Arc<Parcel>, Unpacker, Debt)>,
    supply: Supply,
    warned_of_rejection: bool,
}

pub(super) fn run(engine: &Engine, courier: Courier, store: Option<StoreWriter>) {
    let mut exporter = Exporter {
        engine,
        courier,
        store,
        current: None,
        supply: Supply::default(),
        warned_of_rejection: false,
    };
    while !engine.is_stopped() {
        exporter.flush_destination_if_asked();
        let batch = exporter.pack();
        let is_full = batch.request_len() >= exporter.batch_limit();
        if !exporter.deliver(batch) {
            break;
        }
        let more_may_wait = exporter.supply.settle(engine);
        exporter.announce(|_| {});
        if !is_full && !more_may_wait {
            thread::park_timeout(GATHER);
        }
    }
    // Its outbox files are free for others before the destination's shutdown, which can be slow.
    (exporter.current, exporter.supply) = (None, Supply::default());
    drop(exporter.store.take());
    let problem = exporter.courier.shutdown().err();
    exporter.announce(|status| (status.ended, status.flush_problem) = (true, problem));
}

impl Exporter<'_> {
    fn announce(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.engine.delivery.lock());
        self.engine.delivery_changed.notify_all();
    }

    fn batch_limit(&self) -> usize {
        self.courier
            .batch_limit()
            .min(self.engine.settings.limits.memory as usize / 8)
    }

    fn flush_destination_if_asked(&mut self) {
        let asked = Some(self.engine.delivery.lock())
            .filter(|status| status.flushes_asked > status.flushes_done)
            .map(|status| status.flushes_asked);
        if let Some(asked) = asked {
            let problem = self.courier.flush().err();
            self.announce(|status| (status.flushes_done, status.flush_problem) = (asked, problem));
        }
    }

    fn pack(&mut self) -> Batch {
        let (mapping, limit) = (&self.engine.intake.reader.mapping, self.batch_limit());
        let allows_content = self.engine.sampler.lock().allows_content();
        let mut batch = Batch::default();
        while batch.request_len() < limit {
            let Some((parcel, mut unpacker, debt)) = self
                .current
                .take()
                .or_else(|| self.next_parcel(allows_content))
            else {
                break;
            };
            if unpacker.fill(&parcel, mapping, &mut self.store, &mut batch, limit) {
                self.supply.note_packed(debt);
            } else {
                self.current = Some((parcel, unpacker, debt));
            }
        }
        self.account_for_store();
        batch
    }

    fn account_for_store(&mut self) {
        let Some((spans, error)) = self.store.as_mut().and_then(StoreWriter::take_failures) else {
            return;
        };
        let mut sampler = self.engine.sampler.lock();
        let is_first = sampler.counters.spans_not_stored == 0;
        sampler.counters.spans_not_stored += spans;
        drop(sampler);
        if is_first {
            log::warn(format_args!(
                "cannot write to the content store, so content.store.fallback applies until that works again: {error}"
            ));
        }
    }

    fn next_parcel(&mut self, allows_content: bool) -> Option<(Arc<Parcel>, Unpacker, Debt)> {
        let (mut parcel, debt) = self.supply.next(self.engine)?;
        // Content may have been switched off since the journal took it.
        if !allows_content {
            parcel.withhold_content(&self.engine.intake.reader.mapping);
        }
        let unpacker = Unpacker::new(&parcel);
        Some((parcel, unpacker, debt))
    }

    /// Sends a batch until it is taken or the engine stops. Says whether it was taken.
    fn deliver(&mut self, mut batch: Batch) -> bool {
        let mut backoff = FIRST_BACKOFF;
        while !batch.is_empty() {
            let delivery = self.courier.deliver(batch);
            let Some(Setback {
                undelivered,
                retry_after,
                ..
            }) = self.account_for(delivery)
            else {
                break;
            };
            self.pause(backoff, retry_after.unwrap_or_default());
            if self.engine.is_stopped() {
                return false;
            }
            (batch, backoff) = (
                undelivered,
                (2 * backoff.max(retry_after.unwrap_or_default().min(LONGEST_BACKOFF)))
                    .min(LONGEST_BACKOFF),
            );
        }
        true
    }

    fn account_for(&mut self, delivery: Delivery) -> Option<Setback> {
        let Delivery {
            delivered,
            shortened,
            rejected,
            rejection,
            setback,
        } = delivery;
        {
            let counters = &mut self.engine.sampler.lock().counters;
            counters.spans_exported += delivered as u64;
            counters.spans_shortened += shortened as u64;
            counters.export_failures += u64::from(setback.is_some());
            counters.lose(Loss::Rejected, rejected as u64);
        }
        let destination = &self.engine.destination;
        if (rejected > 0 || rejection.is_some())
            && !std::mem::replace(&mut self.warned_of_rejection, true)
        {
            log::warn(format_args!(
                "{destination} rejected {rejected} spans: {}",
                rejection.as_deref().unwrap_or("no reason given")
            ));
        }
        let problem = setback.as_ref().map(|setback| setback.cause.clone());
        let mut was_failing = false;
        self.announce(|status| {
            was_failing = std::mem::replace(&mut status.problem, problem).is_some();
            status.rejection = rejection
                .filter(|_| rejected > 0)
                .or(status.rejection.take());
        });
        if let Some(setback) = setback.as_ref().filter(|_| !was_failing) {
            log::warn(format_args!(
                "cannot export to {destination}, and will keep trying: {}",
                setback.cause
            ));
        }
        setback
    }

    /// Waits for about `backoff`, or less if someone is flushing, but never less than the server asked.
    fn pause(&self, backoff: Duration, throttle: Duration) {
        let jitter = 0.75 + (RandomState::new().hash_one(0) % 512) as f64 / 1024.0;
        let began = Instant::now();
        while !self.engine.is_stopped() {
            let hurried = self.engine.delivery.lock().waiters > 0;
            let wait = if hurried {
                backoff.min(HURRIED_BACKOFF)
            } else {
                backoff
            }
            .mul_f64(jitter)
            .max(throttle);
            match wait.checked_sub(began.elapsed()) {
                Some(left) if !left.is_zero() => thread::park_timeout(left),
                _ => break,
            }
        }
    }
}
