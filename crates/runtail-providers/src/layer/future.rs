//! Waiting for a response's head.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::call::{Call, Plan};
use crate::Encoded;

/// A kind of response whose body can be watched, or made up from a recording.
pub trait Observable {
    type Observed;

    fn observe(self, call: Option<Call>) -> Self::Observed;
    fn replayed(reply: Encoded) -> Self::Observed;
}

pin_project! {
    /// The response of a [`Record`](super::Record). Dropping it ends the model call as cancelled.
    pub struct ResponseFuture<F> {
        #[pin]
        live: Option<F>,
        call: Option<Call>,
        replayed: Option<Encoded>,
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(plan: Plan, send: impl FnOnce() -> F) -> Self {
        let (live, call, replayed) = match plan {
            Plan::Pass => (Some(send()), None, None),
            Plan::Record(call) => (Some(call.in_scope(send)), Some(call), None),
            Plan::Answer(reply) => (None, None, Some(reply)),
        };
        Self {
            live,
            call,
            replayed,
        }
    }
}

impl<F, R, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<R, E>>,
    R: Observable,
    E: 'static,
{
    type Output = Result<R::Observed, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(live) = this.live.as_pin_mut() else {
            return this
                .replayed
                .take()
                .map_or(Poll::Pending, |reply| Poll::Ready(Ok(R::replayed(reply))));
        };
        let result = ready!(match this.call {
            Some(call) => call.in_scope(|| live.poll(cx)),
            None => live.poll(cx),
        });
        Poll::Ready(match (result, this.call.take()) {
            (Ok(response), call) => Ok(response.observe(call)),
            (Err(error), Some(call)) => {
                call.unanswered(&error);
                Err(error)
            }
            (Err(error), None) => Err(error),
        })
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
