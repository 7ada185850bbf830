//! The tower layer that records model calls.

mod body;
mod building;
mod call;
mod future;
mod inflate;
mod replay;
#[cfg(feature = "reqwest")]
mod reqwest;
mod service;

pub use body::{RecordedBody, RequestBody};
pub use building::Building;
pub use future::ResponseFuture;
pub use service::Record;

/// Records each model call that passes through an HTTP client as a step of the current
/// [`Run`](runtail::Run), and in a replay answers it from the recording.
///
/// It wraps a service of `http::Request`s or, with the `reqwest` feature, of reqwest's. With the
/// `reqwest-middleware` feature it is a middleware too. Put it inside any retry layer, so that it sees
/// each attempt, and outside anything that moves requests to another task.
///
/// Bodies go through unchanged and undelayed. Other requests, and calls made outside a run, are left
/// alone. No header and no part of a URL's query is recorded.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RecordLayer;

impl RecordLayer {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> tower_layer::Layer<S> for RecordLayer {
    type Service = Record<S>;

    fn layer(&self, inner: S) -> Record<S> {
        Record { inner }
    }
}
