//! State that many threads use without writing to one cache line.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

const STRIPES: usize = 8;

#[inline]
fn stripe() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = NEXT.fetch_add(1, Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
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
        self.0.stripes[stripe()].get_or_init(new).clone()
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
pub struct Counter([Padded<AtomicU64>; STRIPES]);

impl Counter {
    /// Adds one, and gives this thread's part of the count.
    #[inline]
    pub fn increment(&self) -> u64 {
        self.0[stripe()].0.fetch_add(1, Relaxed) + 1
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.0.load(Relaxed)).sum()
    }
}
