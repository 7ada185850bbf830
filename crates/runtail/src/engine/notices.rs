//! Things worth one log line. They are raised anywhere and logged on runtail's own thread, since a span
//! can end inside the very subscriber that would take the line.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;
use runtail_core::policy::Cause;
use runtail_core::sampler::Loss;

use super::{Engine, Worker};
use crate::log;

#[derive(Clone, Copy)]
pub(crate) enum Notice {
    ContentRemoved,
    Unsampled,
    NoProcessor,
    ShutDown,
}

impl Notice {
    const ALL: [Self; 4] = [
        Self::ContentRemoved,
        Self::Unsampled,
        Self::NoProcessor,
        Self::ShutDown,
    ];

    fn text(self) -> &'static str {
        match self {
            Self::ContentRemoved => {
                "prompts, replies or tool content were removed from another instrumentation's spans; \
                 to keep them, set content.messages and content.tools (or RUNTAIL_CONTENT) to redacted or full"
            }
            Self::Unsampled => {
                "a run is not being recorded: its tracer provider is a no-op or shut down, or a head sampler \
                 turned its trace down; to see every run, wrap the sampler with `runtail.sampler(...)`"
            }
            Self::NoProcessor => {
                "a run is being recorded through a tracer provider that lacks this runtail's processor, so \
                 nothing samples or exports it here; add `.with_span_processor(runtail.processor())`"
            }
            Self::ShutDown => {
                "spans are being lost: they start after runtail has shut down, which it does when the \
                 `Runtail` is dropped; keep that until the end of `main`"
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Notices {
    raised: AtomicU8,
    logged: Mutex<BTreeSet<&'static str>>,
}

impl Notices {
    #[inline]
    pub(crate) fn raise(&self, notice: Notice) {
        self.raise_first(notice);
    }

    /// Says whether it had not been raised before.
    #[inline]
    fn raise_first(&self, notice: Notice) -> bool {
        let bit = 1 << notice as u8;
        self.raised.load(Ordering::Relaxed) & bit == 0
            && self.raised.fetch_or(bit, Ordering::Relaxed) & bit == 0
    }
}

fn loss_text(loss: Loss) -> &'static str {
    match loss {
        Loss::Memory => {
            "spans are being lost: they come faster than they can leave, and limits.memory is reached"
        }
        Loss::Disk => "waiting spans are being lost: limits.disk is reached",
        Loss::Damaged => "spans were lost: they could not be read back from the journal",
        // The exporter and the shutdown log these, with the cause.
        _ => "",
    }
}

impl Engine {
    /// A span has started that the sampler would not take.
    #[cold]
    pub(crate) fn note_refused_span(self: &Arc<Self>) {
        if self.outcome.get().is_some() && self.notices.raise_first(Notice::ShutDown) {
            // The timekeeper has ended.
            let engine = Arc::clone(self);
            let _ = Worker::default().start("runtail", move || engine.log_news());
        }
    }

    /// Logs what has happened for the first time since the last call.
    pub(super) fn log_news(&self) {
        let raised = self.notices.raised.load(Ordering::Relaxed);
        let mut news: Vec<_> = Notice::ALL
            .into_iter()
            .filter(|&notice| raised & 1 << notice as u8 != 0)
            .map(Notice::text)
            .collect();
        {
            let counters = self.counters();
            news.extend(counters.spans_lost.keys().map(|&loss| loss_text(loss)));
            let others = [
                (
                    counters.runs_kept.contains_key(&Cause::Overload),
                    "runs are being exported unjudged: limits.memory is too small for those that are open",
                ),
                (
                    counters.runs_without_content > 0,
                    "runs are going out without their content: limits.memory is reached",
                ),
                (
                    counters.runs_not_held > 0,
                    "some dropped runs cannot be flagged for all of limits.hold: the journal is full or too slow",
                ),
                (
                    counters.journal_damage > 0,
                    "part of the journal is damaged, and was skipped",
                ),
            ];
            news.extend(
                others
                    .into_iter()
                    .filter_map(|(happened, text)| happened.then_some(text)),
            );
        }
        news.retain(|text| !text.is_empty() && self.notices.logged.lock().insert(text));
        news.iter()
            .for_each(|text| log::warn(format_args!("{text}")));
    }
}
