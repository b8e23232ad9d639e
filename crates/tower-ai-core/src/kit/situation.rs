//! What the layers above a call know of its request, for the layers beneath.
//!
//! It is set for the length of one poll, in a thread-local, so it costs a healthy call no
//! allocation. It does not cross tasks, as at tower's `Buffer`. The layers beneath then take each
//! attempt for a new request, which is how they would see it with no layer above.

use std::cell::Cell;

thread_local!(static CURRENT: Cell<Situation> = const { Cell::new(Situation::NEW) });

/// How a request has fared before this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Past {
    /// It has not failed.
    Clean,
    /// Another service failed it, so the fault may be the request's.
    FailedElsewhere,
    /// This is a retry, and its first failure has been counted.
    Retried,
}

/// Where a request stands.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    /// How it has fared.
    pub past: Past,
    /// False if a retry layer above has no attempts or budget left for this request.
    pub retry_follows: bool,
    /// A cached or static answer is at hand, so a doubtful service is not worth a wait.
    pub has_stand_in: bool,
    /// The address of the retry budget that has counted the request, or zero.
    pub credited: usize,
}

/// Puts the outer situation back, even if the poll panics.
struct RestoreSituation(Situation);

impl Drop for RestoreSituation {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Situation {
    const NEW: Self = Self {
        past: Past::Clean,
        retry_follows: true,
        has_stand_in: false,
        credited: 0,
    };

    /// That of the request being polled.
    #[inline]
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// The same, with a past at least this bad.
    #[inline]
    #[must_use]
    pub fn after(mut self, past: Past) -> Self {
        self.past = self.past.max(past);
        self
    }

    /// The same, with a stand-in if `is_at_hand`.
    #[must_use]
    pub fn with_stand_in(mut self, is_at_hand: bool) -> Self {
        self.has_stand_in |= is_at_hand;
        self
    }

    /// Runs `poll` in this situation.
    #[inline]
    pub fn enter<T>(self, poll: impl FnOnce() -> T) -> T {
        let _restore = RestoreSituation(CURRENT.replace(self));
        poll()
    }
}
