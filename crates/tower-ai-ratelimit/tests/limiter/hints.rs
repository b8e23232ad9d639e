//! Hints are obeyed and checked, and throttles without one slow the flow only if that helps.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep};
use tower_ai_ratelimit::{
    Allowance, Allowances, Deadline, Limiter, Limits, Outcome, Quota, Verdict,
};

use crate::{drain, ms, secs, told};

const HOURS: Duration = secs(6 * 3600);

fn throttled(hint: Duration) -> Outcome {
    Outcome::new(Verdict::Throttled).with_retry_after(hint)
}

fn none_left() -> Outcome {
    let said = Some(Allowance::new(0, HOURS));
    Outcome::new(Verdict::Success).with_allowances(Allowances::new(said, None))
}

fn after_hearing(outcome: Outcome) -> Limiter {
    let limiter = Limiter::from(Quota::per_minute(500));
    limiter.try_acquire(0).unwrap().record(outcome);
    limiter
}

#[tokio::test(start_paused = true)]
async fn one_scout_goes_each_minute_until_one_succeeds() {
    for outcome in [throttled(HOURS), throttled(Duration::MAX), none_left()] {
        let limiter = after_hearing(outcome);
        for ending in [throttled(HOURS), Verdict::Transient.into()] {
            advance(secs(59)).await;
            assert!(told(&limiter, 0) > HOURS - secs(200));
            advance(secs(1)).await;
            let scout = limiter.try_acquire(0).unwrap();
            assert!(told(&limiter, 0) > HOURS - secs(200));
            scout.record(ending);
        }
        advance(secs(60)).await;
        limiter.try_acquire(0).unwrap().record(Verdict::Success);
        advance(secs(5)).await;
        assert!(drain(&limiter, 0) > 490);
    }
}

