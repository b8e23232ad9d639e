//! Responses that fail by their status, and the reports in their extensions.

use std::io;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use http::{Method, Request, Response};
use tokio::time::{advance, sleep};
use tower::{Layer, Service, ServiceBuilder, service_fn};
use tower_ai_core::http::Http;
use tower_ai_core::{Completion, Deadline};
use tower_ai_fallback::{
    AnswerLayer, BoxError, Cache, CacheLayer, Chain, Error, FallbackLayer, Queue, Report, Source,
    Submitted, Verdict,
};

use crate::support::{ask, secs, story};

type Reply = Response<&'static str>;

const REFUSED: u16 = 0;

/// Replies with its name and the status that it was last given.
#[derive(Clone)]
struct Origin(&'static str, Arc<AtomicU16>);

impl Origin {
    fn new(name: &'static str, status: u16) -> Self {
        Self(name, Arc::new(status.into()))
    }

    fn set(&self, status: u16) {
        self.1.store(status, Relaxed);
    }
}

impl Service<Request<()>> for Origin {
    type Response = Reply;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Reply>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<()>) -> Self::Future {
        std::future::ready(match self.1.load(Relaxed) {
            REFUSED => Err(io::ErrorKind::ConnectionRefused.into()),
            status => Ok(Response::builder().status(status).body(self.0).unwrap()),
        })
    }
}

fn chain(a: &Origin, b: &Origin) -> Chain<Request<()>, Reply> {
    let builder = Chain::builder().classifier(Http::new());
    let builder = builder.member("a", a.clone()).member("b", b.clone());
    builder.build().unwrap()
}

fn cached<S>(inner: S) -> impl Service<Request<()>, Response = Reply, Error = Error> + Clone
where
    S: Service<Request<()>, Response = Reply, Error: Into<BoxError>> + Clone,
{
    let cache = Cache::new(1 << 20, secs(60)).unwrap();
    let bytes = |(): &(), reply: &Reply| reply.body().len();
    CacheLayer::new(cache, |_: &Request<()>| Some(()), bytes)
        .classifier(Http::new())
        .layer(inner)
}

fn busy(_: &Request<()>, _: &Error) -> Option<Reply> {
    Some(Response::new("busy"))
}

fn report(reply: &Reply) -> &Report {
    reply.extensions().get().unwrap()
}

/// A reply as `"body from source: attempts"`.
fn tell(reply: &Reply) -> String {
    let report = report(reply);
    let (source, attempts) = (report.source.as_ref().unwrap(), story(&report.attempts));
    format!("{} from {source}: {attempts}", reply.body())
}

