//! Any mix of costs, priorities, replies and cancellations keeps within the quotas and loses no share.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_ratelimit::{
    Allowance, Allowances, Cost, Limiter, Limits, Outcome, Priority, Quota, Verdict,
};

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
    priority: Priority,
    tenant: u8,
    reply: Reply,
}

#[derive(Clone, Copy, Debug)]
enum Reply {
    Plain,
    States { requests: u64, tokens: u64 },
    Throttles(Duration),
}

#[derive(Debug)]
struct Admitted {
    at: Instant,
    until: Instant,
    /// What it used of its reservation, and beyond it.
    tokens: Option<u64>,
    extra: u64,
    pause: Duration,
}

async fn run(limiter: Limiter, call: Call) -> Option<Admitted> {
    sleep(ms(call.starts)).await;
    let cost = Cost::tokens(call.reserved)
        .priority(call.priority)
        .tenant(&call.tenant);
    let waiting = timeout(ms(call.hangs_up_after), limiter.acquire(cost));
    let (permit, at) = (waiting.await.ok()?.ok()?, Instant::now());
    sleep(ms(call.lasts)).await;
    let (mut tokens, mut pause) = (
        call.uses.map(|percent| call.reserved * percent / 100),
        Duration::ZERO,
    );
    match (tokens, call.reply) {
        (None, _) => permit.record(Verdict::Rejected),
        (Some(tokens), Reply::Plain) if tokens == call.reserved => drop(permit),
        (Some(tokens), Reply::Plain) => permit.record(used(tokens)),
        (Some(spent), Reply::States { requests, tokens }) => {
            let [requests, tokens] =
                [requests, tokens].map(|left| Some(Allowance::new(left, WINDOW)));
            permit.record(used(spent).with_allowances(Allowances::new(requests, tokens)));
        }
        (Some(_), Reply::Throttles(hint)) => {
            permit.record(Outcome::new(Verdict::Throttled).with_retry_after(hint));
            let paused_for = limiter.status().paused_for.unwrap_or_default();
            (tokens, pause) = (Some(call.reserved), hint.min(paused_for));
        }
    }
    Some(Admitted {
        at,
        until: Instant::now(),
        tokens: tokens.map(|tokens| tokens.min(call.reserved)),
        extra: tokens.unwrap_or(0).saturating_sub(call.reserved),
        pause,
    })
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

async fn check(requests: Quota, tokens: Quota, places: u64, sheds: bool, calls: Vec<Call>) {
    let limits = Limits::from(requests).tokens(tokens).in_flight(places);
    let limiter = Limiter::builder("api", limits)
        .shed_overload(sheds)
        .build()
        .unwrap();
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
        let ended_before = admitted.iter().filter(|other| other.until < call.at);
        assert!(
            ended_before
                .clone()
                .all(|other| call.at >= other.until + other.pause)
        );
        if tokens.bucket_size().is_none() {
            let is_recent = |at: Instant| at <= call.at && call.at - at <= WINDOW;
            let reserved = admitted
                .iter()
                .filter(|other| is_recent(other.at))
                .filter_map(|other| other.tokens);
            let extra = ended_before
                .filter(|other| is_recent(other.until))
                .map(|other| other.extra.min(tokens.limit()));
            assert!(reserved.chain(extra).sum::<u64>() <= tokens.limit());
        }
    }

    sleep(100 * WINDOW).await;
    assert_eq!(limiter.status(), fresh);
    // What was learned gates calls until a reply outdates it.
    let plenty = Some(Allowance::new(u64::MAX, WINDOW));
    let permit = limiter.try_acquire(0).unwrap();
    permit.record(used(0).with_allowances(Allowances::new(plenty, plenty)));
    assert_eq!(Some(1 + drain(&limiter, 0) as u64), fresh.requests_left);
}

fn quota(unit: u64) -> impl Strategy<Value = Quota> {
    (unit..8 * unit, prop::option::of(unit..8 * unit)).prop_map(|(limit, burst)| {
        let quota = Quota::new(limit, WINDOW);
        burst.map_or(quota, |size| quota.burst(size))
    })
}

fn call() -> impl Strategy<Value = Call> {
    let uses = prop::option::weighted(0.8, prop_oneof![0..100u64, Just(100), 100..300u64]);
    let priority =
        prop::sample::select(&[Priority::Background, Priority::Normal, Priority::High][..]);
    let reply = prop_oneof![
        12 => Just(Reply::Plain),
        4 => (0..20u64, 0..400u64).prop_map(|(requests, tokens)| Reply::States { requests, tokens }),
        1 => (0..5000u64).prop_map(|hint| Reply::Throttles(ms(hint))),
    ];
    (
        0..40_000u64,
        0..30_000u64,
        0..15_000u64,
        0..150u64,
        uses,
        priority,
        0..3u8,
        reply,
    )
        .prop_map(
            |(starts, hangs_up_after, lasts, reserved, uses, priority, tenant, reply)| Call {
                priority,
                tenant,
                reply,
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
        sheds: bool,
        calls in prop::collection::vec(call(), 0..100),
    ) {
        paused_runtime().block_on(check(requests, tokens, places, sheds, calls));
    }
}
