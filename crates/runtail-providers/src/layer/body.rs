//! Looking at bodies without changing them.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use pin_project_lite::pin_project;

use super::call::{End, Reading};

/// A request's body that the layer can look at.
pub trait RequestBody {
    /// Calls `look` with all of the body, or with `None` if that is not at hand, as with a stream.
    fn with_bytes<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T;
}

macro_rules! plain_bodies {
    ($($kind:ty),*) => {$(
        impl RequestBody for $kind {
            fn with_bytes<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
                look(Some(self.as_ref()))
            }
        }
    )*};
}

plain_bodies!(Bytes, String, Vec<u8>);

impl RequestBody for Full<Bytes> {
    fn with_bytes<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
        look(Some(&self.clone().into_inner().unwrap_or_default()))
    }
}

pin_project! {
    /// A response's body. The model call ends when this does, or when it breaks or is dropped.
    pub struct RecordedBody<B> {
        #[pin]
        live: Option<B>,
        watch: Watch,
        replayed: VecDeque<Bytes>,
    }
}

struct Watch(Option<Reading>);

impl Watch {
    fn end(&mut self, end: End<'_>) {
        if let Some(reading) = self.0.take() {
            reading.end(end);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.end(End::Dropped);
    }
}

impl<B> RecordedBody<B> {
    pub(super) fn live(body: B, reading: Option<Reading>) -> Self {
        Self {
            live: Some(body),
            watch: Watch(reading),
            replayed: VecDeque::new(),
        }
    }

    pub(super) fn replayed(chunks: VecDeque<Bytes>) -> Self {
        Self {
            live: None,
            watch: Watch(None),
            replayed: chunks,
        }
    }
}

impl<B: Body<Data = Bytes, Error: 'static>> Body for RecordedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut live) = this.live.as_pin_mut() else {
            return Poll::Ready(
                this.replayed
                    .pop_front()
                    .map(|chunk| Ok(Frame::data(chunk))),
            );
        };
        let frame = ready!(live.as_mut().poll_frame(cx));
        match (&frame, &mut this.watch.0) {
            (_, None) => {}
            // A client may stop at the last event or byte, and start a tool while it still holds the body.
            (Some(Ok(frame)), Some(reading)) => {
                if frame.data_ref().is_some_and(|bytes| reading.push(bytes)) || live.is_end_stream()
                {
                    this.watch.end(End::Whole);
                }
            }
            (Some(Err(error)), _) => this.watch.end(End::Broken(error)),
            (None, _) => this.watch.end(End::Whole),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.live
            .as_ref()
            .map_or(self.replayed.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let replayed =
            || SizeHint::with_exact(self.replayed.iter().map(|chunk| chunk.len() as u64).sum());
        self.live.as_ref().map_or_else(replayed, B::size_hint)
    }
}

impl<B> fmt::Debug for RecordedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedBody").finish_non_exhaustive()
    }
}
