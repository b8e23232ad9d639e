//! The circuit's states. It is handed `now` and does no I/O.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Past;
use tower_ai_core::kit::{after, scale};

use crate::call::{CallEnd, Ended, FailureKind};
use crate::callers::FailedCallers;
use crate::outage::{LEAST_OUTLASTING, OpenReason, Outage, REFUSALS_PER_SUCCESS};
use crate::rules::{Evidence, Successes};
use crate::{Cause, Settings, State, Transition};

const HISTORY: usize = 64;

/// What a caller is told to wait while every probe slot is taken. Probes usually end long before
/// their slots expire.
const PROBE_WAIT: Duration = Duration::from_secs(1);

/// The time, and the number that the next call will get.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) at: Instant,
    pub(crate) next_call: u64,
}

/// Who asks to make a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) past: Past,
    /// It has no other service to ask, and no cached or static answer.
    pub(crate) is_last_resort: bool,
    /// It would wait for a probe even in an outage that is no longer young.
    pub(crate) is_patient: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Denial {
    pub(crate) wait: Duration,
    /// A caller with nobody else to ask would do well to come back.
    pub(crate) is_tentative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Ordinary,
    Probe,
    /// It takes no slot, since the outage is in doubt and the caller has nothing to lose.
    LastResort,
}

#[derive(Debug)]
enum Phase {
    Closed {
        first_call: u64,
    },
    Down {
        outage: Box<Outage>,
        /// `None` while half-open.
        open_until: Option<Instant>,
    },
    ForcedOpen,
    ForcedClosed,
}

#[derive(Debug)]
pub(crate) struct BreakerMachine {
    settings: Settings,
    phase: Phase,
    announced_state: State,
    evidence: Evidence,
    callers: FailedCallers,
    jitter: fastrand::Rng,
    pub(crate) opening: Option<Transition>,
    history: VecDeque<Transition>,
    unannounced: Vec<Transition>,
}

