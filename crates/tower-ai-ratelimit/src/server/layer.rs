use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_ai_core::http::{Http, RespondFuture, RespondLayer, RespondService};
use tower_ai_core::{BoxError, Error, SettingError};
use tower_layer::Layer;
use tower_service::Service;

use super::{Caller, Callers, headers};
use crate::rules::Rules;
use crate::service::LimiterFor;
use crate::{Limiter, Limiters, Limits, NoTokens, RateLimitService};

/// A busy caller's limiter takes a few kilobytes.
const MAX_CALLERS: usize = 10_000;

/// Holds each of an HTTP server's callers to a quota of its own, and answers 429 past it.
///
/// Like [`RespondLayer`] it never fails, as axum demands. Handlers find the [`Caller`] in the
/// request's extensions.
#[derive(Clone, Debug)]
#[must_use]
pub struct CallerLimitLayer {
    callers: Callers,
    limiters: Limiters<Caller>,
    sends_headers: bool,
}

impl CallerLimitLayer {
    /// Gives each caller a `Quota` or `Limits`, and no wait. While 10,000 callers have something
    /// spent, all further ones share one such quota.
    pub fn new(callers: Callers, limits: impl Into<Limits>) -> Result<Self, SettingError> {
        let mut rules = Rules::new(limits.into());
        (rules.max_wait, rules.ignores_hints) = (Duration::ZERO, true);
        rules.check()?;
        let new = move || Limiter::from_rules("callers".into(), rules.clone(), None);
        let (overflow, limiters) = (new(), Limiters::new(MAX_CALLERS, move |_| new())?);
        Ok(Self::with_limiters(callers, limiters.overflow(overflow)))
    }

    /// Uses your own limiters: for plans of several sizes, a larger table, or a store.
    pub fn with_limiters(callers: Callers, limiters: Limiters<Caller>) -> Self {
        Self {
            callers,
            limiters,
            sends_headers: false,
        }
    }

    /// Adds the IETF's `RateLimit-Policy` and `RateLimit` headers to every response.
    ///
    /// They give each quota of requests, what is left of it, and the seconds until it has more. With
    /// a [`store`](crate::store) that covers all replicas.
    ///
    /// For example, `RateLimit-Policy: "60-in-60s";q=60;w=60` and `RateLimit: "60-in-60s";r=41;t=17`. `r`
    /// is what is left, and `t` the seconds until there is more. With a store they count every replica's
    /// calls, as of this call's own exchange with Redis. While Redis is down they miss what the others
    /// spend. A bucket's `q` is its size, and its `w` the time that it takes to fill.
    pub fn headers(mut self) -> Self {
        self.sends_headers = true;
        self
    }

    /// The callers' limiters, to watch or to [change](Limiters::configure).
    pub fn limiters(&self) -> &Limiters<Caller> {
        &self.limiters
    }
}

impl<S> Layer<S> for CallerLimitLayer {
    type Service = CallerLimitService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        CallerLimitService {
            inner: RespondLayer::new().layer(RateLimitService {
                inner,
                limiter: self.limiters.clone(),
                classifier: Http::new(),
                cost: NoTokens,
            }),
            layer: self.clone(),
        }
    }
}

/// The service that [`CallerLimitLayer`] makes.
#[derive(Clone, Debug)]
pub struct CallerLimitService<S> {
    inner: RespondService<RateLimitService<S, Http, NoTokens, Limiters<Caller>>>,
    layer: CallerLimitLayer,
}

impl<S, A, B> Service<Request<A>> for CallerLimitService<S>
where
    S: Service<Request<A>, Response = Response<B>, Error: Into<BoxError>> + Clone,
    B: Body + Default + 'static,
{
    type Response = Response<B>;
    type Error = Infallible;
    type Future = ResponseFuture<S, S::Future, A>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<A>) -> Self::Future {
        let caller = self.layer.callers.of(&request);
        request.extensions_mut().insert(caller);
        let limiter = || self.layer.limiters.get(&caller).ok();
        ResponseFuture {
            shown: self.layer.sends_headers.then(limiter).flatten(),
            call: self.inner.call(request),
        }
    }
}

impl<A> LimiterFor<Request<A>> for Limiters<Caller> {
    type Found<'a> = Limiter;

    fn limiter_for(&self, request: &Request<A>) -> Result<Limiter, Error> {
        let caller = request.extensions().get().unwrap_or(&Caller::UNKNOWN);
        self.get(caller)
    }
}

pin_project! {
    /// The response future of [`CallerLimitService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, A> {
        #[pin]
        call: RespondFuture<crate::ResponseFuture<S, F, Http, Request<A>>>,
        // The limiter that the headers describe.
        shown: Option<Limiter>,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<S, F, A>);

impl<S, F, A, B, E> Future for ResponseFuture<S, F, A>
where
    S: Service<Request<A>, Response = Response<B>, Error = E, Future = F> + Clone,
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    B: Body + Default + 'static,
{
    type Output = Result<Response<B>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.call.poll(cx));
        if let Some(limiter) = this.shown {
            headers::append(response.headers_mut(), limiter);
        }
        Poll::Ready(Ok(response))
    }
}
