//! Five times a service's capacity, with deadlines, against a window that states its figures.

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
    /// When the first window began, if windows are fixed and do not slide.
    fixed_from: Option<Instant>,
    lapses: VecDeque<Instant>,
    calls: u32,
    throttled: u32,
}

impl Provider {
    fn charge(&mut self) -> Outcome {
        let now = Instant::now();
        self.lapses.retain(|&lapse| lapse > now);
        let outcome = if self.lapses.len() == LIMIT as usize {
            Outcome::new(Verdict::Throttled).with_retry_after(self.lapses[0] - now)
        } else {
            let end_of_window =
                |first: Instant| first + secs(60 * ((now - first).as_secs() / 60 + 1));
            (self.lapses).push_back(self.fixed_from.map_or(now + secs(60), end_of_window));
            Outcome::new(Verdict::Success)
        };
        let (remaining, reset) = (
            LIMIT as usize - self.lapses.len(),
            *self.lapses.back().unwrap() - now,
        );
        let said = Allowance::new(remaining as u64, reset).of(LIMIT.into());
        outcome.with_allowances(Allowances::new(Some(said), None))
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
    let configured = Quota::per_minute(LIMIT.into()).into();
    for (limits, most_throttled) in [(configured, 0.0), (Limits::new(), 0.02)] {
        let (answered, throttled) = overload(limits, Arc::default()).await;
        assert!(
            answered >= 0.95 && throttled <= most_throttled,
            "{answered} {throttled}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_window_that_is_taken_for_a_bucket_is_overrun_only_briefly() {
    let provider = Provider {
        fixed_from: Some(Instant::now()),
        ..Provider::default()
    };
    let (answered, throttled) = overload(Limits::new(), Arc::new(provider.into())).await;
    assert!(
        answered >= 0.95 && throttled < 0.02,
        "{answered} {throttled}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_is_shared_with_another_program() {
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
        ours + theirs >= 0.95 && ours.min(theirs) >= 0.2 && throttled < 0.2,
        "{ours} {theirs} {throttled}"
    );
}
