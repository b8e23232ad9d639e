mod account;
mod builder;
mod call;
mod deployment;
mod preset;
mod provider;
mod reserve;
mod spending;
mod stack;
mod stale;
mod usable;
mod waits;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ai_http_service::{
    Ai, ChatReply, ChatRequest, ChatStream, EmbeddingReply, EmbeddingRequest, StreamRequest,
};
use futures_util::future::BoxFuture;
use tower::{Service, ServiceExt, service_fn};
use tower_ai_breaker::Breaker;
use tower_ai_core::{Deadline, Error, Outcome, Verdict};
use tower_ai_fallback::queue::QueueBuilder;
use tower_ai_fallback::{Queue, Route};
use tower_ai_health::Health;
use tower_ai_ratelimit::Limiter;

pub use builder::ClientBuilder;
use call::{Call, Operation, Stack};
use deployment::Deployment;
pub use preset::Preset;
pub use provider::Provider;
use spending::Purse;
use stack::ChainEntry;
use usable::Demands;

/// Chat, streams and embeddings that keep answering when a provider does not. Clones share it all.
///
/// A request goes to the first provider that can answer it. The client sleeps and retries only when
/// none can, and then falls back on the cache and the static answer, if they are set.
///
/// It is a tower `Service` for [`ChatRequest`], [`StreamRequest`] and [`EmbeddingRequest`]. A
/// request's own deadline and cost cap replace the client's.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    chat: Stack<ChatRequest>,
    /// Chat without the static answer, which would leave nothing to defer, and pass no check.
    deferrable_chat: Stack<ChatRequest>,
    stream: Stack<StreamRequest>,
    spaces: Vec<Space>,
    entries: Vec<ChainEntry>,
    health: Health,
    deadline: Duration,
    max_cost: Option<f64>,
}

/// Providers whose embeddings are compatible.
struct Space {
    entries: Vec<ChainEntry>,
    stack: Stack<EmbeddingRequest>,
}

type Reply<R> = BoxFuture<'static, Result<<R as Operation>::Reply, Error>>;

fn is_valid_cost(dollars: f64) -> bool {
    dollars.is_finite() && dollars >= 0.0
}

fn deployments(entries: &[ChainEntry]) -> impl Iterator<Item = &Deployment> {
    entries.iter().map(|entry| &entry.deployment)
}

fn named<'a>(entries: &'a [ChainEntry], name: &str) -> Option<&'a Deployment> {
    deployments(entries).find(|it| it.endpoint.name() == name)
}

impl Client {
    /// A client with no providers yet.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new()
    }

    /// Answers a prompt or a [`ChatRequest`].
    pub async fn chat(&self, request: impl Into<ChatRequest>) -> Result<ChatReply, Error> {
        self.send(&self.0.chat, &self.0.entries, request.into())
            .await
    }

    /// Answers as a stream, once its first content has come.
    ///
    /// Until then it is retried and failed over. After that a failure is the stream's last item, and
    /// no second answer is ever spliced on.
    pub async fn stream(&self, request: impl Into<ChatRequest>) -> Result<ChatStream, Error> {
        self.send(&self.0.stream, &self.0.entries, request.into().into())
            .await
    }

    /// Embeds a text or an [`EmbeddingRequest`], failing over only between compatible models.
    pub async fn embed(
        &self,
        request: impl Into<EmbeddingRequest>,
    ) -> Result<EmbeddingReply, Error> {
        self.send_embeddings(request.into()).await
    }

    /// A queue that defers the chat requests that neither a provider nor the cache can serve now.
    ///
    /// Its tickets take the place of the static answer.
    pub fn queue(&self) -> QueueBuilder<ChatRequest, ChatReply> {
        let client = self.clone();
        let chat =
            move |request| client.send(&client.0.deferrable_chat, &client.0.entries, request);
        Queue::builder(service_fn(chat)).classifier(Ai)
    }

    /// Statistics, alerts and the status page.
    pub fn health(&self) -> &Health {
        &self.0.health
    }

    /// The providers' names, in order.
    pub fn providers(&self) -> impl Iterator<Item = &str> {
        deployments(&self.0.entries).map(|it| it.endpoint.name())
    }

    /// A provider's circuit for chat, to watch or to force.
    pub fn breaker(&self, provider: &str) -> Option<&Breaker> {
        named(&self.0.entries, provider).map(|it| &it.breaker)
    }

    /// A provider's limiter, to watch or to change.
    pub fn limiter(&self, provider: &str) -> Option<&Limiter> {
        named(&self.0.entries, provider).map(|it| &it.limiter)
    }

    fn send_embeddings(&self, request: EmbeddingRequest) -> Reply<EmbeddingRequest> {
        let preferred = request.options().prefer.as_deref();
        let has_preferred =
            |space: &&Space| preferred.is_some_and(|p| named(&space.entries, p).is_some());
        let space = self
            .0
            .spaces
            .iter()
            .find(has_preferred)
            .unwrap_or(&self.0.spaces[0]);
        self.send(&space.stack, &space.entries, request)
    }

    fn send<R: Operation>(&self, stack: &Stack<R>, entries: &[ChainEntry], request: R) -> Reply<R> {
        self.send_with(stack, entries, request, Demands::default())
    }

    fn send_with<R: Operation>(
        &self,
        stack: &Stack<R>,
        entries: &[ChainEntry],
        mut request: R,
        demands: Demands,
    ) -> Reply<R> {
        let options = request.settings();
        options.max_cost = options.max_cost.or(self.0.max_cost);
        let deadline = match options.deadline {
            // One impatient caller must not open a circuit for all.
            Some(own) if own < self.0.deadline => Deadline::after(own),
            own => Deadline::configured(own.unwrap_or(self.0.deadline)),
        };
        let mistake = match (options.max_cost, &options.prefer) {
            (Some(cap), _) if !is_valid_cost(cap) => {
                Some("`max_cost` must be finite and not negative")
            }
            (Some(_), _) if deployments(entries).all(|it| it.endpoint.price().is_none()) => {
                Some("no provider has a `price` to check `max_cost` against")
            }
            (_, Some(name)) if named(&self.0.entries, name).is_none() => {
                Some("the preferred provider is not one of this client's")
            }
            _ => None,
        };
        if let Some(mistake) = mistake {
            let error = Error::new(Outcome::new(Verdict::Invalid).unsent(), mistake);
            return Box::pin(std::future::ready(Err(error)));
        }
        let route = options
            .prefer
            .as_deref()
            .map_or_else(Route::new, Route::prefer);
        let purse = options.max_cost.map(Purse::new);
        Box::pin(deadline.scope(stack.clone().oneshot(Call {
            request,
            route,
            purse,
            demands,
        })))
    }
}

macro_rules! service {
    ($request:ty => $reply:ty, |$client:ident, $it:ident| $send:expr) => {
        impl Service<$request> for Client {
            type Response = $reply;
            type Error = Error;
            type Future = BoxFuture<'static, Result<$reply, Error>>;

            fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
                Poll::Ready(Ok(()))
            }

            fn call(&mut self, $it: $request) -> Self::Future {
                let $client = &*self;
                $send
            }
        }
    };
}

service!(ChatRequest => ChatReply, |client, it| client.send(&client.0.chat, &client.0.entries, it));
service!(StreamRequest => ChatStream, |client, it| client.send(&client.0.stream, &client.0.entries, it));
service!(EmbeddingRequest => EmbeddingReply, |client, it| client.send_embeddings(it));

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let providers: Vec<_> = self.providers().collect();
        f.debug_struct("Client")
            .field("providers", &providers)
            .finish_non_exhaustive()
    }
}
