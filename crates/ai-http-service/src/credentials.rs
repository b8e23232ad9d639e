//! Credentials that change while a program runs.
//!
//! A token that has expired fails every call in flight at once. If each caller then fetched its own,
//! a thousand of them would flood the token server, and if each reported its 401, they would open
//! the circuit of a provider that is well. So one fetch runs at a time and all callers wait for it.
//! Each fetch starts a new *generation*, and a refusal asks for a fetch only if it was of the
//! current one: a slow 401 for a token that has since been replaced just takes the replacement.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, Shared, TryFutureExt, WeakShared};
use http::{HeaderMap, Request};
use tokio::time::{Instant, timeout};
use tower_ai_core::kit::{after, lock};
use tower_ai_core::{BoxError, opaque_debug};

/// A source that hangs holds up every caller, and a backup could be answering them.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// A credential is renewed this long before its end, so that it does not expire on the way.
const RENEW_EARLY: Duration = Duration::from_secs(60);

/// An async source of tokens or signatures. Clones share what it gave.
///
/// A [`Credential`] with a [lifetime](Credential::valid_for) serves every request until it nears its
/// end. Otherwise the source is asked for each request, which it can then sign.
///
/// When the provider refuses a credential, the source is asked once on behalf of all who wait, and
/// their requests are sent again. Only a second refusal is an error. What the source gave is kept out
/// of errors, as a key is. A source that fails, or takes over 10 s, makes the call `Transient`.
///
/// ```
/// use std::time::Duration;
/// use ai_http_service::{Credential, Credentials};
///
/// # async fn log_in() -> std::io::Result<String> { Ok("token".into()) }
/// let credentials = Credentials::new(|_| async {
///     let token = log_in().await?;
///     Ok(Credential::bearer(token).valid_for(Duration::from_secs(3600)))
/// });
/// ```
#[derive(Clone)]
pub struct Credentials(Arc<CredentialsInner>);

/// What a source of [`Credentials`] is asked with.
pub struct Unsigned {
    request: Request<Bytes>,
    was_refused: bool,
}

/// A token, a key or a signature, from a source of [`Credentials`].
#[derive(Clone)]
#[must_use]
pub struct Credential {
    pub(crate) proof: Proof,
    lifetime: Option<Duration>,
}

opaque_debug!(Credentials);
opaque_debug!(Unsigned);
opaque_debug!(Credential);

#[derive(Clone, PartialEq)]
pub(crate) enum Proof {
    Key(String),
    Bearer(String),
    Headers(HeaderMap),
}

impl Unsigned {
    /// The request as it will be sent, but for the credential and the transport's own headers.
    pub fn request(&self) -> &Request<Bytes> {
        &self.request
    }

    /// Whether the provider refused the last credential, so that any cache of your own is stale.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }
}

impl Credential {
    /// A token, sent as `Authorization: Bearer`.
    pub fn bearer(token: impl Into<String>) -> Self {
        Self::of(Proof::Bearer(token.into()))
    }

    /// A key, sent in the API's own header or the one that `key_header` names.
    pub fn key(key: impl Into<String>) -> Self {
        Self::of(Proof::Key(key.into()))
    }

    /// Headers to set on the request, such as a signature. Their values are treated as secrets.
    pub fn headers(headers: HeaderMap) -> Self {
        Self::of(Proof::Headers(headers))
    }

    fn of(proof: Proof) -> Self {
        let lifetime = None;
        Self { proof, lifetime }
    }

