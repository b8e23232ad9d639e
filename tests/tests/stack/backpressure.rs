//! The layers over tower's own, which hand out readiness that must not be hoarded.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::time::{Instant, sleep};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_ai::Error;
use tower_ai::breaker::{Breaker, BreakerLayer, Breakers};
use tower_ai::fallback::{Chain, FallbackLayer};
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};
use tower_ai::retry::{HedgeLayer, RetryLayer, TimeoutLayer};

use crate::secs;

type Narrow = BoxCloneSyncService<&'static str, (), BoxError>;

/// Services with room for one call, where `"flaky"` fails once.
fn narrow_services() -> [Narrow; 2] {
    let leaf = || {
        let failed = Arc::new(AtomicBool::new(false));
        service_fn(move |request| {
            let fails = request == "flaky" && !failed.swap(true, SeqCst);
            async move {
                if fails {
                    Err(BoxError::from(io::Error::other("blip")))
                } else {
                    Ok(())
                }
            }
        })
    };
    [
        Narrow::new(ConcurrencyLimit::new(leaf(), 1)),
        Narrow::new(Buffer::new(leaf(), 1)),
    ]
}

#[tokio::test(start_paused = true)]
async fn others_are_served_while_a_retry_backs_off_over_any_layer() {
    type Wrap = fn(Narrow) -> BoxCloneSyncService<&'static str, (), Error>;
    let failing = || service_fn(|_| async { Err::<(), _>("no backup") });
    let layers: [Wrap; 6] = [
        |s| BoxCloneSyncService::new(BreakerLayer::new(Breaker::new("t")).layer(s)),
        |s| BoxCloneSyncService::new(RateLimitLayer::new(Quota::per_second(9)).layer(s)),
        |s| BoxCloneSyncService::new(TimeoutLayer::new(secs(9)).layer(s)),
        |s| BoxCloneSyncService::new(HedgeLayer::new(secs(9)).layer(s)),
        |s| BoxCloneSyncService::new(Chain::builder().member("only", s).build().unwrap()),
        |s| BoxCloneSyncService::new(s.map_err(Error::wrap)),
    ];
    let with_fallback = |s| BoxCloneSyncService::new(FallbackLayer::new(failing()).layer(s));
    let stacks = layers.iter().flat_map(|wrap| narrow_services().map(wrap));
    for stack in stacks.chain(narrow_services().map(with_fallback)) {
        let stack = RetryLayer::new().layer(stack);
        let retried = tokio::spawn(stack.clone().oneshot("flaky"));
        sleep(secs(1) / 10).await;
        let start = Instant::now();
        stack.oneshot("other").await.unwrap();
        assert_eq!((start.elapsed(), retried.is_finished()), (secs(0), false));
        retried.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_waits_or_is_rejected_holds_no_readiness() {
    for inner in narrow_services() {
        let limiter = Limiter::new("t", Quota::per_minute(1));
        drop(limiter.try_acquire(0));
        let mut waiting = RateLimitLayer::new(limiter).layer(inner.clone());
        let _queued = waiting.ready().await.unwrap().call("waits");

        let open = Breaker::new("t");
        open.force_open();
        let mut rejected = BreakerLayer::new(open.clone()).layer(inner.clone());
        rejected
            .ready()
            .await
            .unwrap()
            .call("no")
            .await
            .unwrap_err();

        let breakers = Breakers::new(1, move |_: &()| open.clone()).unwrap();
        let mut keyed = BreakerLayer::keyed(breakers, |_: &&str| ()).layer(inner.clone());
        keyed.ready().await.unwrap().call("no").await.unwrap_err();

        tokio::time::timeout(secs(1), inner.oneshot("other"))
            .await
            .unwrap()
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_beneath_the_breaker_is_a_failure_and_a_deadline_anywhere_is_not() {
    use tower_ai::retry::DeadlineLayer;

    let hangs = service_fn(|()| std::future::pending::<io::Result<()>>());
    let breaker = Breaker::new("t");
    let (guard, deadline) = (
        BreakerLayer::new(breaker.clone()),
        DeadlineLayer::new(secs(1)),
    );
    (&guard, deadline)
        .layer(hangs)
        .oneshot(())
        .await
        .unwrap_err();
    (deadline, &guard, TimeoutLayer::new(secs(2)))
        .layer(hangs)
        .oneshot(())
        .await
        .unwrap_err();
    assert_eq!(breaker.status().failed, 0);
    (deadline, &guard, TimeoutLayer::new(secs(1) / 2))
        .layer(hangs)
        .oneshot(())
        .await
        .unwrap_err();
    assert_eq!(breaker.status().failed, 1);
}
