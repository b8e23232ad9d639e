//! The quotas that the user sets, and what is spent of them.

pub(crate) mod bucket;
pub(crate) mod meters;
pub(crate) mod window;

use std::time::Duration;

use tower_ai_core::SettingError;

/// So much in so long: a strict window, or with [`burst`](Self::burst) a token bucket.
///
/// In a strict window no stretch of that length ever holds more than the limit, and the whole limit
/// may be spent at once. Each slot is held 0.5% to 1% longer than the window, since network jitter
/// would otherwise make calls that left a window apart arrive within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Quota {
    limit: u64,
    window: Duration,
    burst: Option<u64>,
}

impl Quota {
    /// At most `limit` in any `window`.
    pub const fn new(limit: u64, window: Duration) -> Self {
        Self {
            limit,
            window,
            burst: None,
        }
    }

    /// At most `limit` in any second.
    pub const fn per_second(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(1))
    }

    /// At most `limit` in any 60 seconds.
    pub const fn per_minute(limit: u64) -> Self {
        Self::new(limit, Duration::from_secs(60))
    }

    /// Makes it a token bucket that holds `size`, starts full and refills evenly at the quota's rate.
    ///
    /// One window can then see the burst on top of the limit.
    pub const fn burst(mut self, size: u64) -> Self {
        self.burst = Some(size);
        self
    }

    /// How much a window allows.
    pub const fn limit(&self) -> u64 {
        self.limit
    }

    /// The window's length.
    pub const fn window(&self) -> Duration {
        self.window
    }

    /// The bucket's size, if this is a token bucket.
    pub const fn bucket_size(&self) -> Option<u64> {
        self.burst
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.limit > 0 && !self.window.is_zero() && self.burst != Some(0)
    }

    /// The largest cost that can ever fit.
    pub fn capacity(&self) -> u64 {
        if self.is_valid() {
            self.burst.unwrap_or(self.limit)
        } else {
            0
        }
    }
}

/// Quotas that a call takes together, or not at all.
///
/// ```
/// use tower_ai_ratelimit::{Limits, Quota};
///
/// let limits = Limits::new()
///     .requests(Quota::per_minute(60))
///     .tokens(Quota::per_minute(30_000))
///     .in_flight(100);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) requests: Vec<Quota>,
    pub(crate) tokens: Vec<Quota>,
    pub(crate) input_tokens: Vec<Quota>,
    pub(crate) output_tokens: Vec<Quota>,
    pub(crate) in_flight: Option<u64>,
}

/// Leaves no spare room, since there may be limits for each of very many keys.
fn add(quotas: &mut Vec<Quota>, quota: Quota) {
    quotas.reserve_exact(1);
    quotas.push(quota);
}

impl Limits {
    /// No limits but those learned from replies.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a quota of requests. There may be several, such as one a second and one a day.
    pub fn requests(mut self, quota: Quota) -> Self {
        add(&mut self.requests, quota);
        self
    }

    /// Adds a quota of tokens: whatever unit a request's [`Cost`](crate::Cost) is in.
    pub fn tokens(mut self, quota: Quota) -> Self {
        add(&mut self.tokens, quota);
        self
    }

    /// Adds a quota of input tokens alone. See [`Cost::split`](crate::Cost::split).
    pub fn input_tokens(mut self, quota: Quota) -> Self {
        add(&mut self.input_tokens, quota);
        self
    }

    /// Adds a quota of output tokens alone.
    pub fn output_tokens(mut self, quota: Quota) -> Self {
        add(&mut self.output_tokens, quota);
        self
    }

    /// Caps the calls in flight. A stream is in flight until its body ends.
    pub fn in_flight(mut self, calls: u64) -> Self {
        self.in_flight = Some(calls);
        self
    }

    /// The quotas of requests.
    pub fn request_quotas(&self) -> &[Quota] {
        &self.requests
    }

    /// The quotas of tokens.
    pub fn token_quotas(&self) -> &[Quota] {
        &self.tokens
    }

    /// The quotas of input tokens alone.
    pub fn input_token_quotas(&self) -> &[Quota] {
        &self.input_tokens
    }

    /// The quotas of output tokens alone.
    pub fn output_token_quotas(&self) -> &[Quota] {
        &self.output_tokens
    }

    /// The quotas of each unit, in the order of `machine::Amounts`.
    pub(crate) fn by_unit(&self) -> [(&'static str, &[Quota]); 4] {
        [
            ("requests", &self.requests),
            ("tokens", &self.tokens),
            ("input_tokens", &self.input_tokens),
            ("output_tokens", &self.output_tokens),
        ]
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let problem = "must have a limit, window and burst above zero";
        for (unit, quotas) in self.by_unit() {
            SettingError::check(quotas.iter().all(Quota::is_valid), unit, problem)?;
        }
        SettingError::check(self.in_flight != Some(0), "in_flight", "must be at least 1")
    }
}

/// A quota of requests, and nothing else.
impl From<Quota> for Limits {
    fn from(quota: Quota) -> Self {
        Self::new().requests(quota)
    }
}
