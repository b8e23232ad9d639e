use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use tower_ai_core::{BoxError, Classify, Context, Error, Outcome, Plain, Verdict, opaque_debug};
use tower_layer::Layer;
use tower_service::Service;

use crate::Charge;

/// Makes each call pay its [`Charge`], from a [`Budget`](crate::Budget) or a [`Purse`](crate::Purse).
///
/// | The call | Pays |
/// |---|---|
/// | has a cost in its outcome's [`Usage`](tower_ai_core::Usage) | that cost |
/// | was never sent, or was refused before any stream began: any verdict but `Success` and `Transient` | nothing, unless that is [another stack's word](Outcome::is_relayed) |
/// | is a stream that was dropped or cut, with an [estimate](tower_ai_core::Completion::on_billed) | that estimate |
/// | ended in any other way, or was dropped | its worst case |
///
/// The inner service must be `Clone`, since a caller who has to wait gives its readiness back.
#[derive(Clone)]
pub struct SpendLayer<F, C = Plain> {
    charge: F,
    classifier: C,
}

/// The service that [`SpendLayer`] makes.
#[derive(Clone)]
pub struct SpendService<S, F, C = Plain> {
    inner: S,
    layer: SpendLayer<F, C>,
}

opaque_debug!(SpendLayer<F, C>);
opaque_debug!(SpendService<S, F, C>);

impl<F> SpendLayer<F> {
    /// Asks `charge` who pays for each request, and the most it may cost. `None` lets it go free.
    pub fn new<Req>(charge: F) -> Self
    where
        F: Fn(&Req) -> Option<Charge>,
    {
        let classifier = Plain;
        Self { charge, classifier }
    }
}

impl<F, C> SpendLayer<F, C> {
    /// Sets how replies are read for their real cost.
    pub fn classifier<D>(self, classifier: D) -> SpendLayer<F, D> {
        let charge = self.charge;
        SpendLayer { charge, classifier }
    }
}

impl<S, F: Clone, C: Clone> Layer<S> for SpendLayer<F, C> {
    type Service = SpendService<S, F, C>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = self.clone();
        SpendService { inner, layer }
    }
}

/// What a call with this outcome cost, if that is known.
fn cost_of(outcome: &Outcome) -> Option<f64> {
    let may_be_billed = matches!(outcome.verdict(), Verdict::Success | Verdict::Transient);
    let is_free = !may_be_billed && !outcome.is_relayed() || !outcome.was_sent();
    let stated = outcome.usage().and_then(|usage| usage.cost);
    stated.or(is_free.then_some(0.0))
}

impl<S, F, C, Req> Service<Req> for SpendService<S, F, C>
where
    S: Service<Req, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + 'static,
    F: Fn(&Req) -> Option<Charge>,
    C: Classify<Req, S::Response> + Clone + Send + 'static,
    Req: Send + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (classifier, mut context) = (self.layer.classifier.clone(), Context::current());
        let Some(charge) = (self.layer.charge)(&request) else {
            let call = context.enter(|| self.inner.call(request));
            return Box::pin(async move {
                let mut call = pin!(call);
                let result = poll_fn(|cx| context.watch(|| call.as_mut().poll(cx))).await;
                context.judge(&classifier, result).result
            });
        };
        // Waiting while the inner service is ready would starve its other callers.
        self.inner = self.inner.clone();
        let (mut inner, carried) = (self.inner.clone(), classifier.deadline(&request));
        Box::pin(async move {
            let mut hold = charge.reserve_in(context, carried).await?;
            hold.pay_on_drop(Some(0.0));
            poll_fn(|cx| context.enter(|| inner.poll_ready(cx)).map_err(Error::wrap)).await?;
            hold.pay_on_drop(None);
            let mut call = pin!(context.enter(|| inner.call(request)));
            let result = poll_fn(|cx| context.watch(|| call.as_mut().poll(cx))).await;
            let judged = context.judge(&classifier, result);
            if let Err(error) = &judged.result {
                hold.note_failure(error);
            }
            match judged.completion(&classifier) {
                None => hold.pay_on_drop(cost_of(&judged.outcome)),
                Some(completion) => completion.on_billed(move |_, usage| {
                    hold.pay_on_drop(usage.and_then(|usage| usage.cost));
                    drop(hold);
                }),
            }
            judged.result
        })
    }
}
