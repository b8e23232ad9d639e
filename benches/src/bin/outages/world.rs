//! The simulated providers, and what goes wrong with them.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use tower_ai_testkit::{Ending, MockProvider, Reply};

/// Each provider's mean and 95th percentile latency in ms, in order of preference.
const LATENCIES: [(f64, f64); 4] = [(1247., 2156.), (1523., 2847.), (487., 892.), (38., 67.)];

/// How long a provider takes to refuse.
const REFUSAL: Duration = Duration::from_millis(100);

/// Every answer, after its provider's number.
pub(crate) const ANSWER: &str = " says one two three four";

pub(crate) const RUN: Duration = minutes(60);

/// A fifth of the traffic.
pub(crate) const QUOTA_PER_MINUTE: u32 = 120;

pub(crate) const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

/// What goes wrong. All but a blackout strike the first provider alone.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// Every call gets a 503.
    Outage,
    /// An outage for the first 20 s of every 70, so that it drifts against any timer.
    Flapping,
    Hang,
    /// 30% of calls get a 503.
    Brownout,
    OutOfCredit,
    /// An outage of every provider.
    Blackout,
    /// There is one provider, with a quota. The callers may have been told of it.
    Overload {
        told: bool,
    },
    /// 20% of streams end early, half of them before any content.
    BrokenStreams,
    /// Nothing is wrong, and only the second provider exists.
    SecondAlone,
}

impl Fault {
    /// When it strikes. Figures are for the requests made meanwhile.
    pub(crate) fn span(self) -> Range<Duration> {
        match self {
            Self::Outage | Self::Hang | Self::OutOfCredit | Self::Blackout => {
                minutes(20)..minutes(30)
            }
            _ => Duration::ZERO..RUN,
        }
    }

    /// When the first provider heals, if it does so for good.
    pub(crate) fn heals(self) -> Option<Duration> {
        Some(self.span().end).filter(|end| *end < RUN)
    }

    /// The quota that callers know of.
    pub(crate) fn known_quota(self) -> Option<u32> {
        (self == Self::Overload { told: true }).then_some(QUOTA_PER_MINUTE)
    }

    fn providers(self) -> Range<usize> {
        match self {
            Self::Overload { .. } => 0..1,
            Self::SecondAlone => 1..2,
            _ => 0..LATENCIES.len(),
        }
    }

    fn reply(self, provider: usize, at: Duration, rng: &mut Rng) -> Reply {
        let healthy = Reply::text(format!("{provider}{ANSWER}")).delay(latency(provider, rng));
        if !self.span().contains(&at) || provider > 0 && self != Self::Blackout {
            return healthy;
        }
        let down = Reply::status(503).delay(REFUSAL);
        match self {
            Self::Outage | Self::Blackout => down,
            Self::Flapping if at.as_secs() % 70 < 20 => down,
            Self::Brownout if rng.f64() < 0.3 => down,
            Self::Hang => Reply::hang(),
            Self::OutOfCredit => Reply::out_of_credit().delay(REFUSAL),
            Self::BrokenStreams if rng.f64() < 0.2 => {
                let pieces = if rng.bool() { 0 } else { rng.usize(1..4) };
                let ending = [Ending::Clean, Ending::Cut, Ending::Silent][rng.usize(..3)];
                healthy.break_after(pieces, ending)
            }
            _ => healthy,
        }
    }
}

/// A draw from the log-normal distribution that has the provider's mean and 95th percentile.
fn latency(provider: usize, rng: &mut Rng) -> Duration {
    const Z95: f64 = 1.644_854;
    let (mean, p95) = LATENCIES[provider];
    let sigma = Z95 - (Z95 * Z95 - 2.0 * (p95 / mean).ln()).sqrt();
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    Duration::from_secs_f64(mean * (sigma * normal - sigma * sigma / 2.0).exp() / 1000.0)
}

pub(crate) struct Provider {
    pub(crate) mock: MockProvider,
    /// When each call arrived.
    pub(crate) calls: Arc<Mutex<Vec<Duration>>>,
}

pub(crate) fn providers(fault: Fault, start: Instant, rng: &mut Rng) -> Vec<Provider> {
    let provider = |number| {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let (log, rng) = (Arc::clone(&calls), Mutex::new(rng.fork()));
        let mut mock = MockProvider::builder(Reply::from_fn(move |request| {
            let at = request.at - start;
            log.lock().unwrap().push(at);
            fault.reply(number, at, &mut rng.lock().unwrap())
        }));
        if let Fault::Overload { .. } = fault {
            mock = mock.requests_per_minute(QUOTA_PER_MINUTE);
        }
        let mock = mock.log_limit(0).build().expect("valid settings");
        Provider { mock, calls }
    };
    fault.providers().map(provider).collect()
}
