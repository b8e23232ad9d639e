//! All that travels between layers outside requests and results.
//!
//! Each part is set for the length of one `call` or `poll`. Those run on one thread from start to
//! end, so a thread-local carries it, and nothing is allocated.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use super::facts::{Facts, InnerFailure};
use crate::Deadline;
use crate::kit::Signs;

/// A thread takes this many requests' ids at once, so that threads seldom write the same memory.
const IDS_PER_BLOCK: u64 = 1 << 20;

pub(super) struct Thread {
    /// Set in `call`.
    context: Cell<Context>,
    /// Set in `call` and in `poll`.
    deadline: Cell<Option<Deadline>>,
    /// Set in `poll`.
    signs: Cell<Signs>,
    /// The latest failure that a retry returned on this thread.
    pub(super) ending: Cell<Ending>,
    next_id: Cell<u64>,
}

thread_local! {
    pub(super) static THREAD: Thread = const {
        Thread {
            context: Cell::new(Context::NONE),
            deadline: Cell::new(None),
            signs: Cell::new(Signs::NONE),
            ending: Cell::new(Ending::NONE),
            next_id: Cell::new(0),
        }
    };
}

/// Runs `run` with one part set to `value`, and puts the old value back even if it panics.
#[inline(always)]
fn with_set<V: Copy, T>(
    part: impl Fn(&Thread) -> &Cell<V>,
    value: V,
    run: impl FnOnce() -> T,
) -> T {
    struct Restore<V: Copy, P: Fn(&Thread) -> &Cell<V>>(V, P);

    impl<V: Copy, P: Fn(&Thread) -> &Cell<V>> Drop for Restore<V, P> {
        #[inline(always)]
        fn drop(&mut self) {
            THREAD.with(|thread| self.1(thread).set(self.0));
        }
    }

    let _restore = Restore(THREAD.with(|thread| part(thread).replace(value)), part);
    run()
}

/// Tells one request from every other in this process. It is never zero.
#[inline]
fn new_id() -> u64 {
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(1);

    THREAD.with(|thread| {
        let id = match thread.next_id.get() {
            id if id.is_multiple_of(IDS_PER_BLOCK) => NEXT_BLOCK.fetch_add(IDS_PER_BLOCK, Relaxed),
            id => id,
        };
        thread.next_id.set(id + 1);
        id
    })
}

/// A failure that a retry returned.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    /// Counts those on this thread, so that a new one is noticed with no write on the way in.
    pub(super) number: u64,
    pub(super) request: u64,
    pub(super) failure: InnerFailure,
}

impl Ending {
    pub(super) const NONE: Self = Self {
        number: 0,
        request: 0,
        failure: InnerFailure::None,
    };
}

impl Context {
    /// That of a new request, whatever is current.
    #[inline]
    #[expect(clippy::new_without_default, reason = "no two are the same")]
    pub fn new() -> Self {
        Self {
            request: new_id(),
            facts: Facts::NEW,
        }
    }

    /// The one that the layer above has entered, or else that of a new request.
    #[inline]
    pub fn current() -> Self {
        match THREAD.with(|thread| thread.context.get()) {
            Self { request: 0, .. } => Self::new(),
            entered => entered,
        }
    }

    /// Runs `call`, which calls the inner service, with this context current.
    ///
    /// Never poll a response in it, or the guards inside a user's function would join this stack.
    #[inline(always)]
    pub fn enter<T>(self, call: impl FnOnce() -> T) -> T {
        with_set(|thread| &thread.context, self.for_another_call(), call)
    }
}

impl Deadline {
    /// The deadline in scope, if any.
    #[inline]
    pub fn current() -> Option<Self> {
        THREAD.with(|thread| thread.deadline.get())
    }

    /// Runs `call` with this deadline in scope, or with a sooner one that already is.
    pub fn enter<T>(self, call: impl FnOnce() -> T) -> T {
        with_set(|thread| &thread.deadline, Self::effective(Some(self)), call)
    }
}

impl Signs {
    /// Runs `poll`, and gathers the signs that it leaves.
    pub fn watch<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let watched = || (poll(), THREAD.with(|thread| thread.signs.get()));
        let (polled, signs) = with_set(|thread| &thread.signs, *self, watched);
        *self = signs;
        polled
    }

    /// Reads or changes the signs of the call being polled. With no watcher, nobody sees a change.
    pub fn with<T>(change: impl FnOnce(&mut Self) -> T) -> T {
        let mut signs = THREAD.with(|thread| thread.signs.get());
        let output = change(&mut signs);
        THREAD.with(|thread| thread.signs.set(signs));
        output
    }
}
