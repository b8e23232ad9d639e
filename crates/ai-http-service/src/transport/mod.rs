//! The pooled HTTP client under every endpoint.

mod body;
mod builder;
mod connector;
mod exchange;
mod failure;
mod gzip;
mod pools;
mod proxy;
mod socket;
mod stall;
mod streams;
mod tls;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT_ENCODING, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_ai_core::{Error, Outcome, Rejection, TimedOut, Verdict};
use tower_service::Service;

pub use body::TransportBody;
pub use builder::TransportBuilder;
use exchange::Exchange;
use proxy::Proxies;

const PRODUCT: &str = concat!("ai-http-service/", env!("CARGO_PKG_VERSION"));

/// A pooled HTTP/1.1 and HTTP/2 client over rustls. Clones share the pool and its limits.
///
/// It opens another HTTP/2 connection whenever a server's limit on streams is reached.
///
/// It asks for gzip and hands bodies over decompressed. It never follows a redirect, so a key goes
/// only to the host it was meant for. Its errors name the host and no other part of the URL.
///
/// A server may close a kept-alive connection just as it is reused. So if a connection that has
/// served a reply closes within two seconds of a request, with no answer, that request is sent once
/// more on a new connection, provided that [`Http`](tower_ai_core::http::Http) finds it safe to
/// repeat. An [`Endpoint`](crate::Endpoint)'s requests are. A request that a new connection failed is
/// never repeated.
///
/// ```
/// use std::time::Duration;
/// use ai_http_service::Transport;
///
/// let transport = Transport::builder()
///     .connect_timeout(Duration::from_secs(2))
///     .max_in_flight(200)
///     .build()?;
/// # Ok::<(), tower_ai_core::SettingError>(())
/// ```
#[derive(Clone)]
pub struct Transport(Arc<TransportInner>);

struct TransportInner {
    exchange: Exchange,
    proxies: Arc<Proxies>,
    places: Arc<Semaphore>,
    pool_timeout: Duration,
    read_timeout: Option<Duration>,
}

tower_ai_core::opaque_debug!(Transport);

impl Service<Request<Full<Bytes>>> for Transport {
    type Response = Response<TransportBody>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Full<Bytes>>) -> Self::Future {
        let inner = Arc::clone(&self.0);
        Box::pin(async move {
            check_url(request.uri())?;
            inner.add_headers(&mut request);
            let place = inner.take_place().await?;
            let (response, pool) = inner.exchange.send(request, inner.read_timeout).await?;
            Ok(TransportBody::wrap(
                response,
                (place, pool),
                inner.read_timeout,
            ))
        })
    }
}

impl TransportInner {
    fn add_headers(&self, request: &mut Request<Full<Bytes>>) {
        self.proxies.authorize(request);
        for (name, default) in [(ACCEPT_ENCODING, "gzip"), (USER_AGENT, PRODUCT)] {
            let header = request.headers_mut().entry(name);
            header.or_insert(HeaderValue::from_static(default));
        }
    }

    async fn take_place(&self) -> Result<OwnedSemaphorePermit, Error> {
        // Spares a clock read. It cannot jump the queue: freed permits go to waiters first.
        if let Ok(place) = Arc::clone(&self.places).try_acquire_owned() {
            return Ok(place);
        }
        let waiting = Arc::clone(&self.places).acquire_owned();
        match tokio::time::timeout(self.pool_timeout, waiting).await {
            Ok(Ok(place)) => Ok(place),
            _ => Err(Error::new(
                Outcome::rejected(Rejection::QueueFull),
                TimedOut::new("timeouts.pool", self.pool_timeout),
            )),
        }
    }
}

/// hyper-util would write these URLs to its log, secrets and all.
fn check_url(url: &Uri) -> Result<(), Error> {
    let problem = match (url.scheme_str(), url.authority()) {
        (Some("http" | "https"), Some(host)) if !host.as_str().contains('@') => return Ok(()),
        (Some("http" | "https"), _) => "the URL holds credentials; send them in a header instead",
        _ => "the URL must start with http:// or https://",
    };
    Err(Error::new(Outcome::new(Verdict::Invalid).unsent(), problem))
}
