use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::lock;

/// A function, and what it must not outlive.
type Listener<E> = (Arc<dyn Fn(&E) + Send + Sync>, Option<Weak<()>>);

/// Keeps a listener told of events until it and its clones are dropped.
#[derive(Clone, Debug)]
#[must_use = "dropping it removes the listener"]
pub struct Subscription(Arc<()>);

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
        self.current().push((Arc::new(listener), None));
    }

    /// Adds `listener`, for as long as the subscription lives.
    pub fn subscribe(&self, listener: impl Fn(&E) + Send + Sync + 'static) -> Subscription {
        let subscription = Subscription(Arc::default());
        let owner = Some(Arc::downgrade(&subscription.0));
        self.current().push((Arc::new(listener), owner));
        subscription
    }

    fn current(&self) -> MutexGuard<'_, Vec<Listener<E>>> {
        let mut listeners = lock(&self.0);
        listeners.retain(|(_, owner)| owner.as_ref().is_none_or(|it| it.strong_count() > 0));
        listeners
    }

    /// Calls each listener, outside the lock, so that it may use the handle.
    pub fn tell(&self, event: &E) {
        let listeners = self.current().clone();
        for (listener, _) in listeners {
            // The request that happened to cause the event must not fail for it.
            if catch_unwind(AssertUnwindSafe(|| listener(event))).is_err() {
                tracing::error!("a listener panicked");
            }
        }
    }
}

#[test]
fn a_listener_goes_with_its_subscription() {
    let (listeners, (heard, events)) = (Listeners::default(), std::sync::mpsc::channel());
    let subscription = listeners.subscribe(move |event: &u8| heard.send(*event).unwrap());
    listeners.tell(&1);
    drop(subscription);
    listeners.tell(&2);
    // It ends only if the listener, which holds the sender, has been dropped.
    assert_eq!(Vec::from_iter(events), [1]);
}
