/// What a call takes besides one request: the tokens to reserve for it.
///
/// The reservation is settled to the real [`Usage`](tower_ai_core::Usage) if the outcome states one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Cost {
    pub(crate) tokens: u64,
    pub(crate) least: u64,
}

impl Cost {
    /// Reserves this many tokens.
    pub const fn tokens(tokens: u64) -> Self {
        Self {
            tokens,
            least: tokens,
        }
    }

    /// Says that the reservation is a generous estimate, and may settle to as little as this.
    ///
    /// The limiter then does not turn callers away over a wait that refunds may well shorten.
    pub fn at_least(mut self, tokens: u64) -> Self {
        self.least = tokens.min(self.tokens);
        self
    }
}

impl From<u64> for Cost {
    fn from(tokens: u64) -> Self {
        Self::tokens(tokens)
    }
}

/// Works out a request's [`Cost`]. Any `Fn(&Req) -> u64` or `Fn(&Req) -> Cost` does.
pub trait CostOf<Req> {
    /// The cost of `request`.
    fn cost_of(&self, request: &Req) -> Cost;
}

impl<F: Fn(&Req) -> T, T: Into<Cost>, Req> CostOf<Req> for F {
    fn cost_of(&self, request: &Req) -> Cost {
        self(request).into()
    }
}

/// The default cost: one request and no tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoTokens;

impl<Req> CostOf<Req> for NoTokens {
    #[inline]
    fn cost_of(&self, _: &Req) -> Cost {
        Cost::default()
    }
}