impl BreakerMachine {
    pub(crate) fn new(settings: Settings, seed: Option<u64>) -> Self {
        Self {
            phase: Phase::Closed { first_call: 0 },
            announced_state: State::Closed,
            evidence: Evidence::new(&settings),
            callers: FailedCallers::default(),
            jitter: seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            opening: None,
            history: VecDeque::new(),
            unannounced: Vec::new(),
            settings,
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn retune(&mut self, now: Moment, settings: Settings) {
        let old = std::mem::replace(&mut self.settings, settings);
        self.evidence
            .change_rules(&old, &self.settings, now.next_call);
    }

    /// Applies what time alone changes. Call it before anything else.
    pub(crate) fn advance(&mut self, now: Moment) {
        if let Phase::Down { outage, open_until } = &mut self.phase
            && let Some(until) = open_until.take_if(|until| now.at >= *until)
        {
            // Answers are slower than errors, so with short gaps a good probe outlives its round.
            if !self.settings.probes_early() || outage.reason == OpenReason::Manual {
                outage.start_over(now.next_call);
            }
            self.note_transition(until, Cause::OpenTimeOver);
        }
    }

    /// Whether a call would be admitted now. While the circuit is open or half-open, the first row holds:
    ///
    /// | When | The call is |
    /// |---|---|
    /// | the open time is over, a slot is free, and no failed repeat or old outage's pace holds it back | a probe |
    /// | it is a last resort, and the outage is in doubt | let through with no slot |
    /// | it is a last resort, and no probe has gone for 2 s | a probe |
    /// | otherwise | rejected; tentatively, if waiting may pay |
    ///
    /// The two for last resorts are off once `probes` or an open time is set.
    pub(crate) fn check(&self, now: Instant, caller: Candidate) -> Result<Admission, Denial> {
        let settings = &self.settings;
        let (outage, open_until) = match &self.phase {
            Phase::Closed { .. } | Phase::ForcedClosed => return Ok(Admission::Ordinary),
            Phase::ForcedOpen => {
                return Err(Denial {
                    wait: settings.open_for(),
                    is_tentative: false,
                });
            }
            Phase::Down { outage, open_until } => (outage, *open_until),
        };
        let (early, is_repeat) = (
            settings.probes_early(),
            self.is_discounted_repeat(caller.past),
        );
        let held_back =
            (is_repeat && now < outage.repeat_probes_after).then_some(outage.repeat_probes_after);
        let mut slots = outage.slots(now, settings.probe_timeout());
        let free_at = slots
            .next()
            .filter(|_| 1 + slots.count() >= settings.probes() as usize)
            .map(|oldest| {
                let soon = if early { LEAST_OUTLASTING } else { PROBE_WAIT };
                after(oldest, settings.probe_timeout()).min(now + soon)
            });
        let may_end_by_itself = early && outage.may_end_by_itself();
        let is_paced = may_end_by_itself && settings.has_loose_probes();
        let soonest = outage.soonest_probe(settings.open_for());
        // Several at once serve to close a circuit quickly, which an old outage is unlikely to allow.
        let is_old = is_paced && outage.answers == 0 && !outage.is_young(now, false);
        let too_soon = (is_old && now < soonest).then_some(soonest);
        let Some(mut come_back) = open_until.or(held_back).or(free_at).or(too_soon) else {
            return Ok(Admission::Probe);
        };
        let is_in_doubt = settings.has_loose_probes() && outage.is_in_doubt(now);
        if is_in_doubt && caller.is_last_resort {
            return Ok(Admission::LastResort);
        }
        if is_paced && caller.is_last_resort {
            let due = outage.latest_probe();
            come_back = come_back.min(held_back.map_or(due, |until| until.max(due)));
            if come_back <= now {
                return Ok(Admission::Probe);
            }
        }
        if may_end_by_itself && caller.is_last_resort && caller.is_patient {
            // Another caller's probe may end the outage sooner.
            come_back = come_back.min(now + PROBE_WAIT);
        }
        let is_worth_waiting = caller.is_patient || outage.is_young(now, is_repeat);
        Err(Denial {
            wait: come_back - now,
            is_tentative: is_in_doubt || may_end_by_itself && is_worth_waiting,
        })
    }

    pub(crate) fn begin_probe(&mut self, now: Instant, number: u64) {
        if let Phase::Down { outage, .. } = &mut self.phase {
            outage.begin_probe(now, number, self.settings.probe_timeout());
        }
    }

    fn is_discounted_repeat(&self, past: Past) -> bool {
        past != Past::Clean && self.settings.has_no_rule()
    }

    pub(crate) fn record(&mut self, now: Moment, call: &Ended, successes: Successes) {
        let call = &Ended {
            ending: (self.callers).weigh(call, successes.count, &self.settings),
            ..*call
        };
        match &self.phase {
            Phase::Closed { first_call } if call.number >= *first_call => {
                self.record_closed(now, call, successes);
            }
            Phase::Down { outage, open_until }
                if call.number >= outage.first_call
                    && (open_until.is_none()
                        || self.settings.probes_early() && outage.reason != OpenReason::Manual) =>
            {
                self.record_probe(now, call);
            }
            _ => {}
        }
    }

    /// Counts a stream's first content as a good probe, and says whether it did.
    ///
    /// It proves nothing of a service whose trouble is that its streams break.
    pub(crate) fn record_first_content(&mut self, now: Moment, call: &Ended) -> bool {
        let Phase::Down { outage, .. } = &self.phase else {
            return false;
        };
        let counts = outage.reason != OpenReason::Failed(FailureKind::Break);
        if counts {
            self.record(now, call, Successes::default());
        }
        counts
    }

    fn record_closed(&mut self, now: Moment, call: &Ended, successes: Successes) {
        let failure = match call.ending {
            CallEnd::Failed(failure, _) => failure,
            _ => FailureKind::Fault,
        };
        let rules = &self.settings;
        let cause = match self.evidence.record(rules, now.at, call, successes) {
            _ if failure == FailureKind::Unusable => Cause::Unusable,
            Some(_) if failure == FailureKind::MaybeUnusable => Cause::Unusable,
            Some(cause) => cause,
            None => return,
        };
        self.open(now, OpenReason::Failed(failure), call.took, cause);
    }

    fn record_probe(&mut self, now: Moment, call: &Ended) {
        let (failure, past) = match call.ending {
            CallEnd::Failed(failure, past) => (Some(failure), past),
            _ if self.settings.is_slow(call) && !call.was_credited => {
                (Some(FailureKind::Fault), Past::Clean)
            }
            _ => (None, Past::Clean),
        };
        let is_repeat = self.is_discounted_repeat(past) && failure != Some(FailureKind::Unusable);
        let (settings, early) = (&self.settings, self.settings.probes_early());
        let Phase::Down { outage, open_until } = &mut self.phase else {
            return;
        };
        outage.end_probe(call.number);
        let Some(failure) = failure else {
            match call.ending {
                CallEnd::Succeeded if !call.was_credited => {
                    outage.note_answer(now.at, REFUSALS_PER_SUCCESS);
                    if settings.has_loose_probes() {
                        outage.overtake(call.number);
                    }
                    // The wait for a probe grew with the outage's age, which has just been reset.
                    *open_until = open_until.map(|_| now.at);
                }
                CallEnd::Refused if settings.consecutive_failures.is_none() => {
                    outage.note_answer(now.at, 1);
                }
                _ => {}
            }
            if outage.answers / REFUSALS_PER_SUCCESS >= settings.successes_to_close() {
                self.close(now, Cause::Recovered);
            }
            return self.advance(now);
        };
        let took = call.took.unwrap_or_default();
        outage.note_unanswered(took);
        let is_outdated = call.number < outage.newest_answered || outage.looks_over(now.at);
        if failure != FailureKind::Unusable && (open_until.is_some() || early && is_outdated) {
            return;
        }
        if is_repeat {
            outage.note_repeat_failure(now.at);
            let gap = match early {
                true => outage.gap(true, settings.open_for()),
                false => settings.open_for(),
            };
            outage.repeat_probes_after = after(now.at, gap);
            return;
        }
        outage.note_failure(now.at, failure, took);
        outage.failed_recoveries = outage.failed_recoveries.saturating_add(1);
        self.stay_open(now.at, Cause::ProbeFailed);
    }

    /// Opens a closed circuit whose calls have gone unanswered for this long.
    pub(crate) fn open_for_silence(&mut self, now: Moment, silent_for: Duration) {
        self.open(
            now,
            OpenReason::Silent(silent_for),
            Some(silent_for),
            Cause::Silent,
        );
        self.advance(now);
    }

    fn open(&mut self, now: Moment, reason: OpenReason, took: Option<Duration>, cause: Cause) {
        self.phase = Phase::Down {
            outage: Box::new(Outage::new(now.at, now.next_call, reason, took)),
            open_until: None,
        };
        self.stay_open(now.at, cause);
    }

    /// Starts the next open time of an outage.
    fn stay_open(&mut self, now: Instant, cause: Cause) {
        let Phase::Down { outage, open_until } = &mut self.phase else {
            return;
        };
        let open_for = self.settings.open_for();
        let time = match self.settings.max_open_for {
            Some(cap) if outage.failed_recoveries > 0 => {
                let grown = scale(open_for, f64::from(outage.failed_recoveries).exp2()).min(cap);
                scale(grown, 1.0 - 0.2 * self.jitter.f64()).max(open_for)
            }
            // Silence is only a suspicion, which the very next call may clear.
            _ if self.settings.probes_early() && cause == Cause::Silent => Duration::ZERO,
            _ if self.settings.probes_early() => outage.gap(false, open_for),
            _ => open_for,
        };
        *open_until = Some(after(now, time));
        self.note_transition(now, cause);
    }

    /// Keeps the circuit open for at least `time`: for the user, or for another replica that opened
    /// its own for `gap`.
    pub(crate) fn trip(&mut self, now: Moment, time: Duration, gap: Option<Duration>) {
        if let Phase::Closed { .. } = self.phase {
            let reason = OpenReason::Failed(FailureKind::Fault);
            self.phase = Phase::Down {
                outage: Box::new(Outage::new(
                    now.at,
                    now.next_call,
                    reason,
                    Some(Duration::ZERO),
                )),
                open_until: None,
            };
        }
        if let Phase::Down { outage, open_until } = &mut self.phase {
            *open_until = (*open_until).max(Some(after(now.at, time)));
            match gap {
                Some(gap) => outage.adopt_age(now.at, gap),
                None => outage.reason = OpenReason::Manual,
            }
            self.note_transition(now.at, Cause::Manual);
        }
    }

    pub(crate) fn force_open(&mut self, now: Moment) {
        self.phase = Phase::ForcedOpen;
        self.note_transition(now.at, Cause::Manual);
    }

    pub(crate) fn force_closed(&mut self, now: Moment) {
        self.phase = Phase::ForcedClosed;
        self.note_transition(now.at, Cause::Manual);
    }

    pub(crate) fn reset(&mut self, now: Moment) {
        self.evidence.forget_rate();
        self.close(now, Cause::Manual);
    }

    pub(crate) fn close(&mut self, now: Moment, cause: Cause) {
        self.phase = Phase::Closed {
            first_call: now.next_call,
        };
        self.evidence.clear(now.next_call);
        self.note_transition(now.at, cause);
    }

    fn note_transition(&mut self, at: Instant, cause: Cause) {
        let to = self.state();
        let from = std::mem::replace(&mut self.announced_state, to);
        if from == to {
            return;
        }
        let may_be_local = match &self.phase {
            Phase::Down { outage, .. } => match outage.reason {
                OpenReason::Failed(failure) => failure.may_be_local(),
                OpenReason::Silent(_) => true,
                OpenReason::Manual => false,
            },
            _ => false,
        };
        let transition = Transition {
            from,
            to,
            at,
            cause,
            open_for: self.open_for(at),
            may_be_local,
        };
        self.opening = (to != State::Closed).then(|| self.opening.unwrap_or(transition));
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(transition);
        self.unannounced.push(transition);
    }

    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Closed { .. } | Phase::ForcedClosed => State::Closed,
            Phase::Down {
                open_until: None, ..
            } => State::HalfOpen,
            Phase::Down { .. } | Phase::ForcedOpen => State::Open,
        }
    }

