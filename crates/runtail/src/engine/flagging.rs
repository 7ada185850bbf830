//! Flags, and the answer that the caller gets later.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use opentelemetry::TraceId;
use parking_lot::{Condvar, Mutex};
use runtail_core::sampler::{Flag, Flagged};
use runtail_core::settings::ContentLevel;

use super::Engine;

/// What a flag found, once that is known. Await it, [`wait`](Self::wait) for it, or drop it: the flag
/// takes effect all the same.
#[derive(Debug)]
pub struct FlagReceipt(Arc<Slot>);

#[derive(Debug, Default)]
struct Slot {
    state: Mutex<(Option<Flagged>, Option<Waker>)>,
    filled: Condvar,
}

/// Fills a receipt. If it is dropped unused, the receipt says that the run is unknown.
pub(crate) struct Answer(Arc<Slot>, Flagged);

impl Answer {
    pub(crate) fn give(mut self, found: Flagged) {
        self.1 = found;
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let (_, waker) = std::mem::replace(&mut *self.0.state.lock(), (Some(self.1), None));
        self.0.filled.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl FlagReceipt {
    /// Blocks until the journal has been searched.
    pub fn wait(self) -> Flagged {
        let mut state = self.0.state.lock();
        self.0
            .filled
            .wait_while(&mut state, |(found, _)| found.is_none());
        state.0.unwrap_or(Flagged::Unknown)
    }
}

impl Future for FlagReceipt {
    type Output = Flagged;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Flagged> {
        let mut state = self.0.state.lock();
        state.1 = Some(context.waker().clone());
        state.0.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Engine {
    pub(crate) fn flag(&self, trace_id: TraceId, mut flag: Flag) -> FlagReceipt {
        let slot = Arc::new(Slot::default());
        let answer = Answer(Arc::clone(&slot), Flagged::Unknown);
        if trace_id == TraceId::INVALID {
            return FlagReceipt(slot);
        }
        // A comment is often a customer's own words.
        let rule = &self.intake.rule;
        let level = rule.mixed().max(ContentLevel::Redacted);
        flag.comment = flag
            .comment
            .and_then(|comment| Some(rule.text(level, &comment)?.into_owned()));
        match self.with_sampler(|sampler| sampler.handle_flag(trace_id, &flag)) {
            Some(Some(found)) => answer.give(found),
            Some(None) => {
                self.with_sampler(|sampler| sampler.handle_late_flag(trace_id, &flag, None));
            }
            None => {}
        }
        FlagReceipt(slot)
    }
}
