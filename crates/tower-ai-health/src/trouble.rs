//! What is wrong, if anything: one judgement for the headline, conditions, incidents and gauges.
//!
//! An error rate alone misses most AI outages: calls hang, queue or get a cached answer, and none
//! fails. So this weighs all that calls are getting, and asks in turn whether nobody is served
//! (`total`), whether too many are not (`partial`), and whether some are held up (`slight`).
//!
//! Say callers' last 100 calls hold 15 scattered errors. That is five or more, and over the default
//! 10%, so it is partial. Fifteen invalid requests are no trouble, since those must be over half.
//! Five errors in a row are total, once two seconds pass with no answer.
//!
//! Five late or queued calls are total too, if none has been answered for 5 s. A failing backup is
//! idle once it has had no call for 10 s while others answer.

use serde::Serialize;

use crate::call::Got;
use crate::present::ServedCounts;

/// Fewer unserved or waiting calls than this may be chance, or one caller's own doing.
const ENOUGH: u64 = 5;

/// What is wrong with a provider, or with what callers get.
///
/// A call is late when it has waited over twice the p95 of the latest answers and longer than their longest
/// usually is, and would be [slow](crate::AlertKind::Latency). A queue or a pause counts from 2 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trouble {
    /// Calls end in errors.
    Failing,
    /// A provider answers nothing, not even with an error.
    Silent,
    /// A provider asked for a pause, and its limiter is holding all calls.
    Paused,
    /// A circuit or a limiter turns calls away.
    Refused,
    /// Calls are refused as `Invalid` or `Unfit`.
    Invalid,
    /// Callers get cached or static answers.
    StandIns,
    /// Callers leave, or reach their own deadline, before an answer.
    GivingUp,
    /// Calls are waiting far longer than usual.
    Waiting,
    /// Calls are waiting in a limiter's queue.
    Queueing,
}

impl From<Got> for Trouble {
    fn from(miss: Got) -> Self {
        match miss {
            Got::Answer | Got::Failure => Self::Failing,
            Got::StandIn => Self::StandIns,
            Got::Refusal => Self::Refused,
            Got::Invalid => Self::Invalid,
            Got::Nothing => Self::GivingUp,
        }
    }
}

impl Trouble {
    /// A sentence about callers: all of them if `is_total`, or else some.
    pub(crate) fn of_callers(self, is_total: bool) -> String {
        let (all, predicate) = match self {
            Self::Failing => ("Calls", "are failing"),
            Self::Refused => ("Calls", "are being refused"),
            Self::Invalid => ("Calls", "are being refused as invalid"),
            Self::StandIns => ("Callers", "are getting cached or static answers"),
            Self::GivingUp => ("Callers", "are giving up with no answer"),
            Self::Waiting | Self::Silent => ("Callers", "are waiting for answers"),
            Self::Queueing | Self::Paused => ("Callers", "are waiting in a queue"),
        };
        match is_total {
            true => format!("{all} {predicate}"),
            false => format!("Some {} {predicate}", all.to_lowercase()),
        }
    }

    /// What follows "is" after a provider's name.
    pub(crate) fn of_provider(self, is_total: bool) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::Paused => "paused",
            Self::Invalid => "refusing calls as invalid",
            Self::Waiting | Self::GivingUp => "slow to answer",
            Self::Queueing => "at its limit",
            _ if is_total => "down",
            _ => "failing some calls",
        }
    }
}

/// What a judgement rests on.
#[derive(Default)]
pub(crate) struct TroubleSigns {
    pub(crate) is_provider: bool,
    /// The calls of the last few seconds.
    pub(crate) window: ServedCounts,
    /// The latest misses in a row.
    pub(crate) run: ServedCounts,
    pub(crate) answers_in_a_row: u64,
    pub(crate) max_error_rate: f64,
    /// A circuit has opened, and no call begun since then has been answered.
    pub(crate) is_cut_off: bool,
    pub(crate) has_open_circuit: bool,
    pub(crate) opened_on_silence: bool,
    pub(crate) is_paused: bool,
    /// For callers: every provider in service is down, or one model is, with this trouble.
    pub(crate) has_nobody_to_ask: bool,
    pub(crate) down_model: Option<Trouble>,
    /// The calls begun since the newest that was answered have waited for 5 s.
    pub(crate) has_long_unanswered: bool,
    /// The service itself gave an error in the last five minutes.
    pub(crate) has_failed_lately: bool,
    /// There was an answer in the last two seconds.
    pub(crate) has_just_answered: bool,
    /// There was none in the last five.
    pub(crate) has_no_recent_answer: bool,
    pub(crate) waiting: u64,
    pub(crate) late: u64,
    /// The part of `late` that began after the newest call that was answered.
    pub(crate) late_in_a_row: u64,
    pub(crate) streaming: u64,
    /// The calls in a queue that is slow to move.
    pub(crate) queued: u64,
}

