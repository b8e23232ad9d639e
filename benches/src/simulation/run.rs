//! One scenario's traffic, and the figures that come of it.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tower_ai::health::Health;

use super::peer::SPEED;
use super::subjects::{Ask, Delivery, Subject};
use super::work::Prompt;
use super::world::{self, ANSWER};
use super::{Fault, Scenario, Work, seconds};

/// What one caller got.
#[derive(Debug)]
pub struct Request {
    /// When it asked.
    pub at: Duration,
    took: Duration,
    delivery: Delivery,
}

impl Request {
    /// The provider whose whole answer the caller got.
    pub fn answered_by(&self) -> Option<usize> {
        let Delivery { text, is_success } = &self.delivery;
        text.strip_suffix(ANSWER)
            .filter(|_| *is_success)?
            .parse()
            .ok()
    }
}

/// What happened in one simulation.
#[derive(Debug)]
pub struct Run {
    scenario: Scenario,
    /// All but those that were poison.
    pub requests: Vec<Request>,
    /// For each provider, when its calls arrived.
    calls: Vec<Vec<Duration>>,
    /// What all providers billed for the calls that came from the start of the fault.
    dollars: f64,
    /// How many of the first provider's calls were past its quota.
    throttled: usize,
}

/// Times at random, so many a second.
fn times(per_second: f64, length: Duration, rng: &mut Rng) -> impl Iterator<Item = Duration> {
    let next = move |at: &Duration| {
        Some(*at + Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / per_second))
    };
    std::iter::successors((per_second > 0.0).then_some(Duration::ZERO), next)
        .take_while(move |at| *at < length)
}

/// When each request comes, and the prompts that it sends in turn.
fn arrivals(scenario: &Scenario, rng: &mut Rng) -> Vec<(Duration, Vec<Prompt>)> {
    let steady = Vec::from_iter(times(scenario.per_second, scenario.length, rng));
    let mut arrivals = Vec::new();
    if let Fault::SharedKey(_, per_second) = scenario.fault {
        arrivals.extend(
            times(per_second, scenario.length, rng).map(|at| (at, vec![Prompt::Neighbours])),
        );
    }
    let mut numbers = 0..;
    let mut task = |work: Work| {
        let numbers = numbers.by_ref().take(scenario.steps as usize);
        Vec::from_iter(numbers.map(|number| Prompt::Ordinary(work.draw(number, rng))))
    };
    arrivals.extend(steady.into_iter().map(|at| (at, task(scenario.work))));
    if let Some(crowd) = scenario.crowd {
        let times = (0..).map(|count| scenario.span.start + crowd.every * count);
        for at in times.take_while(|at| *at < scenario.span.end) {
            let labels = crowd.labels_before as u32;
            let before = |label| at.saturating_sub(seconds(1) + seconds(9) * label / labels);
            arrivals.extend((0..labels).map(|label| (before(label), task(Work::Labels))));
            arrivals.extend((0..crowd.size).map(|_| match crowd.is_poison {
                true => (at, vec![Prompt::Poison]),
                false => (at, task(scenario.work)),
            }));
        }
    }
    arrivals.sort_by_key(|arrival| arrival.0);
    arrivals
}

/// Sends the scenario's traffic through `subject`.
#[tokio::main(flavor = "current_thread", start_paused = true)]
pub async fn simulate(scenario: &Scenario, subject: Subject, seed: u64) -> Result<Run> {
    drive(scenario, subject, seed, &Health::new()).await
}

/// Sends the scenario's traffic through `Client`, and takes a `look` at its health at each time.
#[tokio::main(flavor = "current_thread", start_paused = true)]
pub async fn watch<T>(
    scenario: &Scenario,
    seed: u64,
    times: &[Duration],
    look: impl Fn(&Health) -> T,
) -> Result<Vec<T>> {
    let (start, health, mut seen) = (Instant::now(), Health::new(), Vec::new());
    let mut traffic = pin!(async {
        drive(scenario, Subject::Ours, seed, &health).await?;
        std::future::pending::<Result<()>>().await
    });
    for &time in times {
        timeout_at(start + time, &mut traffic)
            .await
            .unwrap_or(Ok(()))?;
        seen.push(look(&health));
    }
    Ok(seen)
}

async fn drive(scenario: &Scenario, subject: Subject, seed: u64, health: &Health) -> Result<Run> {
    let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
    let arrivals = arrivals(scenario, &mut rng.fork());
    let providers = world::providers(scenario, start, &mut rng);
    let mocks = Vec::from_iter(providers.iter().map(|it| it.mock.clone()));
    let process = |subject: Subject, health| subject.build(scenario, mocks.clone(), seed, health);
    let (long_lived, neighbour) = (process(subject, health)?, process(Subject::None, health)?);
    if let Subject::Resilience(_) = subject {
        tokio::spawn(pace());
    }

    let mut callers = Vec::new();
    for (at, prompts) in arrivals {
        if start + at > Instant::now() {
            sleep_until(start + at).await;
        }
        let ask = match prompts[0] {
            Prompt::Neighbours => neighbour.clone(),
            _ if scenario.is_short_lived => {
                subject.build(scenario, mocks.clone(), rng.u64(..), &Health::new())?
            }
            _ => long_lived.clone(),
        };
        let is_counted = matches!(prompts[0], Prompt::Ordinary(_));
        let caller = tokio::spawn(run_task(ask, at, prompts, scenario.patience));
        callers.extend(is_counted.then_some(caller));
    }
    let mut requests = Vec::new();
    for caller in callers {
        requests.push(caller.await?);
    }
    let bills = providers
        .iter()
        .flat_map(|it| it.state.lock().unwrap().bills.clone());
    Ok(Run {
        dollars: bills
            .filter(|bill| scenario.counts_call_at(bill.0))
            .fold(0.0, |sum, bill| sum + bill.1),
        scenario: scenario.clone(),
        requests,
        calls: providers
            .iter()
            .map(|it| it.state.lock().unwrap().calls.clone())
            .collect(),
        throttled: providers[0].mock.status().throttled,
    })
}

