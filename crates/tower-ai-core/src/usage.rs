use std::iter::Sum;
use std::ops::Add;
use std::time::Duration;

/// What a call really consumed. A token is whatever unit the service meters besides requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default)
)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the request, cached ones included.
    pub input_tokens: u64,
    /// Tokens in the reply, reasoning included.
    pub output_tokens: u64,
    /// The part of `input_tokens` that the service read from its cache.
    pub cached_tokens: u64,
    /// The part of `input_tokens` that the service wrote to its cache.
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` that is kept for an hour or more, which costs extra.
    pub long_cache_write_tokens: u64,
    /// The part of `output_tokens` spent on reasoning.
    pub reasoning_tokens: u64,
    /// The cost in dollars, where a price is known or the service states it.
    pub cost: Option<f64>,
    /// Whether any of this is a guess, as for a call that ended before the service stated its usage.
    pub is_estimate: bool,
}

impl Usage {
    /// Usage with no breakdown and no cost.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens,
            output_tokens,
            ..Self::default()
        }
    }

    /// Input and output together.
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            cache_write_tokens: (self.cache_write_tokens).saturating_add(other.cache_write_tokens),
            long_cache_write_tokens: (self.long_cache_write_tokens)
                .saturating_add(other.long_cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(other.reasoning_tokens),
            cost: self.cost.into_iter().chain(other.cost).reduce(f64::add),
            is_estimate: self.is_estimate || other.is_estimate,
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Self::add)
    }
}

/// What a service says is left of one of its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowance {
    /// How much may still be spent.
    pub remaining: u64,
    /// How long until the limit is wholly refilled.
    pub reset: Duration,
    /// How much that is, if the service says.
    pub limit: Option<u64>,
}

impl Allowance {
    /// `remaining` is left until `reset` has passed.
    pub const fn new(remaining: u64, reset: Duration) -> Self {
        Self {
            remaining,
            reset,
            limit: None,
        }
    }

    /// Says what is allowed in all. Without it, a limiter takes the most that it has seen remain.
    #[must_use]
    pub const fn of(mut self, limit: u64) -> Self {
        self.limit = Some(limit);
        self
    }
}

/// What a service says is left of its request and token limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowances {
    /// The tightest request limit.
    pub requests: Option<Allowance>,
    /// The tightest limit on tokens that is not for input or output alone.
    pub tokens: Option<Allowance>,
    /// The tightest limit on input tokens alone.
    pub input_tokens: Option<Allowance>,
    /// The tightest limit on output tokens alone.
    pub output_tokens: Option<Allowance>,
}

impl Allowances {
    /// Allowances for requests and for tokens, where known.
    pub const fn new(requests: Option<Allowance>, tokens: Option<Allowance>) -> Self {
        Self {
            requests,
            tokens,
            input_tokens: None,
            output_tokens: None,
        }
    }

    /// Adds allowances for input and for output, where a service limits them apart.
    #[must_use]
    pub const fn split(mut self, input: Option<Allowance>, output: Option<Allowance>) -> Self {
        (self.input_tokens, self.output_tokens) = (input, output);
        self
    }
}
