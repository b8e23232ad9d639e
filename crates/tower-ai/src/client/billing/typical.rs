//! What a call probably cost, when it ended before its provider said.
//!
//! A provider bills for a prompt that it has read, and most go on to write and bill a whole reply
//! even if nobody is left to take it. Neither figure reaches us. But a tenant's recent replies
//! say how real counts compare with our guess, how much of its prompts a cache serves, and how long
//! its answers are. Means are used, and not bounds, so that errors cancel in a total.
//!
//! Say recent prompts that we put at 1,000 tokens were 1,200, half of them cached, and replies
//! averaged 300. A dropped call that we put at 500 is taken for 600 in, 300 of them cached, and 300 out.

use std::sync::{Arc, Mutex};

use ai_http_service::Price;
use tower_ai_core::Usage;
use tower_ai_core::kit::lock;

/// How much of the sums each new reply keeps, so that about the last fifty count.
const KEPT: f64 = 0.98;

/// Until a reply has been seen: a few paragraphs.
const FIRST_OUTPUT: u64 = 256;

/// A template adds tens of tokens to a short prompt, which must not multiply a long one. Nor may some
/// prompts that are few tokens for their length make the next one cheap.
const MOST_MISCOUNT: f64 = 2.0;

#[derive(Clone, Default)]
pub(crate) struct Typical(Arc<Mutex<Sums>>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Sums {
    replies: f64,
    guessed: f64,
    input: f64,
    cached: f64,
    written: f64,
    output: f64,
    reasoning: f64,
    cost: f64,
}

impl Typical {
    /// Learns from a whole reply to a prompt that was put at `guessed` tokens.
    pub(crate) fn learn(&self, guessed: u64, usage: &Usage) {
        let sums = &mut *lock(&self.0);
        for (sum, seen) in [
            (&mut sums.replies, 1.0),
            (&mut sums.guessed, guessed as f64),
            (&mut sums.input, usage.input_tokens as f64),
            (&mut sums.cached, usage.cached_tokens as f64),
            (&mut sums.written, usage.cache_write_tokens as f64),
            (&mut sums.output, usage.output_tokens as f64),
            (&mut sums.reasoning, usage.reasoning_tokens as f64),
            (&mut sums.cost, usage.cost.unwrap_or(0.0)),
        ] {
            *sum = *sum * KEPT + seen;
        }
    }

    pub(crate) fn now(&self) -> Sums {
        *lock(&self.0)
    }
}

impl Sums {
    pub(crate) fn prompt(&self, guessed: u64) -> Usage {
        if self.input <= 0.0 || self.guessed <= 0.0 {
            return Usage::new(guessed, 0);
        }
        let per_guessed = (self.input / self.guessed).clamp(1.0 / MOST_MISCOUNT, MOST_MISCOUNT);
        let input = guessed as f64 * per_guessed;
        let part = |of_input: f64| (input * of_input / self.input).round() as u64;
        let mut usage = Usage::new(part(self.input), 0);
        (usage.cached_tokens, usage.cache_write_tokens) = (part(self.cached), part(self.written));
        usage
    }

    pub(crate) fn output(&self) -> u64 {
        match self.replies > 0.0 {
            true => (self.output / self.replies).round() as u64,
            false => FIRST_OUTPUT,
        }
    }

    pub(crate) fn reasoning(&self) -> u64 {
        (self.reasoning / self.replies.max(1.0)).round() as u64
    }

    /// One rate for all tokens, from the costs that the provider has stated.
    pub(crate) fn price(&self) -> Option<Price> {
        let rate = self.cost / (self.input + self.output) * 1e6;
        (rate.is_finite() && rate > 0.0).then(|| Price::per_million(rate, rate))
    }
}
