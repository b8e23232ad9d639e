use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, Outcome};

/// One request's way through a [`Chain`](crate::Chain): whom it prefers, and who has said what.
///
/// Make one for each request and keep it in the request. Clones share it, so when a retry layer
/// around the chain sends the request again, a member that can never take it is not asked again,
/// nor one that gave a hint before its time. A hedge goes first to a member not already busy with it.
///
/// The first time that a member fails with no hint, the chain does not wait for the busy ones. It
/// returns, since a retry is likely to be sooner, unless the retry layer cannot afford one.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_ai_fallback::BoxError> {
/// use tower::{ServiceExt, service_fn};
/// use tower_ai_fallback::{Chain, Route};
///
/// #[derive(Clone)]
/// struct Job { route: Route }
///
/// let region = |name| service_fn(move |_: Job| async move { std::io::Result::Ok(name) });
/// let chain = Chain::builder()
///     .member("eu", region("eu"))
///     .member("us", region("us"))
///     .route(|job: &Job| Some(job.route.clone()))
///     .build()?;
/// assert_eq!(chain.oneshot(Job { route: Route::prefer("us") }).await?, "us");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub(super) preferred: Option<Arc<str>>,
    pub(super) affinity: Option<u64>,
    only: Option<Arc<[Box<str>]>>,
    pub(super) last: Vec<Arc<str>>,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Debug, Default)]
struct Memory {
    said: Vec<Said>,
    busy: Vec<Arc<str>>,
    has_been_own_rival: bool,
}

#[derive(Debug)]
struct Said {
    name: Arc<str>,
    outcome: Outcome,
    message: String,
    at: Instant,
    first_at: Instant,
}

impl Route {
    /// A route in the chain's own order.
    pub fn new() -> Self {
        Self::default()
    }

    /// A route that tries the member called `name` first. An unknown name changes nothing.
    pub fn prefer(name: impl Into<Arc<str>>) -> Self {
        Self {
            preferred: Some(name.into()),
            ..Self::default()
        }
    }

    /// Keeps the request from every other member, as a backup, a rival or a hedge.
    ///
    /// If the chain has none of these, the request is `Invalid`.
    #[must_use]
    pub fn only(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.only = Some(names.into_iter().map(|it| it.as_ref().into()).collect());
        self
    }

    /// Tries the member called `name` after all others, even if it is preferred.
    #[must_use]
    pub fn after_others(mut self, name: impl Into<Arc<str>>) -> Self {
        self.last.push(name.into());
        self
    }

    /// Among equals, goes first to the one that other requests with this `key` go to, in any process.
    ///
    /// Keys are spread by weight. A member with twice its share of the calls in flight is passed over.
    #[must_use]
    pub fn affinity(mut self, key: u64) -> Self {
        self.affinity = Some(key);
        self
    }

    pub(super) fn allows(&self, name: &str) -> bool {
        (self.only.as_ref()).is_none_or(|only| only.iter().any(|it| **it == *name))
    }

    /// Remembers a member's failure, and gives the time of its first if this is a later one.
    pub(super) fn remember(
        &self,
        name: &Arc<str>,
        outcome: Outcome,
        message: String,
    ) -> Option<Instant> {
        let said = &mut lock(&self.memory).said;
        let earlier = said
            .iter()
            .position(|said| said.name == *name)
            .map(|at| said.swap_remove(at));
        let (first_at, at) = (earlier.map(|it| it.first_at), Instant::now());
        said.push(Said {
            name: Arc::clone(name),
            outcome,
            message,
            at,
            first_at: first_at.unwrap_or(at),
        });
        first_at
    }

    /// Whether a member has been sent a second call beside its own slow one.
    pub(super) fn has_been_own_rival(&self) -> bool {
        lock(&self.memory).has_been_own_rival
    }

    pub(super) fn note_own_rival(&self) {
        lock(&self.memory).has_been_own_rival = true;
    }

    /// What a member said and when, if that still rules out asking it.
    pub(super) fn objection(&self, name: &str) -> Option<(Error, Instant)> {
        let memory = lock(&self.memory);
        let Said {
            outcome,
            message,
            at,
            ..
        } = memory.said.iter().find(|said| *said.name == *name)?;
        let stands = !outcome.is_retryable() || outcome.retry_after() > Some(at.elapsed());
        stands.then(|| (Error::recalled(*outcome, message.clone()), *at))
    }

    pub(super) fn is_busy(&self, name: &Arc<str>) -> bool {
        lock(&self.memory).busy.contains(name)
    }

    pub(super) fn busy_members(&self) -> usize {
        lock(&self.memory).busy.len()
    }

    /// Marks a member as working on the request until the guard is dropped.
    pub(super) fn occupy<'a>(&'a self, name: &'a Arc<str>) -> Busy<'a> {
        lock(&self.memory).busy.push(Arc::clone(name));
        Busy { route: self, name }
    }
}

pub(super) struct Busy<'a> {
    route: &'a Route,
    name: &'a Arc<str>,
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let busy = &mut lock(&self.route.memory).busy;
        if let Some(at) = busy.iter().position(|name| name == self.name) {
            busy.swap_remove(at);
        }
    }
}
