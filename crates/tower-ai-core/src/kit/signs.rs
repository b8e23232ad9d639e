//! What the layers around one call can tell each other while it is still running.
//!
//! A verdict comes too late for a chain that must decide whether to keep waiting. It needs to know
//! that the call has left the limiter's queue, or that the model is thinking. So the chain polls the
//! call inside [`Signs::watch`], and the layers beneath leave their signs there.

use std::fmt;

use tokio::time::Instant;

use crate::Verdict;

/// What is known of a call that is still running.
#[derive(Clone, Copy, Debug)]
pub struct Signs {
    /// When it was sent, if a `LatencyLayer` times it.
    pub sent: Option<Instant>,
    /// The service has shown that it is working on it.
    pub is_alive: bool,
    /// A breaker let it through to test a service that was down.
    pub is_probe: bool,
    /// Set from above, for a last poll: another call has settled the request.
    pub lost: Option<Loss>,
}

/// How a call lost its race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It took too long, which counts against its service.
    Overdue,
    /// It was only the slower of two.
    Blameless,
}

impl Signs {
    /// Nothing is known.
    pub const NONE: Self = Self {
        sent: None,
        is_alive: false,
        is_probe: false,
        lost: None,
    };
}

impl Loss {
    /// The error with which the call ends.
    pub fn error(self) -> crate::Error {
        let outcome = crate::Outcome::new(Verdict::Transient).with_retryable(false);
        let outcome = match self {
            Self::Overdue => outcome,
            Self::Blameless => outcome.blameless(),
        };
        crate::Error::new(outcome, self)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overdue => "overdue, and cancelled in favour of a rival",
            Self::Blameless => "cancelled, since another call answered first",
        })
    }
}

impl std::error::Error for Loss {}

/// Says, from within a call's own future, that the service is working on it.
pub fn note_alive() {
    Signs::with(|signs| signs.is_alive = true);
}
