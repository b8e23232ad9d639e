//! One finished call, and what it says about the service.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::{Outcome, Usage, Verdict};

const MAX_MESSAGE_CHARS: usize = 300;

/// A stream that sends nothing for this long has stalled.
pub(crate) const STALL: Duration = Duration::from_secs(2);

/// Which of the counts in [`Calls`](crate::Calls) a call adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CountedAs {
    Succeeded,
    Failed,
    Excused,
    Rejected,
    Abandoned,
}

impl CountedAs {
    /// A refusal by our own layers is no provider's error. For the `overall` monitor it is a failure,
    /// since a caller went unserved.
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

/// What a call's maker got, which is less forgiving than a [`CountedAs`]: only `Answer` is good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Got {
    Answer,
    /// A cached or static answer.
    StandIn,
    Failure,
    Refusal,
    Invalid,
    /// It was dropped, or ran out its caller's deadline, before any content or in a stall.
    Nothing,
}

impl Got {
    pub(crate) const ALL: [Self; 6] = [
        Self::Answer,
        Self::StandIn,
        Self::Failure,
        Self::Refusal,
        Self::Invalid,
        Self::Nothing,
    ];
}

pub(crate) struct EndedCall {
    pub(crate) began: Instant,
    pub(crate) counted_as: CountedAs,
    /// `None` if the caller gave up.
    pub(crate) verdict: Option<Verdict>,
    pub(crate) elapsed: Duration,
    pub(crate) first_token: Option<Duration>,
    /// A stream's longest silence after that, and whether it ended in a stall.
    pub(crate) longest_silence: Duration,
    pub(crate) was_stalled: bool,
    pub(crate) timed_out: bool,
    pub(crate) degraded: bool,
    pub(crate) usage: Option<Usage>,
    /// It was cancelled in favour of a rival.
    pub(crate) lost: bool,
    /// The verdict of the failure that a cached or static answer stood in for.
    pub(crate) failure_verdict: Option<Verdict>,
    pub(crate) message: Option<String>,
    /// The message is of a call that was sent and failed, not of a refusal by one of our layers.
    pub(crate) has_own_words: bool,
}

impl EndedCall {
    /// A call that has been abandoned at once, until more is said of it.
    pub(crate) fn new(began: Instant) -> Self {
        Self {
            began,
            counted_as: CountedAs::Abandoned,
            verdict: None,
            elapsed: Duration::ZERO,
            first_token: None,
            longest_silence: Duration::ZERO,
            was_stalled: false,
            timed_out: false,
            degraded: false,
            usage: None,
            lost: false,
            failure_verdict: None,
            message: None,
            has_own_words: false,
        }
    }

    /// `None` for a call that says nothing of the service: it was never sent, or another was quicker.
    pub(crate) fn got(&self) -> Option<Got> {
        Some(match (self.counted_as, self.verdict) {
            (CountedAs::Succeeded, _) if self.degraded => Got::StandIn,
            (CountedAs::Succeeded, _) => Got::Answer,
            (CountedAs::Failed, Some(Verdict::Rejected)) => Got::Refusal,
            (CountedAs::Failed, _) => Got::Failure,
            (CountedAs::Rejected, _) => return None,
            _ if self.lost => return None,
            (_, Some(Verdict::Invalid | Verdict::Unfit)) => Got::Invalid,
            _ if self.degraded => Got::StandIn,
            _ if self.first_token.is_some() && !self.was_stalled => Got::Answer,
            _ => Got::Nothing,
        })
    }

    pub(crate) fn is_live_success(&self) -> bool {
        self.counted_as == CountedAs::Succeeded && !self.degraded
    }

    pub(crate) fn is_degraded_success(&self) -> bool {
        self.counted_as == CountedAs::Succeeded && self.degraded
    }

    /// Only live successes and timeouts are timed: quick failures would make an outage look fast.
    pub(crate) fn latency(&self) -> Option<Duration> {
        let timed = match self.counted_as {
            CountedAs::Succeeded => !self.degraded,
            CountedAs::Failed => self.timed_out,
            _ => false,
        };
        timed.then_some(self.elapsed)
    }

    pub(crate) fn label(&self) -> &'static str {
        self.verdict.map_or("abandoned", Verdict::as_str)
    }
}

/// The start of an error's message.
pub(crate) fn excerpt(message: String) -> String {
    match message.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((end, _)) => format!("{}…", &message[..end]),
        None => message,
    }
}

/// Drops a cost that is negative, infinite or NaN, which would spoil the total for good.
pub(crate) fn with_real_cost(mut usage: Usage) -> Usage {
    usage.cost = usage
        .cost
        .filter(|cost| (0.0..f64::INFINITY).contains(cost));
    usage
}

pub(crate) fn is_unpriced(usage: &Usage) -> bool {
    usage.cost.is_none() && usage.total_tokens() > 0
}
