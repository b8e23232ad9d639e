//! How a request has fared, and how long it will wait.

use std::time::Duration;

/// How a request has fared before this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Past {
    /// It has not failed.
    Clean,
    /// Another service failed it, so the fault may be the request's.
    FailedElsewhere,
    /// This is a retry, and its first failure has been counted.
    Retried,
}

/// How willing a request is to wait, given what else could serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Patience {
    /// Nothing waits or sleeps: the request can be deferred instead.
    None,
    /// Another service could answer, so a limiter queues the request only briefly.
    Brief,
    /// Waits may last until the deadline.
    Full,
}

/// How much of an outage a request waits out, when it has nobody else to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutageWait {
    /// Only its [first seconds](Self::YOUNG). This is the default.
    Young,
    /// Also a few seconds of an older one, which is time for the next probe to show that it is over.
    NextProbe,
    /// All of it, up to the deadline.
    Whole,
}

impl OutageWait {
    /// How long an outage is young. Restarts and failovers are mostly over within it.
    pub const YOUNG: Duration = Duration::from_secs(10);
}
