//! What the layers of one stack know of a request.

mod boundary;
mod facts;
pub(crate) mod standing;
mod thread;

use std::num::{NonZeroU16, NonZeroU32};

use crate::{Classify, Repeat};
use facts::{Fact, Facts, InnerFailure, Listed};
pub use standing::{OutageWait, Past, Patience};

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
///
/// This layer waits before it sends a retry on, and tells the layers beneath not to queue it for long:
///
/// ```
/// use std::pin::Pin;
/// use std::task::{self, Poll};
///
/// use tower::Service;
/// use tower_ai_core::{Context, Error, Past, Patience, Plain, parts::ReadyCall};
///
/// struct Gentle<S>(S);
///
/// impl<S> Service<u32> for Gentle<S>
/// where
///     S: Service<u32, Response = String, Error = Error> + Clone + 'static,
/// {
///     type Response = String;
///     type Error = Error;
///     type Future = Pin<Box<dyn Future<Output = Result<String, Error>>>>;
///
///     // It readies a clone when it is time to send, so that it holds nothing while it waits.
///     fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
///         Poll::Ready(Ok(()))
///     }
///
///     fn call(&mut self, request: u32) -> Self::Future {
///         let (mut context, inner) = (Context::current(), self.0.clone());
///         Box::pin(async move {
///             if context.past() == Past::Retried {
///                 tokio::time::sleep(std::time::Duration::from_secs(5)).await;
///                 context = context.with_patience(Patience::Brief);
///             }
///             let result = context.enter(|| ReadyCall::new(inner, request)).await;
///             context.judge::<u32, _>(&Plain, result).result
///         })
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Context {
    request: u64,
    facts: Facts,
}

impl Context {
    /// What a thread holds while no layer has entered one. No request's id is zero.
    const NONE: Self = Self {
        request: 0,
        facts: Facts::NEW,
    };

    /// The same, without what it has [watched](Self::watch) of an earlier call.
    #[inline(always)]
    pub fn for_another_call(self) -> Self {
        self.with(Fact::InnerFailure, InnerFailure::None)
    }

    /// How the request has fared. A breaker does not count its retries as further evidence.
    #[inline]
    pub fn past(&self) -> Past {
        self.facts.get(Fact::Past)
    }

    /// The same, with a past at least this bad.
    #[inline]
    pub fn after(self, past: Past) -> Self {
        self.with(Fact::Past, self.past().max(past))
    }

    /// How willing the request is to wait.
    pub fn patience(&self) -> Patience {
        self.facts.get(Fact::Patience)
    }

    /// The same, with at most this much patience.
    pub fn with_patience(self, patience: Patience) -> Self {
        self.with(Fact::Patience, self.patience().min(patience))
    }

    /// Whether a cached or static answer is at hand, so that an open circuit is not worth a wait.
    pub fn has_stand_in(&self) -> bool {
        self.facts.get(Fact::HasStandIn)
    }

    /// The same, with a stand-in if it had one or if one `is_at_hand`.
    #[inline]
    pub fn with_stand_in(self, is_at_hand: bool) -> Self {
        self.with(Fact::HasStandIn, self.has_stand_in() || is_at_hand)
    }

    /// How many more attempts a retry layer above can make and pay for, counted up to 15.
    pub fn retries_left(&self) -> u32 {
        self.facts.number(Fact::RetriesLeft)
    }

    /// The same, saying how many retries may follow if this call fails.
    #[inline]
    pub fn with_retries_left(mut self, retries: u32) -> Self {
        self.facts.set_number(Fact::RetriesLeft, retries);
        self
    }

    /// How much of an outage the request waits out.
    pub fn outage_wait(&self) -> OutageWait {
        self.facts.get(Fact::OutageWait)
    }

    /// The same, waiting out this much of an outage.
    pub fn with_outage_wait(self, wait: OutageWait) -> Self {
        self.with(Fact::OutageWait, wait)
    }

    /// A short number for the call's [caller](Self::with_caller), if it has one.
    #[inline]
    pub fn caller(&self) -> Option<NonZeroU16> {
        NonZeroU16::new(self.facts.number(Fact::Caller) as u16)
    }

    /// The same, for a call whose trouble may be its own caller's doing, as with a tenant's huge prompt.
    ///
    /// One caller's failures or silence then open no circuit until another caller's agree. So name a
    /// caller only while the service has lately been answering others.
    pub fn with_caller(mut self, id: u64) -> Self {
        let number = id % u64::from(Fact::Caller.largest());
        self.facts.set_number(Fact::Caller, number as u32 + 1);
        self
    }

    /// Whether `request` may be sent a second time, by the stricter of `classifier` and the caller.
    pub fn repeat<Req, Res>(
        &self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
        request: &Req,
    ) -> Repeat {
        let said: Repeat = self.facts.get(Fact::Repeat);
        said.and(match classifier.is_default() {
            true => self.facts.get(Fact::RepeatByProtocol),
            false => classifier.repeat(request),
        })
    }

    /// The same, with the caller's word on whether the request may be sent a second time.
    #[inline]
    pub fn with_repeat(self, repeat: Repeat) -> Self {
        self.with(Fact::Repeat, repeat.and(self.facts.get(Fact::Repeat)))
    }

    #[cfg(feature = "http")]
    pub(crate) fn with_repeat_by_protocol(self, repeat: Repeat) -> Self {
        self.with(Fact::RepeatByProtocol, repeat)
    }

    /// Notes that the retry budget numbered `budget` counts this request, and says whether that is news.
    #[doc(hidden)]
    #[inline]
    pub fn credit(&mut self, budget: NonZeroU32) -> bool {
        let is_news = self.facts.number(Fact::Budget) != budget.get();
        self.facts.set_number(Fact::Budget, budget.get());
        is_news
    }

    #[inline(always)]
    fn with(mut self, fact: Fact, value: impl Listed) -> Self {
        self.facts.set(fact, value);
        self
    }

    #[inline]
    pub(crate) fn request(&self) -> u64 {
        self.request
    }
}
