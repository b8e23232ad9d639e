use std::error::Error as StdError;
use std::iter::successors;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::StatusCode;
use serde_json::{Value, json};
use tower_ai::breaker::Breaker;
use tower_ai::retry::{Backoff, RetryPolicy};
use tower_ai::{BoxError, DynError, Error, GuardLayer};
use tower_ai_testkit::{MockProvider, MockServer, Reply};

pub(crate) const KEY: &str = "sk-own-client-0123456789";
pub(crate) const MODEL: &str = "any-model";
pub(crate) const PROMPT: &str = "When is low tide?";
pub(crate) const ANSWER: &str = "At noon or so.";
pub(crate) const OVERLOADED: &str = r#"{"error":{"code":503,"message":"Overloaded"}}"#;

/// What a user of one of the clients does, and sees.
pub(crate) trait Caller: Sized {
    fn connect(guard: &GuardLayer, base_url: &str) -> Self;

    async fn chat(&self) -> Result<String, Failure>;

    /// Adds a stream's text to `text` as it arrives.
    async fn stream(&self, text: &mut String) -> Result<(), Failure>;

    /// The layers' error, from wherever this client keeps it.
    fn layers_error(failure: &Failure) -> Option<&Error> {
        failure.causes().find_map(|cause| cause.downcast_ref())
    }
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// The provider's status and its words.
    Refused(StatusCode, String),
    Other(BoxError),
}

impl<E: StdError + Send + Sync + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

impl Failure {
    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        let first: Option<&DynError> = match self {
            Self::Refused(..) => None,
            Self::Other(error) => Some(&**error),
        };
        successors(first.map(|error| error as &dyn StdError), |&error| {
            error.source()
        })
    }

    /// All that a log could show of it.
    pub(crate) fn shown(&self) -> String {
        let causes = self.causes().map(|cause| format!(" {cause} {cause:?}"));
        format!("{self:?}{}", causes.collect::<String>())
    }
}

/// A provider on a socket, and a guard whose retries wait only a millisecond.
pub(crate) struct Scene {
    pub(crate) mock: MockProvider,
    pub(crate) server: MockServer,
    pub(crate) breaker: Breaker,
    pub(crate) guard: GuardLayer,
}

impl Scene {
    pub(crate) async fn new(standing: Reply) -> Self {
        let breaker = Breaker::builder("mock").open_for(Duration::from_secs(30));
        let (mock, breaker) = (MockProvider::new(standing), breaker.build().unwrap());
        let guard = GuardLayer::new("mock").retry(quick_retry());
        Self {
            server: mock.listen().await.unwrap(),
            guard: guard.breaker(breaker.clone()),
            mock,
            breaker,
        }
    }

    pub(crate) async fn healthy() -> Self {
        Self::new(Reply::text(ANSWER)).await
    }

    pub(crate) fn client<C: Caller>(&self) -> C {
        C::connect(&self.guard, &self.server.url())
    }

    /// The successes and failures that the breaker has counted.
    pub(crate) fn counted(&self) -> (u64, u64) {
        let status = self.breaker.status();
        (status.succeeded, status.failed)
    }
}

pub(crate) fn quick_retry() -> RetryPolicy {
    let backoff = Backoff::constant(Duration::from_millis(1));
    RetryPolicy::builder().backoff(backoff).build().unwrap()
}

pub(crate) fn reqwest_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

pub(crate) fn question(stream: bool) -> Value {
    json!({"model": MODEL, "stream": stream, "messages": [{"role": "user", "content": PROMPT}]})
}

/// The text of a whole reply, for the clients that give bytes.
pub(crate) fn read_reply(status: StatusCode, body: &[u8]) -> Result<String, Failure> {
    let reply: Value = serde_json::from_slice(body)?;
    let text = reply["choices"][0]["message"]["content"].as_str();
    text.map(str::to_owned)
        .ok_or_else(|| Failure::Refused(status, reply.to_string()))
}

/// The text of an event stream, for the clients that give bytes.
pub(crate) async fn read_events<E: Into<Failure>>(
    body: impl Stream<Item = Result<Bytes, E>>,
    text: &mut String,
) -> Result<(), Failure> {
    let (mut body, mut unread) = (std::pin::pin!(body), String::new());
    while let Some(bytes) = body.next().await {
        unread += str::from_utf8(&bytes.map_err(Into::into)?)?;
        while let Some((event, rest)) = unread.split_once("\n\n") {
            if let Ok(chunk) = serde_json::from_str::<Value>(event.trim_start_matches("data: ")) {
                text.extend(chunk["choices"][0]["delta"]["content"].as_str());
            }
            unread = rest.to_owned();
        }
    }
    Ok(())
}
