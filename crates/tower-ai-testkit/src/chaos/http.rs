use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Response, StatusCode};
use pin_project_lite::pin_project;
use tower_ai_core::{BoxError, Error};
use tower_layer::Layer;
use tower_service::Service;

use super::future::Fate;
use super::{Chaos, ChaosBody, ChaosFuture, ChaosLayer, ChaosService, Fault};

/// Neither JSON, nor an event stream, nor UTF-8.
const JUNK: Bytes = Bytes::from_static(b"<garbled \xff\xfe by the chaos layer");

/// Injects a [`Chaos`]'s faults into an HTTP service, as real statuses and damaged bodies. Put it
/// right above the transport, under whatever reads replies.
#[derive(Clone, Debug)]
pub struct HttpChaosLayer(ChaosLayer);

impl HttpChaosLayer {
    /// Every service made from this layer follows `chaos`.
    pub fn new(chaos: Chaos) -> Self {
        Self(ChaosLayer::new(chaos))
    }
}

impl<S> Layer<S> for HttpChaosLayer {
    type Service = HttpChaosService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        HttpChaosService(self.0.layer(inner))
    }
}

/// The service that [`HttpChaosLayer`] makes.
#[derive(Clone, Debug)]
pub struct HttpChaosService<S>(ChaosService<S>);

impl<S, Req, B> Service<Req> for HttpChaosService<S>
where
    S: Service<Req, Response = Response<B>> + Clone,
    S::Error: Into<BoxError>,
{
    type Response = Response<ChaosBody<B>>;
    type Error = Error;
    type Future = HttpChaosFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        HttpChaosFuture {
            call: self.0.call(request),
        }
    }
}

pin_project! {
    /// The future of an [`HttpChaosService`].
    pub struct HttpChaosFuture<F> {
        #[pin]
        call: ChaosFuture<F>,
    }
}

tower_ai_core::opaque_debug!(HttpChaosFuture<F>);

impl<F, B, E> Future for HttpChaosFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Response<ChaosBody<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(match ready!(self.project().call.poll_fate(cx))? {
            Fate::Unharmed(response) => response.map(ChaosBody::intact),
            Fate::Spoiled(mut response, fault) => {
                response.headers_mut().remove(CONTENT_LENGTH);
                if let Fault::Cut(bytes) = fault {
                    response.map(|body| ChaosBody::cut(body, bytes))
                } else {
                    response.headers_mut().remove(CONTENT_ENCODING);
                    response.map(|_| ChaosBody::replaced(Some(JUNK)))
                }
            }
            Fate::Stopped(Fault::Status(status)) => empty(status),
            Fate::Stopped(Fault::Throttle(wait)) => {
                let mut response = empty(StatusCode::TOO_MANY_REQUESTS);
                for (name, value) in crate::hint::headers(wait) {
                    response.headers_mut().insert(name, value.into());
                }
                response
            }
            Fate::Stopped(fault) => return Poll::Ready(Err(fault.into_error())),
        }))
    }
}

fn empty<B>(status: StatusCode) -> Response<ChaosBody<B>> {
    let mut response = Response::new(ChaosBody::replaced(None));
    *response.status_mut() = status;
    response
}
