//! One finished call, and what it says about the service.

use std::time::Duration;

use tower_ai_core::{Error, Outcome, Usage, Verdict};

const MAX_MESSAGE_CHARS: usize = 300;

/// Which of the counts in [`Calls`](crate::Calls) a call adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tally {
    Succeeded,
    Failed,
    Excused,
    Rejected,
    Abandoned,
}

impl Tally {
    /// A refusal by our own layers is no provider's error, but `overall` a caller went unserved.
    pub(crate) fn of(outcome: Option<&Outcome>, overall: bool) -> Self {
        let Some(outcome) = outcome else {
            return Self::Abandoned;
        };
        match outcome.verdict() {
            Verdict::Success => Self::Succeeded,
            Verdict::Transient if outcome.is_fault() => Self::Failed,
            Verdict::Throttled | Verdict::Unusable => Self::Failed,
            Verdict::Rejected if overall => Self::Failed,
            Verdict::Rejected => Self::Rejected,
            _ => Self::Excused,
        }
    }
}

pub(crate) struct Call {
    pub(crate) tally: Tally,
    /// `None` if the caller gave up.
    pub(crate) verdict: Option<Verdict>,
    pub(crate) elapsed: Duration,
    pub(crate) first_token: Option<Duration>,
    pub(crate) timed_out: bool,
    pub(crate) degraded: bool,
    pub(crate) usage: Option<Usage>,
    pub(crate) message: Option<String>,
}

impl Call {
    /// Only successes and timeouts are timed: quick failures would make an outage look fast.
    pub(crate) fn latency(&self) -> Option<Duration> {
        let timed = match self.tally {
            Tally::Succeeded => true,
            Tally::Failed => self.timed_out,
            _ => false,
        };
        timed.then_some(self.elapsed)
    }

    pub(crate) fn label(&self) -> &'static str {
        self.verdict.map_or("abandoned", Verdict::as_str)
    }
}

/// The start of an error's message.
pub(crate) fn excerpt(error: &Error) -> String {
    let message = error.to_string();
    match message.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((end, _)) => format!("{}…", &message[..end]),
        None => message,
    }
}
