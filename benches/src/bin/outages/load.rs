//! Requests that arrive at random, and the figures that come of them.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// Since its stream of requests began.
    pub(crate) at: Duration,
    /// `None` if it was not answered.
    pub(crate) took: Option<Duration>,
}

/// Requests that arrive at random, from callers who give up after `patience`.
pub(crate) struct Load {
    pub(crate) per_second: f64,
    pub(crate) lasts: Duration,
    pub(crate) patience: Duration,
    pub(crate) seed: u64,
}

impl Load {
    pub(crate) async fn offer<F>(self, mut call: impl FnMut() -> F) -> Vec<Request>
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(self.seed));
        let (mut calls, mut at) = (JoinSet::new(), Duration::ZERO);
        while at < self.lasts {
            sleep_until(start + at).await;
            let (call, sent) = (timeout(self.patience, call()), Instant::now());
            calls.spawn(async move {
                let took = (call.await == Ok(true)).then(|| sent.elapsed());
                Request { at, took }
            });
            at += Duration::from_secs_f64(exponential(&mut random) / self.per_second);
        }
        calls.join_all().await
    }
}

/// With a mean of 1.
pub(crate) fn exponential(random: &mut fastrand::Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

pub(crate) fn answers(requests: &[Request]) -> f64 {
    requests.iter().filter(|it| it.took.is_some()).count() as f64
}

pub(crate) fn share_answered(requests: &[Request]) -> f64 {
    answers(requests) / requests.len() as f64
}

/// In seconds, of the answered requests. NaN if there are none.
pub(crate) fn percentile(requests: &[Request], percent: usize) -> f64 {
    let mut times: Vec<_> = requests.iter().filter_map(|it| it.took).collect();
    times.sort_unstable();
    let time = times.get(times.len() * percent / 100);
    time.map_or(f64::NAN, Duration::as_secs_f64)
}