#[tokio::test(start_paused = true)]
async fn only_callers_with_time_for_the_whole_pause_wait_and_they_scout_it() {
    for outcome in [throttled(HOURS), none_left()] {
        let limiter = Limiter::builder("api", Limits::new()).max_wait(Duration::MAX);
        let (limiter, start) = (limiter.build().unwrap(), Instant::now());
        limiter.try_acquire(0).unwrap().record(outcome);
        let hurried = Deadline::after(secs(90)).scope(limiter.acquire(0)).await;
        assert_eq!(hurried.unwrap_err().retry_after(), Some(HOURS));
        let call = || {
            Deadline::after(2 * HOURS).scope(async {
                let (permit, sent) = (limiter.acquire(0).await.unwrap(), start.elapsed());
                sleep(secs(4)).await;
                permit.record(Verdict::Success);
                sent
            })
        };
        assert_eq!(tokio::join!(call(), call()), (secs(60), secs(64)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_scouts_hint_replaces_the_old_one_and_an_unsent_scout_keeps_the_turn_open() {
    let limiter = after_hearing(throttled(HOURS));
    advance(secs(60)).await;
    limiter.try_acquire(0).unwrap().record(Verdict::Rejected);
    limiter.try_acquire(0).unwrap().record(throttled(secs(7)));
    assert_eq!(limiter.status().paused_for, Some(secs(7)));
}

#[tokio::test(start_paused = true)]
async fn an_unsent_scout_of_a_distant_reset_gives_its_turn_to_one_other_call() {
    let limiter = after_hearing(none_left());
    advance(secs(60)).await;
    limiter.try_acquire(0).unwrap().record(Verdict::Rejected);
    assert_eq!(drain(&limiter, 0), 1);
}

#[tokio::test(start_paused = true)]
async fn neither_an_earlier_call_nor_a_scout_ends_what_it_cannot_speak_for() {
    let limiter = Limiter::from(Limits::new().in_flight(9));
    let earlier = limiter.try_acquire(0).unwrap();
    limiter.try_acquire(0).unwrap().record(throttled(HOURS));
    earlier.record(Verdict::Success);
    assert_eq!(told(&limiter, 0), HOURS);
    advance(secs(60)).await;
    let scout = limiter.try_acquire(0).unwrap();
    limiter.pause(secs(600));
    scout.record(Verdict::Success);
    assert_eq!(told(&limiter, 0), secs(600));
}

#[tokio::test(start_paused = true)]
async fn a_figure_that_a_scout_disproved_is_ignored_until_a_call_is_throttled() {
    let limiter = after_hearing(none_left());
    advance(secs(60)).await;
    for _ in 0..5 {
        limiter.try_acquire(0).unwrap().record(none_left());
    }
    limiter.try_acquire(0).unwrap().record(throttled(secs(1)));
    advance(secs(10)).await;
    limiter.try_acquire(0).unwrap().record(none_left());
    assert_eq!(told(&limiter, 0), HOURS);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_with_no_hint_pauses_only_without_a_recent_success() {
    for (since_success, pause) in [(secs(2), None), (secs(60), Some(secs(1)))] {
        let limiter = after_hearing(Verdict::Success.into());
        advance(since_success).await;
        limiter.try_acquire(0).unwrap().record(Verdict::Throttled);
        assert_eq!(limiter.status().paused_for, pause);
    }
}

#[derive(Debug, Default)]
struct Tally {
    answered: f64,
    throttled: f64,
    refused: f64,
    longest_wait: Duration,
}

/// Offers 2,000 calls to a service that answers in 4 s, or throttles with no hint in 50 ms.
async fn offer(
    gap: Duration,
    patience: Duration,
    accepts: impl FnMut() -> bool + Send + 'static,
) -> Tally {
    let limiter = Limiter::builder("api", Limits::new()).max_wait(patience);
    let (limiter, mut calls) = (limiter.build().unwrap(), JoinSet::new());
    limiter.try_acquire(0).unwrap().record(Verdict::Success);
    let shared = Arc::new(Mutex::new((accepts, Tally::default())));
    for _ in 0..2000 {
        let (limiter, shared) = (limiter.clone(), shared.clone());
        calls.spawn(async move {
            let start = Instant::now();
            let Ok(permit) = limiter.acquire(0).await else {
                return shared.lock().unwrap().1.refused += 1.0;
            };
            let (takes, verdict) = {
                let (accepts, tally) = &mut *shared.lock().unwrap();
                tally.longest_wait = tally.longest_wait.max(start.elapsed());
                if accepts() {
                    tally.answered += 1.0;
                    (secs(4), Verdict::Success)
                } else {
                    tally.throttled += 1.0;
                    (ms(50), Verdict::Throttled)
                }
            };
            sleep(takes).await;
            permit.record(verdict);
        });
        sleep(gap).await;
    }
    calls.join_all().await;
    std::mem::take(&mut shared.lock().unwrap().1)
}

fn throttles_at_random(share: f64) -> impl FnMut() -> bool {
    let mut random = fastrand::Rng::with_seed(1);
    move || random.f64() >= share
}

#[tokio::test(start_paused = true)]
async fn a_rare_throttle_costs_nobody_else_an_answer() {
    for gap in [ms(5), ms(100), secs(60)] {
        let tally = offer(gap, secs(0), throttles_at_random(0.01)).await;
        assert!(tally.answered >= 0.98 * 2000.0, "{gap:?} {tally:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn throttles_that_ignore_the_rate_refuse_nobody_and_delay_little() {
    for gap in [ms(5), ms(100), ms(500), secs(60)] {
        for share in [0.2, 0.4, 0.7] {
            let tally = offer(gap, secs(60), throttles_at_random(share)).await;
            let is_unharmed = tally.refused == 0.0 && tally.longest_wait < secs(20);
            assert!(is_unharmed, "{gap:?} {share} {tally:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_nobody_stated_is_used_and_mostly_kept() {
    for quota in [Quota::per_second(10).burst(10), Quota::per_minute(600)] {
        for gap in [ms(50), ms(20)] {
            let (service, start) = (Limiter::from(quota), Instant::now());
            let tally = offer(gap, secs(5), move || service.try_acquire(0).is_ok()).await;
            let allowed = 10.0 * (start.elapsed() - secs(9)).as_secs_f64();
            let share = tally.throttled / (tally.throttled + tally.answered);
            let is_kept = tally.answered >= 0.85 * allowed && share < 0.25;
            assert!(is_kept, "{quota:?} {gap:?} {allowed} {tally:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_that_comes_and_goes_does_not_leave_the_flow_slowed() {
    for (lasts, every) in [
        (ms(1700), ms(21_000)),
        (ms(800), ms(7000)),
        (ms(5000), ms(33_000)),
    ] {
        for gap in [ms(64), ms(200)] {
            let (start, mut mostly_not) = (Instant::now(), throttles_at_random(0.98));
            let accepts = move || {
                let is_calm = (start.elapsed() + every / 2).as_millis() % every.as_millis()
                    > lasts.as_millis();
                is_calm || mostly_not()
            };
            let tally = offer(gap, secs(30), accepts).await;
            assert!(
                tally.refused == 0.0,
                "{lasts:?} {every:?} {gap:?} {tally:?}"
            );
        }
    }
}
