use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;

use crate::kit::after;
use crate::{Error, Outcome, TimedOut, Verdict};

// Set only for the length of one call or poll, which makes it the task's own.
thread_local!(static CURRENT: Cell<Option<Deadline>> = const { Cell::new(None) });

/// Puts the outer deadline back, even if the poll panics.
struct RestoreDeadline(Option<Deadline>);

impl Drop for RestoreDeadline {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// When a request's time is up. It is the only thing that travels inward through a stack.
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
    patience: Patience,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Caller,
    Configured,
    ShareOfConfigured,
}

/// How willing a request is to wait, given what else could serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Patience {
    /// Nothing waits or sleeps: the request can be deferred instead.
    None,
    /// Another service could answer, so a limiter queues the request only briefly.
    Brief,
    /// Waits may last until the deadline.
    Full,
}

impl Deadline {
    /// A caller's own deadline. Missing it never counts against a service.
    pub fn after(length: Duration) -> Self {
        let at = after(Instant::now(), length);
        Self {
            at,
            length,
            origin: Origin::Caller,
            patience: Patience::Full,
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

    /// The deadline in scope, if any.
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.get()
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

    /// How willing the request is to wait.
    pub const fn patience(&self) -> Patience {
        self.patience
    }

    /// Lowers the request's patience.
    pub fn with_patience(mut self, patience: Patience) -> Self {
        self.patience = self.patience.min(patience);
        self
    }

    /// The sooner of two deadlines, with the lesser patience.
    pub fn min(self, other: Self) -> Self {
        let sooner = if other.at < self.at { other } else { self };
        sooner.with_patience(self.patience.min(other.patience))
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
            patience: self.patience,
        }
    }

    /// The same, for a call that is sent now. If it gets at least half of a configured deadline and
    /// still overruns, its service is at fault.
    #[doc(hidden)]
    pub fn for_call(mut self) -> Self {
        if self.origin == Origin::Configured && self.remaining() >= self.length / 2 {
            self.origin = Origin::ShareOfConfigured;
        }
        self
    }

    /// Whether it is a caller's own, so that no service is to blame for missing it.
    #[doc(hidden)]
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
        Error::new(outcome, TimedOut::new("deadline", self.length))
    }

    /// Runs `future` with this deadline in scope, or with a sooner one that already is.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped::new(Some(self), future)
    }

    /// Runs `call` with this deadline in scope, or with a sooner one that already is.
    pub fn enter<T>(self, call: impl FnOnce() -> T) -> T {
        let _restore = RestoreDeadline(CURRENT.replace(Self::effective(Some(self))));
        call()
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
    #[doc(hidden)]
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
