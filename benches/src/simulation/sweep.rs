//! Scenarios drawn at random, to find the cases that nobody thought to write down.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::{Fault, Latency, Scenario, Subject, seconds, simulate};

/// `Client` holds a provider to this many calls in flight, unless it is told otherwise.
const IN_FLIGHT: f64 = 1000.0;

/// How `Client` did in one scenario.
#[derive(Debug)]
pub struct Trial {
    /// What was simulated.
    pub scenario: Scenario,
    /// The share that it answered, less the share that no library did.
    pub lead: f64,
    /// The calls that it sent for each request.
    pub calls: f64,
}

impl Trial {
    /// Runs `scenario` with and without `Client`.
    pub fn run(scenario: Scenario, seed: u64) -> Result<Self> {
        let ours = simulate(&scenario, Subject::Ours, seed)?;
        let none = simulate(&scenario, Subject::None, seed)?;
        Ok(Self {
            lead: ours.answered() - none.answered(),
            calls: ours.calls_per_request(),
            scenario,
        })
    }

    /// The share of calls that fail while the fault is at its worst.
    pub fn error_share(&self) -> f64 {
        match self.scenario.fault {
            Fault::Errors(share, _) | Fault::Bursts(share, ..) => share,
            _ => 0.0,
        }
    }

    /// Whether the traffic needs more calls in flight than `Client` allows by default.
    pub fn is_past_cap(&self) -> bool {
        let mut rng = Rng::with_seed(0);
        let draws = (0..1000).map(|_| self.scenario.latencies[0].draw(&mut rng));
        let slower = match self.scenario.fault {
            Fault::Slower(times) => times,
            _ => 1.0,
        };
        let mut held = draws.sum::<Duration>().as_secs_f64() / 1000.0 * slower;
        if let Fault::Hangs(share) = self.scenario.fault {
            held += share * self.scenario.patience.as_secs_f64();
        }
        self.scenario.per_second * held > 0.9 * IN_FLIGHT
    }
}

/// A draw that is as likely to fall in each decade of `range`.
fn spread(rng: &mut Rng, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(rng.f64())
}

/// From one request a minute to 200 a second, and median answers from 50 ms to 60 s. The fault lasts
/// for about `requests`, or five answers' time if that is longer, after half as long in health.
fn traffic(rng: &mut Rng, requests: u32) -> (Scenario, f64) {
    let (per_second, median) = (spread(rng, 1.0 / 60.0..200.0), spread(rng, 0.05..60.0));
    let span = Duration::from_secs_f64((f64::from(requests) / per_second).max(5.0 * median));
    let scenario = Scenario {
        per_second,
        length: span * 3 / 2,
        span: span / 2..span * 3 / 2,
        latencies: vec![Latency::LogNormal(median, 0.2 + 0.4 * rng.f64())],
        refusal: Duration::from_secs_f64(spread(rng, 0.005..median.min(2.0))),
        // As long as `Client`'s deadline, so that both sides have the same time.
        patience: seconds(120),
        streams: rng.bool(),
        ..Scenario::default()
    };
    (scenario, median)
}

/// A lone provider that fails any share of calls, steadily or in bursts.
pub fn errors(rng: &mut Rng, requests: u32) -> Scenario {
    let (scenario, _) = traffic(rng, requests);
    let share = (1.2 * rng.f64()).min(1.0);
    let status = [503, 503, 500, 429, 404][rng.usize(..5)];
    let burst = Duration::from_secs_f64(spread(rng, 0.5..120.0));
    let period = burst.mul_f64(spread(rng, 2.0..50.0));
    let fault = match rng.bool() {
        true => Fault::Errors(share, status),
        false => Fault::Bursts(share, status, burst, period),
    };
    Scenario { fault, ..scenario }
}

/// One provider or two, which hang, slow down, or mix short replies with long ones.
pub fn slowness(rng: &mut Rng, requests: u32) -> Scenario {
    let (mut scenario, median) = traffic(rng, requests);
    match rng.usize(..4) {
        0 => scenario.fault = Fault::Hangs(spread(rng, 0.01..3.0).min(1.0)),
        1 => scenario.fault = Fault::Slower(spread(rng, 1.5..30.0)),
        2 => (scenario.fault, scenario.strikes_all) = (Fault::Slower(spread(rng, 1.5..30.0)), true),
        _ => {
            let (share, times) = (spread(rng, 0.002..0.5), spread(rng, 3.0..100.0));
            scenario.latencies[0] = Latency::Mixed(median, 0.4, share, times);
        }
    }
    if rng.usize(..3) > 0 {
        scenario.latencies.push(scenario.latencies[0]);
    }
    scenario
}
