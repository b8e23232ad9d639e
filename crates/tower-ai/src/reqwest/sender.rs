use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use reqwest::{ResponseBuilderExt, Url};
use tower::Service;
use tower_ai_core::{BoxError, Error, Outcome, Verdict, opaque_debug};

use crate::GuardBody;

/// The service beneath the layers of a [`Layered`](super::Layered): reqwest, over `http` types.
#[derive(Clone)]
pub struct Sender(pub(super) reqwest::Client);

opaque_debug!(Sender);

/// Marks a request whose body began as bytes. It must reach reqwest as bytes again, since reqwest
/// follows no 307 or 308 redirect with a streamed body.
#[derive(Clone, Copy)]
pub(super) struct InMemory;

impl<B> Service<Request<B>> for Sender
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<reqwest::Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(send(self.0.clone(), request.map(GuardBody::new)))
    }
}

async fn send(
    client: reqwest::Client,
    request: Request<GuardBody>,
) -> Result<Response<reqwest::Body>, Error> {
    let (head, body) = request.into_parts();
    let body = match head.extensions.get() {
        Some(InMemory) => body.collect().await?.to_bytes().into(),
        None => reqwest::Body::wrap(body),
    };
    let request = Request::from_parts(head, body).try_into();
    let response = client.execute(request.map_err(failure)?).await;
    let response = response.map_err(failure)?;
    let url = response.url().clone();
    Ok(with_url(response.into(), url))
}

/// Stores `url` where reqwest looks for it, unless the response has one.
pub(super) fn with_url<B>(mut response: Response<B>, url: Url) -> Response<B> {
    // The extension's type is private, and only a builder can make one.
    if let Some(extensions) = Response::builder().url(url).extensions_mut() {
        std::mem::swap(extensions, response.extensions_mut());
        response.extensions_mut().extend(std::mem::take(extensions));
    }
    response
}

/// reqwest's error, with its URL cut down to the origin: a path or query may hold a key.
pub(crate) fn failure(error: reqwest::Error) -> Error {
    let origin = error.url().map(|url| url.origin().ascii_serialization());
    let error = match origin.and_then(|origin| origin.parse().ok()) {
        Some(origin) => error.with_url(origin),
        None => error.without_url(),
    };
    if error.is_builder() {
        Error::new(Outcome::new(Verdict::Invalid).unsent(), error)
    } else if error.is_redirect() {
        Error::new(Verdict::Unusable, error)
    } else {
        Error::wrap(error)
    }
}
