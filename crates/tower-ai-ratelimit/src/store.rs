//! How a limiter shares its quotas with other processes. `tower-ai-redis` implements it.
//!
//! The limiter keeps its queue, its cap on calls in flight and what it learns from headers. The
//! caller at the head of the queue then also asks the store.

use std::pin::Pin;
use std::time::Duration;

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

/// Quotas kept outside this process.
pub trait Store: Send + Sync + 'static {
    /// Takes one request and `tokens` tokens from all of `limits`, or from none.
    ///
    /// It must answer within a second or so, even when whatever is behind it does not.
    fn reserve<'a>(&'a self, limits: &'a Limits, tokens: u64) -> Reserving<'a>;

    /// Stops all processes from sending for `time`. It must not block.
    fn pause(&self, time: Duration);

    /// As [`reserve`](Self::reserve), for a call that is to check a pause of over a minute.
    ///
    /// One such call a minute, among all processes, should be let through the pause. The others get
    /// [`Refusal::Paused`] with the time to the next turn. By default none is let through.
    fn scout<'a>(&'a self, limits: &'a Limits, tokens: u64) -> Reserving<'a> {
        self.reserve(limits, tokens)
    }

    /// Ends the pause for all processes, since a scout has disproved it. It must not block.
    fn resume(&self) {}

    /// Whether the pause is known to be over, as when another process resumed. It must not block.
    fn has_resumed(&self) -> bool {
        false
    }
}

/// A share taken from a [`Store`]. Dropping it keeps the charge. Its methods must not block.
pub trait Reservation: Send {
    /// Changes the tokens charged to what the call really used.
    fn settle(self: Box<Self>, tokens: u64);

    /// Gives back the request and its tokens, since nothing was sent.
    fn cancel(self: Box<Self>);
}
