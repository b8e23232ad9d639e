//! The cost cap: each attempt sets its worst case aside before it is sent.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use ai_http_service::{Endpoint, ProviderError};
use futures_util::future::{BoxFuture, TryFutureExt};
use tower::Service;
use tower_ai_core::kit::{Loss, lock};
use tower_ai_core::{Error, Outcome, Usage, Verdict};

use super::call::{Call, Operation};

/// Rounding must not refuse a worst case that equals the cap.
const SLACK: f64 = 1e-12;

/// What one request may still spend, in dollars, shared by its attempts and hedges.
#[derive(Clone)]
pub(super) struct Purse {
    cap: f64,
    balance: Arc<Mutex<Balance>>,
}

struct Balance {
    left: f64,
    /// The last failure that cost something. A refusal to retry takes its place in the chain's error.
    spent_on: Option<String>,
}

impl Purse {
    pub(super) fn new(cap: f64) -> Self {
        Self {
            cap,
            balance: Arc::new(Mutex::new(Balance {
                left: cap,
                spent_on: None,
            })),
        }
    }

    fn set_aside(&self, worst: Option<f64>) -> Result<f64, Error> {
        let (cap, Balance { left, spent_on }) = (self.cap, &mut *lock(&self.balance));
        let message = match worst {
            Some(worst) if worst <= *left + SLACK => {
                *left -= worst;
                return Ok(worst);
            }
            Some(worst) => format!(
                "it could cost ${worst:.6}, and ${:.6} is left of the `max_cost` of ${cap}{}",
                left.max(0.0),
                spent_on
                    .as_ref()
                    .map_or_else(String::new, |failure| format!(
                        ", after a failure that may be billed: {failure}"
                    )),
            ),
            None => "it has no `price` to check `max_cost` against".to_owned(),
        };
        Err(Error::new(Outcome::new(Verdict::Unfit).unsent(), message))
    }

    /// Gives back what a failed attempt was not billed of its `worst` case.
    fn settle(&self, worst: f64, error: &Error) {
        let cost = billed(error).unwrap_or(worst);
        let failure = (cost > 0.0).then(|| error.to_string());
        let mut balance = lock(&self.balance);
        balance.left += worst - cost;
        balance.spent_on = failure.or(balance.spent_on.take());
    }
}

/// What a failed attempt was billed, if that is known. One that was cut off may have cost it all.
fn billed(error: &Error) -> Option<f64> {
    let outcome = error.outcome();
    // A gateway's timeout says nothing of the model behind it, which may have run on.
    let refused = |error: &ProviderError| {
        error.status().is_some_and(|status| {
            status.as_u16() >= 400 && !matches!(status.as_u16(), 408 | 504 | 524)
        })
    };
    let is_free = !outcome.was_sent()
        || outcome.verdict() != Verdict::Transient
        || error.downcast_ref().is_some_and(refused);
    outcome
        .usage()
        .filter(|_| error.downcast_ref::<Loss>().is_none())
        .and_then(|usage| usage.cost)
        .or(is_free.then_some(0.0))
}

/// Skips a provider whose worst case does not fit the request's purse.
#[derive(Clone)]
pub(super) struct WithinMeans<S> {
    pub(super) inner: S,
    pub(super) endpoint: Endpoint,
}

impl<S, R> Service<Call<R>> for WithinMeans<S>
where
    S: Service<Call<R>, Response = R::Reply, Error = Error, Future: Send + 'static>,
    R: Operation,
{
    type Response = R::Reply;
    type Error = Error;
    type Future = BoxFuture<'static, Result<R::Reply, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call<R>) -> Self::Future {
        let Some(purse) = call.purse.clone() else {
            return Box::pin(self.inner.call(call));
        };
        let set_aside = purse.set_aside(call.request.worst_case(&self.endpoint).cost);
        let attempt = set_aside.map(|worst| (worst, self.inner.call(call)));
        Box::pin(async move {
            let (worst, attempt) = attempt?;
            attempt
                .await
                .inspect_err(|error| purse.settle(worst, error))
        })
    }
}

/// Gives a call that lost to a rival the cost of its prompt, since it ends before stating any.
#[derive(Clone)]
pub(super) struct CountLosses<S> {
    pub(super) inner: S,
    pub(super) endpoint: Endpoint,
}

impl<S, R> Service<Call<R>> for CountLosses<S>
where
    S: Service<Call<R>, Response = R::Reply, Error = Error, Future: Send + 'static>,
    R: Operation,
{
    type Response = R::Reply;
    type Error = Error;
    type Future = BoxFuture<'static, Result<R::Reply, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call<R>) -> Self::Future {
        let (request, price) = (call.request.clone(), self.endpoint.price());
        Box::pin(self.inner.call(call).map_err(move |error| {
            let Some(&loss) = error.downcast_ref::<Loss>() else {
                return error;
            };
            let mut usage = Usage::new(request.prompt_tokens(), 0);
            usage.cost = price.map(|price| price.cost(&usage));
            Error::new(error.outcome().with_usage(usage), loss)
        }))
    }
}
