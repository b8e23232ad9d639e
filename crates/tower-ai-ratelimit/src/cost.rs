use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use tower_ai_core::Priority;

/// What a call takes besides one request, and where it stands in line if it has to wait.
///
/// Its tokens are reserved, and settled to the real [`Usage`](tower_ai_core::Usage) if the outcome
/// states one.
///
/// ```
/// use tower_ai_ratelimit::{Cost, Priority, Quota, RateLimitLayer};
///
/// struct Job { customer: String, priority: Priority }
///
/// let layer = RateLimitLayer::new(Quota::per_minute(600))
///     .cost(|job: &Job| Cost::from(job.priority).tenant(&job.customer));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Cost {
    pub(crate) tokens: u64,
    pub(crate) least: u64,
    // 32 bits each, to keep small a struct that every call copies.
    pub(crate) input: u32,
    pub(crate) output: u32,
    pub(crate) counted_as: u32,
    pub(crate) tenant: u32,
    pub(crate) priority: Priority,
    pub(crate) cache_reads: CacheReads,
}

/// Four bytes wide, so that a cost has no padding. Copying that took a third of an admission's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum CacheReads {
    #[default]
    Counted,
    Free,
}

const fn narrow(tokens: u64) -> u32 {
    if tokens > u32::MAX as u64 {
        u32::MAX
    } else {
        tokens as u32
    }
}

impl Cost {
    /// Reserves this many tokens.
    pub const fn tokens(tokens: u64) -> Self {
        Self {
            tokens,
            least: tokens,
            input: narrow(tokens),
            output: 0,
            counted_as: narrow(tokens),
            tenant: 0,
            priority: Priority::Normal,
            cache_reads: CacheReads::Counted,
        }
    }

    /// Says that the reservation is a generous estimate, and may settle to as little as this.
    ///
    /// The limiter then does not turn callers away over a wait that refunds may well shorten.
    pub fn at_least(mut self, tokens: u64) -> Self {
        self.least = tokens.min(self.tokens);
        self
    }

    /// Sets what to reserve from limits on input alone and on output alone. By default all is input.
    pub const fn split(mut self, input: u64, output: u64) -> Self {
        (self.input, self.output) = (narrow(input), narrow(output));
        self
    }

    /// Sets what the service takes from the token limit that it states, if it counts in its own way.
    pub const fn counted_as(mut self, tokens: u64) -> Self {
        self.counted_as = narrow(tokens);
        self
    }

    /// Says that tokens read from the service's cache do not count against limits on input.
    pub const fn free_cache_reads(mut self) -> Self {
        self.cache_reads = CacheReads::Free;
        self
    }

    /// Puts the call ahead of those of a lower priority.
    pub const fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Says whom the call is for. Within a priority, tenants take turns.
    pub fn tenant(mut self, tenant: &(impl Hash + ?Sized)) -> Self {
        // Seeded at random, so that nobody can choose a name that shares another's turns.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        self.tenant = HASHER.hash_one(tenant) as u32;
        self
    }
}

/// One request and no tokens, at this priority.
impl From<Priority> for Cost {
    fn from(priority: Priority) -> Self {
        Self::default().priority(priority)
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
