//! The thread that moves the sampler's clock, reports finished runs, and logs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use parking_lot::MutexGuard;
use runtail_core::content::Redactor;
use runtail_core::cost::Prices;
use runtail_core::sampler::Finished;
use runtail_core::settings::ContentLevel;

use super::Engine;

const TICK: Duration = Duration::from_millis(100);

impl Engine {
    pub(super) fn keep_time(&self) {
        // Each takes tens of milliseconds, which the first recording call should not have to pay.
        Prices::warm();
        if [self.settings.content.messages, self.settings.content.tools]
            .contains(&ContentLevel::Redacted)
        {
            Redactor::warm();
        }
        while !self.is_stopped() {
            let mut sampler = self.sampler.lock();
            while sampler.handle_time(self.now()) {
                MutexGuard::bump(&mut sampler);
            }
            drop(sampler);
            self.report_finished_runs();
            self.count_health();
            self.rounds.fetch_add(1, Ordering::Release);
            self.log_news();
            thread::park_timeout(TICK);
        }
    }

    pub(super) fn report_finished_runs(&self) {
        // An observer that flushes would otherwise wait for itself.
        let _reporting = self.reporting.try_lock_for(Duration::from_secs(1));
        let runs: Vec<Finished> = {
            let mut sampler = self.sampler.lock();
            std::iter::from_fn(|| sampler.poll_finished()).collect()
        };
        runs.iter().for_each(|run| self.report(run));
    }

    pub(super) fn report(&self, run: &Finished) {
        if let Some(metrics) = &self.metrics {
            metrics.count_run(run);
        }
        for observe in &self.observers {
            // The panic hook has already said what happened.
            let _ = catch_unwind(AssertUnwindSafe(|| observe(run)));
        }
    }
}
