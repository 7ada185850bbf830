//! The layer for reqwest's types, and as its middleware.

use std::any::Any;
use std::borrow::Cow;
use std::task::{Context, Poll};

use reqwest::{Body, Request, Response, ResponseBuilderExt};
use tower_service::Service;

use super::call::{Call, Outgoing, Plan, kind};
use super::future::Observable;
use super::{Record, RequestBody, ResponseFuture, replay};
use crate::Encoded;

impl<S> Service<Request> for Record<S>
where
    S: Service<Request, Response = Response, Error: 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        ResponseFuture::new(plan(&request), || self.inner.call(request))
    }
}

#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for super::RecordLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut http::Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        ResponseFuture::new(plan(&request), || next.run(request, extensions)).await
    }
}

fn plan(request: &Request) -> Plan {
    let url = request.url();
    let target: Cow<str> = match url.query() {
        Some(query) => [url.path(), query].join("?").into(),
        None => url.path().into(),
    };
    Call::plan(&Outgoing {
        method: request.method(),
        host: url.host_str().unwrap_or_default(),
        target: &target,
        headers: request.headers(),
        body: request.body().map_or(Some(&[]), Body::as_bytes),
    })
}

impl RequestBody for Body {
    fn with_bytes<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T {
        look(self.as_bytes())
    }
}

impl Observable for Response {
    type Observed = Self;

    fn observe(self, call: Option<Call>) -> Self {
        if call.is_none() {
            return self;
        }
        // Only a builder can make the extension that carries the URL through the two conversions.
        let url = http::Response::builder().url(self.url().clone()).body(());
        let mut response = http::Response::from(self).observe(call).map(Body::wrap);
        if let Ok(url) = url {
            response
                .extensions_mut()
                .extend(url.into_parts().0.extensions);
        }
        response.into()
    }

    fn replayed(reply: Encoded) -> Self {
        replay::response::<Body>(reply).map(Body::wrap).into()
    }
}

/// The kind of failure, if `error` is one of reqwest's and says.
pub(super) fn kind_of(error: &dyn Any) -> Option<&'static str> {
    let found = error.downcast_ref::<reqwest::Error>();
    #[cfg(feature = "reqwest-middleware")]
    let found = found.or_else(|| match error.downcast_ref()? {
        reqwest_middleware::Error::Reqwest(error) => Some(error),
        reqwest_middleware::Error::Middleware(_) => None,
    });
    let error = found?;
    let timeout = error.is_timeout().then_some(kind::TIMEOUT);
    timeout.or(error.is_connect().then_some(kind::CONNECT))
}
