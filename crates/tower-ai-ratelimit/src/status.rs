use std::time::Duration;

/// A snapshot of a limiter.
///
/// Equality leaves out `longest_wait`, `admitted` and `rejected`, so that a limiter that has got
/// everything back equals a new one.
#[derive(Clone, Copy, Debug, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Requests left in the tightest quota, configured or learned.
    pub requests_left: Option<u64>,
    /// Tokens left in the tightest quota, configured or learned.
    pub tokens_left: Option<u64>,
    /// Tokens left in the tightest quota on input alone.
    pub input_tokens_left: Option<u64>,
    /// Tokens left in the tightest quota on output alone.
    pub output_tokens_left: Option<u64>,
    /// Calls in flight, where they are capped.
    pub in_flight: Option<u64>,
    /// The cap on calls in flight, configured or found.
    pub in_flight_limit: Option<u64>,
    /// Callers waiting.
    pub queued: usize,
    /// How long the first of them has waited.
    pub longest_wait: Option<Duration>,
    /// How much longer a pause lasts.
    pub paused_for: Option<Duration>,
    /// Calls let through since it was built, in all branches.
    pub admitted: u64,
    /// Calls turned away since it was built, in all branches.
    pub rejected: u64,
}

impl PartialEq for Status {
    fn eq(&self, other: &Self) -> bool {
        let standing = |it: &Self| {
            let tokens = [it.tokens_left, it.input_tokens_left, it.output_tokens_left];
            let calls = [it.requests_left, it.in_flight, it.in_flight_limit];
            (tokens, calls, it.queued, it.paused_for)
        };
        standing(self) == standing(other)
    }
}
