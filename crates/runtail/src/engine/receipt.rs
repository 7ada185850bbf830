//! The answer to a flag, which the caller gets later.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};
use runtail_core::sampler::Flagged;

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
pub(super) struct Answer(Arc<Slot>, Flagged);

impl Answer {
    pub(super) fn with_receipt() -> (Self, FlagReceipt) {
        let slot = Arc::new(Slot::default());
        (Self(Arc::clone(&slot), Flagged::Unknown), FlagReceipt(slot))
    }

    pub(super) fn give(mut self, found: Flagged) {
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
