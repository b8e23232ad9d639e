//! Retry around a plain async function.

use std::future::poll_fn;
use std::pin::pin;

use tokio::time::sleep;
use tower_ai_core::{BoxError, Classify, Context, Error, Plain};

use crate::policy::RetryPolicy;
use crate::progress::{Next, Progress};

impl RetryPolicy {
    /// Calls `attempt` until it succeeds or the policy gives up. Any `Err` is retried.
    ///
    /// `attempt` is a [boundary](Context): a rejection by a guard inside it is final.
    pub async fn run<T, E, F>(&self, attempt: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        self.run_with(Plain, attempt).await
    }

    /// Calls `attempt` until it succeeds or the policy gives up, as `classifier` judges it.
    pub async fn run_with<T, E, F>(
        &self,
        classifier: impl Classify<(), T>,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        self.run_in(Context::new(), classifier, |_| attempt()).await
    }

    /// As [`run_with`](Self::run_with), for a guard whose attempts belong to this stack.
    #[doc(hidden)]
    pub async fn run_in<T, E, F>(
        &self,
        mut context: Context,
        classifier: impl Classify<(), T>,
        mut attempt: impl FnMut(Context) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        let is_new = self.start_request(&mut context);
        let mut judged = {
            let mut first = pin!(attempt(context));
            let result = poll_fn(|cx| context.watch(|| first.as_mut().poll(cx))).await;
            context.judge(&classifier, result)
        };
        self.first_attempt_ended(is_new);
        if judged.outcome.is_success() {
            return judged.result;
        }
        let mut progress = Progress::new(context, &classifier, &());
        loop {
            match progress.advance(self, &classifier, &(), judged) {
                Next::Return(result) => return result,
                Next::Sleep(wait) => sleep(wait).await,
            }
            if let Some(result) = progress.stop_if_spent(&classifier, &()) {
                return result;
            }
            let call = attempt(progress.start_attempt(self));
            let mut call = pin!(progress.bound(call));
            judged = poll_fn(|cx| progress.poll_attempt(&classifier, call.as_mut(), cx)).await;
        }
    }

    /// As [`run_with`](Self::run_with), for an async closure that borrows mutably.
    ///
    /// rustc cannot yet prove such a call `Send`. In a spawned task, lend the value to `run_with`
    /// through a `tokio::sync::Mutex`.
    ///
    /// ```
    /// # struct Connection;
    /// # impl Connection { async fn query(&mut self) -> std::io::Result<u32> { Ok(7) } }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower_ai_retry::Error> {
    /// use tower_ai_retry::{Plain, RetryPolicy};
    ///
    /// let (policy, mut connection) = (RetryPolicy::new(), Connection);
    /// let rows = policy.run_mut(Plain, async || connection.query().await).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run_mut<T, E: Into<BoxError>>(
        &self,
        classifier: impl Classify<(), T>,
        attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, Error> {
        let attempt = tokio::sync::Mutex::new(attempt);
        let in_turn = || async { (attempt.lock().await)().await };
        self.run_with(classifier, in_turn).await
    }
}
