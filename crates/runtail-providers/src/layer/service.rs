//! The service, and its form for the `http` crate's types.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::call::{Call, Outgoing};
use super::future::Observable;
use super::{RecordedBody, RequestBody, ResponseFuture};
use crate::Encoded;

/// A service whose model calls are recorded, from [`RecordLayer`](super::RecordLayer).
#[derive(Clone, Debug)]
pub struct Record<S> {
    pub(super) inner: S,
}

impl<S, In, Out> Service<Request<In>> for Record<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: 'static>,
    In: RequestBody,
    Out: Body<Data = Bytes, Error: 'static>,
{
    type Response = Response<RecordedBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let uri = request.uri();
        let plan = request.body().with_bytes(|body| {
            Call::plan(&Outgoing {
                method: request.method(),
                host: uri.host().unwrap_or_default(),
                target: uri.path_and_query().map_or("", |target| target.as_str()),
                headers: request.headers(),
                body,
            })
        });
        ResponseFuture::new(plan, || self.inner.call(request))
    }
}

impl<B: Body<Data = Bytes>> Observable for Response<B> {
    type Observed = Response<RecordedBody<B>>;

    fn observe(self, call: Option<Call>) -> Self::Observed {
        let reading = call.map(|call| call.answered(self.status(), self.headers()));
        self.map(|body| RecordedBody::live(body, reading))
    }

    fn replayed(reply: Encoded) -> Self::Observed {
        super::replay::response(reply)
    }
}
