//! Flush and shutdown: waiting for delivery, and owning up to what is left.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use runtail_core::sampler::Loss;

use super::Engine;
use super::exporting::Status;
use crate::metrics::Metrics;
use crate::{Undelivered, log};

/// How long to wait for delivery.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    AtMost(Duration),
    /// Until [`STALLED`] passes with nothing delivered, or [`LONGEST`] in all.
    WhileProgressing,
}

const STALLED: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_millis(20);

struct Deadline {
    patience: Patience,
    began: Instant,
    /// How many spans had been exported when that last changed, and when that was.
    progress: (u64, Instant),
}

impl Deadline {
    fn new(patience: Patience) -> Self {
        Self {
            patience,
            began: Instant::now(),
            progress: (0, Instant::now()),
        }
    }

    fn left(&mut self, exported: u64) -> Duration {
        if exported != self.progress.0 {
            self.progress = (exported, Instant::now());
        }
        match self.patience {
            Patience::AtMost(limit) => limit.saturating_sub(self.began.elapsed()),
            Patience::WhileProgressing => LONGEST
                .saturating_sub(self.began.elapsed())
                .min(STALLED.saturating_sub(self.progress.1.elapsed())),
        }
    }
}

impl Engine {
    pub(crate) fn flush(&self, patience: Patience) -> Result<(), Undelivered> {
        if self
            .with_sampler(|sampler| sampler.handle_flush())
            .is_none()
        {
            return self.outcome.get().cloned().unwrap_or(Ok(()));
        }
        let finished = self.drain(&mut Deadline::new(patience));
        let waiting = if finished {
            0
        } else {
            self.stats().spans_waiting
        };
        self.report_delivery(finished, waiting)
    }

    /// The first call does the work. Later ones give the same answer.
    pub(crate) fn shutdown(&self, patience: Patience) -> Result<(), Undelivered> {
        let work = || {
            self.with_sampler(|sampler| {
                self.closed.store(true, Ordering::Relaxed);
                sampler.handle_time(self.now());
                sampler.handle_shutdown();
            });
            let mut deadline = Deadline::new(patience);
            let drained = self.drain(&mut deadline);
            self.stop();
            let finished = drained && self.wait_until(&mut deadline, |status| status.ended);
            let is_journaled = self.close_journal();
            self.give_up_the_rest(is_journaled);
            self.log_news();
            self.count_health();
            self.metrics.iter().for_each(Metrics::release_provider);
            let waiting = if finished {
                0
            } else {
                self.stats().spans_waiting
            };
            self.report_delivery(finished, waiting)
                .inspect_err(|undelivered| log::warn(format_args!("at shutdown, {undelivered}")))
        };
        let outcome = self.outcome.get_or_init(work).clone();
        // A provider that outlives its runtail ends here, perhaps just before the process does.
        self.log_news();
        outcome
    }

    /// Waits until all that is queued now is settled and the destination has flushed. Says whether it is.
    fn drain(&self, deadline: &mut Deadline) -> bool {
        self.report_finished_runs();
        if let Some(_upkeep) = self.upkeep.try_lock_for(deadline.left(0)) {
            self.serve_flags();
        }
        self.delivery.lock().waiters += 1;
        let done = self.wait_until(deadline, |_| !self.recovering.load(Ordering::Acquire))
            && self.drain_memory(deadline)
            && self.drain_outbox(deadline)
            && self.flush_destination(deadline);
        self.delivery.lock().waiters -= 1;
        // Recovered runs are finished runs too.
        self.report_finished_runs();
        done
    }

    fn drain_memory(&self, deadline: &mut Deadline) -> bool {
        let ticket = self.sampler.lock().outgoing.last_ticket();
        self.wait_until(deadline, |_| {
            self.sampler.lock().outgoing.is_settled_up_to(ticket)
        })
    }

    fn drain_outbox(&self, deadline: &mut Deadline) -> bool {
        self.journal.get().is_none_or(|journal| {
            let backlog = journal.backlog();
            self.wait_until(deadline, |_| journal.is_delivered(&backlog))
        })
    }

    fn flush_destination(&self, deadline: &mut Deadline) -> bool {
        let mut status = self.delivery.lock();
        status.flushes_asked += 1;
        let asked = status.flushes_asked;
        drop(status);
        self.wait_until(deadline, |status| status.flushes_done >= asked)
    }

    fn wait_until(&self, deadline: &mut Deadline, is_done: impl Fn(&Status) -> bool) -> bool {
        let mut status = self.delivery.lock();
        while !is_done(&status) {
            let left = deadline.left(self.sampler.lock().counters.spans_exported);
            if left.is_zero() {
                return false;
            }
            self.exporter.wake();
            self.delivery_changed
                .wait_for(&mut status, left.min(RECHECK));
        }
        true
    }

    /// Counts as lost what is in memory, but for what the hold log has if it `is_journaled`.
    fn give_up_the_rest(&self, is_journaled: bool) {
        let mut sampler = self.sampler.lock();
        while sampler.outgoing.take_next().is_some() {}
        let mut parcels = sampler.outgoing.taken();
        parcels.retain(|parcel| !is_journaled || parcel.lot.is_none());
        let spans = parcels.iter().map(|parcel| parcel.label.spans).sum();
        sampler.handle_settled(&parcels);
        sampler.counters.lose(Loss::Shutdown, spans);
    }

    fn report_delivery(&self, finished: bool, waiting: u64) -> Result<(), Undelivered> {
        let mut status = self.delivery.lock();
        let total_lost = self.counters().total_lost();
        let lost = total_lost - std::mem::replace(&mut status.lost_reported, total_lost);
        let flush_problem = status.flush_problem.take();
        if finished && lost == 0 && flush_problem.is_none() {
            return Ok(());
        }
        let no_answer = (!finished).then(|| format!("{} did not answer in time", self.destination));
        let cause = status
            .problem
            .clone()
            .or(status.rejection.take())
            .or(flush_problem)
            .or(no_answer);
        Err(Undelivered {
            waiting,
            lost,
            cause,
            journal: self.journal.get().map(|journal| journal.path().to_owned()),
        })
    }
}
