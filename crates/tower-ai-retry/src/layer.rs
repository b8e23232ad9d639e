use tower_ai_core::Plain;
use tower_layer::Layer;

use crate::{RetryPolicy, RetryService};

/// Retries a service's failed calls. All services made from one layer share its budget.
///
/// The service and its requests must be `Clone`. When retry gives up, the caller gets the last real
/// reply or error, marked so that a retry layer further out does not start again. A failed reply
/// can carry that mark only if the classifier has a [place](tower_ai_core::Classify::report) for
/// it, as HTTP's does.
///
/// A failed reply is kept through the backoff, and dropped as soon as the next attempt has to wait,
/// since it may hold the connection that attempt needs. If that attempt is then rejected, the caller
/// gets an error with the reply's verdict and description.
#[derive(Clone, Debug)]
pub struct RetryLayer<C = Plain> {
    policy: RetryPolicy,
    classifier: C,
}

impl RetryLayer {
    /// Retries with a new default [`RetryPolicy`].
    pub fn new() -> Self {
        Self {
            policy: RetryPolicy::new(),
            classifier: Plain,
        }
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> RetryLayer<C> {
    /// Sets the attempts, backoff and budget.
    #[must_use]
    pub fn policy(self, policy: RetryPolicy) -> Self {
        Self { policy, ..self }
    }

    /// Sets what is worth retrying. By default any `Err` is.
    pub fn classifier<D>(self, classifier: D) -> RetryLayer<D> {
        RetryLayer {
            policy: self.policy,
            classifier,
        }
    }
}

impl<S: Clone, C: Clone> Layer<S> for RetryLayer<C> {
    type Service = RetryService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryService::new(inner, self.policy.clone(), self.classifier.clone())
    }
}
