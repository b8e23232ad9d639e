//! A provider's circuits: one for chat, and one for each other kind of work.

use std::sync::Arc;
use std::time::Duration;

use tower_ai_breaker::{Breaker, Breakers};

#[derive(Clone, Debug)]
pub(super) struct Circuits {
    pub(super) chat: Breaker,
    /// By what [`Ai::operation`](ai_http_service::Ai::operation) gives, which is one of a few.
    pub(super) by_operation: Breakers<Option<&'static str>>,
}

impl Circuits {
    pub(super) fn named(name: &Arc<str>) -> Self {
        // The default gap, but set, so that every call is timed: answers are far slower than errors.
        let breaker = Breaker::builder(Arc::clone(name)).probe_early(Duration::from_secs(30));
        Self::new(breaker.build().expect("the settings are valid"))
    }

    pub(super) fn new(chat: Breaker) -> Self {
        let model = chat.clone();
        let make = move |operation: &Option<&str>| match operation {
            Some(operation) => model.sibling(format!("{}/{operation}", model.name())),
            None => model.clone(),
        };
        let by_operation = Breakers::new(usize::MAX, make).expect("the bound is above zero");
        Self { chat, by_operation }
    }
}
