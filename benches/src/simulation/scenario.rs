//! The traffic, the providers, and what goes wrong.

use std::f64::consts::TAU;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tower_ai::Preset;

use super::Work;

/// This many seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// This many minutes.
pub const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

/// One simulation.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// Requests arrive at random, whether or not earlier ones have been answered.
    pub per_second: f64,
    /// More requests, which come at once.
    pub crowd: Option<Crowd>,
    /// Each request is an agent's task of this many calls in a row, and is answered only if all are.
    pub steps: u32,
    /// Each request comes from a new process, which has learned nothing.
    pub is_short_lived: bool,
    /// The requests' sizes.
    pub work: Work,
    /// What every provider but the first costs, as a multiple of the first.
    pub backup_price: f64,
    /// How long requests arrive for.
    pub length: Duration,
    /// When the fault strikes. Figures are for the requests made meanwhile.
    pub span: Range<Duration>,
    /// Each provider's, in order of preference. The time for the work's tokens is added.
    pub latencies: Vec<Latency>,
    /// What goes wrong.
    pub fault: Fault,
    /// It strikes every provider, and not the first alone.
    pub strikes_all: bool,
    /// How long a provider takes to refuse.
    pub refusal: Duration,
    /// When a caller walks away.
    pub patience: Duration,
    /// Whether requests are streamed.
    pub streams: bool,
    /// `Client`'s only setting.
    pub preset: Preset,
}

/// One healthy provider and ten requests a second, with figures for ten minutes after five.
impl Default for Scenario {
    fn default() -> Self {
        Self {
            per_second: 10.0,
            crowd: None,
            steps: 1,
            is_short_lived: false,
            work: Work::Uniform,
            backup_price: 1.0,
            length: minutes(15),
            span: minutes(5)..minutes(15),
            latencies: vec![Latency::TYPICAL],
            fault: Fault::None,
            strikes_all: false,
            refusal: Duration::from_millis(50),
            patience: minutes(10),
            streams: false,
            preset: Preset::Default,
        }
    }
}

/// Requests that come together, from the start of the fault.
#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    /// How many.
    pub size: usize,
    /// How often.
    pub every: Duration,
    /// Every provider gives them a 500, and they are left out of the figures.
    pub is_poison: bool,
    /// This many labels come in the ten seconds before each crowd.
    pub labels_before: usize,
}

/// How long answers take, in seconds.
#[derive(Clone, Copy, Debug)]
pub enum Latency {
    /// Log-normal, with this median and standard deviation of the logarithm.
    LogNormal(f64, f64),
    /// Anything between two times.
    Between(f64, f64),
    /// Log-normal as above, but this share of answers take this many times as long.
    Mixed(f64, f64, f64, f64),
}

impl Latency {
    /// A median of 4 s and a p99 of 16 s.
    pub const TYPICAL: Self = Self::LogNormal(4.0, 0.596);

    /// What a call takes beside the time for its tokens.
    pub const FIRST_TOKEN: Self = Self::LogNormal(0.3, 0.4);

    /// The log-normal latency that has this mean and 95th percentile.
    pub fn with_mean_and_p95(mean: f64, p95: f64) -> Self {
        const Z95: f64 = 1.644_854;
        let sigma = Z95 - (Z95 * Z95 - 2.0 * (p95 / mean).ln()).sqrt();
        Self::LogNormal(mean * (-sigma * sigma / 2.0).exp(), sigma)
    }

    /// One answer's.
    pub fn draw(self, rng: &mut Rng) -> Duration {
        let normal = normal(rng);
        Duration::from_secs_f64(match self {
            Self::LogNormal(median, sigma) => median * (sigma * normal).exp(),
            Self::Between(least, most) => least + (most - least) * rng.f64(),
            Self::Mixed(median, sigma, share, times) => {
                let length = if rng.f64() < share { times } else { 1.0 };
                median * (sigma * normal).exp() * length
            }
        })
    }
}

/// With a mean of 0 and a standard deviation of 1.
pub(super) fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Nothing.
    None,
    /// This share of calls get this status, with no code and no hint.
    Errors(f64, u16),
    /// The same, but only for the first of these times in each stretch as long as the second.
    Bursts(f64, u16, Duration, Duration),
    /// The share of calls that get a 503 falls evenly from all to none.
    Fading,
    /// A call gets a 503 while this many are being answered.
    Capacity(usize),
    /// This many calls are worked on at once, and the rest wait their turn. Nothing is wrong.
    Workers(usize),
    /// This share of calls get a 429 that says to come back in this many seconds.
    Hinted(f64, u32),
    /// A bucket of this many requests a minute, from which another program asks this many a second.
    SharedKey(u32, f64),
    /// One call is told to come back in 57 years.
    AbsurdHint,
    /// This share of calls are never answered.
    Hangs(f64),
    /// Answers take this many times as long.
    Slower(f64),
    /// The account has no money left.
    OutOfCredit,
    /// This many requests are allowed in a minute, and callers may have been told so.
    Quota(u32, bool),
    /// This share of streams end early, half of them before any content.
    BrokenStreams(f64),
    /// Every stream is cut after its first content.
    CutStreams,
}

impl Fault {
    /// The quota that callers know of.
    pub(super) fn known_quota(self) -> Option<u32> {
        match self {
            Self::Quota(per_minute, true) => Some(per_minute),
            _ => None,
        }
    }
}
