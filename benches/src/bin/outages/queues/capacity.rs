//! An ordinary service that queues what it cannot start, behind a limiter that is told no numbers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use benches::OURS;
use benches::report::Bound::{AtLeast, AtMost, Under};
use benches::report::Report;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until, timeout};
use tower_ai::ratelimit::{Limiter, Limits};
use tower_ai::{Deadline, Verdict};
use tower_resilience::adaptive::{Aimd, ConcurrencyAlgorithm, Vegas};

use crate::load::{Load, exponential, percentile, secs, share_answered};

const PHASE: Duration = secs(60);
const OFFERED: f64 = 500.0;
const WORKERS: [usize; 3] = [20, 5, 60];
const JOB: f64 = 0.1;

/// How long jobs take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// 100 ms each, or on average.
    Even,
    Exponential,
    /// From 50 ms to 5 s: anywhere between, one or the other at random, or by turns each minute.
    Spread,
    TwoKinds,
    Shifting,
}

/// Works first in, first out, and finishes jobs whose callers have left.
struct Service {
    start: Instant,
    work: Work,
    is_bounded: bool,
    random: fastrand::Rng,
    busy_until: Vec<Instant>,
    last_started: Instant,
}

impl Service {
    fn phase(&self, at: Instant) -> usize {
        (((at - self.start).as_secs() / PHASE.as_secs()) as usize).min(WORKERS.len() - 1)
    }

    /// When a job that arrives now will end.
    fn take_job(&mut self) -> Instant {
        let mut starts = Instant::now().max(self.last_started);
        let takes = Duration::from_secs_f64(match self.work {
            Work::Even => JOB,
            Work::Exponential => JOB * exponential(&mut self.random),
            Work::Spread => 0.05 * 100_f64.powf(self.random.f64()),
            Work::TwoKinds => [0.05, 5.0][self.random.usize(..2)],
            Work::Shifting => [0.05, 5.0][self.phase(starts) % 2],
        });
        while self.is_bounded {
            self.busy_until.retain(|&until| until > starts);
            match self.busy_until.iter().min() {
                Some(&frees) if self.busy_until.len() >= WORKERS[self.phase(starts)] => {
                    starts = frees
                }
                _ => {
                    self.busy_until.push(starts + takes);
                    break;
                }
            }
        }
        self.last_started = starts;
        starts + takes
    }
}

type Call = Box<dyn FnMut() -> BoxFuture<'static, bool>>;
type Job = Arc<dyn Fn() -> Instant + Send + Sync>;

fn unguarded(job: Job) -> Call {
    Box::new(move || {
        let ends = job();
        Box::pin(async move {
            sleep_until(ends).await;
            true
        })
    })
}

fn ours(job: Job, deadline: Duration) -> Result<Call> {
    let limiter = Limiter::builder("service", Limits::new());
    let limiter = limiter.adaptive_concurrency(true).build()?;
    Ok(Box::new(move || {
        let (limiter, job) = (limiter.clone(), Arc::clone(&job));
        Box::pin(Deadline::after(deadline).scope(async move {
            let Ok(permit) = limiter.acquire(0).await else {
                return false;
            };
            sleep_until(job()).await;
            permit.record(Verdict::Success);
            true
        }))
    }))
}

/// tower-resilience's layer times calls on the system's clock, which tokio cannot pause, so its
/// algorithms are driven here. Calls past the limit are shed, since its own first-in, first-out wait
/// would answer almost nobody in time, and a missed deadline is reported to it as a failure.
fn peer(job: Job, deadline: Duration, algorithm: impl ConcurrencyAlgorithm + 'static) -> Call {
    let shared = Arc::new((algorithm, AtomicUsize::new(0)));
    Box::new(move || {
        let (shared, job) = (Arc::clone(&shared), Arc::clone(&job));
        Box::pin(async move {
            let ((algorithm, in_flight), start) = (&*shared, Instant::now());
            if in_flight.load(Relaxed) >= algorithm.limit() {
                return false;
            }
            in_flight.fetch_add(1, Relaxed);
            let just_in_time = deadline - Duration::from_millis(2);
            let is_answered = timeout(just_in_time, sleep_until(job())).await.is_ok();
            in_flight.fetch_sub(1, Relaxed);
            match is_answered {
                true => algorithm.record_success(start.elapsed()),
                false => algorithm.record_failure(),
            }
            is_answered
        })
    })
}

