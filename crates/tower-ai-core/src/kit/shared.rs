//! State that many threads use without writing to one cache line.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

const STRIPES: usize = 8;

/// One bit for each stripe that a living thread owns.
static OWNED: AtomicU8 = AtomicU8::new(0);

/// The stripe that a thread uses. The first eight threads own theirs, and later ones are guests.
#[derive(Clone, Copy)]
struct Stripe {
    number: u8,
    is_owned: bool,
}

/// Frees a thread's stripe when the thread ends.
struct Lease;

thread_local! {
    static STRIPE: Cell<Option<Stripe>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease };
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(stripe) = STRIPE.get().filter(|stripe| stripe.is_owned) {
            // Other thread-locals may still count something as they are dropped.
            STRIPE.set(Some(Stripe {
                is_owned: false,
                ..stripe
            }));
            OWNED.fetch_and(!(1 << stripe.number), Release);
        }
    }
}

impl Stripe {
    #[inline]
    fn current() -> Self {
        STRIPE.get().unwrap_or_else(Self::assign)
    }

    #[cold]
    fn assign() -> Self {
        static GUESTS: AtomicUsize = AtomicUsize::new(0);
        let take_lowest_free = |owned: u8| Some(owned | owned.checked_add(1)?);
        let lease = LEASE.try_with(|_| OWNED.fetch_update(AcqRel, Acquire, take_lowest_free));
        let stripe = match lease {
            Ok(Ok(before)) => Self {
                number: before.trailing_ones() as u8,
                is_owned: true,
            },
            _ => Self {
                number: (GUESTS.fetch_add(1, Relaxed) % STRIPES) as u8,
                is_owned: false,
            },
        };
        STRIPE.set(Some(stripe));
        stripe
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.number) % STRIPES
    }
}

/// Two cache lines, since processors fetch them in pairs.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// An `Arc` that can lend each response future a [`Local`] handle.
///
/// Cloning a plain `Arc` for every call makes all threads fight over its count, which costs more
/// than the rest of a layer's success path.
#[derive(Debug)]
pub struct Shared<T>(Arc<Root<T>>);

#[derive(Debug)]
struct Root<T> {
    value: Arc<T>,
    stripes: [OnceLock<Local<T>>; STRIPES],
}

/// A handle to a [`Shared`] value, counted apart from other threads' handles.
#[derive(Debug)]
pub struct Local<T>(Arc<Padded<Arc<T>>>);

impl<T> Shared<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        let shared = Self(Arc::new(Root {
            value: Arc::new(value),
            stripes: Default::default(),
        }));
        // Made now, so that this thread's first call allocates nothing.
        shared.local();
        shared
    }

    /// A handle for one call.
    #[inline]
    pub fn local(&self) -> Local<T> {
        let new = || Local(Arc::new(Padded(Arc::clone(&self.0.value))));
        self.0.stripes[Stripe::current().index()]
            .get_or_init(new)
            .clone()
    }

    /// A function that gives a clone for as long as another clone exists.
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + use<T> {
        let root = Arc::downgrade(&self.0);
        move || root.upgrade().map(Self)
    }

    /// Whether no clone and no [`Local`] handle exists.
    pub fn is_unique(&self) -> bool {
        let mut locals = self.0.stripes.iter().filter_map(OnceLock::get);
        Arc::strong_count(&self.0) == 1 && locals.all(|local| Arc::strong_count(&local.0) == 1)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Clone for Local<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

/// A count that threads add to without contending.
#[derive(Debug, Default)]
pub struct Counter([Padded<SplitCount>; STRIPES]);

#[derive(Debug, Default)]
struct SplitCount {
    /// Only one thread writes this, so it needs no atomic addition, which costs ten times as much.
    by_owner: AtomicU64,
    by_guests: AtomicU64,
}

impl Counter {
    /// Adds one, and gives this thread's part of the count.
    #[inline]
    pub fn increment(&self) -> u64 {
        let stripe = Stripe::current();
        let counts = &self.0[stripe.index()].0;
        if !stripe.is_owned {
            return counts.by_guests.fetch_add(1, Relaxed) + 1;
        }
        let count = counts.by_owner.load(Relaxed) + 1;
        counts.by_owner.store(count, Relaxed);
        count
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        let parts = self
            .0
            .iter()
            .flat_map(|it| [&it.0.by_owner, &it.0.by_guests]);
        parts.map(|part| part.load(Relaxed)).sum()
    }
}

#[test]
fn no_count_is_lost_as_threads_come_and_go() {
    let counter = Counter::default();
    for _ in 0..5 {
        std::thread::scope(|scope| {
            for _ in 0..20 {
                scope.spawn(|| (0..10_000).for_each(|_| _ = counter.increment()));
            }
        });
    }
    assert_eq!(counter.get(), 5 * 20 * 10_000);
}
