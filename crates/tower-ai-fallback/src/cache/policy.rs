use std::hash::Hash;

use super::Slot;

/// How requests become keys, and responses become stored values and back.
///
/// Responses that are `Clone` need none: [`CacheLayer::new`](super::CacheLayer::new) takes closures.
pub trait Policy<Req, Res> {
    /// What tells requests apart.
    type Key: Hash + Eq;
    /// What is stored of a response.
    type Value: Clone;

    /// The key for `request`, or `None` to leave it out of the cache.
    ///
    /// It must cover all that shapes the answer, and who may see it.
    fn key(&self, request: &Req) -> Option<Self::Key>;

    /// Fills `slot` from a successful response: now, or once its body has been read.
    fn keep(&self, response: &mut Res, slot: Slot<Self::Key, Self::Value>);

    /// Makes a response of a stored value.
    fn replay(&self, value: Self::Value) -> Res;
}

/// The [`Policy`] that stores clones of responses.
#[derive(Clone)]
pub struct Cloned<F, G> {
    pub(super) key: F,
    pub(super) bytes: G,
}

tower_ai_core::opaque_debug!(Cloned<F, G>);

impl<F, G, K, Req, Res> Policy<Req, Res> for Cloned<F, G>
where
    F: Fn(&Req) -> Option<K>,
    G: Fn(&K, &Res) -> usize,
    K: Hash + Eq + Send + 'static,
    Res: Clone + Send + Sync + 'static,
{
    type Key = K;
    type Value = Res;

    fn key(&self, request: &Req) -> Option<K> {
        (self.key)(request)
    }

    fn keep(&self, response: &mut Res, slot: Slot<K, Res>) {
        let bytes = (self.bytes)(&slot.key, response);
        slot.fill(response.clone(), bytes);
    }

    fn replay(&self, value: Res) -> Res {
        value
    }
}
