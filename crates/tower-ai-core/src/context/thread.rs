//! All that travels between layers outside requests and results.
//!
//! Each part is set for the length of one `call` or `poll`. Those run on one thread from start to
//! end, so a thread-local carries it, and nothing is allocated.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Context;
use super::boundary::Ending;
use crate::Deadline;
use crate::kit::Signs;

/// A thread takes this many requests' ids at once, so that threads seldom write the same memory.
const IDS_PER_BLOCK: u64 = 1 << 20;

pub(crate) struct Thread {
    /// Set in `call`.
    pub(super) context: Cell<Context>,
    /// Set in `call` and in `poll`.
    pub(crate) deadline: Cell<Option<Deadline>>,
    /// Set in `poll`.
    pub(crate) signs: Cell<Signs>,
    /// The latest failure that a retry returned on this thread.
    pub(super) ending: Cell<Ending>,
    next_id: Cell<u64>,
}

thread_local! {
    pub(crate) static THREAD: Thread = const {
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
pub(crate) fn with_set<V: Copy, T>(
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
pub(super) fn new_id() -> u64 {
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
