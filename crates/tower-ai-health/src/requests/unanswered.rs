//! The requests that have no answer yet. When a model hangs, these say whom it holds up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tower_ai_core::kit::lock;

/// A request's model and tenant.
pub(crate) type Names = (Option<String>, Option<String>);

#[derive(Default)]
pub(crate) struct Unanswered(Mutex<BTreeMap<u64, Names>>);

/// Counts a request as [waiting](crate::Health::begin_request) until it is dropped.
#[must_use]
pub struct WaitingRequest(Arc<Unanswered>, u64);

tower_ai_core::opaque_debug!(WaitingRequest);

impl Unanswered {
    pub(crate) fn join(self: &Arc<Self>, names: Names) -> WaitingRequest {
        let mut all = lock(&self.0);
        let number = all.last_key_value().map_or(0, |(last, _)| last + 1);
        all.insert(number, names);
        WaitingRequest(Arc::clone(self), number)
    }

    /// The tenant of each that is for `model`.
    pub(crate) fn tenants_of(&self, model: Option<&str>) -> Vec<Option<String>> {
        let all = lock(&self.0);
        let own = all.values().filter(|names| names.0.as_deref() == model);
        own.map(|(_, tenant)| tenant.clone()).collect()
    }
}

impl Drop for WaitingRequest {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}
