use tokio::time::advance;
use tower::{ServiceBuilder, ServiceExt};
use tower_ai_ratelimit::{
    Allowance, Allowances, BoxError, Limiter, Limiters, Limits, Outcome, Quota, RateLimitLayer,
    Rejection, Verdict,
};

use crate::{HELD, drain, ms, paused_runtime, secs};

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_quota() {
    let make = |key: &u64| Limiter::builder("tenant", Quota::per_minute(*key)).max_wait(secs(0));
    let limiters = Limiters::new(10, move |key| make(key).build().unwrap()).unwrap();
    let service = ServiceBuilder::new()
        .layer(RateLimitLayer::keyed(limiters.clone(), |key: &u64| *key))
        .service_fn(|_| async { Ok::<_, BoxError>(()) });
    let mut served = Vec::new();
    for key in [1, 1, 2, 2, 2] {
        served.push(service.clone().oneshot(key).await.is_ok());
    }
    assert_eq!(served, [true, false, true, true, false]);
    assert_eq!(limiters.entries().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn eviction_never_hands_a_key_a_fresh_quota() {
    let said = Allowances::new(Some(Allowance::new(0, HELD)), None);
    let spent = Outcome::new(Verdict::Success).with_allowances(said);
    for (limits, outcome) in [
        (Quota::per_minute(9).into(), Verdict::Success.into()),
        (
            Limits::new().tokens(Quota::per_minute(9)),
            Verdict::Success.into(),
        ),
        (
            Limits::new(),
            Outcome::new(Verdict::Throttled).with_retry_after(HELD),
        ),
        (Limits::new(), spent),
    ] {
        let limiters = Limiters::new(1, move |_| Limiter::from(Limits::clone(&limits))).unwrap();
        limiters
            .get(&1)
            .unwrap()
            .try_acquire(1)
            .unwrap()
            .record(outcome);
        advance(HELD - ms(1)).await;
        assert_eq!(
            limiters.get(&2).unwrap_err().rejection(),
            Some(Rejection::QueueFull)
        );
        advance(ms(1)).await;
        assert!(limiters.get(&2).is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_call_in_flight_is_kept() {
    let limiters = Limiters::new(1, |_| Limiter::from(Limits::new().in_flight(1))).unwrap();
    let permit = limiters.get(&1).unwrap().try_acquire(0).unwrap();
    assert!(limiters.get(&2).is_err());
    drop(permit);
    assert!(limiters.get(&2).is_ok());
}

#[test]
fn a_million_keys_stay_under_the_bound_and_a_throttled_key_stays_throttled() {
    let runtime = paused_runtime();
    let limiters = Limiters::new(1000, |_| Limiter::from(Quota::per_second(5))).unwrap();
    limiters.get(&0).unwrap().pause(secs(24 * 3600));
    let memory = allocation_counter::measure(|| {
        runtime.block_on(async {
            for key in 1..=1_000_000 {
                drop(limiters.get(&key).unwrap().try_acquire(0).unwrap());
                if key % 500 == 0 {
                    advance(secs(2)).await;
                }
            }
            assert_eq!(drain(&limiters.get(&0).unwrap(), 0), 0);
        });
    });
    assert!(memory.bytes_max < 1000 * 2500, "{memory:?}");
    assert_eq!(limiters.entries().len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn eviction_never_undoes_a_change_of_limits() {
    let limiters = Limiters::new(1, |_| Limiter::from(Quota::per_second(9))).unwrap();
    limiters
        .get(&1)
        .unwrap()
        .set_limits(Quota::per_second(2))
        .unwrap();
    drop(limiters.get(&2));
    assert_eq!(drain(&limiters.get(&1).unwrap(), 0), 2);
}
