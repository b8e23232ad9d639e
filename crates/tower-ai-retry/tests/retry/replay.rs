//! HTTP requests: which may be repeated, and with what body.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, Request, Response};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::sleep;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_core::Repeat;
use tower_ai_core::http::{Http, ReplayBody, ReplayLayer};
use tower_ai_retry::{BoxError, HedgeLayer, Report, Verdict};

use crate::{MS, exact, retry, secs};

type Upload = UnsyncBoxBody<Bytes, Infallible>;
type Received = Arc<Mutex<Vec<(Bytes, Option<HeaderMap>)>>>;
type Server = BoxCloneService<Request<ReplayBody>, Response<()>, BoxError>;

const CAP: ReplayLayer = ReplayLayer::new().max_bytes(8);

fn status(status: u16) -> Response<()> {
    Response::builder().status(status).body(()).unwrap()
}

fn put<B>(body: B) -> Request<B> {
    Request::put("/").body(body).unwrap()
}

fn whole(text: &str) -> Upload {
    Full::from(text.to_owned()).boxed_unsync()
}

/// A body of unknown length that yields a byte every 100 ms.
fn trickle(text: &'static str) -> Upload {
    let frames = stream::iter(text.as_bytes().chunks(1)).then(|byte| async move {
        sleep(MS * 100).await;
        Ok(Frame::data(Bytes::from(byte)))
    });
    StreamBody::new(frames).boxed_unsync()
}

/// Reads each body to its end, and answers 503 a second later.
fn unavailable() -> (Server, Received) {
    let received = Received::default();
    let log = Arc::clone(&received);
    let server = service_fn(move |request: Request<ReplayBody>| {
        let log = Arc::clone(&log);
        async move {
            let body = request.into_body().collect().await?;
            let trailers = body.trailers().cloned();
            log.lock().unwrap().push((body.to_bytes(), trailers));
            sleep(secs(1)).await;
            Ok(status(503))
        }
    });
    (Server::new(server), received)
}

