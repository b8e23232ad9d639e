//! The simulated providers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use tower_ai_testkit::{Ending, MockProvider, Received, Reply};

use super::{Fault, Scenario};

/// Every answer, after its provider's number.
pub(super) const ANSWER: &str = " says one two three four";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prompt {
    Ordinary,
    /// Every provider gives it a 500.
    Poison,
}

impl Prompt {
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Ordinary => "Count to four.",
            Self::Poison => "Count to minus four.",
        }
    }
}

/// The time between a stream's events.
const GAP: Duration = Duration::from_millis(50);

pub(super) struct Provider {
    pub(super) mock: MockProvider,
    pub(super) state: Arc<Mutex<State>>,
}

pub(super) struct State {
    number: usize,
    rng: Rng,
    /// When each call arrived, but for those that were poison.
    pub(super) calls: Vec<Duration>,
    /// When each answer under way ends.
    answering: Vec<Duration>,
    has_hinted: bool,
}

impl State {
    fn reply(&mut self, scenario: &Scenario, at: Duration, request: &Received) -> Reply {
        let refusal = |status| Reply::raw(status, "{}").delay(scenario.refusal);
        if request.prompt() == Prompt::Poison.text() {
            return refusal(500);
        }
        self.calls.push(at);
        let is_struck = scenario.span.contains(&at) || at >= scenario.length && !scenario.heals();
        let fault = match is_struck && (self.number == 0 || scenario.strikes_all) {
            true => scenario.fault,
            false => Fault::None,
        };
        let (since, chance) = (at.saturating_sub(scenario.span.start), self.rng.f64());
        let latency = scenario.latencies[self.number].draw(&mut self.rng);
        let gap = if scenario.streams {
            GAP
        } else {
            Duration::ZERO
        };
        let answer = Reply::text(format!("{}{ANSWER}", self.number)).gap(gap);
        match fault {
            Fault::Errors(share, status) if chance < share => refusal(status),
            Fault::Bursts(share, status, length, period)
                if chance < share
                    && since.as_millis() % period.as_millis() < length.as_millis() =>
            {
                refusal(status)
            }
            Fault::Fading
                if chance > since.div_duration_f64(scenario.span.end - scenario.span.start) =>
            {
                refusal(503)
            }
            Fault::Capacity(most) => {
                self.answering.retain(|end| *end > at);
                if self.answering.len() >= most {
                    return refusal(503);
                }
                self.answering.push(at + latency);
                answer.delay(latency)
            }
            Fault::AbsurdHint if !std::mem::replace(&mut self.has_hinted, true) => {
                refusal(429).header("retry-after", "1800000000")
            }
            Fault::Hangs(share) if chance < share => Reply::hang(),
            Fault::Slower(times) => answer.delay(latency.mul_f64(times)),
            Fault::OutOfCredit => Reply::out_of_credit().delay(scenario.refusal),
            Fault::BrokenStreams(share) if chance < share => {
                let pieces = if self.rng.bool() {
                    0
                } else {
                    self.rng.usize(1..4)
                };
                let ending = [Ending::Clean, Ending::Cut, Ending::Silent][self.rng.usize(..3)];
                answer.delay(latency).break_after(pieces, ending)
            }
            Fault::CutStreams => answer.delay(latency).break_after(2, Ending::Cut),
            _ => answer.delay(latency),
        }
    }
}

impl Scenario {
    /// Whether the fault ends before the traffic does.
    pub(super) fn heals(&self) -> bool {
        self.span.end < self.length
    }
}

pub(super) fn providers(scenario: &Scenario, start: Instant, rng: &mut Rng) -> Vec<Provider> {
    let provider = |number| {
        let state = Arc::new(Mutex::new(State {
            number,
            rng: rng.fork(),
            calls: Vec::new(),
            answering: Vec::new(),
            has_hinted: false,
        }));
        let (own, world) = (Arc::clone(&state), scenario.clone());
        let mut mock = MockProvider::builder(Reply::from_fn(move |request| {
            own.lock()
                .unwrap()
                .reply(&world, request.at - start, request)
        }));
        if let Fault::Quota(per_minute, _) = scenario.fault {
            mock = mock.requests_per_minute(per_minute);
        }
        let mock = mock.log_limit(0).build().expect("valid settings");
        Provider { mock, state }
    };
    (0..scenario.latencies.len()).map(provider).collect()
}
