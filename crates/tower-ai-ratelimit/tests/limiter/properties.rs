//! Any mix of costs, outcomes and cancellations keeps within the quotas and loses no share.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_ratelimit::{Limiter, Limits, Quota, Verdict};

use crate::{drain, ms, paused_runtime, secs, used};

const WINDOW: Duration = secs(10);

#[derive(Clone, Copy, Debug)]
struct Call {
    starts: u64,
    hangs_up_after: u64,
    lasts: u64,
    reserved: u64,
    /// The percentage of the reservation that is used, or `None` if the call is never sent.
    uses: Option<u64>,
}

#[derive(Debug)]
struct Admitted {
    at: Instant,
    until: Instant,
    tokens: Option<u64>,
}

async fn run(limiter: Limiter, call: Call) -> Option<Admitted> {
    sleep(ms(call.starts)).await;
    let waiting = timeout(ms(call.hangs_up_after), limiter.acquire(call.reserved));
    let (permit, at) = (waiting.await.ok()?.ok()?, Instant::now());
    sleep(ms(call.lasts)).await;
    let tokens = call.uses.map(|percent| call.reserved * percent / 100);
    match tokens {
        Some(tokens) if tokens == call.reserved => drop(permit),
        Some(tokens) => permit.record(used(tokens)),
        None => permit.record(Verdict::Rejected),
    }
    let until = Instant::now();
    Some(Admitted { at, until, tokens })
}

/// Checks every stretch between two charges against what the quota allows in that long.
fn assert_within(quota: Quota, charges: &[(Instant, u64)]) {
    for (first, &(from, _)) in charges.iter().enumerate() {
        let mut total = 0;
        for &(to, amount) in &charges[first..] {
            total += amount;
            let allowed = match quota.bucket_size() {
                Some(size) => {
                    size as f64 + (to - from).div_duration_f64(WINDOW) * quota.limit() as f64
                }
                None if to - from <= WINDOW => quota.limit() as f64,
                None => break,
            };
            assert!(total as f64 <= allowed + 1e-3, "{total} in {:?}", to - from);
        }
    }
}

async fn check(requests: Quota, tokens: Quota, places: u64, calls: Vec<Call>) {
    let limiter = Limiter::from(Limits::from(requests).tokens(tokens).in_flight(places));
    let (fresh, mut running) = (limiter.status(), JoinSet::new());
    for call in calls {
        running.spawn(run(limiter.clone(), call));
    }
    let mut admitted: Vec<_> = running.join_all().await.into_iter().flatten().collect();
    admitted.sort_by_key(|call| call.at);

    let sent = admitted
        .iter()
        .filter_map(|call| Some((call.at, call.tokens?)));
    assert_within(tokens, &sent.clone().collect::<Vec<_>>());
    assert_within(requests, &sent.map(|(at, _)| (at, 1)).collect::<Vec<_>>());
    for call in &admitted {
        let with_it = admitted
            .iter()
            .filter(|other| (other.at..other.until).contains(&call.at));
        assert!(with_it.count() as u64 <= places);
    }

    sleep(10 * WINDOW).await;
    assert_eq!(limiter.status(), fresh);
    assert_eq!(Some(drain(&limiter, 0) as u64), fresh.requests_left);
}

fn quota(unit: u64) -> impl Strategy<Value = Quota> {
    (unit..8 * unit, prop::option::of(unit..8 * unit)).prop_map(|(limit, burst)| {
        let quota = Quota::new(limit, WINDOW);
        burst.map_or(quota, |size| quota.burst(size))
    })
}

fn call() -> impl Strategy<Value = Call> {
    let uses = prop::option::weighted(0.8, prop_oneof![0..100u64, Just(100)]);
    (0..40_000u64, 0..30_000u64, 0..15_000u64, 0..150u64, uses).prop_map(
        |(starts, hangs_up_after, lasts, reserved, uses)| Call {
            starts,
            hangs_up_after,
            lasts,
            reserved,
            uses,
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_quota_is_exceeded_and_no_share_is_lost(
        requests in quota(3),
        tokens in quota(50),
        places in 1..40u64,
        calls in prop::collection::vec(call(), 0..100),
    ) {
        paused_runtime().block_on(check(requests, tokens, places, calls));
    }
}
