//! The mock provider.

mod body;
mod builder;
mod dialect;
mod quota;
mod received;
mod render;
mod reply;
mod server;
mod status;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tokio::sync::watch;
use tower_ai_core::BoxError;
use tower_ai_core::kit::lock;
use tower_service::Service;

pub use body::{Ending, MockBody};
pub use builder::MockProviderBuilder;
use dialect::common::MockDialect;
use quota::MockQuota;
pub use received::Received;
pub use reply::Reply;
pub use server::MockServer;
use status::InFlight;
pub use status::MockStatus;

/// An AI provider that does what it is told. Clones share the script, the quota and the log.
///
/// Each request gets the next [pushed](Self::push) reply, or else the [standing](Self::set) one,
/// in the dialect that its path asks for:
///
/// | Path ends in | Answered as |
/// |---|---|
/// | `/chat/completions`, `/embeddings` | OpenAI |
/// | `/responses` | OpenAI's Responses |
/// | `/messages`, and Vertex AI's `:rawPredict` and `:streamRawPredict` | Anthropic |
/// | `:generateContent`, `:streamGenerateContent`, `:embedContent`, `:batchEmbedContents` | Gemini |
///
/// It counts a token for every four bytes of text. Keys are recorded but not checked.
#[derive(Clone)]
pub struct MockProvider(Arc<MockInner>);

struct MockInner {
    state: Mutex<MockState>,
    status: watch::Sender<MockStatus>,
}

struct MockState {
    script: VecDeque<Reply>,
    standing: Reply,
    quota: MockQuota,
    log: VecDeque<Arc<Received>>,
    log_limit: usize,
}

tower_ai_core::opaque_debug!(MockProvider);

impl MockProvider {
    /// Queues a reply that is used once, ahead of the standing one.
    pub fn push(&self, reply: Reply) -> &Self {
        lock(&self.0.state).script.push_back(reply);
        self
    }

    /// Changes the standing reply. Calls in flight keep the one that they were given.
    pub fn set(&self, standing: Reply) -> &Self {
        lock(&self.0.state).standing = standing;
        self
    }

    /// How many requests have arrived.
    pub fn calls(&self) -> usize {
        self.status().calls
    }

    /// The counts so far.
    pub fn status(&self) -> MockStatus {
        *self.0.status.borrow()
    }

    /// Waits until the counts meet `condition`, so that a test on real sockets need not sleep.
    pub async fn wait_until(&self, mut condition: impl FnMut(MockStatus) -> bool) {
        let mut changes = self.0.status.subscribe();
        while !condition(self.status()) && changes.changed().await.is_ok() {}
    }

    /// The latest requests, oldest first.
    pub fn requests(&self) -> Vec<Received> {
        let state = lock(&self.0.state);
        state.log.iter().map(|it| Received::clone(it)).collect()
    }

    async fn answer(self, request: Received) -> io::Result<Response<MockBody>> {
        let request = Arc::new(request);
        let (scripted, standing) = {
            let mut state = lock(&self.0.state);
            state.log.push_back(Arc::clone(&request));
            if state.log.len() > state.log_limit {
                state.log.pop_front();
            }
            (state.script.pop_front(), state.standing.clone())
        };
        let in_flight = InFlight::start(&self.0.status);

        let reply = scripted.clone().unwrap_or(standing).resolve(&request);
        let reply = self.meter(&request, reply, scripted);
        if !reply.delay.is_zero() {
            tokio::time::sleep(reply.delay).await;
        }
        render::respond(&request, reply, in_flight).await
    }

    /// Charges the quota. If it refuses, its 429 takes the place of `reply`.
    fn meter(&self, request: &Received, reply: Reply, scripted: Option<Reply>) -> Reply {
        let tokens = reply.tokens(request);
        let mut state = lock(&self.0.state);
        let now = tokio::time::Instant::now();
        let refusal = state.quota.charge(now, tokens);
        self.0.status.send_modify(|status| match refusal {
            Some(_) => status.throttled += 1,
            None => status.tokens = status.tokens.saturating_add(tokens.total()),
        });
        if let (Some(_), Some(unused)) = (&refusal, scripted) {
            state.script.push_front(unused);
        }
        let mut reply = refusal.unwrap_or(reply);
        let (dialect, _) = MockDialect::of(&request.path);
        reply.headers.splice(..0, state.quota.headers(now, dialect));
        reply
    }
}

impl<B> Service<Request<B>> for MockProvider
where
    B: Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<BoxError>,
{
    type Response = Response<MockBody>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<MockBody>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mock = self.clone();
        Box::pin(async move { mock.answer(Received::read(request).await?).await })
    }
}
