//! An untuned shield under steady calls to a dependency that answers quickly.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower_ai_shield::Shield;
use tower_ai_shield::retry::RetryPolicy;

use crate::{DbError, secs};

const MS: Duration = Duration::from_millis(1);

/// Sends `rate` requests a second for 40 s, and gives the share answered and the calls for each.
///
/// `behave` gets the time and a random number below 1, and says how long a call takes and if it works.
async fn offer(
    rate: u32,
    behave: impl Fn(Duration, f64) -> (Duration, bool) + Copy + Send + Sync + 'static,
) -> (f64, f64) {
    let retry = RetryPolicy::builder().seed(1).build().unwrap();
    let (shield, start) = (Shield::new("db").retry(retry), Instant::now());
    let (calls, mut callers) = (Arc::new(AtomicU32::new(0)), JoinSet::new());
    for request in 0..rate * 40 {
        sleep_until(start + secs(1) * request / rate).await;
        let (shield, calls) = (shield.clone(), Arc::clone(&calls));
        callers.spawn(async move {
            let call = || async {
                let random = fastrand::Rng::with_seed(calls.fetch_add(1, Relaxed).into()).f64();
                let (took, works) = behave(start.elapsed(), random);
                sleep(took).await;
                works.then_some(()).ok_or(DbError::Busy)
            };
            shield.run(call).await.is_ok()
        });
    }
    let answered = callers.join_all().await.iter().filter(|it| **it).count();
    let requests = f64::from(rate * 40);
    (
        answered as f64 / requests,
        f64::from(calls.load(Relaxed)) / requests,
    )
}

#[tokio::test(start_paused = true)]
async fn a_restart_fails_at_most_a_handful() {
    for (rate, down_for) in [(200, 86), (200, 3000), (20, 600), (1000, 30)] {
        let is_up = move |now| now < secs(5) || now >= secs(5) + down_for * MS;
        let (answered, _) = offer(rate, move |now, _| (MS, is_up(now))).await;
        let failed = (1.0 - answered) * f64::from(rate * 40);
        assert!(failed < 5.5, "{rate} a second, {down_for} ms: {failed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_nearly_always_times_out_is_spared() {
    for (rate, share, timeout) in [(200, 0.95, 1000), (30, 0.97, 1000), (500, 0.93, 300)] {
        let behave = move |_, random: f64| match random < share {
            true => (timeout * MS, false),
            false => (
                (timeout * MS).mul_f64(0.1 + 0.8 * (1.0 - random) / (1.0 - share)),
                true,
            ),
        };
        let (_, calls) = offer(rate, behave).await;
        assert!(calls < 0.5, "{rate} a second, {share}: {calls}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_many_quick_errors_it_answers_nearly_all_that_three_attempts_can() {
    for (rate, share) in [(200, 0.6), (20, 0.6), (200, 0.4), (100, 0.65)] {
        let (answered, _) = offer(rate, move |_, random| (MS, random >= share)).await;
        assert!(
            answered >= 0.95 - share.powi(3),
            "{rate} a second, {share}: {answered}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_dependency_gets_few_calls() {
    let (_, calls) = offer(200, |_, _| (MS, false)).await;
    assert!(calls < 0.05, "{calls}");
}
