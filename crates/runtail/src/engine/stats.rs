//! runtail's own health.

use runtail_core::sampler::Counters;

use super::Engine;
use crate::journal::Journal;

/// runtail's own health at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Totals since the start.
    pub total: Counters,
    /// Traces that are not over.
    pub open_traces: u64,
    /// Kept spans that are not delivered yet, in memory and on disk.
    pub spans_waiting: u64,
    /// Bytes that count against `limits.memory`.
    pub memory_bytes: u64,
    /// Bytes that count against `limits.disk`, as last measured.
    pub disk_bytes: u64,
    /// Why the latest export failed, unless one has succeeded since.
    pub export_problem: Option<String>,
}

impl Engine {
    /// The totals, with the journal's losses brought up to date.
    pub(super) fn counters(&self) -> Counters {
        let counters = &mut self.sampler.lock().counters;
        self.journal
            .get()
            .inspect(|journal| journal.count_losses(counters));
        counters.clone()
    }

    pub(crate) fn stats(&self) -> Stats {
        let export_problem = self.delivery.lock().problem.clone();
        let (total, journal) = (self.counters(), self.journal.get());
        let sampler = self.sampler.lock();
        Stats {
            total,
            open_traces: sampler.open_traces() as u64,
            spans_waiting: sampler.outgoing.spans()
                + journal.map_or(0, |journal| journal.waiting().1),
            memory_bytes: sampler.footprint() as u64,
            disk_bytes: journal.map_or(0, Journal::footprint),
            export_problem,
        }
    }
}