async fn get<S>(service: &S) -> Reply
where
    S: Service<Request<()>, Response = Reply, Error = Error> + Clone,
{
    ask(service, Request::new(())).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_reply_says_who_answered_and_a_degraded_one_carries_the_failures() {
    let (a, b) = (Origin::new("A", 503), Origin::new("B", 200));
    let service = ServiceBuilder::new()
        .layer(AnswerLayer::new(busy).classifier(Http::new()))
        .service(cached(chain(&a, &b)));

    let live = get(&service).await;
    assert_eq!(tell(&live), "B from b: a transient, b success");
    assert!(!report(&live).is_degraded());

    b.set(429);
    let stale = get(&service).await;
    assert_eq!(tell(&stale), "B from cache: a transient, b throttled");
    assert!(report(&stale).is_degraded());

    advance(secs(60)).await;
    let canned = get(&service).await;
    assert_eq!(tell(&canned), "busy from static: a transient, b throttled");
    assert!(report(&canned).is_degraded());
    let reason = report(&canned).attempts[0].error.as_deref();
    assert_eq!(reason, Some("HTTP 503 Service Unavailable"));
}

#[tokio::test]
async fn a_4xx_reaches_the_caller_through_every_step() {
    let (a, b) = (Origin::new("A", 200), Origin::new("B", 200));
    let service = ServiceBuilder::new()
        .layer(AnswerLayer::new(busy).classifier(Http::new()))
        .service(cached(chain(&a, &b)));
    get(&service).await;
    a.set(403);
    let refusal = get(&service).await;
    assert_eq!((refusal.status().as_u16(), *refusal.body()), (403, "A"));

    a.set(503);
    b.set(400);
    let refusal = get(&service).await;
    assert_eq!((refusal.status().as_u16(), *refusal.body()), (400, "B"));
    assert_eq!(story(&report(&refusal).attempts), "a transient, b invalid");
}

#[tokio::test]
async fn a_post_fails_over_only_if_it_was_never_sent() {
    let (a, b) = (Origin::new("A", 503), Origin::new("B", 200));
    let pair = FallbackLayer::new(b.clone()).classifier(Http::new());
    let (chain, pair) = (chain(&a, &b), pair.layer(a.clone()));
    let post = Request::builder().method(Method::POST).body(()).unwrap();
    for (status, body) in [(503, "A"), (REFUSED, "B")] {
        a.set(status);
        assert_eq!(*ask(&chain, post.clone()).await.unwrap().body(), body);
        assert_eq!(*ask(&pair, post.clone()).await.unwrap().body(), body);
    }

    a.set(503);
    let builder = Queue::builder(a).classifier(Http::new());
    let (queue, _worker) = builder.build().unwrap();
    let submitted = queue.submit(post).await.unwrap();
    assert!(matches!(submitted, Submitted::Answered(reply) if reply.status() == 503));
}

#[tokio::test]
async fn neither_a_static_answer_nor_a_failed_reply_is_cached() {
    let origin = Origin::new("A", 503);
    let answer = AnswerLayer::new(|request: &Request<()>, error: &Error| {
        busy(request, error).filter(|_| error.verdict() == Verdict::Transient)
    });
    let service = cached(answer.classifier(Http::new()).layer(origin.clone()));
    assert_eq!(report(&get(&service).await).source, Some(Source::Static));
    origin.set(429);
    for _ in 0..2 {
        let reply = get(&service).await;
        assert_eq!(reply.status(), 429);
        assert!(!report(&reply).is_degraded());
    }
}

#[tokio::test]
async fn a_stream_is_cached_only_once_it_has_ended_well() {
    for (end, is_kept) in [
        (Some(Verdict::Success), true),
        (Some(Verdict::Transient), false),
        (None, false),
    ] {
        let (completer, completion) = Completion::channel();
        let stream = Response::builder().extension(completion).body("Hel");
        let once = Arc::new(Mutex::new(stream.ok()));
        let service = cached(service_fn(move |_| {
            std::future::ready(once.lock().unwrap().take().ok_or("down"))
        }));
        let is_served = async || ask(&service, Request::new(())).await.is_ok();
        get(&service).await;
        assert!(!is_served().await);
        match end {
            Some(verdict) => completer.complete(verdict),
            None => drop(completer),
        }
        assert_eq!(is_served().await, is_kept, "{end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_finds_its_share_of_the_deadline_in_the_request() {
    let member = service_fn(async |request: Request<()>| {
        let deadline = request.extensions().get::<Deadline>().unwrap();
        assert_eq!(deadline.remaining(), secs(5));
        io::Result::Ok(Response::new("A"))
    });
    let chain = Chain::builder()
        .classifier(Http::new())
        .member("a", member)
        .member("b", Origin::new("B", 200));
    let request = Request::builder().extension(Deadline::after(secs(10)));
    let reply = ask(&chain.build().unwrap(), request.body(()).unwrap()).await;
    assert_eq!(*reply.unwrap().body(), "A");
}

#[tokio::test(start_paused = true)]
async fn a_deferred_request_outlives_its_deadline_and_reports_every_attempt() {
    let (a, b) = (Origin::new("A", 503), Origin::new("B", 429));
    let builder = Queue::builder(chain(&a, &b)).classifier(Http::new());
    let (queue, worker) = builder.build().unwrap();
    tokio::spawn(worker.run(std::future::pending()));
    let request = Request::builder().extension(Deadline::after(secs(1)));
    let Ok(Submitted::Deferred(ticket)) = queue.submit(request.body(()).unwrap()).await else {
        panic!("both are down");
    };
    sleep(secs(2)).await;
    a.set(200);
    assert_eq!(
        tell(&ticket.await.unwrap()),
        "A from a: a transient, b throttled, a transient, b throttled, a success"
    );
}
