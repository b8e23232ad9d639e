use tower_ai_core::Plain;
use tower_layer::Layer;

use crate::{ByKey, Cost, Limiter, Limiters, NoTokens, RateLimitService};

/// Holds a service's calls to a [`Limiter`]. All services made from one layer share its quotas.
///
/// The inner service must be `Clone`, since a caller who has to wait gives its readiness back.
#[derive(Clone)]
pub struct RateLimitLayer<C = Plain, W = NoTokens, L = Limiter> {
    limiter: L,
    classifier: C,
    cost: W,
}

tower_ai_core::opaque_debug!(RateLimitLayer<C, W, L>);

impl RateLimitLayer {
    /// Limits every request by a [`Limiter`], or by a new one for a `Quota` or `Limits`.
    pub fn new(limiter: impl Into<Limiter>) -> Self {
        Self {
            limiter: limiter.into(),
            classifier: Plain,
            cost: NoTokens,
        }
    }

    /// Limits each request by the limiter for its key.
    pub fn keyed<K, F, Req>(
        limiters: Limiters<K>,
        key: F,
    ) -> RateLimitLayer<Plain, NoTokens, ByKey<K, F>>
    where
        F: Fn(&Req) -> K,
    {
        RateLimitLayer {
            limiter: ByKey { limiters, key },
            classifier: Plain,
            cost: NoTokens,
        }
    }
}

impl<C, W, L> RateLimitLayer<C, W, L> {
    /// Sets how replies are read for throttling, usage and what is left of the service's limits.
    pub fn classifier<D>(self, classifier: D) -> RateLimitLayer<D, W, L> {
        RateLimitLayer {
            limiter: self.limiter,
            classifier,
            cost: self.cost,
        }
    }

    /// Sets the tokens to reserve for a request, as a `u64` or a [`Cost`].
    ///
    /// They count against [`Limits::tokens`](crate::Limits::tokens). A bare `Quota` counts only
    /// requests. If the classifier states the real usage, the reservation is settled to it.
    ///
    /// ```
    /// use tower_ai_ratelimit::{Limits, Outcome, Quota, RateLimitLayer, Usage, Verdict, on_result};
    ///
    /// let rows_read = on_result(|result: Result<&Vec<String>, _>| match result {
    ///     Ok(rows) => Outcome::new(Verdict::Success).with_usage(Usage::new(0, rows.len() as u64)),
    ///     Err(_) => Outcome::new(Verdict::Transient),
    /// });
    /// let layer = RateLimitLayer::new(Limits::new().tokens(Quota::per_minute(10_000)))
    ///     .cost(|page_size: &u64| *page_size)
    ///     .classifier(rows_read);
    /// ```
    pub fn cost<F, Req, T>(self, cost: F) -> RateLimitLayer<C, F, L>
    where
        F: Fn(&Req) -> T,
        T: Into<Cost>,
    {
        RateLimitLayer {
            limiter: self.limiter,
            classifier: self.classifier,
            cost,
        }
    }
}

impl<S, C: Clone, W: Clone, L: Clone> Layer<S> for RateLimitLayer<C, W, L> {
    type Service = RateLimitService<S, C, W, L>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitService {
            inner,
            limiter: self.limiter.clone(),
            classifier: self.classifier.clone(),
            cost: self.cost.clone(),
        }
    }
}
