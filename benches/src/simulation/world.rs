//! The simulated providers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use tower_ai_testkit::{Ending, MockProvider, Received, Reply};

use super::work::Prompt;
use super::{Fault, Scenario};

/// Every answer, after its provider's number.
pub(super) const ANSWER: &str = " says one two three four";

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
    /// When each call that is billed arrived, and its dollars.
    pub(super) bills: Vec<(Duration, f64)>,
    /// The source of each request's luck, so that its nth try fares the same whoever sends it.
    luck: HashMap<u32, Rng>,
    seed: u64,
    /// When each answer under way ends.
    answering: Vec<Duration>,
    has_hinted: bool,
}

impl State {
    fn reply(&mut self, scenario: &Scenario, at: Duration, request: &Received) -> Reply {
        let refusal = |status| Reply::raw(status, "{}").delay(scenario.refusal);
        let job = match Prompt::read(&request.prompt()) {
            Prompt::Ordinary(job) => job,
            Prompt::Poison => return refusal(500),
            Prompt::Neighbours => return Reply::text("ok"),
        };
        self.calls.push(at);
        let is_struck = scenario.counts_call_at(at);
        let fault = match is_struck && (self.number == 0 || scenario.strikes_all) {
            true => scenario.fault,
            false => Fault::None,
        };
        let own = || Rng::with_seed(self.seed ^ u64::from(job.number)).fork();
        let rng = match job.is_uniform() {
            true => &mut self.rng,
            false => self.luck.entry(job.number).or_insert_with(own),
        };
        let (since, chance) = (at.saturating_sub(scenario.span.start), rng.f64());
        let latency = scenario.latencies[self.number].draw(rng) + job.time(rng);
        let gap = if scenario.streams {
            GAP
        } else {
            Duration::ZERO
        };
        let price = if self.number == 0 {
            1.0
        } else {
            scenario.backup_price
        };
        // It is billed in full once it is accepted, even if it is then cancelled.
        let mut answer = |after| {
            self.bills.push((at, price * job.dollars()));
            Reply::text(format!("{}{ANSWER}", self.number))
                .gap(gap)
                .delay(after)
        };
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
                answer(latency)
            }
            Fault::Workers(workers) => {
                let is_full = self.answering.len() >= workers;
                let free = is_full.then(|| self.answering.remove(0));
                let end = free.map_or(at, |free| free.max(at)) + latency;
                (self.answering).insert(self.answering.partition_point(|it| *it < end), end);
                answer(end - at)
            }
            Fault::Hinted(share, hint) if chance < share => {
                refusal(429).header("retry-after", hint.to_string())
            }
            Fault::AbsurdHint if !std::mem::replace(&mut self.has_hinted, true) => {
                refusal(429).header("retry-after", "1800000000")
            }
            Fault::Hangs(share) if chance < share => Reply::hang(),
            Fault::Slower(times) => answer(latency.mul_f64(times)),
            Fault::OutOfCredit => Reply::out_of_credit().delay(scenario.refusal),
            Fault::BrokenStreams(share) if chance < share => {
                let pieces = if self.rng.bool() {
                    0
                } else {
                    self.rng.usize(1..4)
                };
                let ending = [Ending::Clean, Ending::Cut, Ending::Silent][self.rng.usize(..3)];
                answer(latency).break_after(pieces, ending)
            }
            Fault::CutStreams => answer(latency).break_after(2, Ending::Cut),
            _ => answer(latency),
        }
    }
}

impl Scenario {
    /// Whether the fault ends before the traffic does.
    pub(super) fn heals(&self) -> bool {
        self.span.end < self.length
    }

    /// Whether a call at this time counts among those of the requests made during the fault.
    pub(super) fn counts_call_at(&self, at: Duration) -> bool {
        at >= self.span.start && (at < self.span.end || !self.heals())
    }
}

pub(super) fn providers(scenario: &Scenario, start: Instant, rng: &mut Rng) -> Vec<Provider> {
    let provider = |number| {
        let rng = rng.fork();
        let seed = rng.get_seed();
        let state = Arc::new(Mutex::new(State {
            number,
            rng,
            calls: Vec::new(),
            bills: Vec::new(),
            luck: HashMap::new(),
            seed,
            answering: Vec::new(),
            has_hinted: false,
        }));
        let (own, world) = (Arc::clone(&state), scenario.clone());
        let mut mock = MockProvider::builder(Reply::from_fn(move |request| {
            own.lock()
                .unwrap()
                .reply(&world, request.at - start, request)
        }));
        match scenario.fault {
            Fault::Quota(per_minute, _) => mock = mock.requests_per_minute(per_minute),
            Fault::SharedKey(per_minute, _) => {
                mock = mock.requests_per_minute(per_minute).token_bucket()
            }
            _ => {}
        }
        let mock = mock.log_limit(0).build().expect("valid settings");
        Provider { mock, state }
    };
    (0..scenario.latencies.len()).map(provider).collect()
}
