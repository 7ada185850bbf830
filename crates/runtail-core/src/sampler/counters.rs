//! What has become of the spans and runs so far.

use std::collections::BTreeMap;

use crate::policy::Cause;

/// Totals since the start. Each span seen or made is exported, dropped, lost, or still held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Finished spans that came in.
    pub spans_seen: u64,
    /// Spans that runtail added: stand-ins, verdicts and flags.
    pub spans_made: u64,
    /// Spans that the destination accepted.
    pub spans_exported: u64,
    /// Spans that were sampled out.
    pub spans_dropped: u64,
    /// Spans that should have been exported and never will be.
    pub spans_lost: BTreeMap<Loss, u64>,
    /// Spans that were exported with a value shortened to fit the receiver.
    pub spans_shortened: u64,
    /// Spans whose content the content store could not take.
    pub spans_not_stored: u64,
    /// Spans that came after their run's verdict.
    pub spans_late: u64,
    /// Spans that were delivered to runtail a second time, and ignored.
    pub spans_duplicate: u64,
    /// Runs that are over.
    pub runs_seen: u64,
    /// Runs that were kept, by their first reason.
    pub runs_kept: BTreeMap<Cause, u64>,
    /// Runs that were sampled out.
    pub runs_dropped: u64,
    /// Dropped runs that were brought back.
    pub runs_revived: u64,
    /// Dropped runs that the journal could not hold for `limits.hold`.
    pub runs_not_held: u64,
    /// Runs with spans that had left as an ordinary trace before any agent showed up.
    pub runs_split: u64,
    /// Runs whose content was given up for lack of memory.
    pub runs_without_content: u64,
    /// Damaged stretches found in the journal, each of which cost at least one entry.
    pub journal_damage: u64,
    /// Export requests that have to be tried again.
    pub export_failures: u64,
}

impl Counters {
    /// Counts spans as lost.
    pub fn lose(&mut self, cause: Loss, spans: u64) {
        if spans > 0 {
            *self.spans_lost.entry(cause).or_default() += spans;
        }
    }

    /// Lost spans of every cause.
    pub fn total_lost(&self) -> u64 {
        self.spans_lost.values().sum()
    }
}

/// Why spans were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// They came faster than they could leave, and `limits.memory` was reached.
    Memory,
    /// `limits.disk` was reached while they waited.
    Disk,
    /// They could not be read back from the journal.
    Damaged,
    /// The destination refused them for good.
    Rejected,
    /// They were undelivered at shutdown, with no journal to wait in.
    Shutdown,
}

impl Loss {
    /// Every cause.
    pub const ALL: &[Self] = &[
        Self::Memory,
        Self::Disk,
        Self::Damaged,
        Self::Rejected,
        Self::Shutdown,
    ];

    /// The name used in metrics and logs.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk => "disk",
            Self::Damaged => "damaged",
            Self::Rejected => "rejected",
            Self::Shutdown => "shutdown",
        }
    }
}
