//! A shield around a plain async function.
//!
//! It uses the handles and not the layers, since a layer would need the function to be `Clone`.

use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use tower_ai_core::kit::lock;
use tower_ai_core::parts::Judged;
use tower_ai_core::{Classify, Error, ServiceError};
use tower_ai_retry::TimeoutLayer;
use tower_layer::Layer;
use tower_service::Service;

use crate::{Failure, Shield};

impl<C> Shield<C> {
    /// Calls `function` until it succeeds or the shield gives up. A rejected attempt does not call it.
    ///
    /// For a closure that borrows mutably, use [`run_mut`](Self::run_mut).
    pub async fn run<T, E, Kind, F>(
        &self,
        function: impl FnMut() -> F,
    ) -> Result<T, Failure<E, Kind>>
    where
        F: Future<Output = Result<T, E>>,
        E: ServiceError<Kind>,
        Kind: 'static,
        C: Classify<(), T> + Clone,
    {
        // Each attempt's future must call this `FnMut`, but can only borrow it shared. Attempts never
        // overlap, so the lock is never contended.
        let function = Mutex::new(function);
        let call = || lock(&function)();
        // Each future is pinned where it is made. Handing it on by value would copy it at every level.
        let attempt = || async {
            let limited = pin!(self.limited(call));
            self.breaker
                .run_with(self.classifier.clone(), limited)
                .await
        };
        let attempts = pin!(self.retry.run_with(self.classifier.clone(), attempt));
        let mut deadline = self.deadline.deadline_layer().layer(Awaiting);
        deadline.call(attempts).await.map_err(Failure::of)
    }

    /// As [`run`](Self::run), for an async closure that borrows mutably.
    ///
    /// ```
    /// # struct Connection;
    /// # impl Connection { async fn query(&mut self) -> std::io::Result<u32> { Ok(7) } }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let (shield, mut connection) = (tower_ai_shield::Shield::new("db"), Connection);
    /// let rows = shield.run_mut(async || connection.query().await).await?;
    ///
    /// // rustc cannot yet prove such a call `Send`. In a spawned task or a handler, write this:
    /// tokio::spawn(async move {
    ///     let connection = tokio::sync::Mutex::new(&mut connection);
    ///     shield.run(|| async { connection.lock().await.query().await }).await
    /// });
    /// # Ok(()) }
    /// ```
    pub async fn run_mut<T, E, Kind>(
        &self,
        function: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, Failure<E, Kind>>
    where
        E: ServiceError<Kind>,
        Kind: 'static,
        C: Classify<(), T> + Clone,
    {
        let function = tokio::sync::Mutex::new(function);
        self.run(|| async { (function.lock().await)().await }).await
    }

    /// One call, under the limiter and the timeout.
    async fn limited<T, E, Kind, F>(&self, call: impl FnOnce() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: ServiceError<Kind>,
        Kind: 'static,
        C: Classify<(), T>,
    {
        let permit = self.limiter.acquire(0).await?;
        let mut timeout = TimeoutLayer::new(self.timeout.get()).layer(Awaiting);
        let call = pin!(async { call().await.map_err(Error::adopt) });
        let judged = Judged::new(&self.classifier, timeout.call(call).await);
        permit.record(judged.outcome);
        judged.result
    }
}

/// A service whose request is the future of its response, which lets a layer wrap any future.
struct Awaiting;

impl<T, F: Future<Output = Result<T, Error>>> Service<F> for Awaiting {
    type Response = T;
    type Error = Error;
    type Future = F;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, future: F) -> F {
        future
    }
}
