//! How a limiter shares its quotas with other processes. `tower-ai-redis` implements it.
//!
//! The limiter keeps its queue, its cap on calls in flight and what it learns from headers. Each
//! caller whose turn has come then also asks the store.

use std::pin::Pin;
use std::time::Duration;

use tower_ai_core::Allowance;

use crate::Limits;

/// A store's answer: a share, or why there is none.
pub type Reserving<'a> =
    Pin<Box<dyn Future<Output = Result<Box<dyn Reservation>, Refusal>> + Send + 'a>>;

/// Why a [`Store`] gave no share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// A quota has no room for this long.
    Spent(Duration),
    /// A process was throttled. The limiter pauses for this long, as if it had been.
    Paused(Duration),
    /// The store cannot be reached. The call is rejected without a wait.
    Unavailable,
}

/// A call's tokens, as each kind of quota counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokens {
    /// For [`Limits::token_quotas`].
    pub total: u64,
    /// For [`Limits::input_token_quotas`].
    pub input: u64,
    /// For [`Limits::output_token_quotas`].
    pub output: u64,
}

/// All are input.
impl From<u64> for Tokens {
    fn from(total: u64) -> Self {
        Self {
            total,
            input: total,
            output: 0,
        }
    }
}

/// What a call asks of a [`Store`], besides one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The tokens to take.
    pub tokens: Tokens,
    /// The call is to check a pause of over a minute. One such call a minute, among all processes,
    /// should be let through. The others get [`Refusal::Paused`] with the time to the next turn.
    pub is_scout: bool,
    /// The call is a [branch](crate::Limiter::branch)'s, so this store's pause is not its own.
    pub ignores_pause: bool,
}

/// Quotas kept outside this process.
pub trait Store: Send + Sync + 'static {
    /// Takes one request and the claim's tokens from all of `limits`, or from none.
    ///
    /// Many callers ask at once. It must answer within a second or so, even when whatever is behind it
    /// does not.
    fn claim<'a>(&'a self, limits: &'a Limits, claim: Claim) -> Reserving<'a>;

    /// Stops all processes from sending for `time`. It must not block.
    fn pause(&self, time: Duration);

    /// Ends the pause for all processes, since a scout has disproved it. It must not block.
    fn resume(&self) {}

    /// Whether the pause is known to be over, as when another process resumed. It must not block.
    fn has_resumed(&self) -> bool {
        false
    }

    /// What each of the quotas of requests in `limits` had left when the store last answered, and
    /// how long until it has more. It must not block, and is empty if that is not known.
    fn request_allowances(&self, limits: &Limits) -> Vec<Allowance> {
        let _ = limits;
        Vec::new()
    }
}

/// A share taken from a [`Store`]. Dropping it keeps the charge. Its methods must not block.
pub trait Reservation: Send {
    /// Changes the tokens charged to what the call really used.
    fn settle(self: Box<Self>, tokens: Tokens);

    /// Gives back the request and its tokens, since nothing was sent.
    fn cancel(self: Box<Self>);
}
