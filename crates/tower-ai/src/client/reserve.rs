//! How many tokens to reserve for a request whose reply is not yet known.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ai_http_service::{Ai, Endpoint};
use tower_ai_core::{Classify, Outcome};
use tower_ai_ratelimit::Cost;

use super::call::Operation;

/// The expected output before any reply has been seen.
const UNKNOWN: u64 = u64::MAX;

/// Expects replies about as long as a provider's longest recent ones, and the cap until it has seen any.
///
/// Always reserving the cap would leave the last few thousand tokens of every quota unused.
#[derive(Clone)]
pub(super) struct Reserve {
    expected_output: Arc<AtomicU64>,
    tokens_per_minute: u64,
}

impl Reserve {
    pub(super) fn new(tokens_per_minute: Option<u64>) -> Self {
        let expected_output = Arc::new(AtomicU64::new(UNKNOWN));
        Self {
            expected_output,
            tokens_per_minute: tokens_per_minute.unwrap_or(u64::MAX),
        }
    }

    pub(super) fn cost(&self, request: &impl Operation, endpoint: &Endpoint) -> Cost {
        let prompt = request.prompt_tokens();
        let mut output = request.most_output(endpoint);
        if !request.is_charged_in_full(endpoint) {
            // A guess must not make a request that fits look as if it never could.
            let room = self.tokens_per_minute.saturating_sub(prompt);
            let guess = match self.expected_output.load(Relaxed) {
                // Calls keep their guess while queued. One that needed the whole quota would wait a
                // minute behind the shortest reply. At half, they still go one at a time.
                UNKNOWN => room.div_ceil(2),
                expected => expected.min(room),
            };
            output = output.min(guess);
        }
        Cost::tokens(prompt.saturating_add(output)).at_least(prompt / 2)
    }

    pub(super) fn observe<Res>(&self, reply: &Res)
    where
        Ai: Classify<(), Res>,
    {
        match Ai.completion(reply) {
            Some(completion) => {
                let reserve = self.clone();
                completion
                    .on_end(move |outcome| outcome.into_iter().for_each(|o| reserve.learn(o)));
            }
            None => self.learn(&Ai.response(reply)),
        }
    }

    fn learn(&self, outcome: &Outcome) {
        let Some(seen) = outcome.usage().map(|usage| usage.output_tokens) else {
            return;
        };
        let _ = self
            .expected_output
            .fetch_update(Relaxed, Relaxed, |expected| match expected {
                UNKNOWN => Some(seen.saturating_mul(2)),
                _ => Some(seen.max(expected - expected.div_ceil(16))),
            });
    }
}
