//! Guards inside guarded functions: what crosses between the two stacks, and what does not.

use std::future::{Ready, pending, ready};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::time::{Instant, sleep};
use tower::buffer::BufferLayer;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_ai::breaker::{Breaker, BreakerLayer, State};
use tower_ai::budget::{Budget, Purse, SpendLayer};
use tower_ai::fallback::{AnswerLayer, Cache, CacheLayer, Chain, Queue, Submitted};
use tower_ai::http::{Http, RespondLayer};
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};
use tower_ai::retry::{RetryLayer, RetryPolicy};
use tower_ai::{
    BoxError, ChatReply, ChatRequest, Client, Error, Failure, Outcome, Provider, Rejection, Repeat,
    Shield, Verdict, on_error,
};

use crate::secs;

#[derive(Clone, Default)]
struct Count(Arc<AtomicU32>);

impl Count {
    fn add(&self) -> u32 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    fn fail(&self, kind: io::ErrorKind) -> Ready<io::Result<()>> {
        self.add();
        ready(Err(kind.into()))
    }
}

fn attempts(most: u32) -> RetryPolicy {
    RetryPolicy::builder().max_attempts(most).build().unwrap()
}

fn one_a_second() -> Limiter {
    let limiter = Limiter::builder("mail", Quota::per_second(1));
    limiter.max_wait(Duration::ZERO).build().unwrap()
}

fn forced_open() -> Breaker {
    let breaker = Breaker::new("unrelated");
    breaker.force_open();
    breaker
}

async fn succeed() -> io::Result<()> {
    Ok(())
}