    pub(crate) fn is_forced(&self) -> bool {
        matches!(self.phase, Phase::ForcedOpen | Phase::ForcedClosed)
    }

    pub(crate) fn is_unusable(&self) -> bool {
        use FailureKind::{MaybeUnusable, Unusable};

        matches!(&self.phase, Phase::Down { outage, .. }
            if matches!(outage.reason, OpenReason::Failed(Unusable | MaybeUnusable)))
    }

    pub(crate) fn open_for(&self, now: Instant) -> Option<Duration> {
        match self.phase {
            Phase::Down { open_until, .. } => Some(open_until? - now),
            _ => None,
        }
    }

    /// Whether a success would change nothing here.
    pub(crate) fn ignores_success(&self) -> bool {
        self.state() == State::Closed && !self.settings.has_rate()
    }

    /// Whether forgetting this circuit would expose no service that it now protects.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        match &self.phase {
            Phase::Closed { .. } => true,
            // A key that tripped and was never used again must not hold its place for ever.
            Phase::Down {
                outage,
                open_until: None,
            } => {
                let unused_for = self.history.back().map(|since| now - since.at);
                let mut slots = outage.slots(now, self.settings.probe_timeout());
                slots.next().is_none() && unused_for >= Some(self.settings.open_for())
            }
            _ => false,
        }
    }

    pub(crate) fn history(&self) -> Vec<Transition> {
        self.history.iter().copied().collect()
    }

    pub(crate) fn take_unannounced(&mut self) -> Vec<Transition> {
        std::mem::take(&mut self.unannounced)
    }
}
