use std::convert::Infallible;

use tokio::task::JoinSet;
use tokio::time::{Instant, advance};
use tokio_test::{assert_pending, assert_ready, assert_ready_ok, task};
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_ratelimit::{
    Allowance, Allowances, Classify, Completion, Deadline, Limiter, Limits, Outcome, Quota,
    RateLimitLayer, Rejection, Verdict, on_result,
};
use tower_test::mock;

use crate::{HELD, drain, ms, secs, used};

#[tokio::test(start_paused = true)]
async fn two_hundred_waiters_across_services_and_clones_never_overfill_a_window() {
    let (layer, start) = (RateLimitLayer::new(Quota::per_second(10)), Instant::now());
    let leaf = service_fn(move |()| async move { Ok::<_, Infallible>(start.elapsed()) });
    let services = [layer.layer(leaf), layer.layer(leaf)];
    let mut calls = JoinSet::new();
    for service in services.iter().cycle().take(200) {
        calls.spawn(service.clone().oneshot(()));
    }
    let mut times: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    times.sort();
    assert!(
        times
            .into_iter()
            .eq((0..200).map(|call| ms(call / 10 * 1010)))
    );
}

/// Reads a reply that is nothing but its late verdict.
#[derive(Clone)]
struct Streams;

impl Classify<u64, Completion> for Streams {
    fn response(&self, _: &Completion) -> Outcome {
        Verdict::Success.into()
    }

    fn completion<'a>(&self, response: &'a Completion) -> Option<&'a Completion> {
        Some(response)
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_hold_nothing_and_only_sent_ones_are_charged() {
    let limiter = Limiter::from(Limits::new().tokens(Quota::per_minute(100)).in_flight(1));
    let layer = RateLimitLayer::new(limiter.clone()).classifier(Streams);
    let (mut service, mut leaf) =
        mock::spawn_layer::<u64, Completion, _>(layer.cost(|cost: &u64| *cost));
    let mut call = |cost| {
        assert_ready_ok!(service.poll_ready());
        task::spawn(service.call(cost))
    };
    let state = || {
        let status = limiter.status();
        (
            status.tokens_left.unwrap(),
            status.in_flight.unwrap(),
            status.queued,
        )
    };

    let (in_flight, mut queued) = (call(10), call(20));
    assert_pending!(queued.poll());
    assert_eq!(state(), (90, 1, 1));
    drop((queued, in_flight));
    assert_eq!(state(), (90, 0, 0));
    leaf.next_request().await;

    for (ending, left) in [(None, 60), (Some(used(5)), 55)] {
        let (stream, (completer, completion)) = (call(30), Completion::channel());
        leaf.next_request()
            .await
            .unwrap()
            .1
            .send_response(completion);
        stream.await.unwrap();
        assert_eq!(state().1, 1);
        match ending {
            Some(outcome) => completer.complete(outcome),
            None => drop(completer),
        }
        assert_eq!(state(), (left, 0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn backpressure_passes_through_and_a_rejection_is_the_futures_error() {
    let limiter = Limiter::builder("api", Quota::per_minute(1)).max_wait(secs(0));
    let limiter = limiter.build().unwrap();
    let (mut service, mut leaf) =
        mock::spawn_layer::<(), (), _>(RateLimitLayer::new(limiter.clone()));
    leaf.allow(0);
    assert_pending!(service.poll_ready());
    leaf.allow(1);
    drain(&limiter, 0);
    assert_ready_ok!(service.poll_ready());
    let error = service.call(()).await.unwrap_err();
    assert_eq!(
        (error.rejection(), error.retry_after()),
        (Some(Rejection::QuotaSpent), Some(HELD))
    );
    assert_pending!(leaf.poll_request());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_in_scope_at_the_call_bounds_the_wait() {
    let limiter = Limiter::from(Quota::per_minute(1));
    let (mut service, _leaf) = mock::spawn_layer::<(), (), _>(RateLimitLayer::new(limiter.clone()));
    drain(&limiter, 0);
    assert_ready_ok!(service.poll_ready());
    let call = Deadline::after(secs(5)).enter(|| service.call(()));
    assert!(assert_ready!(task::spawn(call).poll()).is_err());
}

#[tokio::test(start_paused = true)]
async fn calls_held_up_by_the_service_do_not_leave_together() {
    let limiter = Limiter::from(Quota::per_minute(1));
    let (mut service, mut leaf) =
        mock::spawn_layer::<u8, (), _>(RateLimitLayer::new(limiter.clone()));
    drain(&limiter, 0);
    let mut held = Vec::new();
    for number in 0..3 {
        leaf.allow(1);
        assert_ready_ok!(service.poll_ready());
        let mut call = task::spawn(service.call(number));
        leaf.allow(0);
        advance(HELD).await;
        assert_pending!(call.poll());
        held.push(call);
    }
    // The last to be admitted hangs up before it is sent, which gives its slot back.
    held.pop();
    assert_eq!(limiter.status().requests_left, Some(1));

    leaf.allow(9);
    for number in 0..2 {
        held.iter_mut()
            .for_each(|call| assert_pending!(call.poll()));
        let (sent, reply) = assert_ready!(leaf.poll_request()).unwrap();
        assert_eq!(sent, number);
        assert_pending!(leaf.poll_request());
        reply.send_response(());
        assert_ready_ok!(held.remove(0).poll());
        advance(HELD).await;
    }
    // The one that drained the quota, and each of the three once.
    assert_eq!(limiter.status().admitted, 4);
}

#[tokio::test(start_paused = true)]
async fn a_plain_quota_hears_of_throttling_figures_and_unsent_calls() {
    let success = Outcome::new(Verdict::Success);
    let figure = Allowances::new(Some(Allowance::new(2, secs(60))), None);
    for (outcome, left, paused_for) in [
        (success, 8, None),
        (success.unsent(), 9, None),
        (success.with_allowances(figure), 2, None),
        (Verdict::Throttled.into(), 8, Some(secs(1))),
    ] {
        let limiter = Limiter::from(Quota::per_minute(9));
        let as_told = on_result(|result: Result<&Outcome, _>| *result.unwrap());
        let layer = RateLimitLayer::new(limiter.clone()).classifier(as_told);
        let leaf = service_fn(async |outcome| Ok::<_, Infallible>(outcome));
        assert!(layer.layer(leaf).oneshot(outcome).await.is_ok());
        let status = limiter.status();
        assert_eq!(
            (status.requests_left, status.paused_for),
            (Some(left), paused_for)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_up_call_that_still_fits_keeps_its_turn_and_is_charged_from_when_it_is_sent() {
    let limiter = Limiter::from(Quota::per_minute(1));
    let (mut service, mut leaf) =
        mock::spawn_layer::<(), (), _>(RateLimitLayer::new(limiter.clone()));
    drain(&limiter, 0);
    assert_ready_ok!(service.poll_ready());
    let mut held = task::spawn(service.call(()));
    leaf.allow(0);
    advance(HELD).await;
    assert_pending!(held.poll());
    let mut behind = task::spawn(limiter.acquire(0));
    assert_pending!(behind.poll());
    advance(secs(10)).await;
    leaf.allow(1);
    assert_pending!(held.poll());
    let _sent = assert_ready!(leaf.poll_request());
    let start = Instant::now();
    drop(behind.await.unwrap());
    assert_eq!(start.elapsed(), HELD);
}
