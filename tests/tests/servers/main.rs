//! The layers under axum, hyper and tonic, over loopback sockets.

mod echo;
mod generated;
mod grpc_chain;
mod grpc_client;
mod grpc_first_frame;
mod grpc_server;
mod grpc_timeout;
mod http_servers;
mod recipes;
mod streaming;
mod tower_errors;
mod wire;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tower_ai::breaker::Breaker;
use tower_ai::ratelimit::{Limiter, Quota};

const HOUR: Duration = Duration::from_secs(3600);

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn opens_after(failures: u32) -> Breaker {
    let builder = Breaker::builder("secret-name").consecutive_failures(failures);
    builder.open_for(HOUR).build().unwrap()
}

/// A limiter that rejects instead of waiting.
fn hourly(calls: u64) -> Limiter {
    let builder = Limiter::builder("secret-name", Quota::new(calls, HOUR));
    let builder = builder.max_wait(Duration::ZERO).ignore_hints();
    builder.build().unwrap()
}

/// The calls that succeeded, failed and were neutral.
fn tally(breaker: &Breaker) -> [u64; 3] {
    let status = breaker.status();
    let neutral = status.total - status.succeeded - status.failed - status.rejected;
    [status.succeeded, status.failed, neutral]
}

#[track_caller]
fn assert_most_of_an_hour(wait: Duration) {
    assert!(HOUR / 2 < wait && wait < HOUR * 2, "{wait:?}");
}
