//! The order in which one request tries a chain's members.
//!
//! Ranks come in turn. Within a rank each member draws a number from the request's key and its own
//! name, and the lowest goes first. The draw is exponential with the member's weight as its rate, so
//! one of weight 3 comes first three times as often as one of weight 1. This is rendezvous hashing.
//!
//! A request with an [affinity](super::Route::affinity) brings its key, so every process gives it the
//! same order with nothing stored, and when a member fails only its own requests move. Any other
//! request gets a key at random.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use tower_ai_core::kit::lock;

use super::Route;
use super::member::{ChainInner, ChainMember};

/// With fewer calls in flight, chance alone often gives one member twice its share.
const FEWEST_CROWDING: u64 = 8;

impl<Req, Res> ChainInner<Req, Res> {
    pub(super) fn order(&self, route: Option<&Route>) -> Vec<&ChainMember<Req, Res>> {
        let mut order: Vec<_> = self.members.iter().collect();
        let affinity = route.and_then(|route| route.affinity);
        for equals in (order.chunk_by_mut(|a, b| a.rank == b.rank)).filter(|it| it.len() > 1) {
            let key = affinity.unwrap_or_else(|| lock(&self.rng).u64(..));
            let weights: u128 = equals.iter().map(|it| u128::from(it.weight())).sum();
            let calls: u128 = equals.iter().map(|it| u128::from(it.calls())).sum();
            equals.sort_by_cached_key(|member| {
                let (weight, own) = (member.weight(), member.calls());
                let is_crowded = affinity.is_some()
                    && own >= FEWEST_CROWDING
                    && u128::from(own) * weights >= 2 * calls * u128::from(weight);
                // The bits of positive floats sort as their values do.
                let draw = member.draw(key) / f64::from(weight.max(1));
                (weight == 0, is_crowded, draw.to_bits())
            });
        }
        let preferred = route.and_then(|route| route.preferred.as_ref());
        let last = route.map_or(&[][..], |route| &route.last);
        order.sort_by_key(|member| {
            let lateness = last.iter().rposition(|name| *name == member.name);
            (lateness, Some(&member.name) != preferred)
        });
        order
    }
}

impl<Req, Res> ChainMember<Req, Res> {
    fn weight(&self) -> u32 {
        self.weight.load(Relaxed)
    }

    fn calls(&self) -> u64 {
        self.calls.as_ref().map_or(0, |it| it.load(Relaxed))
    }

    /// Exponential with a mean of 1, and always the same for one key.
    fn draw(&self, key: u64) -> f64 {
        let mut hasher = DefaultHasher::new();
        (key, &self.name).hash(&mut hasher);
        (u64::MAX as f64 / hasher.finish().max(1) as f64).ln()
    }
}
