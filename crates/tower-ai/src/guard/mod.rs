//! The ready-made stack for an HTTP client that the user already has.

mod body;
mod circuits;
pub(crate) mod estimate;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ai_http_service::{Ai, InspectLayer, SizeLimits, Timeouts};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_core::http::{ReplayBody, ReplayLayer};
use tower_ai_core::{BoxError, Error, opaque_debug};
use tower_ai_ratelimit::{Limiter, Limits, RateLimitLayer};
use tower_ai_retry::deadline::DeadlineService;
use tower_ai_retry::{DeadlineLayer, RetryLayer, RetryPolicy};

pub use body::GuardBody;
use circuits::Circuits;
use estimate::{Estimate, GuardStack, MAX_KEPT};

/// Retry, breaker and limiter with AI verdicts, around any HTTP client that is a tower service.
///
/// The stack is deadline → replay → retry → breaker → limiter → inspection. Requests and responses
/// pass unchanged, so a refusal that outlasts the retries is still an `Ok` response. A stream is
/// retried until its first content, and ends with an error if it is cut after that. A POST that may
/// create something, such as a batch, is [not repeated](Ai).
///
/// One layer stands for one provider: its clones and its services share the circuits and quotas.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_ai::GuardLayer;
/// use tower_ai::ratelimit::Quota;
///
/// # use tower_ai_testkit::{MockProvider, Reply};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower_ai::BoxError> {
/// # let http_client = MockProvider::new(Reply::text("At noon."));
/// # http_client.push(Reply::status(503));
/// # let body = r#"{"model":"m","messages":[{"role":"user","content":"Low tide?"}]}"#.to_owned();
/// # let request = http::Request::post("/v1/chat/completions").body(body)?;
/// let client = GuardLayer::new("openai").limiter(Quota::per_minute(60)).layer(http_client);
/// assert_eq!(client.oneshot(request).await?.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GuardLayer {
    deadline: Option<Duration>,
    retry: RetryPolicy,
    circuits: Circuits,
    limiter: Limiter,
    inspect: InspectLayer,
}

impl GuardLayer {
    /// The default retry and breaker, and no limits but those learned from replies.
    ///
    /// Rejections call the provider by `name`.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        let (name, mut timeouts) = (name.into(), Timeouts::default());
        // A cut call is billed and sent again, and no timeout can tell it from a model that thinks.
        (timeouts.first_token, timeouts.reply) = (Duration::MAX, Duration::MAX);
        Self {
            deadline: None,
            retry: RetryPolicy::new(),
            circuits: Circuits::named(&name),
            limiter: Limiter::new(name, Limits::new()),
            inspect: InspectLayer::new().timeouts(timeouts),
        }
    }

    /// Sets the attempts, backoff and budget.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Sets the breaker for chat. Keep a clone to read its status.
    ///
    /// Each [other kind of work](Ai::operation) has a circuit of its own with the same settings.
    /// Forcing this one open or closed holds for all.
    pub fn breaker(self, breaker: Breaker) -> Self {
        let circuits = Circuits::new(breaker);
        Self { circuits, ..self }
    }

    /// Sets the limiter, or makes one for a `Quota` or `Limits`.
    ///
    /// A JSON request reserves an estimate of its prompt, plus its cap on output up to 1,024
    /// tokens. That is settled to the usage that the reply states.
    pub fn limiter(mut self, limiter: impl Into<Limiter>) -> Self {
        self.limiter = limiter.into();
        self
    }

    /// Sets the time for all attempts and waits, to a reply or a stream's first content.
    /// Unset, a request has 600 s, but only 120 s to wait for a quota.
    pub fn deadline(self, deadline: Duration) -> Self {
        let deadline = Some(deadline);
        Self { deadline, ..self }
    }

    /// Sets how long one attempt may take. Unset, only the deadline and `idle` end one.
    pub fn timeouts(mut self, timeouts: Timeouts) -> Self {
        self.inspect = self.inspect.timeouts(timeouts);
        self
    }

    /// Sets how much the provider may send.
    pub fn size_limits(mut self, limits: SizeLimits) -> Self {
        self.inspect = self.inspect.size_limits(limits);
        self
    }
}

impl<S, B> Layer<S> for GuardLayer
where
    S: Service<Request<ReplayBody>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Service = GuardService;

    fn layer(&self, client: S) -> GuardService {
        let inspected = ServiceBuilder::new()
            .map_response(|response: Response<_>| response.map(GuardBody::new))
            .layer(self.inspect)
            .service(client);
        GuardService::new(self, BoxCloneSyncService::new(inspected))
    }
}

/// The service that [`GuardLayer`] makes, of one type whatever the client.
#[derive(Clone)]
pub struct GuardService(DeadlineService<Estimate, Ai>);

opaque_debug!(GuardService);

impl GuardService {
    // Not generic, so that the layers are compiled once and not again for each client.
    fn new(
        layer: &GuardLayer,
        inspected: BoxCloneSyncService<Request<ReplayBody>, Response<GuardBody>, Error>,
    ) -> Self {
        let limit = RateLimitLayer::new(layer.limiter.clone());
        let Circuits { chat, by_operation } = layer.circuits.clone();
        let operation = move |request: &Request<ReplayBody>| {
            Ai::operation(request).filter(|_| !chat.status().forced)
        };
        let stack = ServiceBuilder::new()
            .layer(ReplayLayer::new().max_bytes(MAX_KEPT))
            .layer(RetryLayer::new().policy(layer.retry.clone()).classifier(Ai))
            .layer(BreakerLayer::keyed(by_operation, operation).classifier(Ai))
            .layer(limit.classifier(Ai).cost(estimate::cost))
            .service(inspected);
        let deadline = DeadlineLayer::of_guard(layer.deadline, true).classifier(Ai);
        Self(deadline.layer(Estimate(GuardStack::new(stack))))
    }
}

impl<B> Service<Request<B>> for GuardService
where
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<GuardBody>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.0.call(request.map(GuardBody::new)))
    }
}
