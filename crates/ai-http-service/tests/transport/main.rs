//! The transport against servers on loopback.

mod encoding;
mod pool;
mod proxy;
mod secrets;
mod servers;
mod streams;
mod timeouts;
mod tls;

use std::time::Duration;

use ai_http_service::{Transport, TransportBody, TransportBuilder};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tower::ServiceExt;
use tower_ai_core::{Error, TimedOut, Verdict};

use servers::*;

/// For a timeout that is meant to fire.
const BRIEF: Duration = Duration::from_millis(50);

/// Whatever proxy the machine has is ignored.
fn builder() -> TransportBuilder {
    Transport::builder()
        .no_proxy("*")
        .connect_timeout(Duration::MAX)
}

fn direct() -> Transport {
    builder().build().unwrap()
}

async fn post(
    transport: &Transport,
    url: &str,
    body: Bytes,
) -> Result<Response<TransportBody>, Error> {
    let request = Request::post(url).body(Full::new(body)).unwrap();
    transport.clone().oneshot(request).await
}

async fn send(transport: &Transport, url: &str) -> Result<Response<TransportBody>, Error> {
    post(transport, url, Bytes::new()).await
}

async fn text(transport: &Transport, url: &str) -> Result<String, Error> {
    let body = send(transport, url).await?.collect().await?.to_bytes();
    Ok(String::from_utf8(body.into()).unwrap())
}

fn timeout_of(error: &Error) -> &'static str {
    error.downcast_ref().map_or("none", TimedOut::setting)
}
