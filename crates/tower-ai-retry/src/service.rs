use std::task::{self, Poll};

use tower_ai_core::kit::{Shared, Spare};
use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_service::Service;

use crate::future::RetryParts;
use crate::{ResponseFuture, RetryPolicy};

/// The service that [`RetryLayer`](crate::RetryLayer) makes.
#[derive(Clone)]
pub struct RetryService<S, C = Plain> {
    inner: S,
    parts: Shared<RetryParts<S>>,
    classifier: C,
}

tower_ai_core::opaque_debug!(RetryService<S, C>);

impl<S: Clone, C> RetryService<S, C> {
    pub(crate) fn new(inner: S, policy: RetryPolicy, classifier: C) -> Self {
        let parts = Shared::new(RetryParts {
            policy,
            spare: Spare::new(inner.clone()),
        });
        Self {
            inner,
            parts,
            classifier,
        }
    }
}

impl<S, C, Req> Service<Req> for RetryService<S, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, C, Req, S::Response>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let mut context = Context::current();
        let is_new = self.parts.policy.start_request(&mut context);
        let first = context.enter(|| self.inner.call(request.clone()));
        let (parts, classifier) = (self.parts.local(), self.classifier.clone());
        ResponseFuture::new(first, request, context, is_new, parts, classifier)
    }
}