async fn bodies_sent(replay: ReplayLayer, body: Upload) -> Vec<Bytes> {
    let (server, received) = unavailable();
    let client = (replay, retry(exact()).classifier(Http::new())).layer(server);
    assert_eq!(client.oneshot(put(body)).await.unwrap().status(), 503);
    let received = received.lock().unwrap();
    received.iter().map(|(body, _)| body.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_body_is_replayed_up_to_the_cap_and_a_larger_one_is_sent_once_whole() {
    for (text, times) in [("", 3), ("12345678", 3), ("123456789", 1)] {
        for body in [whole(text), trickle(text)] {
            assert_eq!(bodies_sent(CAP, body).await, vec![text; times]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_cap_is_four_mebibytes() {
    for (length, times) in [(4 << 20, 3), ((4 << 20) + 1, 1)] {
        let sent = bodies_sent(ReplayLayer::new(), whole(&"x".repeat(length))).await;
        let lengths: Vec<_> = sent.iter().map(Bytes::len).collect();
        assert_eq!(lengths, vec![length; times]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_reads_the_whole_body_and_its_trailers_while_the_first_call_still_does() {
    let trailers = HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let body = trickle("12345678").with_trailers(std::future::ready(Some(Ok(trailers.clone()))));
    let (server, received) = unavailable();
    let client = (CAP, HedgeLayer::new(MS * 350).classifier(Http::new())).layer(server);
    client.oneshot(put(body)).await.unwrap();
    let expected = (Bytes::from("12345678"), Some(trailers));
    assert_eq!(*received.lock().unwrap(), [expected.clone(), expected]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_outgrows_the_cap_during_the_backoff_is_not_sent_again() {
    let mut uploads = Vec::new();
    let log = Mutex::new(&mut uploads);
    // As hyper does, this goes on uploading after an early answer.
    let server = service_fn(|request: Request<ReplayBody>| {
        let upload = tokio::spawn(request.into_body().collect());
        log.lock().unwrap().push(upload);
        async { io::Result::Ok(status(503)) }
    });
    let client = (CAP, retry(exact()).classifier(Http::new())).layer(server);
    let response = client.oneshot(put(trickle("123456789"))).await.unwrap();
    let report: &Report = response.extensions().get().unwrap();
    assert_eq!((report.attempts.len(), uploads.len()), (1, 1));
    let upload = uploads.remove(0).await.unwrap();
    assert_eq!(upload.unwrap().to_bytes(), "123456789");
}

#[tokio::test(start_paused = true)]
async fn a_large_body_that_was_never_read_is_still_sent_whole() {
    let refused = Mutex::new(false);
    let (server, received) = unavailable();
    let server = service_fn(|request: Request<ReplayBody>| {
        assert_eq!(request.body().size_hint().exact(), Some(9));
        let connects = std::mem::replace(&mut *refused.lock().unwrap(), true);
        let call = server.clone().oneshot(request);
        async move {
            if !connects {
                return Err(io::Error::from(ErrorKind::ConnectionRefused).into());
            }
            call.await
        }
    });
    let client = (CAP, retry(exact()).classifier(Http::new())).layer(server);
    client.oneshot(put(whole("123456789"))).await.unwrap();
    assert_eq!(*received.lock().unwrap(), [("123456789".into(), None)]);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_breaks_is_the_callers_fault_and_is_not_repeated() {
    let broken = stream::iter([Err::<Frame<Bytes>, _>(io::Error::other("disk"))]);
    let client = (CAP, retry(exact()).classifier(Http::new())).layer(unavailable().0);
    let result = client.oneshot(put(StreamBody::new(broken))).await;
    let error = result.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
    assert_eq!(error.attempts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_idempotent_is_repeated_only_if_unsent_keyed_or_allowed() {
    use ErrorKind::{ConnectionRefused as Refused, ConnectionReset as Reset};

    let with = |method| Request::builder().method(method);
    let (post, http) = (|| with(Method::POST), Http::new());
    for (request, classifier, failure, attempts) in [
        (with(Method::GET), http, Reset, 3),
        (with(Method::DELETE), http, Reset, 3),
        (with(Method::PATCH), http, Reset, 1),
        (post(), http, Reset, 1),
        (post(), http, Refused, 3),
        (post().header("Idempotency-Key", "7"), http, Reset, 3),
        (post().extension(Repeat::Always), http, Reset, 3),
        (post(), http.repeat_any_method(), Reset, 3),
        (with(Method::GET).extension(Repeat::Never), http, Refused, 1),
    ] {
        let case = format!("{request:?}, {classifier:?}, {failure}");
        let server = service_fn(|_| async { Err::<Response<()>, _>(io::Error::from(failure)) });
        let client = retry(exact()).classifier(classifier).layer(server);
        let error = client.oneshot(request.body(()).unwrap()).await.unwrap_err();
        assert_eq!(error.attempts().len(), attempts, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_was_answered_is_neither_retried_nor_hedged() {
    let (server, received) = unavailable();
    let hedge = HedgeLayer::new(MS).classifier(Http::new());
    let client = (CAP, retry(exact()).classifier(Http::new()), hedge).layer(server);
    let request = Request::post("/").body(whole("pay")).unwrap();
    assert_eq!(client.oneshot(request).await.unwrap().status(), 503);
    assert_eq!(received.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_response_carries_its_attempts_and_nested_layers_do_not_multiply_them() {
    for (last, exhausted) in [(200, false), (503, true)] {
        let statuses = Mutex::new([500, 429, last].into_iter());
        let server = service_fn(|_| async {
            io::Result::Ok(status(statuses.lock().unwrap().next().unwrap()))
        });
        let layer = || retry(exact()).classifier(Http::new());
        let client = (layer(), layer()).layer(server);
        let response = client.oneshot(put(())).await.unwrap();
        let report: &Report = response.extensions().get().unwrap();
        assert_eq!(response.status(), last);
        assert_eq!((report.attempts.len(), report.exhausted), (3, exhausted));
        let second = report.attempts[1].error.as_deref();
        assert_eq!(second, Some("HTTP 429 Too Many Requests"));
    }
}
