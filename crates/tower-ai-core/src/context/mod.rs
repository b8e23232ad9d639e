//! What the layers of one stack know of a request.

mod boundary;
pub(crate) mod thread;

use crate::{Classify, Repeat};
use boundary::InnerFailure;
pub(crate) use boundary::Stamp;
use thread::{THREAD, with_set};

/// What the layers above a call know of its request, for the layers beneath.
///
/// A *stack* is layers that call one another directly. Each reads the [current](Self::current)
/// context in `call`, and [enters](Self::enter) it around its inner `call`. None enters it in
/// `poll`, so a guard inside a user's function, or past tower's `Buffer`, finds none and starts a
/// request of its own. That place is a *boundary*: anything may have happened there, so a failure
/// from beyond it is [relayed](crate::Outcome::is_relayed).
///
/// ```
/// use tower_ai_core::{Context, Patience};
///
/// let hurried = Context::current().with_patience(Patience::Brief);
/// assert_eq!(hurried.enter(|| Context::current().patience()), Patience::Brief);
/// assert_eq!(Context::current().patience(), Patience::Full);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Context {
    request: u64,
    /// The address of the retry budget that has counted the request, or zero.
    credited: usize,
    past: Past,
    patience: Patience,
    has_stand_in: bool,
    retry_follows: bool,
    /// The caller's word on repeating the request.
    repeat: Repeat,
    /// What the protocol says of that, for a layer that was given no classifier.
    repeat_by_protocol: Repeat,
    inner_failure: InnerFailure,
}

/// How a request has fared before this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Past {
    /// It has not failed.
    Clean,
    /// Another service failed it, so the fault may be the request's.
    FailedElsewhere,
    /// This is a retry, and its first failure has been counted.
    Retried,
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

impl Context {
    /// That of a new request, whatever is current.
    #[inline]
    #[expect(clippy::new_without_default, reason = "no two are the same")]
    pub fn new() -> Self {
        Self {
            request: thread::new_id(),
            credited: 0,
            past: Past::Clean,
            patience: Patience::Full,
            has_stand_in: false,
            retry_follows: false,
            repeat: Repeat::UnlessCut,
            repeat_by_protocol: Repeat::UnlessCut,
            inner_failure: InnerFailure::None,
        }
    }

    /// The one that the layer above has entered, or else that of a new request.
    #[inline]
    pub fn current() -> Self {
        (THREAD.with(|thread| thread.context.get())).unwrap_or_else(Self::new)
    }

    /// Runs `call`, which calls the inner service, with this context current.
    ///
    /// Never poll a response in it, or the guards inside a user's function would join this stack.
    #[inline(always)]
    pub fn enter<T>(self, call: impl FnOnce() -> T) -> T {
        with_set(
            |thread| &thread.context,
            Some(self.for_another_call()),
            call,
        )
    }

    /// The same, without what it has [watched](Self::watch) of an earlier call.
    #[inline(always)]
    pub const fn for_another_call(mut self) -> Self {
        self.inner_failure = InnerFailure::None;
        self
    }

    /// How the request has fared. A breaker does not count its retries as further evidence.
    #[inline]
    pub const fn past(&self) -> Past {
        self.past
    }

    /// The same, with a past at least this bad.
    #[inline]
    pub fn after(mut self, past: Past) -> Self {
        self.past = self.past.max(past);
        self
    }

    /// How willing the request is to wait.
    pub const fn patience(&self) -> Patience {
        self.patience
    }

    /// The same, with at most this much patience.
    pub fn with_patience(mut self, patience: Patience) -> Self {
        self.patience = self.patience.min(patience);
        self
    }

    /// Whether a cached or static answer is at hand, so that an open circuit is not worth a wait.
    pub const fn has_stand_in(&self) -> bool {
        self.has_stand_in
    }

    /// The same, with a stand-in if it had one or if one `is_at_hand`.
    #[inline]
    pub const fn with_stand_in(mut self, is_at_hand: bool) -> Self {
        self.has_stand_in |= is_at_hand;
        self
    }

    /// Whether a retry layer above has the attempts and the budget to try again.
    pub const fn retry_follows(&self) -> bool {
        self.retry_follows
    }

    /// The same, saying whether a retry follows if this call fails.
    #[inline]
    pub const fn with_retry_to_follow(mut self, follows: bool) -> Self {
        self.retry_follows = follows;
        self
    }

    /// Whether `request` may be sent a second time, by the stricter of `classifier` and the caller.
    pub fn repeat<Req, Res>(
        &self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
        request: &Req,
    ) -> Repeat {
        self.repeat.and(match classifier.is_default() {
            true => self.repeat_by_protocol,
            false => classifier.repeat(request),
        })
    }

    /// The same, with the caller's word on whether the request may be sent a second time.
    #[inline]
    pub fn with_repeat(mut self, repeat: Repeat) -> Self {
        self.repeat = self.repeat.and(repeat);
        self
    }

    #[cfg(feature = "http")]
    pub(crate) const fn with_repeat_by_protocol(mut self, repeat: Repeat) -> Self {
        self.repeat_by_protocol = repeat;
        self
    }

    /// Notes that the retry budget at `address` counts this request, and says whether that is news.
    #[doc(hidden)]
    #[inline]
    pub const fn credit(&mut self, address: usize) -> bool {
        std::mem::replace(&mut self.credited, address) != address
    }

    #[inline]
    pub(crate) const fn request(&self) -> u64 {
        self.request
    }
}