    /// Lets every request use it for this long. It is renewed a minute early, or halfway if that is
    /// later, and stays in use to its end if renewing fails.
    pub fn valid_for(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Trims the secret. One that no header can carry counts as a failure of the source. Otherwise
    /// it would be kept, and fail every call for its whole lifetime.
    fn tidied(mut self) -> Result<Self, BoxError> {
        if let Proof::Key(secret) | Proof::Bearer(secret) = &mut self.proof {
            *secret = tidy(secret).map_err(|problem| format!("what the source gave {problem}"))?;
        }
        Ok(self)
    }
}

type Asking = BoxFuture<'static, Result<Credential, BoxError>>;
type Fetch = BoxFuture<'static, Result<Issued, Arc<BoxError>>>;

struct CredentialsInner {
    source: Box<dyn Fn(Unsigned) -> Asking + Send + Sync>,
    state: Mutex<CredentialState>,
}

#[derive(Default)]
struct CredentialState {
    generation: u64,
    held: Held,
    /// Weak, so that a fetch ends when the last caller stops waiting for it.
    fetch: Option<WeakShared<Fetch>>,
}

#[derive(Default)]
enum Held {
    #[default]
    Nothing,
    Refused,
    Lasting {
        issued: Issued,
        renew_at: Instant,
        ends_at: Instant,
    },
    /// The source gives a credential for each request.
    OneEach,
}

#[derive(Clone)]
pub(crate) struct Issued {
    pub(crate) credential: Arc<Credential>,
    generation: u64,
}

/// How one caller gets its credential.
enum Step {
    Use(Issued),
    AskAlone {
        generation: u64,
    },
    /// Waits for the fetch that another caller began.
    Join(Shared<Fetch>),
    /// Begins a fetch, with the credential to fall back on if that has not yet ended.
    Lead(Shared<Fetch>, Option<Issued>),
}

impl Credentials {
    /// Credentials that `source` gives.
    pub fn new<F>(source: impl Fn(Unsigned) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credential, BoxError>> + Send + 'static,
    {
        Self(Arc::new(CredentialsInner {
            source: Box::new(move |unsigned| Box::pin(source(unsigned))),
            state: Mutex::default(),
        }))
    }

    /// A credential for `request`.
    pub(crate) async fn issue(&self, request: &Request<Bytes>) -> Result<Issued, Arc<BoxError>> {
        let generation = match self.next_step(request) {
            Step::Use(issued) => return Ok(issued),
            Step::Lead(fetch, still_good) => return fetch.await.or_else(|e| still_good.ok_or(e)),
            Step::AskAlone { generation } => generation,
            Step::Join(fetch) => match fetch.await? {
                issued if issued.credential.lifetime.is_some() => return Ok(issued),
                // With no lifetime it may be a signature of the leader's request, so ask for our own.
                issued => issued.generation,
            },
        };
        let credential = self.0.ask(request.clone(), false).await?;
        Ok(Issued {
            credential,
            generation,
        })
    }

    /// Notes that the provider refused `issued`.
    pub(crate) fn refuse(&self, issued: &Issued) {
        let mut state = lock(&self.0.state);
        if state.generation == issued.generation {
            state.held = Held::Refused;
        }
    }

    fn next_step(&self, request: &Request<Bytes>) -> Step {
        let (mut state, now) = (lock(&self.0.state), Instant::now());
        let still_good = match &state.held {
            Held::Lasting {
                issued, renew_at, ..
            } if now < *renew_at => return Step::Use(issued.clone()),
            Held::Lasting {
                issued, ends_at, ..
            } if now < *ends_at => Some(issued.clone()),
            Held::OneEach => {
                return Step::AskAlone {
                    generation: state.generation,
                };
            }
            _ => None,
        };
        if let Some(fetch) = state.fetch.as_ref().and_then(WeakShared::upgrade) {
            return still_good.map_or(Step::Join(fetch), Step::Use);
        }
        let was_refused = matches!(state.held, Held::Refused);
        let fetch = Arc::clone(&self.0).fetch(request.clone(), was_refused);
        let fetch = fetch.boxed().shared();
        state.fetch = fetch.downgrade();
        Step::Lead(fetch, still_good)
    }
}

impl CredentialsInner {
    async fn ask(
        &self,
        request: Request<Bytes>,
        was_refused: bool,
    ) -> Result<Arc<Credential>, Arc<BoxError>> {
        let asking = (self.source)(Unsigned {
            request,
            was_refused,
        });
        let late = |_| Err(format!("the source gave none in {FETCH_TIMEOUT:?}").into());
        let answer = timeout(FETCH_TIMEOUT, asking).unwrap_or_else(late).await;
        let answer = answer.and_then(Credential::tidied);
        answer.map(Arc::new).map_err(Arc::new)
    }

    async fn fetch(
        self: Arc<Self>,
        request: Request<Bytes>,
        was_refused: bool,
    ) -> Result<Issued, Arc<BoxError>> {
        let began = Instant::now();
        let answer = self.ask(request, was_refused).await;
        let mut state = lock(&self.state);
        state.fetch = None;
        let credential = answer?;
        state.generation += 1;
        let issued = Issued {
            credential,
            generation: state.generation,
        };
        state.held = match issued.credential.lifetime {
            Some(lifetime) => Held::Lasting {
                issued: issued.clone(),
                renew_at: after(began, lifetime - RENEW_EARLY.min(lifetime / 2)),
                ends_at: after(began, lifetime),
            },
            None => Held::OneEach,
        };
        Ok(issued)
    }
}

pub(crate) const MALFORMED: &str =
    "has a space, a quote or a character that is not printable ASCII";

pub(crate) fn tidy(key: &str) -> Result<String, &'static str> {
    match key.trim_start_matches('\u{feff}').trim() {
        "" => Err("is empty"),
        key if key
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(&byte)) =>
        {
            Ok(key.to_owned())
        }
        _ => Err(MALFORMED),
    }
}