/// Sends mail under `limiter`, in one of the ways that users guard a call and pass on its error.
async fn mail(way: u8, limiter: &Limiter) -> Result<(), BoxError> {
    let layered = RateLimitLayer::new(limiter.clone()).layer(service_fn(|()| succeed()));
    let shield = Shield::new("mail").limiter(limiter.clone());
    match way {
        0 => Ok(layered.oneshot(()).await?),
        1 => Ok(tokio::spawn(layered.oneshot(())).await??),
        2 => Ok(shield.run(succeed).await?),
        3 => Ok(limiter.acquire(0).await.map(drop)?),
        4 => Ok(limiter.try_acquire(0).map(drop)?),
        _ => Ok(anyhow::Context::context(layered.oneshot(()).await, "mail")?),
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_is_not_run_again_for_a_rejection_inside_it() {
    for (way, most) in (0..6).flat_map(|way| [(way, 1), (way, 3)]) {
        let (orders, limiter) = (Shield::new("orders").retry(attempts(most)), one_a_second());
        let charges = Count::default();
        let order = || async {
            charges.add();
            mail(way, &limiter).await
        };
        join_all((0..20).map(|_| orders.run(order))).await;
        assert_eq!(charges.get(), 20, "way {way}, {most} attempts");
        assert_eq!(orders.status().breaker.failed, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_reaches_its_handler_once_whatever_the_handlers_own_guard_says() {
    for way in 0..8 {
        let (charges, limiter, calls) = (Count::default(), one_a_second(), Count::default());
        let handler = service_fn(|_: Request<()>| async {
            charges.add();
            let refuse = || calls.fail(io::ErrorKind::ConnectionRefused);
            match way {
                6 => Shield::new("db").run(refuse).await?,
                7 => Breaker::new("db").run(refuse()).await?,
                _ => mail(way, &limiter).await?,
            }
            Ok::<_, BoxError>(Response::new(()))
        });
        let post = |_| {
            let service = Shield::new("shop").classifier(Http::new()).layer(handler);
            service.oneshot(Request::post("/").body(()).unwrap())
        };
        join_all((0..20).map(post)).await;
        assert_eq!(charges.get(), 20, "way {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_stacks_response_is_not_taken_for_our_own_rejection() {
    let inner = (RespondLayer::new(), RateLimitLayer::new(one_a_second()));
    let inner = inner.layer(service_fn(|_| {
        ready(io::Result::Ok(Response::<String>::default()))
    }));
    let charges = Count::default();
    let handler = service_fn(|request: Request<()>| {
        charges.add();
        inner.clone().oneshot(request)
    });
    let shop = Shield::new("shop").classifier(Http::new()).layer(handler);
    let post = |_| shop.clone().oneshot(Request::post("/").body(()).unwrap());
    join_all((0..20).map(post)).await;
    assert_eq!(charges.get(), 20);
}

#[tokio::test(start_paused = true)]
async fn quota_and_money_are_not_refunded_for_a_function_that_ran() {
    let limiter = Limiter::builder("paid", Quota::per_minute(10)).max_wait(Duration::ZERO);
    let budget = Budget::new("paid", 10.0, secs(60)).unwrap();
    let charge = move |_: &()| Some(Purse::new(None, Some(budget.clone())).charge(1.0));
    let paid = Count::default();
    let counted = paid.clone();
    let function = service_fn(move |()| {
        counted.add();
        async { forced_open().run(succeed()).await }
    });
    let limited = RateLimitLayer::new(limiter.build().unwrap()).layer(function.clone());
    let budgeted = SpendLayer::new(charge).layer(function);
    for _ in 0..1000 {
        limited.clone().oneshot(()).await.unwrap_err();
    }
    assert_eq!(paid.get(), 10);
    for _ in 0..1000 {
        budgeted.clone().oneshot(()).await.unwrap_err();
    }
    assert_eq!(paid.get(), 20);
}

#[tokio::test(start_paused = true)]
async fn an_inner_hint_binds_only_its_request() {
    for inner_retries in [false, true] {
        let throttled = Outcome::new(Verdict::Throttled).with_retry_after(secs(50));
        let classifier = on_error(move |_: &io::Error| throttled);
        let inner = Shield::new("mail").classifier(classifier);
        let outer = Shield::new("orders").classifier(classifier);
        let (calls, start) = (Count::default(), Instant::now());
        let send = || async {
            match calls.add() {
                1 => Err(io::Error::other("429")),
                _ => Ok(()),
            }
        };
        let unlucky = outer.run(|| async {
            match inner_retries {
                true => anyhow::Ok(inner.clone().retry(attempts(1)).run(send).await?),
                false => Ok(Breaker::new("mail").run_with(classifier, send()).await?),
            }
        });
        let other = async {
            sleep(secs(1)).await;
            outer.run(succeed).await.unwrap();
            assert_eq!(start.elapsed(), secs(1));
        };
        let (unlucky, ()) = tokio::join!(unlucky, other);
        assert_eq!(unlucky.is_ok(), !inner_retries);
        assert_eq!(start.elapsed() >= secs(50), !inner_retries);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_unusable_opens_no_circuit_at_once() {
    let breaker = Breaker::builder("outer")
        .open_on_unusable()
        .build()
        .unwrap();
    let bad_key = || ready(Err::<(), _>(Error::new(Verdict::Unusable, "bad key")));
    let function = async { Breaker::new("inner").run(bad_key()).await };
    breaker.run(function).await.unwrap_err();
    assert_eq!(breaker.state(), State::Closed);
    breaker.run(bad_key()).await.unwrap_err();
    assert_eq!(breaker.state(), State::Open);
}

/// A job that fails once, and then makes a thousand calls to a dead database.
async fn job(runs: Count, calls: Count) -> io::Result<()> {
    if runs.add() == 1 {
        return Err(io::Error::other("a blip"));
    }
    let db = BreakerLayer::new(Breaker::new("db"));
    let db = db.layer(service_fn(|()| calls.fail(io::ErrorKind::ConnectionReset)));
    for _ in 0..1000 {
        db.clone().oneshot(()).await.unwrap_err();
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_breaker_inside_a_second_attempt_opens_as_it_would_alone() {
    let (runs, calls) = (Count::default(), Count::default());
    let attempt = || job(runs.clone(), calls.clone());
    Shield::new("jobs").run(attempt).await.unwrap();
    assert_eq!((runs.get(), calls.get()), (2, 5));

    let (runs, calls) = (Count::default(), Count::default());
    let counts = (runs.clone(), calls.clone());
    let provider = service_fn(move |_: ChatRequest| {
        let job = job(counts.0.clone(), counts.1.clone());
        async { job.await.map(|()| ChatReply::from_text("done")) }
    });
    let client = Client::builder().provider(Provider::from_service("own", provider));
    client.build().unwrap().chat("go").await.unwrap();
    assert_eq!((runs.get(), calls.get()), (2, 5));
}

#[tokio::test(start_paused = true)]
async fn nested_retries_do_not_multiply_whatever_the_function_does_with_the_error() {
    for way in 0..3 {
        let (outer, inner, calls) = (Shield::new("a"), Shield::new("b"), Count::default());
        let function = || async {
            let failure = inner.run(|| calls.fail(io::ErrorKind::TimedOut)).await;
            if way == 2 {
                sleep(secs(1)).await;
            }
            failure.map_err(|failure| match way {
                0 => BoxError::from(failure),
                _ => "an error of our own".into(),
            })
        };
        let outermost = Shield::new("c");
        outermost.run(|| outer.run(function)).await.unwrap_err();
        assert_eq!(calls.get(), 3, "way {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_functions_own_error_is_retried_after_an_inner_guard_has_succeeded() {
    let (outer, inner, calls) = (Shield::new("a"), Shield::new("b"), Count::default());
    let function = || async {
        inner.run(succeed).await.map_err(io::Error::other)?;
        calls.fail(io::ErrorKind::TimedOut).await
    };
    let neighbour = inner.run(|| ready(Err::<(), _>("another request's trouble")));
    let _ = tokio::join!(outer.run(function), neighbour);
    assert_eq!(calls.get(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_outer_deadline_ends_an_inner_call_and_only_its_own_circuit_counts_that() {
    let (outer, inner) = (Shield::new("a").deadline(secs(1)), Shield::new("b"));
    let client = service_fn(|_: ChatRequest| pending::<io::Result<ChatReply>>());
    let client = Client::builder().provider(Provider::from_service("own", client));
    let (client, start) = (client.build().unwrap(), Instant::now());
    let failure = outer.run(|| inner.run(pending::<io::Result<()>>)).await;
    assert!(matches!(failure, Err(Failure::TimedOut(_))));
    outer.run(|| client.chat("hello")).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(2));
    assert_eq!(outer.status().breaker.failed, 2);
    assert_eq!(inner.status().breaker.failed, 0);
    assert_eq!(client.breaker("own").unwrap().status().failed, 0);
}

#[tokio::test(start_paused = true)]
async fn a_buffer_is_a_boundary() {
    let service = ServiceBuilder::new()
        .layer(RetryLayer::new())
        .layer(BufferLayer::new(4))
        .layer(RateLimitLayer::new(one_a_second()))
        .service_fn(|()| succeed());
    service.clone().oneshot(()).await.unwrap();
    let error = service.oneshot(()).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QuotaSpent));
    assert!(error.outcome().is_relayed() && error.attempts().len() == 1);
}

#[tokio::test(start_paused = true)]
async fn after_an_inner_rejection_a_chain_moves_on_only_where_that_is_safe() {
    for (repeat, is_answered) in [(Repeat::UnlessCut, true), (Repeat::IfUnsent, false)] {
        let (charges, limiter) = (Count::default(), one_a_second());
        drop(limiter.try_acquire(0));
        let counted = charges.clone();
        let function = service_fn(move |()| {
            let (limiter, _) = (limiter.clone(), counted.add());
            async move { mail(0, &limiter).await }
        });
        let chain = Chain::builder()
            .member("a", function)
            .member("b", service_fn(|()| succeed()));
        let stack = Shield::new("s")
            .repeat(repeat)
            .layer(chain.build().unwrap());
        assert_eq!(stack.oneshot(()).await.is_ok(), is_answered);
        assert_eq!(charges.get(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_defers_its_own_stacks_rejection_and_not_a_functions() {
    let guarded = BreakerLayer::new(forced_open()).layer(service_fn(|()| succeed()));
    let (queue, _worker) = Queue::builder(guarded.clone()).build().unwrap();
    assert!(matches!(queue.submit(()).await, Ok(Submitted::Deferred(_))));

    let function = service_fn(move |()| guarded.clone().oneshot(()));
    let (queue, _worker) = Queue::builder(function).build().unwrap();
    assert!(queue.submit(()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_request_with_a_stand_in_neither_waits_for_a_circuit_nor_is_risked_on_it() {
    for is_cached in [false, true] {
        let (breaker, calls) = (Breaker::new("db"), Count::default());
        let counted = calls.clone();
        let guarded = ServiceBuilder::new()
            .layer(RetryLayer::new())
            .layer(BreakerLayer::new(breaker.clone()))
            .service_fn(move |()| ready(io::Result::Ok(counted.add())));
        let cache = Cache::new(1 << 10, secs(60)).unwrap();
        let cached = CacheLayer::new(cache, |(): &()| Some(()), |(), _: &u32| 4);
        let cached = cached.layer(guarded.clone());
        let answered = AnswerLayer::new(|(): &(), _: &Error| Some(1)).layer(guarded);
        cached.clone().oneshot(()).await.unwrap();
        let ask = async || match is_cached {
            true => cached.clone().oneshot(()).await.unwrap(),
            false => answered.clone().oneshot(()).await.unwrap(),
        };

        (0..5).for_each(|_| breaker.try_acquire().unwrap().record(Verdict::Transient));
        let start = Instant::now();
        assert_eq!((ask().await, start.elapsed()), (1, secs(0)));

        // Probes that outlast the failures let through a caller who has nobody else to ask.
        sleep(secs(1)).await;
        let _probes = [(); 3].map(|()| breaker.try_acquire().unwrap());
        sleep(secs(1)).await;
        assert!(breaker.try_acquire().is_ok());
        assert_eq!((ask().await, calls.get()), (1, 1));
    }
}