/// Sends each prompt in turn, until one is not answered.
async fn run_task(ask: Ask, at: Duration, prompts: Vec<Prompt>, patience: Duration) -> Request {
    let (asked, mut delivery) = (Instant::now(), Delivery::default());
    for prompt in prompts {
        delivery = timeout(patience, ask(prompt)).await.unwrap_or_default();
        if !delivery.is_success {
            break;
        }
    }
    let took = asked.elapsed();
    Request { at, took, delivery }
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
        let span = &self.scenario.span;
        self.requests.iter().filter(|it| span.contains(&it.at))
    }

    fn count(&self, is_counted: impl Fn(&Request) -> bool) -> f64 {
        self.during_fault().filter(|it| is_counted(it)).count() as f64
    }

    /// The share of requests that got a whole answer.
    pub fn answered(&self) -> f64 {
        self.count(|it| it.answered_by().is_some()) / self.count(|_| true)
    }

    /// The time that this percentage of the answered requests kept within. NaN if there are none.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        let answered = self.during_fault().filter(|it| it.answered_by().is_some());
        let mut times: Vec<_> = answered.map(|it| it.took).collect();
        times.sort_unstable();
        times
            .get(times.len() * percent / 100)
            .map_or(f64::NAN, |it| it.as_millis() as f64)
    }

    /// Each provider's calls during the fault, for each request.
    fn shares_of_calls(&self) -> impl Iterator<Item = f64> {
        let counts = |at: &&Duration| self.scenario.counts_call_at(**at);
        let requests = self.count(|_| true) * f64::from(self.scenario.steps);
        let calls = self.calls.iter();
        calls.map(move |calls| calls.iter().filter(counts).count() as f64 / requests)
    }

    /// The calls to all providers, for each request.
    pub fn calls_per_request(&self) -> f64 {
        self.shares_of_calls().sum()
    }

    /// The bill for each thousand calls that were answered to some purpose.
    ///
    /// It is NaN under a quota, since the mock refuses some calls after they have been priced.
    pub fn dollars_per_thousand(&self) -> f64 {
        if matches!(self.scenario.fault, Fault::Quota(..) | Fault::SharedKey(..)) {
            return f64::NAN;
        }
        let answers = self.count(|it| it.answered_by().is_some()) * f64::from(self.scenario.steps);
        1e3 * self.dollars / answers
    }

    /// Every figure that applies, by name.
    pub fn figures(&self) -> Vec<(&'static str, f64)> {
        let (scenario, first) = (&self.scenario, &self.calls[0]);
        let mut figures = vec![
            ("answered", self.answered()),
            ("p50_ms", self.percentile_ms(50)),
            ("p99_ms", self.percentile_ms(99)),
            ("amplification", self.shares_of_calls().fold(0.0, f64::max)),
            ("calls", self.calls_per_request()),
            ("dollars_per_1k", self.dollars_per_thousand()),
        ];
        if scenario.heals() {
            let healed = scenario.span.end;
            let back = first.iter().find(|at| **at >= healed);
            let recovery = *back.unwrap_or(&scenario.length) - healed;
            figures.push(("recovery_s", recovery.as_secs_f64()));
        }
        match scenario.fault {
            Fault::Quota(per_minute, _) => {
                // Callers still waiting at the end go on using the quota.
                let end = first
                    .last()
                    .map_or(scenario.length, |at| scenario.length.max(*at));
                let quota = (u64::from(per_minute) * end.as_secs().div_ceil(60)) as f64;
                figures.push(("quota_used", (first.len() - self.throttled) as f64 / quota));
                figures.push(("throttled", self.throttled as f64 / first.len() as f64));
            }
            Fault::BrokenStreams(_) => {
                let is_false = |it: &Request| it.delivery.is_success && it.answered_by().is_none();
                figures.push(("false_successes", self.count(is_false)));
                figures.push(("left_empty", self.count(|it| it.delivery.text.is_empty())));
            }
            Fault::Errors(1.0, _) if scenario.strikes_all => {
                let is_late =
                    |it: &&Request| it.at >= scenario.span.start + Duration::from_secs(30);
                let mut late =
                    Vec::from_iter(self.during_fault().filter(is_late).map(|it| it.took));
                late.sort_unstable();
                let usual = late
                    .get(late.len() * 9 / 10)
                    .map_or(f64::NAN, Duration::as_secs_f64);
                figures.push(("refused_p90_s", usual));
            }
            _ => {}
        }
        figures
    }
}
