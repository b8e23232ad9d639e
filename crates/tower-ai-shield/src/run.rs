//! A shield around a plain async function.
//!
//! It uses the handles and not the layers, since a layer would need the function to be `Clone`.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Mutex;
use std::task::{self, Poll};

use tower_ai_core::kit::lock;
use tower_ai_core::{Classify, Context, Error, ServiceError};
use tower_ai_retry::DeadlineLayer;
use tower_layer::Layer;
use tower_service::Service;

use crate::timed::call_timed;
use crate::{Failure, Shield};

impl<C> Shield<C> {
    /// Calls `function` until it succeeds or the shield gives up. A rejected attempt does not call it.
    ///
    /// Each run is a request of its own, and so is any guard inside `function`: that guard's
    /// rejection is final here, and once it has used its attempts this one adds none.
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
        let attempt = |context: Context| async move {
            let limited = pin!(self.limited(context, call));
            let classifier = self.classifier.clone();
            (context.enter(|| self.breaker.run_with(classifier, limited))).await
        };
        let context = Context::new().with_repeat(self.repeat);
        let attempts = pin!(self.retry.run_in(context, self.classifier.clone(), attempt));
        let mut deadline = DeadlineLayer::of_guard(self.deadline.if_set(), false).layer(Awaiting);
        let result = context.enter(|| deadline.call(attempts)).await;
        result.map_err(Failure::of)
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
    async fn limited<T, E, Kind, F>(
        &self,
        mut context: Context,
        call: impl FnOnce() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: ServiceError<Kind>,
        Kind: 'static,
        C: Classify<(), T>,
    {
        let permit = context.enter(|| self.limiter.acquire(0)).await?;
        let call = pin!(async { call().await.map_err(Error::adopt) });
        let mut call = pin!(context.enter(|| call_timed(&self.timeout, Awaiting, call)));
        let result = poll_fn(|cx| context.watch(|| call.as_mut().poll(cx))).await;
        let judged = context.judge(&self.classifier, result);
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

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, future: F) -> F {
        future
    }
}
