//! Scenarios drawn at random, to find the cases that nobody thought to write down.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::{Fault, Latency, Run, Scenario, Subject, Work, minutes, seconds, simulate};

/// How `Client` did in one scenario, beside no library and a simple retry.
#[derive(Debug)]
pub struct Trial {
    /// What was simulated.
    pub scenario: Scenario,
    /// Every figure of each subject.
    pub figures: Vec<(Subject, Vec<(&'static str, f64)>)>,
    /// The share that it answered, less the share that no library did.
    pub lead_over_none: f64,
    /// The same, against whichever of the other two answered more.
    pub lead: f64,
    /// What an answer cost, as a multiple of that one's.
    pub price: f64,
    /// The calls that it sent for each request.
    pub calls: f64,
}

impl Trial {
    /// Runs `scenario` through all three.
    pub fn run(scenario: Scenario, seed: u64) -> Result<Self> {
        let subjects = [Subject::None, Subject::Simple, Subject::Ours];
        let [none, simple, ours] = subjects.map(|subject| simulate(&scenario, subject, seed));
        let runs @ [none, simple, ours] = &[none?, simple?, ours?];
        let better = if simple.answered() > none.answered() {
            simple
        } else {
            none
        };
        Ok(Self {
            figures: subjects
                .into_iter()
                .zip(runs.iter().map(Run::figures))
                .collect(),
            lead_over_none: ours.answered() - none.answered(),
            lead: ours.answered() - better.answered(),
            price: ours.dollars_per_thousand() / better.dollars_per_thousand(),
            calls: ours.calls_per_request(),
            scenario,
        })
    }

    /// Whether every provider is well, so that only the work is long and every extra call is waste.
    pub fn is_healthy(&self) -> bool {
        self.scenario.strikes_all || matches!(self.scenario.fault, Fault::None | Fault::Workers(_))
    }

    /// The share of calls that fail while the fault is at its worst.
    pub fn error_share(&self) -> f64 {
        match self.scenario.fault {
            Fault::Errors(share, _) | Fault::Bursts(share, ..) => share,
            _ => 0.0,
        }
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

/// Sized work from servers, agents or short-lived processes, at one provider or two, well or not.
pub fn sized(rng: &mut Rng, requests: u32) -> Scenario {
    let mixed = Work::Mixed(spread(rng, 0.005..0.3));
    let work = [Work::Chat, Work::Chat, Work::Labels, Work::Essays, mixed][rng.usize(..5)];
    let (steps, is_short_lived) = [(1, false), (1, false), (30, false), (1, true)][rng.usize(..4)];
    let calls_per_second = spread(rng, 0.1..50.0);
    let span = Duration::from_secs_f64((f64::from(requests) / calls_per_second).max(120.0));
    let down = Duration::from_secs_f64(spread(rng, 1.0..400.0));
    let quota = (60.0 * calls_per_second * spread(rng, 1.2..10.0)).ceil();
    let fault = match rng.usize(..7) {
        0 => Fault::Errors(spread(rng, 0.01..0.7), 529),
        1 => Fault::Bursts(1.0, 503, down, down.mul_f64(spread(rng, 2.0..20.0))),
        2 => Fault::Hinted(spread(rng, 0.005..0.3), spread(rng, 1.0..30.0) as u32),
        3 => Fault::SharedKey(quota as u32, quota / 60.0 * spread(rng, 0.3..1.5)),
        4 => Fault::Hangs(spread(rng, 0.01..3.0).min(1.0)),
        _ => Fault::None,
    };
    Scenario {
        per_second: calls_per_second / f64::from(steps),
        steps,
        is_short_lived,
        work,
        length: span * 3 / 2,
        span: span / 2..span * 3 / 2,
        latencies: vec![Latency::FIRST_TOKEN; rng.usize(1..=2)],
        fault,
        patience: minutes(10),
        ..Scenario::default()
    }
}
