//! An hour of traffic on tokio's paused clock, and the figures that come of it.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::subjects::{Delivery, SPEED, Subject};
use crate::world::{self, ANSWER, Fault, QUOTA_PER_MINUTE, RUN, minutes};

/// Requests arrive at random, whether or not earlier ones have been answered.
const REQUESTS_PER_SECOND: f64 = 10.0;

/// When a caller with no timeout of its own walks away.
const PATIENCE: Duration = minutes(10);

pub(crate) struct Request {
    pub(crate) at: Duration,
    took: Duration,
    delivery: Delivery,
}

impl Request {
    /// The provider whose whole answer the caller got.
    pub(crate) fn answered_by(&self) -> Option<usize> {
        let Delivery { text, is_success } = &self.delivery;
        text.strip_suffix(ANSWER)
            .filter(|_| *is_success)?
            .parse()
            .ok()
    }
}

pub(crate) struct Run {
    fault: Fault,
    pub(crate) requests: Vec<Request>,
    /// For each provider, when its calls arrived.
    calls: Vec<Vec<Duration>>,
    /// How many of the first provider's calls were past its quota.
    throttled: usize,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
pub(crate) async fn simulate(fault: Fault, subject: Subject, seed: u64) -> Result<Run> {
    let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
    let mut arrivals = rng.fork();
    let providers = world::providers(fault, start, &mut rng);
    let mocks = providers.iter().map(|it| it.mock.clone()).collect();
    let ask = subject.build(fault, mocks, seed)?;
    if subject == Subject::Resilience {
        tokio::spawn(pace());
    }

    let (mut callers, mut at) = (Vec::new(), Duration::ZERO);
    while at < RUN {
        sleep_until(start + at).await;
        let (asked, reply) = (Instant::now(), timeout(PATIENCE, ask()));
        callers.push(tokio::spawn(async move {
            let delivery = reply.await.unwrap_or_default();
            Request {
                at: asked - start,
                took: asked.elapsed(),
                delivery,
            }
        }));
        at += Duration::from_secs_f64(-(1.0 - arrivals.f64()).ln() / REQUESTS_PER_SECOND);
    }
    let mut requests = Vec::new();
    for caller in callers {
        requests.push(caller.await?);
    }
    Ok(Run {
        fault,
        requests,
        calls: providers
            .iter()
            .map(|it| it.calls.lock().unwrap().clone())
            .collect(),
        throttled: providers[0].mock.status().throttled,
    })
}

/// Holds the paused clock to [`SPEED`] times the system's, by blocking the runtime's only thread.
#[expect(
    clippy::disallowed_types,
    reason = "the peer's breaker reads this clock"
)]
async fn pace() {
    const STEP: Duration = Duration::from_millis(200);
    let mut due = std::time::Instant::now();
    loop {
        sleep(STEP).await;
        let now = std::time::Instant::now();
        // Racing to make up for a stall would stretch the open period.
        due = (due + STEP / SPEED).max(now);
        std::thread::sleep(due - now);
    }
}

impl Run {
    fn during_fault(&self) -> impl Iterator<Item = &Request> {
        self.requests
            .iter()
            .filter(|it| self.fault.span().contains(&it.at))
    }

    fn count(&self, is_counted: impl Fn(&Request) -> bool) -> f64 {
        self.during_fault().filter(|it| is_counted(it)).count() as f64
    }

    /// Of the answered requests. NaN if there are none.
    pub(crate) fn p99_ms(&self) -> f64 {
        let answered = self.during_fault().filter(|it| it.answered_by().is_some());
        let mut times: Vec<_> = answered.map(|it| it.took).collect();
        times.sort_unstable();
        times
            .get(times.len() * 99 / 100)
            .map_or(f64::NAN, |it| it.as_millis() as f64)
    }

    pub(crate) fn figures(&self) -> Vec<(&'static str, f64)> {
        let (span, first) = (self.fault.span(), &self.calls[0]);
        let in_span = |calls: &Vec<_>| calls.iter().filter(|at| span.contains(*at)).count() as f64;
        let requests = self.count(|_| true);
        let busiest = self.calls.iter().map(in_span).fold(0.0, f64::max);
        let mut figures = vec![
            (
                "answered",
                self.count(|it| it.answered_by().is_some()) / requests,
            ),
            ("p99_ms", self.p99_ms()),
            ("amplification", busiest / requests),
        ];
        if let Some(healed) = self.fault.heals() {
            let back = first.iter().find(|at| **at >= healed).unwrap_or(&RUN);
            figures.push(("recovery_s", (*back - healed).as_secs_f64()));
        }
        if let Fault::Overload { .. } = self.fault {
            // Callers still waiting at the end of the hour go on using the quota.
            let minutes = first
                .last()
                .unwrap_or(&RUN)
                .max(&RUN)
                .as_secs()
                .div_ceil(60);
            let quota = (u64::from(QUOTA_PER_MINUTE) * minutes) as f64;
            figures.push(("quota_used", (first.len() - self.throttled) as f64 / quota));
            figures.push(("throttled", self.throttled as f64 / first.len() as f64));
        }
        if self.fault == Fault::BrokenStreams {
            let is_false = |it: &Request| it.delivery.is_success && it.answered_by().is_none();
            figures.push(("false_successes", self.count(is_false)));
            figures.push(("left_empty", self.count(|it| it.delivery.text.is_empty())));
        }
        figures
    }
}
