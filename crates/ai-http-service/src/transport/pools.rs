//! As many HTTP/2 connections as the requests in flight need.
//!
//! hyper-util keeps one such connection for each host, and a request past the server's limit on streams
//! waits on it unseen. So there are several of its pools, each given no more requests than that limit.
//! With a limit of 100, 250 requests take three pools, and so three connections. HTTP/1 has no limit,
//! and uses only the first.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper_util::client::legacy::{Builder, Client};
use tower_ai_core::kit::lock;

use super::connector::{Connector, is_https};
use super::streams::StreamLimit;

pub(super) type HttpClient = Client<Connector, Full<Bytes>>;

/// A request's place in a pool. The pool's count of references is its requests in flight.
pub(super) type Pool = Arc<HttpClient>;

pub(super) struct Pools {
    builder: Builder,
    connector: Connector,
    pools: Mutex<Vec<Pool>>,
    limit: StreamLimit,
    has_begun: AtomicBool,
}

/// Lets the others go when the first request ends, even if it never connected.
pub(super) struct FirstRequest<'a>(&'a StreamLimit);

impl Drop for FirstRequest<'_> {
    fn drop(&mut self) {
        self.0.end_wait();
    }
}

impl Pools {
    pub(super) fn new(builder: Builder, connector: Connector) -> Self {
        Self {
            builder,
            limit: connector.stream_limit(),
            connector,
            pools: Mutex::default(),
            has_begun: AtomicBool::new(false),
        }
    }

    /// The first pool with room. Requests wait for the very first one's connection to state the limit.
    pub(super) async fn take(&self, url: &Uri) -> (Pool, Option<FirstRequest<'_>>) {
        let may_be_h2 = is_https(url);
        let is_first = may_be_h2 && !self.has_begun.swap(true, Relaxed);
        let limit = match may_be_h2 && !is_first {
            true => self.limit.at(url).await.unwrap_or(usize::MAX),
            false => usize::MAX,
        };
        let pools = &mut *lock(&self.pools);
        let with_room = pools.iter().position(|it| Arc::strong_count(it) <= limit);
        let at = with_room.unwrap_or_else(|| {
            // A pool that is unsure of the protocol opens a connection for each of its first requests.
            let mut builder = self.builder.clone();
            builder.http2_only(!pools.is_empty());
            pools.push(Arc::new(builder.build(self.connector.clone())));
            pools.len() - 1
        });
        (
            Arc::clone(&pools[at]),
            is_first.then(|| FirstRequest(&self.limit)),
        )
    }
}
