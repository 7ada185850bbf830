//! What the engine does for metrics and alarms.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;
use runtail_core::sampler::Alarm;

use super::Engine;

/// Well under the 5 s that a meter provider's shutdown waits.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

impl Engine {
    /// Waits until the runs that are over have been reported. The caller does not report them itself,
    /// since it holds a lock of the metrics SDK that an observer may need.
    pub(crate) fn wait_for_reports(&self) {
        // The round in progress may have begun before the last run ended.
        let wanted = self.rounds.load(Ordering::Acquire) + 2;
        let began = Instant::now();
        while self.rounds.load(Ordering::Acquire) < wanted
            && !self.is_stopped()
            && began.elapsed() < LONGEST_WAIT
        {
            self.timekeeper.wake();
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn count_health(&self) {
        if let Some(metrics) = &self.metrics {
            metrics.count_health(|| self.stats());
        }
    }

    /// The first alarm of the run that `context` is in.
    pub(crate) fn alarm(&self, context: &Context) -> Option<Alarm> {
        self.alarms.as_ref()?;
        let span = context.span();
        let ids = span.span_context();
        self.sampler
            .lock()
            .alarm(ids.trace_id(), ids.span_id())
            .cloned()
    }
}
