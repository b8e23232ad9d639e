//! The last good answer, served only when a call fails.

mod policy;
mod store;

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::{BoxError, Classify, Context, Error, Plain, Source};
use tower_layer::Layer;
use tower_service::Service;

use crate::degrade::degrade;
pub use policy::{Cloned, Policy};
pub use store::{Cache, Slot};

/// Keeps each success, and serves it when the same request later fails.
///
/// Where the classifier has a place for a report, a served answer is marked [`Source::Cache`], and
/// a degraded one from beneath is never kept. Otherwise put any [`AnswerLayer`](crate::AnswerLayer)
/// outside this layer.
///
/// ```
/// use std::time::Duration;
/// use tower_ai_fallback::{Cache, CacheLayer};
///
/// let cache = Cache::new(16 << 20, Duration::from_secs(3600))?;
/// let key = |path: &String| Some(path.clone());
/// let layer = CacheLayer::new(cache, key, |path: &String, page: &String| path.len() + page.len());
/// # Ok::<(), tower_ai_fallback::SettingError>(())
/// ```
pub struct CacheLayer<K, V, P, C = Plain> {
    cache: Cache<K, V>,
    policy: P,
    classifier: C,
}

tower_ai_core::opaque_debug!(CacheLayer<K, V, P, C>);

impl<K, V, F, G> CacheLayer<K, V, Cloned<F, G>> {
    /// Keeps clones of responses under each request's `key`. `bytes` gives the heap size of a key
    /// and its response together.
    ///
    /// The key must cover all that shapes the answer, and who may see it.
    pub fn new<Req>(cache: Cache<K, V>, key: F, bytes: G) -> Self
    where
        F: Fn(&Req) -> Option<K>,
        G: Fn(&K, &V) -> usize,
    {
        Self::with_policy(cache, Cloned { key, bytes })
    }
}

impl<K, V, P> CacheLayer<K, V, P> {
    /// Keeps responses as a [`Policy`] says, for those that are not `Clone`, such as streams.
    pub fn with_policy(cache: Cache<K, V>, policy: P) -> Self {
        Self {
            cache,
            policy,
            classifier: Plain,
        }
    }
}

impl<K, V, P, C> CacheLayer<K, V, P, C> {
    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier<D>(self, classifier: D) -> CacheLayer<K, V, P, D> {
        CacheLayer {
            cache: self.cache,
            policy: self.policy,
            classifier,
        }
    }
}

impl<K, V, P: Clone, C: Clone> Clone for CacheLayer<K, V, P, C> {
    fn clone(&self) -> Self {
        let (policy, classifier) = (self.policy.clone(), self.classifier.clone());
        Self {
            cache: self.cache.clone(),
            policy,
            classifier,
        }
    }
}

impl<S, K, V, P: Clone, C: Clone> Layer<S> for CacheLayer<K, V, P, C> {
    type Service = CacheService<S, K, V, P, C>;

    fn layer(&self, inner: S) -> Self::Service {
        CacheService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`CacheLayer`] makes.
#[derive(Clone)]
pub struct CacheService<S, K, V, P, C = Plain> {
    inner: S,
    layer: CacheLayer<K, V, P, C>,
}

tower_ai_core::opaque_debug!(CacheService<S, K, V, P, C>);

impl<S, K, V, P, C, Req> Service<Req> for CacheService<S, K, V, P, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    P: Policy<Req, S::Response, Key = K, Value = V> + Clone,
    C: Classify<Req, S::Response> + Clone,
    K: std::hash::Hash + Eq,
    V: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, K, V, P, C, Req>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let key = self.layer.policy.key(&request);
        let is_at_hand = key.as_ref().is_some_and(|key| self.layer.cache.has(key));
        let context = Context::current().with_stand_in(is_at_hand);
        ResponseFuture {
            inner: context.enter(|| self.inner.call(request)),
            context,
            key,
            layer: self.layer.clone(),
            request: PhantomData,
        }
    }
}

pin_project! {
    /// The response future of [`CacheService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, K, V, P, C, Req> {
        #[pin]
        inner: F,
        context: Context,
        key: Option<K>,
        layer: CacheLayer<K, V, P, C>,
        request: PhantomData<fn(Req)>,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<F, K, V, P, C, Req>);

impl<F, K, V, P, C, Req, Res, E> Future for ResponseFuture<F, K, V, P, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    P: Policy<Req, Res, Key = K, Value = V>,
    C: Classify<Req, Res>,
    K: std::hash::Hash + Eq,
    V: Clone,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let CacheLayer {
            cache,
            policy,
            classifier,
        } = &*this.layer;
        let result = ready!(this.context.watch(|| this.inner.poll(cx)));
        let mut judged = this.context.judge(classifier, result);
        let Some(key) = this.key.take() else {
            return Poll::Ready(judged.result);
        };
        if !judged.outcome.is_success() {
            let stored = |_: &Error| cache.get(&key).map(|value| policy.replay(value));
            return Poll::Ready(degrade(classifier, judged, Source::Cache, stored));
        }
        let is_live = judged
            .report(classifier)
            .is_none_or(|report| !report.is_degraded());
        let completion = judged.completion(classifier).cloned();
        if is_live && let Ok(response) = &mut judged.result {
            policy.keep(
                response,
                Slot {
                    cache: cache.clone(),
                    key,
                    completion,
                },
            );
        }
        Poll::Ready(judged.result)
    }
}
