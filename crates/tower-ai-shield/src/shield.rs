use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_ai_breaker::Breaker;
use tower_ai_core::{Plain, Repeat};
use tower_ai_ratelimit::{Limiter, Limits};
use tower_ai_retry::RetryPolicy;

use crate::time_limit::TimeLimit;

/// Deadline → retry → breaker → limiter → timeout, under one classifier.
///
/// Guard a function with [`run`](Self::run), or a tower service by using the shield as a layer. One
/// shield stands for one dependency: its clones and its services share a budget, circuit and quota.
///
/// ```
/// use std::{io, time::Duration};
/// use tower::ServiceBuilder;
/// use tower_ai_shield::{Shield, ratelimit::Quota};
///
/// let shield = Shield::new("orders-db")
///     .deadline(Duration::from_secs(10))
///     .limits(Quota::per_second(500));
/// let orders = ServiceBuilder::new()
///     .layer(shield.clone())
///     .service_fn(async |id: u32| io::Result::Ok(format!("order {id}")));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Shield<C = Plain> {
    name: Arc<str>,
    pub(crate) deadline: TimeLimit,
    pub(crate) retry: RetryPolicy,
    pub(crate) breaker: Breaker,
    pub(crate) limiter: Limiter,
    pub(crate) timeout: TimeLimit,
    pub(crate) repeat: Repeat,
    pub(crate) classifier: C,
}

/// A snapshot of a shield's parts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The requests, their retries, and what is left of the budget.
    pub retry: tower_ai_retry::Status,
    /// The circuit's state and counts.
    pub breaker: tower_ai_breaker::Status,
    /// What is left of the quotas, and who waits.
    pub limiter: tower_ai_ratelimit::Status,
}

impl Shield {
    /// The default retry and breaker, with no deadline, timeout or quota.
    ///
    /// The name appears in rejections, log events and metrics.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        let name = name.into();
        Self {
            deadline: TimeLimit::new(Duration::MAX),
            retry: RetryPolicy::builder()
                .name(Arc::clone(&name))
                .build()
                .unwrap_or_default(),
            breaker: Breaker::new(Arc::clone(&name)),
            limiter: Limiter::new(Arc::clone(&name), Limits::new()),
            timeout: TimeLimit::new(Duration::MAX),
            repeat: Repeat::UnlessCut,
            classifier: Plain,
            name,
        }
    }
}

impl<C> Shield<C> {
    /// Sets what each result means, for every part. By default any `Err` is worth retrying.
    pub fn classifier<D>(self, classifier: D) -> Shield<D> {
        Shield {
            name: self.name,
            deadline: self.deadline,
            retry: self.retry,
            breaker: self.breaker,
            limiter: self.limiter,
            timeout: self.timeout,
            repeat: self.repeat,
            classifier,
        }
    }

    /// Sets the time for all attempts and waits together, a wait for readiness included.
    ///
    /// The breaker counts an attempt that had at least half of it and still overran it.
    pub fn deadline(self, length: Duration) -> Self {
        let deadline = TimeLimit::new(length);
        Self { deadline, ..self }
    }

    /// Sets the time for one attempt. The breaker counts an attempt that overruns it.
    pub fn timeout(self, length: Duration) -> Self {
        let timeout = TimeLimit::new(length);
        Self { timeout, ..self }
    }

    /// A clone whose calls are, or are not, safe to repeat. It shares the circuit, quota and budget.
    ///
    /// | `repeat` | Is sent again after |
    /// |---|---|
    /// | [`Repeat::Always`], for a read | your function's error, or the timeout |
    /// | [`Repeat::UnlessCut`], the default | your function's error |
    /// | [`Repeat::IfUnsent`], for a write | only what is known never to have been sent |
    ///
    /// Where the classifier has its own word on a request, the stricter of the two holds.
    ///
    /// ```
    /// # async fn find() -> std::io::Result<u32> { Ok(7) }
    /// # async fn charge() -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// use tower_ai_shield::{Repeat, Shield};
    ///
    /// let db = Shield::new("db");
    /// db.repeat(Repeat::Always).run(find).await?;
    /// db.repeat(Repeat::IfUnsent).run(charge).await?;
    /// # Ok(()) }
    /// ```
    pub fn repeat(&self, repeat: Repeat) -> Self
    where
        C: Clone,
    {
        Self {
            repeat,
            ..self.clone()
        }
    }

    /// Sets the attempts, backoff and budget. Keep a clone to listen to its events.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Sets the breaker. Keep a clone to listen to it, force it or share it.
    pub fn breaker(self, breaker: Breaker) -> Self {
        Self { breaker, ..self }
    }

    /// Sets a `Quota` or `Limits`, in a new limiter that has the shield's name.
    pub fn limits(self, limits: impl Into<Limits>) -> Self {
        let limiter = Limiter::new(Arc::clone(&self.name), limits);
        self.limiter(limiter)
    }

    /// Sets the limiter. Each attempt takes one request from it, and reserves no tokens.
    pub fn limiter(self, limiter: Limiter) -> Self {
        Self { limiter, ..self }
    }

    /// The shield's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The state and counts of each part.
    pub fn status(&self) -> Status {
        Status {
            retry: self.retry.status(),
            breaker: self.breaker.status(),
            limiter: self.limiter.status(),
        }
    }
}

impl<C> fmt::Debug for Shield<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shield")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
