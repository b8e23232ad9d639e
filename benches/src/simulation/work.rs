//! What a request asks for, and the time and price that follow from its tokens.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::scenario::normal;

const INPUT_PER_SECOND: f64 = 10_000.0;
const OUTPUT_PER_SECOND: f64 = 50.0;
const DOLLARS_PER_INPUT: f64 = 2.5e-6;
const DOLLARS_PER_OUTPUT: f64 = 10e-6;

/// The sizes of a scenario's requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// All cost the same, and take only their provider's latency.
    Uniform,
    /// Log-normal around the medians of the Azure LLM inference trace of 2023 (CC BY 4.0): 1,020
    /// tokens in and 129 out.
    Chat,
    /// A few tokens out, in under a second.
    Labels,
    /// 60 to 90 s of writing.
    Essays,
    /// Labels, but for this share of essays.
    Mixed(f64),
}

/// One request, as every subject and provider sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Prompt {
    Ordinary(Job),
    /// Every provider gives it a 500.
    Poison,
    /// Another program's, which only spends the quota.
    Neighbours,
}

/// A request's tokens, which are zero for uniform work, and a number of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Job {
    pub(super) number: u32,
    input: u32,
    output: u32,
}

impl Work {
    pub(super) fn draw(self, number: u32, rng: &mut Rng) -> Job {
        let mut between = |input: Range<u32>, output: Range<u32>| (rng.u32(input), rng.u32(output));
        let (input, output) = match self {
            Self::Uniform => (0, 0),
            Self::Labels => between(200..600, 3..12),
            Self::Essays => between(2000..6000, 3000..4500),
            Self::Chat => {
                let mut around = |median: f64| (median * (0.7 * normal(rng)).exp()).ceil() as u32;
                (around(1020.0), around(129.0))
            }
            Self::Mixed(share) if rng.f64() < share => return Self::Essays.draw(number, rng),
            Self::Mixed(_) => return Self::Labels.draw(number, rng),
        };
        Job {
            number,
            input,
            output,
        }
    }
}

impl Job {
    pub(super) fn is_uniform(self) -> bool {
        self.output == 0
    }

    /// The time to read and write it, at a speed that varies by about 15% from call to call.
    pub(super) fn time(self, rng: &mut Rng) -> Duration {
        if self.is_uniform() {
            return Duration::ZERO;
        }
        let usual =
            f64::from(self.input) / INPUT_PER_SECOND + f64::from(self.output) / OUTPUT_PER_SECOND;
        Duration::from_secs_f64(usual * (0.15 * normal(rng)).exp())
    }

    /// Uniform work is priced as a typical chat.
    pub(super) fn dollars(self) -> f64 {
        let (input, output) = match self.is_uniform() {
            true => (1020, 129),
            false => (self.input, self.output),
        };
        f64::from(input) * DOLLARS_PER_INPUT + f64::from(output) * DOLLARS_PER_OUTPUT
    }
}

impl Prompt {
    pub(super) fn text(self) -> String {
        match self {
            Self::Ordinary(job) => format!("{} {} {}", job.number, job.input, job.output),
            Self::Poison => "poison".into(),
            Self::Neighbours => "neighbour".into(),
        }
    }

    pub(super) fn read(text: &str) -> Self {
        let numbers: Vec<_> = text.split(' ').flat_map(str::parse).collect();
        match (text, &numbers[..]) {
            (_, &[number, input, output]) => Self::Ordinary(Job {
                number,
                input,
                output,
            }),
            ("poison", _) => Self::Poison,
            _ => Self::Neighbours,
        }
    }
}