const SUBJECTS: [&str; 4] = ["none", "resilience-vegas", "resilience-aimd", OURS];

/// AIMD needs to be told a latency that means overload, and is told three times the longest usual job.
fn subject(name: &str, work: Work, deadline: Duration, seed: u64) -> Result<Call> {
    let is_bounded = matches!(work, Work::Even | Work::Exponential);
    let service = Mutex::new(Service {
        start: Instant::now(),
        work,
        is_bounded,
        random: fastrand::Rng::with_seed(!seed),
        busy_until: Vec::new(),
        last_started: Instant::now(),
    });
    let job: Job = Arc::new(move || service.lock().expect("no panic").take_job());
    let too_slow = Duration::from_secs_f64(3.0 * if is_bounded { JOB } else { 5.0 });
    Ok(match name {
        "none" => unguarded(job),
        "resilience-vegas" => peer(job, deadline, Vegas::builder().max_limit(10_000).build()?),
        "resilience-aimd" => {
            let aimd = Aimd::builder()
                .max_limit(10_000)
                .latency_threshold(too_slow);
            peer(job, deadline, aimd.build()?)
        }
        _ => ours(job, deadline)?,
    })
}

/// 500 calls a second with a deadline of 1 s, while capacity moves from 200 to 50 to 600 a second.
pub(super) async fn moving(
    report: &mut Report,
    work: Work,
    seed: u64,
    has_peers: bool,
) -> Result<()> {
    let metrics = [
        ("goodput_200", "p99_ms_200"),
        ("goodput_50", "p99_ms_50"),
        ("goodput_600", "p99_ms_600"),
    ];
    for name in SUBJECTS.into_iter().filter(|&it| has_peers || it == OURS) {
        let load = Load {
            per_second: OFFERED,
            lasts: 3 * PHASE,
            patience: secs(1),
            seed,
        };
        let requests = load.offer(subject(name, work, secs(1), seed)?).await;
        for (phase, (goodput, p99)) in metrics.into_iter().enumerate() {
            let is_in_phase = |at: Duration| at.as_secs() / PHASE.as_secs() == phase as u64;
            let requests: Vec<_> = requests
                .iter()
                .filter(|it| is_in_phase(it.at))
                .copied()
                .collect();
            let possible = (WORKERS[phase] as f64 / JOB / OFFERED).min(1.0);
            report.add(name, goodput, share_answered(&requests) / possible);
            report.add(name, p99, 1e3 * percentile(&requests, 99));
        }
    }
    for (goodput, p99) in metrics {
        report.expect_ours(goodput, AtLeast(0.9));
        // One in a hundred exponential jobs takes 460 ms by itself.
        if work == Work::Even {
            report.expect_ours(p99, Under(500.0));
        }
    }
    Ok(())
}

/// 100 calls a second to a service with room for all of them.
pub(super) async fn healthy(
    report: &mut Report,
    work: Work,
    seed: u64,
    has_peers: bool,
) -> Result<()> {
    for name in SUBJECTS
        .into_iter()
        .filter(|&it| has_peers || it == OURS || it == "none")
    {
        let load = Load {
            per_second: 100.0,
            lasts: 3 * PHASE,
            patience: secs(30),
            seed,
        };
        let requests = load.offer(subject(name, work, secs(30), seed)?).await;
        report.add(name, "answered", share_answered(&requests));
        report.add(name, "p99_ms", 1e3 * percentile(&requests, 99));
    }
    report.expect_ours("answered", AtLeast(0.999));
    let slowdown = report.get(OURS, "p99_ms") / report.get("none", "p99_ms");
    // Work that turns slow all at once looks like overload, until a trial of a lower limit has failed.
    let most = if work == Work::Shifting { 2.0 } else { 1.05 };
    report.expect("p99 against no library", slowdown, AtMost(most));
    Ok(())
}
