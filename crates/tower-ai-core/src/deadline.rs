use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;

use crate::kit::after;
use crate::{Error, Outcome, TimedOut, Verdict};

/// The deadline of a guard that was given none. It is as long as the providers' own SDKs wait.
const DEFAULT: Duration = Duration::from_secs(600);

/// That is for a model that works for long. It is no reason to stand in a queue for longer than this.
const DEFAULT_WAIT: Duration = Duration::from_secs(120);

/// When a request's time is up. It is the only thing that travels inward across a
/// [boundary](crate::Context).
///
/// Layers find it [in scope](Self::scope), and in the request where the classifier has a place for it.
/// They use it to refuse at once a wait that could not end in time. Enforcing it is the job of
/// `DeadlineLayer`, in `tower-ai-retry`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// use std::time::Duration;
/// use tower_ai_core::Deadline;
///
/// let left = Deadline::after(Duration::from_secs(5))
///     .scope(async { Deadline::current().map(|deadline| deadline.remaining()) })
///     .await;
/// assert_eq!(left, Some(Duration::from_secs(5)));
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Deadline {
    at: Instant,
    length: Duration,
    origin: Origin,
    is_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Caller,
    Configured,
    ShareOfConfigured,
}

impl Deadline {
    /// A caller's own deadline. Missing it never counts against a service.
    pub fn after(length: Duration) -> Self {
        let at = after(Instant::now(), length);
        Self {
            at,
            length,
            origin: Origin::Caller,
            is_default: false,
        }
    }

    /// A deadline that the stack's owner set for every request.
    ///
    /// A service that overruns its [`share`](Self::share) of one is at fault.
    pub fn configured(length: Duration) -> Self {
        Self {
            origin: Origin::Configured,
            ..Self::after(length)
        }
    }

    /// The deadline that the stack's owner `set`, or else the default of 600 s.
    pub fn configured_or_default(set: Option<Duration>) -> Self {
        Self {
            is_default: set.is_none(),
            ..Self::configured(set.unwrap_or(DEFAULT))
        }
    }

    /// Whether nobody chose its length, so that it says nothing of how long the work takes.
    pub const fn is_default(&self) -> bool {
        self.is_default
    }

    /// How long a request may now wait for a quota: the time left, or 120 s of a default deadline.
    pub fn longest_wait(&self) -> Duration {
        match self.is_default {
            true => self.remaining().min(DEFAULT_WAIT),
            false => self.remaining(),
        }
    }

    /// The same if it was set, and otherwise one that ends 120 s after the request began.
    pub fn shortened_if_default(mut self) -> Self {
        if let Some(excess) = (self.length.checked_sub(DEFAULT_WAIT)).filter(|_| self.is_default) {
            (self.at, self.length) = (self.at - excess, DEFAULT_WAIT);
        }
        self
    }

    /// The deadline that applies to a request: the sooner of the one it carries and the one in scope.
    pub fn effective(carried: Option<Self>) -> Option<Self> {
        let current = Self::current();
        carried.map_or(current, |own| Some(current.map_or(own, |it| own.min(it))))
    }

    /// When time is up.
    pub const fn instant(&self) -> Instant {
        self.at
    }

    /// How long was allowed.
    pub const fn length(&self) -> Duration {
        self.length
    }

    /// The time left.
    pub fn remaining(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// The sooner of two deadlines, or `self` if they end together.
    pub fn min(self, other: Self) -> Self {
        if other.at < self.at { other } else { self }
    }

    /// Half the time left: what one attempt gets while another service is still untried.
    pub fn share(self) -> Self {
        let length = self.remaining() / 2;
        let origin = match self.origin {
            Origin::Caller => Origin::Caller,
            _ => Origin::ShareOfConfigured,
        };
        Self {
            at: self.at - length,
            length,
            origin,
            ..self
        }
    }

    /// The same, for a call that is sent now. If it gets at least half of a configured deadline and
    /// still overruns, its service is at fault.
    pub fn for_call(mut self) -> Self {
        if self.origin == Origin::Configured && self.remaining() >= self.length / 2 {
            self.origin = Origin::ShareOfConfigured;
        }
        self
    }

    /// The same, for a request that has `waited` this long before it was made.
    pub fn after_waiting(mut self, waited: Duration) -> Self {
        self.at = self.at.checked_sub(waited).unwrap_or(self.at);
        self
    }

    /// The same, as a guard sees one that was set further out: not its service's to keep.
    pub fn seen_from_guard(mut self) -> Self {
        if self.origin == Origin::Configured {
            self.origin = Origin::Caller;
        }
        self
    }

    /// Whether it is a caller's own, so that no service is to blame for missing it.
    pub fn is_callers_own(&self) -> bool {
        self.origin == Origin::Caller
    }

    /// The error for a call that ran into this deadline.
    pub fn error(&self) -> Error {
        let outcome = Outcome::new(Verdict::Transient);
        let outcome = match self.origin {
            Origin::ShareOfConfigured => outcome,
            Origin::Caller | Origin::Configured => outcome.blameless(),
        };
        TimedOut::new("deadline", self.length).into_error(outcome)
    }

    /// Runs `future` with this deadline in scope, or with a sooner one that already is.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped::new(Some(self), future)
    }
}

pin_project! {
    /// A future with a [`Deadline`] in scope.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Scoped<F> {
        deadline: Option<Deadline>,
        #[pin]
        future: F,
    }
}

impl<F> Scoped<F> {
    /// As [`Deadline::scope`], for a layer that has one type of future with or without a deadline.
    pub const fn new(deadline: Option<Deadline>, future: F) -> Self {
        Self { deadline, future }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        match this.deadline {
            Some(deadline) => deadline.enter(|| this.future.poll(cx)),
            None => this.future.poll(cx),
        }
    }
}
