use tower_ai_core::Plain;
use tower_layer::Layer;

use crate::{Breaker, BreakerService, Breakers, ByKey};

/// Guards a service with a [`Breaker`]. All services made from one layer share its circuit.
#[derive(Clone, Debug)]
pub struct BreakerLayer<C = Plain, B = Breaker> {
    breaker: B,
    classifier: C,
    is_unready_while_open: bool,
}

impl BreakerLayer {
    /// Guards every request with `breaker`. The inner service need not be `Clone`.
    pub fn new(breaker: Breaker) -> Self {
        Self {
            breaker,
            classifier: Plain,
            is_unready_while_open: false,
        }
    }

    /// Guards each request with the circuit for its key.
    ///
    /// The inner service must be `Clone`: it is readied before the key is known, and a rejection
    /// gives that readiness back by replacing it.
    pub fn keyed<K, F, Req>(breakers: Breakers<K>, key: F) -> BreakerLayer<Plain, ByKey<K, F>>
    where
        F: Fn(&Req) -> K,
    {
        BreakerLayer {
            breaker: ByKey { breakers, key },
            classifier: Plain,
            is_unready_while_open: false,
        }
    }
}

impl<C, B> BreakerLayer<C, B> {
    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier<D>(self, classifier: D) -> BreakerLayer<D, B> {
        BreakerLayer {
            breaker: self.breaker,
            classifier,
            is_unready_while_open: self.is_unready_while_open,
        }
    }
}

impl<C> BreakerLayer<C> {
    /// Makes `poll_ready` wait while the circuit would reject a call.
    ///
    /// Use it beneath tower's `Balance`, to which an open circuit otherwise looks ready and idle. If
    /// every peer is open, callers wait, so put a deadline or `load_shed` above the balancer.
    #[must_use]
    pub fn unready_while_open(mut self) -> Self {
        self.is_unready_while_open = true;
        self
    }
}

impl<S, C: Clone, B: Clone> Layer<S> for BreakerLayer<C, B> {
    type Service = BreakerService<S, C, B>;

    fn layer(&self, inner: S) -> Self::Service {
        BreakerService::new(
            inner,
            self.breaker.clone(),
            self.classifier.clone(),
            self.is_unready_while_open,
        )
    }
}
