use std::task::{Context, Poll};

use tower_ai_core::{BoxError, Error};
use tower_layer::Layer;
use tower_service::Service;

use super::{Chaos, ChaosFuture};

/// Injects a [`Chaos`]'s faults into any service. Put it right above the service, under the layers
/// that are to cope.
#[derive(Clone, Debug)]
pub struct ChaosLayer {
    chaos: Chaos,
}

impl ChaosLayer {
    /// Every service made from this layer follows `chaos`.
    pub fn new(chaos: Chaos) -> Self {
        Self { chaos }
    }
}

impl<S> Layer<S> for ChaosLayer {
    type Service = ChaosService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let chaos = self.chaos.clone();
        ChaosService { inner, chaos }
    }
}

/// The service that [`ChaosLayer`] makes.
#[derive(Clone, Debug)]
pub struct ChaosService<S> {
    inner: S,
    chaos: Chaos,
}

impl<S, Req> Service<Req> for ChaosService<S>
where
    S: Service<Req> + Clone,
    S::Error: Into<BoxError>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ChaosFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let fault = self.chaos.next_fault();
        if fault.is_some_and(|fault| !fault.reaches_service()) {
            // Gives back whatever `poll_ready` reserved, such as a place in a buffer.
            self.inner = self.inner.clone();
            return ChaosFuture::new(None, fault);
        }
        ChaosFuture::new(Some(self.inner.call(request)), fault)
    }
}
