//! Five times a service's capacity, with deadlines, against a sliding window that states its figures.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_ratelimit::{
    Allowance, Allowances, Deadline, Limiter, Limits, Outcome, Quota, Verdict,
};

use crate::{ms, secs};

const LIMIT: u32 = 200;
const MINUTES: u32 = 30;

#[derive(Default)]
struct Provider {
    lapses: VecDeque<Instant>,
    calls: u32,
    throttled: u32,
}

impl Provider {
    fn charge(&mut self) -> Outcome {
        let now = Instant::now();
        self.lapses.retain(|&lapse| lapse > now);
        if self.lapses.len() == LIMIT as usize {
            return Outcome::new(Verdict::Throttled).with_retry_after(self.lapses[0] - now);
        }
        self.lapses.push_back(now + secs(60));
        let said = Allowance::new(u64::from(LIMIT) - self.lapses.len() as u64, secs(60));
        Outcome::new(Verdict::Success).with_allowances(Allowances::new(Some(said), None))
    }
}

async fn call(limiter: Limiter, provider: Arc<Mutex<Provider>>, latency: Duration) -> bool {
    let Ok(permit) = limiter.acquire(0).await else {
        return false;
    };
    let outcome = {
        let mut provider = provider.lock().unwrap();
        let outcome = provider.charge();
        provider.calls += 1;
        provider.throttled += u32::from(!outcome.is_success());
        outcome
    };
    sleep(if outcome.is_success() {
        latency
    } else {
        ms(50)
    })
    .await;
    permit.record(outcome);
    outcome.is_success()
}

/// The share of the quota that became our answers, and the share of our calls that were throttled.
async fn overload(limits: Limits, provider: Arc<Mutex<Provider>>) -> (f64, f64) {
    let (limiter, mut calls) = (Limiter::from(limits.in_flight(50)), JoinSet::new());
    for number in 0..u64::from(5 * LIMIT * MINUTES) {
        let latency = ms(500 + number * 7919 % 1500);
        let call = call(limiter.clone(), provider.clone(), latency);
        calls.spawn(timeout(secs(30), Deadline::after(secs(30)).scope(call)));
        sleep(secs(60) / (5 * LIMIT)).await;
    }
    let ended = std::iter::from_fn(|| calls.try_join_next());
    let answered = ended.filter(|call| matches!(call, Ok(Ok(true)))).count();
    let provider = provider.lock().unwrap();
    let throttled = f64::from(provider.throttled) / f64::from(provider.calls);
    (answered as f64 / f64::from(LIMIT * MINUTES), throttled)
}

#[tokio::test(start_paused = true)]
async fn the_quota_becomes_answers_whether_configured_or_learned() {
    for limits in [Quota::per_minute(LIMIT.into()).into(), Limits::new()] {
        let (answered, throttled) = overload(limits, Arc::default()).await;
        assert!(
            answered >= 0.95 && throttled < 0.01,
            "{answered} {throttled}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_program_on_the_same_key_is_made_room_for() {
    let provider = Arc::<Mutex<Provider>>::default();
    let shared = provider.clone();
    let other = tokio::spawn(async move {
        let mut served = 0;
        for _ in 0..LIMIT / 2 * MINUTES {
            served += u32::from(shared.lock().unwrap().charge().is_success());
            sleep(secs(120) / LIMIT).await;
        }
        f64::from(served) / f64::from(LIMIT * MINUTES)
    });
    let (ours, throttled) = overload(Quota::per_minute(LIMIT.into()).into(), provider).await;
    let theirs = other.await.unwrap();
    assert!(
        ours + theirs >= 0.95 && throttled < 0.01,
        "{ours} {theirs} {throttled}"
    );
}
