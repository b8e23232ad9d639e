//! A response that is still streaming keeps its place in flight.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ai::Shield;
use tower_ai::http::{Http, RespondLayer};
use tower_ai::ratelimit::server::{CallerLimitLayer, Callers};
use tower_ai::ratelimit::{Limiter, Limits, RateLimitLayer};

fn streamed() -> impl Body<Data = Bytes, Error = Infallible> + Send + Sync {
    StreamBody::new(stream::iter([Ok(Frame::data(Bytes::from("tick")))]))
}

fn two_at_once() -> Limiter {
    let limiter = Limiter::builder("streams", Limits::new().in_flight(2));
    limiter.max_wait(Duration::ZERO).build().unwrap()
}

fn serving<B>(
    body: fn() -> B,
) -> impl Service<Request<()>, Response = Response<B>, Error = Infallible> + Clone {
    service_fn(move |_| ready(Ok(Response::new(body()))))
}

/// The responses that are not refusals, of ten that are asked for and not read.
async fn unread<S, B>(service: &S) -> Vec<Response<B>>
where
    S: Service<Request<()>, Response = Response<B>, Error = Infallible> + Clone,
{
    let mut responses = Vec::new();
    for _ in 0..10 {
        responses.extend(service.clone().oneshot(Request::new(())).await);
    }
    responses.retain(|response| response.status() == 200);
    responses
}

async fn assert_two_at_once<S, B>(service: S)
where
    S: Service<Request<()>, Response = Response<B>, Error = Infallible> + Clone,
    B: Body<Error: Debug> + Unpin,
{
    let mut running = unread(&service).await;
    assert_eq!(running.len(), 2);
    running[0].body_mut().collect().await.unwrap();
    let next = unread(&service).await;
    assert_eq!(next.len(), 1, "one was read to its end");
    drop((running, next));
    assert_eq!(unread(&service).await.len(), 2, "their callers left");
}

#[tokio::test(start_paused = true)]
async fn a_place_is_held_until_the_body_ends() {
    let limit = || (RespondLayer::new(), RateLimitLayer::new(two_at_once()));
    let axum = serving(|| axum::body::Body::new(streamed()));
    assert_two_at_once(limit().layer(axum.clone())).await;
    assert_two_at_once(limit().layer(serving(|| streamed().boxed()))).await;
    assert_two_at_once(limit().layer(serving(|| streamed().boxed_unsync()))).await;

    let shield = Shield::new("s").limiter(two_at_once());
    let shielded = (RespondLayer::new(), shield.classifier(Http::new()));
    assert_two_at_once(shielded.layer(axum.clone())).await;

    let callers = Callers::builder().key_header("x-key").build().unwrap();
    let each = CallerLimitLayer::new(callers, Limits::new().in_flight(2));
    assert_two_at_once(each.unwrap().layer(axum)).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_in_memory_holds_no_place_and_no_body_holds_a_handlers_own() {
    let limit = (RespondLayer::new(), RateLimitLayer::new(two_at_once()));
    let whole = limit.layer(serving(|| axum::body::Body::from("whole")));
    assert_eq!(unread(&whole).await.len(), 10);

    let own = RateLimitLayer::new(two_at_once()).layer(serving(|| streamed().boxed()));
    let handler = service_fn(move |request| own.clone().oneshot(request));
    assert_eq!(unread(&RespondLayer::new().layer(handler)).await.len(), 10);
}
