//! For clients that hand their service a recipe for a request, and not the request.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use tower_service::Service;

use super::Record;

/// A [`Record`] that builds each request first, from [`Record::building`].
#[derive(Clone)]
pub struct Building<S, F> {
    record: Record<S>,
    build: F,
}

impl<S> Record<S> {
    /// Takes whatever `build` can make a request from, such as async-openai's `HttpRequestFactory`. Errors
    /// are of `build`'s type.
    pub fn building<F>(self, build: F) -> Building<S, F> {
        Building {
            record: self,
            build,
        }
    }
}

impl<S, F, Recipe, Built, Request, E> Service<Recipe> for Building<S, F>
where
    F: FnMut(Recipe) -> Built,
    Built: Future<Output = Result<Request, E>> + Send + 'static,
    Request: Send,
    Record<S>: Service<Request, Future: Send> + Clone + Send + 'static,
    E: From<<Record<S> as Service<Request>>::Error>,
{
    type Response = <Record<S> as Service<Request>>::Response;
    type Error = E;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, E>> + Send>>;

    /// Each call waits for a clone of the service instead.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, recipe: Recipe) -> Self::Future {
        let (built, mut record) = ((self.build)(recipe), self.record.clone());
        Box::pin(async move {
            let request = built.await?;
            poll_fn(|cx| record.poll_ready(cx)).await?;
            Ok(record.call(request).await?)
        })
    }
}

impl<S: fmt::Debug, F> fmt::Debug for Building<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Building").field(&self.record).finish()
    }
}