/// How bad it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    /// Worth showing, but no incident.
    Slight,
    Partial,
    /// Nobody is being served.
    Total,
}

pub(crate) type Diagnosis = (Trouble, Extent);

impl TroubleSigns {
    pub(crate) fn diagnose(&self) -> Option<Diagnosis> {
        let total = self.total().map(|it| (it, Extent::Total));
        let partial = || self.partial().map(|it| (it, Extent::Partial));
        let slight = || self.slight().map(|it| (it, Extent::Slight));
        let (trouble, extent) = total.or_else(partial).or_else(slight)?;
        // A circuit that opened on errors turns away far more calls than fail, but the errors are
        // the trouble.
        let is_errors = self.is_provider && trouble == Trouble::Refused && self.has_failed_lately;
        Some((if is_errors { Trouble::Failing } else { trouble }, extent))
    }

    /// A provider that refuses a bad request is doing its job, and is not down.
    fn blamed(&self, counts: ServedCounts) -> ServedCounts {
        match self.is_provider {
            true => counts.without(Got::Invalid),
            false => counts,
        }
    }

    fn total(&self) -> Option<Trouble> {
        let run = self.blamed(self.run);
        let is_stalled = self.has_no_recent_answer && self.late >= ENOUGH;
        let is_chance = self.has_just_answered && run.unserved() < self.window[Got::Answer];
        let is_failing = self.is_cut_off || (run.unserved() >= ENOUGH && !is_chance);
        if self.is_provider {
            let is_silent = self.opened_on_silence
                || run[Got::Nothing] > run[Got::Failure]
                || self.late > self.window[Got::Failure];
            return match is_failing {
                false => is_stalled.then_some(Trouble::Silent),
                true if is_silent => Some(Trouble::Silent),
                true if self.is_paused => Some(Trouble::Paused),
                // `diagnose` makes this `Failing` if there have been errors.
                true => Some(Trouble::Refused),
            };
        }
        // Once errors have given way to a hang, their run is old news.
        if is_failing && !(is_stalled && self.window.unserved() == 0) {
            let miss = self.window.commonest_miss().or(run.commonest_miss());
            Some(miss.map_or(Trouble::Refused, Trouble::from))
        } else if self.has_no_recent_answer && self.queued >= ENOUGH {
            Some(Trouble::Queueing)
        } else {
            (is_stalled || self.has_nobody_to_ask && self.has_long_unanswered)
                .then_some(Trouble::Waiting)
        }
    }

    fn partial(&self) -> Option<Trouble> {
        let window = self.blamed(self.window);
        let exceeds = |misses: u64, share: f64| {
            misses >= ENOUGH && misses as f64 > window.total() as f64 * share
        };
        // Callers make mistakes and change their minds all day. That is trouble only if most do.
        let faults = window.without(Got::Invalid).without(Got::Nothing);
        let is_piling_up = self.late >= ENOUGH && self.has_many_late();
        if self.is_paused {
            Some(Trouble::Paused)
        } else if exceeds(faults.unserved(), self.max_error_rate) {
            faults.commonest_miss().map(Trouble::from)
        } else if exceeds(window.unserved(), self.max_error_rate.max(0.5)) {
            window.commonest_miss().map(Trouble::from)
        } else if self.has_open_circuit {
            Some(Trouble::Refused)
        } else if self.run[Got::Invalid] >= ENOUGH {
            Some(Trouble::Invalid)
        } else {
            (self.down_model).or((is_piling_up && self.queued == 0).then_some(Trouble::Waiting))
        }
    }

    /// A queue that moves is only a limit being kept, and two misses among ten calls may be chance. Both are
    /// shown, and open no incident.
    fn slight(&self) -> Option<Trouble> {
        let window = self.blamed(self.window);
        let (misses, calls) = (window.unserved(), window.total());
        if self.queued > 0 {
            Some(Trouble::Queueing)
        } else if self.late_in_a_row > 1 || self.has_nobody_to_ask && self.waiting > 0 {
            Some(Trouble::Waiting)
        } else {
            let are_many = misses * 2 >= calls || misses > 1 && misses * 5 >= calls;
            let are_over = self.answers_in_a_row >= misses.max(2);
            let miss = window
                .commonest_miss()
                .filter(|_| are_many && !are_over || self.has_nobody_to_ask);
            miss.map(Trouble::from)
        }
    }

    /// Every service has a slow tail, so the late calls must be over a tenth of the late, ended and
    /// streaming ones together.
    fn has_many_late(&self) -> bool {
        self.late * 9 > self.window.total() + self.streaming
    }
}
