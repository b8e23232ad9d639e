use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use super::lock;

type Listener<E> = Arc<dyn Fn(&E) + Send + Sync>;

/// Those who asked a handle to tell them of its events.
pub struct Listeners<E>(Mutex<Vec<Listener<E>>>);

crate::opaque_debug!(Listeners<E>);

impl<E> Default for Listeners<E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<E> Listeners<E> {
    /// Adds `listener`, for as long as these live.
    pub fn add(&self, listener: impl Fn(&E) + Send + Sync + 'static) {
        lock(&self.0).push(Arc::new(listener));
    }

    /// Calls each listener, outside the lock, so that it may use the handle.
    pub fn tell(&self, event: &E) {
        let listeners = lock(&self.0).clone();
        for listener in listeners {
            // The request that happened to cause the event must not fail for it.
            if catch_unwind(AssertUnwindSafe(|| listener(event))).is_err() {
                tracing::error!("a listener panicked");
            }
        }
    }
}
