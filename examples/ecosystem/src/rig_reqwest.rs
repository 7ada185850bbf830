//! rig's client for reqwest middleware. In your own program, take it from the `rig-reqwest` crate.
//!
//! rig has it only together with aws-lc or OpenSSL. So unless the `https` feature is on, a plain copy of
//! its interface stands in.

#[cfg(feature = "https")]
pub use ::rig_reqwest::ReqwestMiddlewareClient;
#[cfg(not(feature = "https"))]
pub use plain::ReqwestMiddlewareClient;

#[cfg(not(feature = "https"))]
mod plain {
    use bytes::Bytes;
    use futures_util::TryStreamExt;
    use reqwest_middleware::ClientWithMiddleware;
    use rig_core::http_client::{
        BoxedStream, Error, HttpClientExt, LazyBody, MultipartForm, Request, Response, Result,
    };

    /// Sends rig's requests through middleware.
    #[derive(Clone, Debug)]
    pub struct ReqwestMiddlewareClient(ClientWithMiddleware);

    impl From<ClientWithMiddleware> for ReqwestMiddlewareClient {
        fn from(client: ClientWithMiddleware) -> Self {
            Self(client)
        }
    }

    impl ReqwestMiddlewareClient {
        async fn exchange<B>(
            self,
            request: Request<Bytes>,
            read: fn(reqwest::Response) -> B,
        ) -> Result<Response<B>> {
            let request = request.try_into().map_err(Error::instance)?;
            let response = self.0.execute(request).await.map_err(Error::instance)?;
            let (status, headers) = (response.status(), response.headers().clone());
            if !status.is_success() {
                let body = response.text().await.unwrap_or_default();
                return Err(Error::non_success_with_details(status, headers, body));
            }
            let mut answer = Response::new(read(response));
            (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
            Ok(answer)
        }
    }

    impl HttpClientExt for ReqwestMiddlewareClient {
        fn send<T: Into<Bytes> + Send, U: From<Bytes> + Send + 'static>(
            &self,
            request: Request<T>,
        ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
            self.clone()
                .exchange(request.map(Into::into), |response| -> LazyBody<U> {
                    Box::pin(async { response.bytes().await.map(U::from).map_err(Error::instance) })
                })
        }

        #[expect(clippy::manual_async_fn, reason = "the future must not borrow `self`")]
        fn send_multipart<U: From<Bytes> + Send + 'static>(
            &self,
            request: Request<MultipartForm>,
        ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static {
            // No model call is a form.
            async {
                ::rig_reqwest::ReqwestClient::default()
                    .send_multipart(request)
                    .await
            }
        }

        fn send_streaming<T: Into<Bytes> + Send>(
            &self,
            request: Request<T>,
        ) -> impl Future<Output = Result<Response<BoxedStream>>> + Send {
            self.clone()
                .exchange(request.map(Into::into), |response| -> BoxedStream {
                    Box::pin(response.bytes_stream().map_err(Error::instance))
                })
        }
    }
}
