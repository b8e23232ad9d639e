//! Sends a request and waits for the head of its reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, sleep_until};
use tower_ai_core::http::Http;
use tower_ai_core::kit::after;
use tower_ai_core::{Error, Repeat, TimedOut};

use super::connector::Connector;
use super::failure::SendFailure;
use super::pools::{HttpClient, Pool, Pools};
use super::socket::{ConnectionHistory, Writes};

/// A connection that was already closed says so within a round trip. One that closes later than
/// this had taken the request, and whether to repeat it is for a retry layer to decide.
const STALE_WITHIN: Duration = Duration::from_secs(2);
/// Under the 60 s after which common load balancers drop an idle connection.
const IDLE_FOR: Duration = Duration::from_secs(55);
/// Without pings, a dead HTTP/2 connection would go on being given every request.
const PING_AFTER: Duration = Duration::from_secs(30);
const STREAM_WINDOW: u32 = 1 << 20;
const LARGEST_WINDOW: u32 = (1 << 31) - 1;

pub(super) struct Exchange {
    pools: Pools,
    /// For the one repeat: when one idle connection is stale, the others often are too.
    unpooled: HttpClient,
}

impl Exchange {
    pub(super) fn new(connector: Connector, max_in_flight: usize, max_idle: usize) -> Self {
        // Room for every stream, so that slow readers cannot hold up the rest of a connection.
        let streams = u32::try_from(max_in_flight).unwrap_or(u32::MAX);
        let window = STREAM_WINDOW.saturating_mul(streams).min(LARGEST_WINDOW);
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_FOR)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(window);
        Self {
            pools: Pools::new(
                builder.pool_max_idle_per_host(max_idle).clone(),
                connector.clone(),
            ),
            unpooled: builder.pool_max_idle_per_host(0).build(connector),
        }
    }

    /// hyper-util itself sends again a request that it never began to write. That leaves those that
    /// crossed the server's close on the wire, which look the same as those that it read and died on.
    pub(super) async fn send(
        &self,
        request: Request<Full<Bytes>>,
        read_timeout: Option<Duration>,
    ) -> Result<(Response<Incoming>, Pool), Error> {
        let (pool, _first) = self.pools.take(request.uri()).await;
        let start = Instant::now();
        let failure = match attempt(&pool, request.clone(), read_timeout).await {
            Ok(response) => return Ok((response, pool)),
            Err(failure) => failure,
        };
        let url = request.uri().clone();
        let first = failure.outcome();
        let is_stale = failure.is_stale_connection() && start.elapsed() <= STALE_WITHIN;
        if !is_stale || !Http::repeat_or(&request, Repeat::IfUnsent).allows(&first) {
            return Err(failure.into_error(&url, false));
        }
        let repeat = attempt(&self.unpooled, request, read_timeout).await;
        // Even if the repeat cannot connect, the first copy may have arrived.
        let response = repeat.map_err(|failure| failure.into_error(&url, first.was_sent()))?;
        Ok((response, pool))
    }
}

async fn attempt(
    client: &HttpClient,
    mut request: Request<Full<Bytes>>,
    read_timeout: Option<Duration>,
) -> Result<Response<Incoming>, SendFailure> {
    let mut response = match read_timeout {
        None => client.request(request).await?,
        Some(limit) => {
            let silence = Box::pin(silence(capture_connection(&mut request), limit));
            match select(client.request(request), silence).await {
                Either::Left((response, _)) => response?,
                Either::Right((timed_out, _)) => return Err(SendFailure::Silent(timed_out)),
            }
        }
    };
    if let Some(history) = response.extensions_mut().remove::<Arc<ConnectionHistory>>() {
        history.note_answer();
    }
    Ok(response)
}

/// Ends `limit` after the request went out. Connecting and writing have timeouts of their own.
async fn silence(mut capture: CaptureConnection, limit: Duration) -> TimedOut {
    let history = {
        let connection = capture.wait_for_connection_metadata().await;
        connection.as_ref().and_then(ConnectionHistory::of)
    };
    let mut since = Instant::now();
    loop {
        sleep_until(after(since, limit)).await;
        since = match history.as_deref().map(ConnectionHistory::writes) {
            Some(Writes::Blocked) => Instant::now(),
            Some(Writes::UnblockedAt(at)) if at > since => at,
            Some(Writes::TimedOut(timed_out)) => return timed_out,
            _ => return TimedOut::new("timeouts.read", limit),
        };
    }
}
