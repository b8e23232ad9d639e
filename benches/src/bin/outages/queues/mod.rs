//! More callers than a service can take: who is answered, and how soon.

mod capacity;
mod quota;

use std::time::Duration;

use anyhow::Result;
use benches::report::Report;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use capacity::Work;
use quota::Known;

#[derive(Clone, Copy)]
pub(crate) enum Case {
    /// This many times the quota, from callers who wait this many seconds.
    Flood(u32, u64, Known),
    Batch(Known),
    Tenants(Known),
    Capacity(Work),
    Healthy(Work),
}

pub(crate) const CASES: [(&str, Case); 16] = [
    ("flood-2x-20s", Case::Flood(2, 20, Known::Set)),
    ("flood-2x-30s", Case::Flood(2, 30, Known::Set)),
    ("flood-2x-patient", Case::Flood(2, 600, Known::Set)),
    ("flood-5x-20s", Case::Flood(5, 20, Known::Set)),
    ("flood-5x-30s", Case::Flood(5, 30, Known::Set)),
    ("flood-5x-patient", Case::Flood(5, 600, Known::Set)),
    ("flood-untold", Case::Flood(2, 30, Known::Learned)),
    ("background", Case::Batch(Known::Set)),
    ("background-untold", Case::Batch(Known::Learned)),
    ("tenants", Case::Tenants(Known::Set)),
    ("tenants-untold", Case::Tenants(Known::Learned)),
    ("capacity-moving", Case::Capacity(Work::Even)),
    ("capacity-uneven", Case::Capacity(Work::Exponential)),
    ("capacity-ample", Case::Healthy(Work::Spread)),
    ("capacity-two-kinds", Case::Healthy(Work::TwoKinds)),
    ("capacity-shifting", Case::Healthy(Work::Shifting)),
];

pub(crate) fn report(name: &'static str, case: Case, seed: u64) -> Result<Report> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build()?;
    let mut report = Report::new(name);
    runtime.block_on(async {
        match case {
            Case::Flood(times, patience, known) => {
                quota::flood(&mut report, times, secs(patience), known, seed).await
            }
            Case::Batch(known) => quota::batch(&mut report, known, seed).await,
            Case::Tenants(known) => quota::tenants(&mut report, known, seed).await,
            Case::Capacity(work) => capacity::moving(&mut report, work, seed).await,
            Case::Healthy(work) => capacity::healthy(&mut report, work, seed).await,
        }
    })?;
    Ok(report)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Copy)]
struct Request {
    /// Since its stream of requests began.
    at: Duration,
    /// `None` if it was not answered.
    took: Option<Duration>,
}

/// Requests that arrive at random, from callers who give up after `patience`.
struct Load {
    per_second: f64,
    lasts: Duration,
    patience: Duration,
    seed: u64,
}

impl Load {
    async fn offer<F>(self, mut call: impl FnMut() -> F) -> Vec<Request>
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
fn exponential(random: &mut fastrand::Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

fn answers(requests: &[Request]) -> f64 {
    requests.iter().filter(|it| it.took.is_some()).count() as f64
}

fn share_answered(requests: &[Request]) -> f64 {
    answers(requests) / requests.len() as f64
}

/// In seconds, of the answered requests. NaN if there are none.
fn percentile(requests: &[Request], percent: usize) -> f64 {
    let mut times: Vec<_> = requests.iter().filter_map(|it| it.took).collect();
    times.sort_unstable();
    let time = times.get(times.len() * percent / 100);
    time.map_or(f64::NAN, Duration::as_secs_f64)
}
