//! Any layers around your own `reqwest::Client`.
//!
//! [`Layered`] takes a [`GuardLayer`](crate::GuardLayer) for an AI provider. For any other API,
//! give it the layers you want, with the [`Http`](crate::http::Http) classifier:
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_ai::http::Http;
//! use tower_ai::ratelimit::{Quota, RateLimitLayer};
//! use tower_ai::reqwest::Layered;
//! use tower_ai::retry::RetryLayer;
//!
//! # use tower_ai_testkit::{MockProvider, Reply};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower_ai::BoxError> {
//! # let server = MockProvider::new(Reply::raw(200, "[]")).listen().await?;
//! # let (http, url) = (reqwest::Client::builder().no_proxy().build()?, server.url());
//! let layers = ServiceBuilder::new()
//!     .layer(RetryLayer::new().classifier(Http::new()))
//!     .layer(RateLimitLayer::new(Quota::per_second(10)).classifier(Http::new()));
//! let client = Layered::new(http.clone(), layers);
//! let orders = client.send(http.get(url)).await?.text().await?;
//! # assert_eq!(orders, "[]");
//! # Ok(()) }
//! ```

mod sender;

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::Body;
use reqwest::{Request, RequestBuilder, Response};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_ai_core::http::{ReplayBody, ReplayLayer};
use tower_ai_core::{BoxError, Error, opaque_debug};

use crate::guard::GuardBody;
use crate::guard::estimate::{GuardStack, MAX_KEPT};
pub use sender::Sender;
pub(crate) use sender::failure;
use sender::{InMemory, with_url};

/// A `reqwest::Client` behind layers. Clones share the layers' state and the connections.
///
/// A response is reqwest's own, with its URL, status, headers and streaming body. An error shows
/// only the origin of a URL, since the rest may hold a key; [`Error::downcast_ref`] finds the
/// `reqwest::Error` in it. A request body of over 32 MiB is sent once and not repeated.
#[derive(Clone)]
pub struct Layered(GuardStack);

opaque_debug!(Layered);

impl Layered {
    /// Puts `layers` around `client`. They see `http` requests and responses.
    pub fn new<L, S, B>(client: reqwest::Client, layers: L) -> Self
    where
        L: Layer<Sender, Service = S>,
        S: Service<http::Request<ReplayBody>, Response = http::Response<B>>,
        S: Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let replay = ReplayLayer::new().max_bytes(MAX_KEPT);
        Self::over(replay.layer(layers.layer(Sender(client))))
    }

    /// Has `service` answer every request in this process, with no `reqwest::Client` beneath it.
    pub fn over<S, B>(service: S) -> Self
    where
        S: Service<http::Request<GuardBody>, Response = http::Response<B>>,
        S: Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let stack = ServiceBuilder::new()
            .map_response(|response: http::Response<B>| response.map(GuardBody::new))
            .map_err(Error::wrap)
            .service(service);
        Self(GuardStack::new(stack))
    }

    /// Sends a request through the layers, in place of `RequestBuilder::send`.
    ///
    /// It goes out by the client given to [`new`](Self::new), whichever one began the builder.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        self.execute(request.build().map_err(failure)?).await
    }

    /// Sends a request through the layers, in place of `Client::execute`.
    pub async fn execute(&self, request: Request) -> Result<Response, Error> {
        self.clone().oneshot(request).await
    }
}

impl Service<Request> for Layered {
    type Response = Response;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let url = request.url().clone();
        let response = http::Request::try_from(request).map(|mut request| {
            if request.body().as_bytes().is_some() {
                request.extensions_mut().insert(InMemory);
            }
            self.0.call(request.map(GuardBody::new))
        });
        Box::pin(async move {
            // A response that a fallback made up has no URL yet.
            let response = with_url(response.map_err(failure)?.await?, url);
            Ok(response.map(reqwest::Body::wrap).into())
        })
    }
}
