//! A second attempt for a call that is slow, without waiting for the first to fail.

mod delay;
mod future;

use std::sync::Arc;
use std::task::{self, Poll};

use tower_ai_core::kit::Spare;
use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_layer::Layer;
use tower_service::Service;

use crate::RetryPolicy;
pub use delay::HedgeDelay;
use future::HedgeParts;
pub use future::ResponseFuture;

/// Sends a request a second time if the first has not answered after a delay.
///
/// The first good answer wins, and the other call is dropped. A hedge is paid from the policy's
/// budget, and is sent only if the classifier says that the request is safe to repeat and the
/// service becomes ready while the first call still runs.
///
/// If both calls fail, the caller gets the later failure, unless that is a rejection or lacks the
/// wait hint of the earlier one. A failed reply is not kept while the other call runs, since it may
/// hold the connection that call needs, so the earlier failure always comes as an error.
///
/// ```
/// use std::time::Duration;
/// use tower_ai_retry::{HedgeDelay, HedgeLayer, RetryLayer, RetryPolicy};
///
/// let policy = RetryPolicy::new();
/// let delay = HedgeDelay::percentile(0.95, Duration::from_millis(200))?;
/// let stack = tower::ServiceBuilder::new()
///     .layer(RetryLayer::new().policy(policy.clone()))
///     .layer(HedgeLayer::new(delay).policy(policy)); // One budget for both.
/// # Ok::<(), tower_ai_retry::SettingError>(())
/// ```
#[derive(Clone, Debug)]
pub struct HedgeLayer<C = Plain> {
    delay: HedgeDelay,
    policy: RetryPolicy,
    classifier: C,
}

impl HedgeLayer {
    /// Hedges after a `Duration` or a [`HedgeDelay`], within a new default budget.
    pub fn new(delay: impl Into<HedgeDelay>) -> Self {
        Self {
            delay: delay.into(),
            policy: RetryPolicy::new(),
            classifier: Plain,
        }
    }
}

impl<C> HedgeLayer<C> {
    /// Sets the policy whose budget pays for hedges.
    #[must_use]
    pub fn policy(self, policy: RetryPolicy) -> Self {
        Self { policy, ..self }
    }

    /// Sets what counts as a good answer. By default any `Ok` does.
    pub fn classifier<D>(self, classifier: D) -> HedgeLayer<D> {
        HedgeLayer {
            delay: self.delay,
            policy: self.policy,
            classifier,
        }
    }
}

impl<S: Clone, C: Clone> Layer<S> for HedgeLayer<C> {
    type Service = HedgeService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        let Self {
            delay,
            policy,
            classifier,
        } = self.clone();
        let parts = Arc::new(HedgeParts {
            delay,
            policy,
            spare: Spare::new(inner.clone()),
        });
        HedgeService {
            inner,
            parts,
            classifier,
        }
    }
}

/// The service that [`HedgeLayer`] makes.
#[derive(Clone)]
pub struct HedgeService<S, C = Plain> {
    inner: S,
    parts: Arc<HedgeParts<S>>,
    classifier: C,
}

tower_ai_core::opaque_debug!(HedgeService<S, C>);

impl<S, C, Req> Service<Req> for HedgeService<S, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, C, Req, S::Response>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let mut context = Context::current();
        let policy = &self.parts.policy;
        policy.first_attempt_ended(policy.count_request(&mut context));
        let first = context.enter(|| self.inner.call(request.clone()));
        ResponseFuture::new(
            first,
            request,
            context,
            Arc::clone(&self.parts),
            self.classifier.clone(),
        )
    }
}
