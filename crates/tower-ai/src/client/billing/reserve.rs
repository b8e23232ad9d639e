//! How many tokens to reserve for a request whose reply is not yet known.
//!
//! Reserving the output cap is safe but wasteful: most replies use a small part of it, and the rest of
//! the quota stands idle until they end. So we reserve about the longest recent reply, and settle to
//! the real usage afterwards. The guess follows a rise at once, since too little means 429s. It falls
//! by a sixteenth with each reply, so that it still remembers a long one some tens of replies later.
//!
//! Say the cap is 4,096 and the first reply has 300 tokens. One reply proves little, so the next
//! request reserves 600. Eleven more such replies bring that down to 300, and one of 2,000 takes it
//! straight to 2,000.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ai_http_service::{Counting, Endpoint};
use tower_ai_core::Usage;
use tower_ai_ratelimit::{Cost, Limiter, Quota};

use crate::client::operation::Operation;

/// The expected output before any reply has been seen.
const UNKNOWN: u64 = u64::MAX;

/// The whole of a prompt, in the unit of `uncached_part`.
const WHOLE: u64 = 1024;

/// What one provider's replies are expected to need. Clones share what it learns.
#[derive(Clone)]
pub(crate) struct Reserve(Arc<Expected>);

struct Expected {
    output: AtomicU64,
    /// About the most of a recent prompt that was not read from the provider's cache.
    uncached_part: AtomicU64,
    /// Its limits may change at any time.
    limiter: Limiter,
}

pub(crate) fn tightest(quotas: &[Quota]) -> u64 {
    quotas.iter().map(Quota::capacity).min().unwrap_or(u64::MAX)
}

/// Follows a rise at once, and a fall over some tens of replies.
fn recent_peak(peak: u64, seen: u64) -> u64 {
    seen.max(peak - peak.div_ceil(16))
}

impl Reserve {
    pub(crate) fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Expected {
            output: AtomicU64::new(UNKNOWN),
            uncached_part: AtomicU64::new(WHOLE),
            limiter,
        }))
    }

    /// `tenants_guess` is the output that the tenant's own quota reserved, which is the better guess.
    pub(crate) fn cost(
        &self,
        request: &impl Operation,
        prompt: u64,
        tenants_guess: u64,
        endpoint: &Endpoint,
    ) -> Cost {
        let most_output = request.output_bounds(endpoint).most;
        let limits = self.0.limiter.limits();
        let room = tightest(limits.token_quotas()).saturating_sub(prompt);
        let is_charged_in_full = request.is_charged_in_full(endpoint);
        let output = match is_charged_in_full {
            true => most_output,
            false => most_output.min(self.likely_output(room)).min(tenants_guess),
        };
        let mut cost = Cost::tokens(prompt.saturating_add(output)).at_least(prompt / 2);

        let mut input = prompt;
        let counted = match endpoint.counting() {
            Counting::Input => input,
            Counting::LargerOfInputAndCap if is_charged_in_full => input.max(output),
            Counting::UncachedInputAndOutput => {
                cost = cost.free_cache_reads();
                input = prompt.saturating_mul(self.0.uncached_part.load(Relaxed)) / WHOLE;
                input.saturating_add(output)
            }
            _ => input.saturating_add(output),
        };
        let output_alone = most_output
            .min(self.likely_output(tightest(limits.output_token_quotas())))
            .min(tenants_guess);
        let options = request.options();
        let cost = cost
            .counted_as(counted)
            .split(input, output_alone)
            .priority(options.priority);
        options
            .tenant
            .as_deref()
            .map_or(cost, |tenant| cost.tenant(tenant))
    }

    /// A guess must not make a request that fits in `room` look as if it never could.
    pub(crate) fn likely_output(&self, room: u64) -> u64 {
        match self.0.output.load(Relaxed) {
            // Calls keep their guess while queued. One that needed the whole quota would wait a
            // minute behind the shortest reply. At half, they still go one at a time.
            UNKNOWN => room.div_ceil(2),
            expected => expected.min(room),
        }
    }

    pub(crate) fn learn(&self, usage: Usage) {
        let _ = (self.0.output).fetch_update(Relaxed, Relaxed, |expected| match expected {
            UNKNOWN => Some(usage.output_tokens.saturating_mul(2)),
            _ => Some(recent_peak(expected, usage.output_tokens)),
        });
        let uncached = usage.input_tokens.saturating_sub(usage.cached_tokens);
        if let Some(seen) = uncached
            .saturating_mul(WHOLE)
            .checked_div(usage.input_tokens)
        {
            let follow = |part| Some(recent_peak(part, seen));
            let _ = self.0.uncached_part.fetch_update(Relaxed, Relaxed, follow);
        }
    }
}
