use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tower_ai_core::http::Http;
use tower_ai_core::{Error, Outcome, Verdict};

/// What can be done to a call.
///
/// | Fault | Reaches the service | [`ChaosLayer`](super::ChaosLayer) | [`HttpChaosLayer`](super::HttpChaosLayer) |
/// |---|---|---|---|
/// | `Error` | no | a `Transient` error | the same |
/// | `Hang` | no | never ends | the same |
/// | `Latency` | yes | the reply, late | the same |
/// | `Throttle` | no | a `Throttled` error with the hint | a 429 with `Retry-After` |
/// | `Status` | no | an error with that status's verdict | that status, with no body |
/// | `Garble` | yes | a `Transient` error instead of the reply | the real head, with junk for a body |
/// | `Cut` | yes | a `Transient` error instead of the reply | the real head, and a body that fails |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Fails, as a reset connection does.
    Error,
    /// Never answers.
    Hang,
    /// Waits this long before polling the service's future.
    Latency(Duration),
    /// Asks the caller to wait this long.
    Throttle(Duration),
    /// Answers with this status.
    Status(StatusCode),
    /// Spoils the reply.
    Garble,
    /// Breaks the reply after this many bytes, or at its end if it is shorter.
    Cut(usize),
}

impl Fault {
    pub(super) fn reaches_service(self) -> bool {
        matches!(self, Self::Latency(_) | Self::Garble | Self::Cut(_))
    }

    pub(super) fn into_error(self) -> Error {
        let outcome = match self {
            Self::Throttle(wait) => Outcome::new(Verdict::Throttled).with_retry_after(wait),
            Self::Status(status) if status.as_u16() >= 400 => {
                Http::outcome(status, &HeaderMap::new())
            }
            _ => Outcome::new(Verdict::Transient),
        };
        Error::new(outcome, Injected(self))
    }
}

/// The cause of every error that chaos makes, to tell those from real ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Injected(Fault);

impl Injected {
    /// The fault that was injected.
    pub fn fault(&self) -> Fault {
        self.0
    }
}

impl fmt::Display for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a fault injected by the chaos layer: {:?}", self.0)
    }
}

impl std::error::Error for Injected {}
