//! tower's contract: a service is readied before each call, and nothing hoards its capacity.

use std::fmt::Debug;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{advance, timeout};
use tokio_test::{assert_pending, assert_ready, assert_ready_err, assert_ready_ok, task};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ai_retry::{DeadlineLayer, DynError, Error, HedgeLayer, TimeoutLayer, Verdict};
use tower_test::{assert_request_eq, mock};

use crate::{exact, retry, secs};

type Mock = mock::Mock<&'static str, &'static str>;

fn assert_passes_on_readiness<L>(layer: L)
where
    L: Layer<Mock, Service: Service<&'static str, Error = Error>>,
{
    let (mut service, mut inner) = mock::spawn_layer(layer);
    inner.allow(0);
    assert_pending!(service.poll_ready());
    inner.allow(1);
    assert!(service.is_woken());
    assert_ready_ok!(service.poll_ready());
    // The mock panics if any clone but the one that was readied is called.
    let _call = service.call("ping");
    assert!(assert_ready!(inner.poll_request()).is_some());
    inner.send_error("dead");
    assert_eq!(assert_ready_err!(service.poll_ready()).to_string(), "dead");
}

#[test]
fn every_layer_passes_on_backpressure_and_death_and_needs_no_runtime_until_polled() {
    assert_passes_on_readiness(retry(exact()));
    assert_passes_on_readiness(HedgeLayer::new(secs(1)));
    assert_passes_on_readiness(TimeoutLayer::new(secs(1)));
    assert_passes_on_readiness(DeadlineLayer::new(secs(1)));
}

/// Sends a request, lets `first` deal with it, and has the second attempt wait for room.
async fn assert_second_attempt_waits_for_room<L, T>(
    layer: L,
    first: impl FnOnce(mock::SendResponse<&'static str>) -> T,
) where
    L: Layer<Mock, Service: Service<&'static str, Response = &'static str, Error: Debug>>,
{
    let (mut service, mut inner) = mock::spawn_layer(layer);
    inner.allow(1);
    assert_ready_ok!(service.poll_ready());
    let mut call = task::spawn(service.call("ping"));
    let _first = first(assert_request_eq!(inner, "ping"));
    assert_pending!(call.poll());

    advance(secs(1)).await;
    assert!(call.is_woken());
    assert_pending!(call.poll());
    assert_pending!(inner.poll_request());

    inner.allow(1);
    assert!(call.is_woken());
    assert_pending!(call.poll());
    assert_request_eq!(inner, "ping").send_response("pong");
    assert_eq!(assert_ready_ok!(call.poll()), "pong");
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_hedge_each_ready_the_service_afresh() {
    assert_second_attempt_waits_for_room(retry(exact()), |first| first.send_error("blip")).await;
    assert_second_attempt_waits_for_room(HedgeLayer::new(secs(1)), |first| first).await;
}

#[tokio::test(start_paused = true)]
async fn a_service_that_dies_during_the_backoff_fails_the_request() {
    let (inner, mut handle) = mock::pair::<&str, &str>();
    let service = retry(exact().max_attempts(2)).layer(inner);
    let call = tokio::spawn(service.oneshot("ping"));
    assert_request_eq!(handle, "ping").send_error("blip");
    handle.send_error("dead");
    let error = call.await.unwrap().unwrap_err();
    assert_eq!((&*error.to_string(), error.attempts().len()), ("dead", 2));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_cannot_be_readied_for_a_hedge_leaves_the_first_call_running() {
    let (mut service, mut inner) = mock::spawn_layer(HedgeLayer::new(secs(1)));
    assert_ready_ok!(service.poll_ready());
    let mut call = task::spawn(service.call("ping"));
    let first = assert_request_eq!(inner, "ping");
    inner.send_error("dead");
    assert_pending!(call.poll());
    advance(secs(1)).await;
    assert_pending!(call.poll());
    first.send_response("pong");
    assert_eq!(assert_ready_ok!(call.poll()), "pong");
}

#[tokio::test(start_paused = true)]
async fn a_failed_reply_that_holds_the_only_connection_does_not_block_the_next_attempt() {
    let pool = Arc::new(Semaphore::new(1));
    let connect = || async {
        let connection = Arc::clone(&pool).acquire_owned().await;
        tokio::time::sleep(secs(2)).await;
        connection
    };
    let leaf = service_fn(|()| connect());
    let never_good = |_: Result<&OwnedSemaphorePermit, &DynError>| Verdict::Transient;

    let retried = retry(exact()).classifier(never_good).layer(leaf);
    let ended = timeout(secs(9), retried.oneshot(())).await;
    drop(ended.expect("the layer is stuck").unwrap());

    let policy = exact().build().unwrap();
    let ended = timeout(secs(9), policy.run_with(never_good, connect)).await;
    drop(ended.expect("the policy is stuck").unwrap());

    let hedged = HedgeLayer::new(secs(1)).classifier(never_good).layer(leaf);
    let ended = timeout(secs(9), hedged.oneshot(())).await;
    drop(ended.expect("the hedge is stuck").unwrap());
}
