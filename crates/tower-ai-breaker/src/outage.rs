//! What is known of one outage, from a circuit's opening to its closing.
//!
//! A circuit that probes early makes a wrong opening cheap. Three things follow from its outage's
//! age, which is how long the service has been seen to fail with no sign of life.
//!
//! - The next probe goes after a tenth of the age: at first half a second, after a minute 6 s. So an
//!   outage lasts about 5% longer for callers than it really did, and ten minutes cost 65 probes.
//!   A caller with nobody else to ask loses nothing by being a probe, so one of those goes every 2 s,
//!   even while earlier ones run.
//! - For its first ten seconds, a rejection tells the caller that it is worth waiting.
//! - Errors come quickly, so a probe that has outlasted them is probably being answered. With
//!   answers that take a minute, waiting to be sure would turn a 2 s blip into a minute's outage.
//!   Callers who have nobody else to ask are let through meanwhile.
//!
//! A good probe makes the outage young again, but two bad rounds in a row undo it. So a service that
//! answers one call in twenty stays shut out, with no crowd of callers waiting to fall on it.
//!
//! A request that has already failed says little as a probe, since it may fail everywhere and always. Its
//! failure holds back only other such requests, and does not age the outage for the rest.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::OutageWait;

use crate::call::FailureKind;

const SHORTEST_GAP: Duration = Duration::from_millis(500);
const AGE_PER_GAP: u32 = 10;
const PROBE_PACE: Duration = Duration::from_secs(2);

/// A probe has outlasted the failures at this many times the slowest, and no sooner than the least.
const OUTLASTS_BY: u32 = 4;
pub(crate) const LEAST_OUTLASTING: Duration = Duration::from_millis(250);

/// A success is worth this many refusals, which a gateway can give while the service is dead.
pub(crate) const REFUSALS_PER_SUCCESS: u32 = 4;

/// Why the service is held to be down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenReason {
    Failed(FailureKind),
    /// Calls have gone unanswered for this long, and none has failed yet. They may all be answered.
    Silent(Duration),
    /// The user tripped the circuit.
    Manual,
}

#[derive(Debug)]
struct Probe {
    number: u64,
    began: Instant,
}

#[derive(Debug)]
pub(crate) struct Outage {
    pub(crate) reason: OpenReason,
    /// Calls with lower numbers began too early to say whether the service has recovered.
    pub(crate) first_call: u64,
    /// The answers that count toward closing the circuit, in refusals.
    pub(crate) answers: u32,
    /// The newest probe that was answered. Failures of older ones are out of date.
    pub(crate) newest_answered: u64,
    pub(crate) failed_recoveries: u32,
    pub(crate) repeat_probes_after: Instant,
    /// Rounds of probes that have failed since the last sign of life.
    bad_rounds: u32,
    opened: Instant,
    last_probe: Instant,
    since: Instant,
    age: Duration,
    /// The outage's age, counting also the failures of requests that had failed before.
    age_with_repeats: Duration,
    /// Unknown until a failure has been timed.
    slowest_failure: Option<Duration>,
    /// Those still running, oldest first.
    probes: VecDeque<Probe>,
}

impl Outage {
    pub(crate) fn new(
        now: Instant,
        first_call: u64,
        reason: OpenReason,
        took: Option<Duration>,
    ) -> Self {
        Self {
            reason,
            first_call,
            answers: 0,
            newest_answered: 0,
            failed_recoveries: 0,
            repeat_probes_after: now,
            bad_rounds: 0,
            opened: now,
            last_probe: now,
            since: now,
            age: Duration::ZERO,
            age_with_repeats: Duration::ZERO,
            slowest_failure: took,
            probes: VecDeque::new(),
        }
    }

    /// Lets only calls from `first_call` on count toward closing.
    pub(crate) fn start_over(&mut self, first_call: u64) {
        (self.first_call, self.answers) = (first_call, 0);
        self.probes.clear();
    }

    pub(crate) fn begin_probe(&mut self, now: Instant, number: u64, timeout: Duration) {
        // The oldest is kept past its slot, since it is the one that outlasts the failures.
        let oldest = self.probes.front().map(|probe| probe.number);
        self.probes
            .retain(|probe| now - probe.began < timeout || Some(probe.number) == oldest);
        self.probes.push_back(Probe { number, began: now });
        self.last_probe = now;
    }

    pub(crate) fn end_probe(&mut self, number: u64) {
        self.probes.retain(|probe| probe.number != number);
    }

    /// When each probe that holds a slot began, oldest first.
    pub(crate) fn slots(&self, now: Instant, timeout: Duration) -> impl Iterator<Item = Instant> {
        let began = self.probes.iter().map(|probe| probe.began);
        began.filter(move |began| now - *began < timeout)
    }

    /// Notes that a call went this long without an answer.
    pub(crate) fn note_unanswered(&mut self, took: Duration) {
        self.slowest_failure = self.slowest_failure.max(Some(took));
    }

    pub(crate) fn note_failure(&mut self, now: Instant, failure: FailureKind, took: Duration) {
        self.reason = match self.reason {
            // A quick error says nothing of the calls that are taking long.
            OpenReason::Silent(silent_for)
                if took < silent_for && failure != FailureKind::Unusable =>
            {
                self.reason
            }
            _ => OpenReason::Failed(failure),
        };
        self.bad_rounds = self.bad_rounds.saturating_add(1);
        if self.bad_rounds > 1 {
            (self.answers, self.since) = (0, self.since.min(self.opened));
        }
        self.age = self.age.max(now - self.since);
    }

    pub(crate) fn note_repeat_failure(&mut self, now: Instant) {
        self.age_with_repeats = now - self.since;
    }

    /// Gives up on the probes that began before one that was answered.
    pub(crate) fn overtake(&mut self, answered: u64) {
        self.newest_answered = self.newest_answered.max(answered);
        self.probes.retain(|probe| probe.number > answered);
    }

    pub(crate) fn note_answer(&mut self, now: Instant, weight: u32) {
        (self.answers, self.bad_rounds) = (self.answers.saturating_add(weight), 0);
        if weight == REFUSALS_PER_SUCCESS {
            (self.since, self.repeat_probes_after) = (now, now);
            (self.age, self.age_with_repeats) = (Duration::ZERO, Duration::ZERO);
        }
    }

    /// Takes on the age of the outage that made another replica wait this `gap` for its next probe.
    ///
    /// A gap is a known share of the age, so the fleet need store nothing more. The shortest says
    /// only that the outage is young.
    pub(crate) fn adopt_age(&mut self, now: Instant, gap: Duration) {
        let age = gap.saturating_mul(AGE_PER_GAP);
        if gap > SHORTEST_GAP && age > self.age {
            self.age = age;
            self.since = now
                .checked_sub(age)
                .map_or(self.since, |it| it.min(self.since));
        }
    }

    fn age(&self, is_repeat: bool) -> Duration {
        if is_repeat {
            self.age.max(self.age_with_repeats)
        } else {
            self.age
        }
    }

    /// The time to the next probe, up to `longest`.
    pub(crate) fn gap(&self, is_repeat: bool, longest: Duration) -> Duration {
        match self.reason {
            OpenReason::Failed(FailureKind::Unusable) => longest,
            _ => (self.age(is_repeat) / AGE_PER_GAP)
                .max(SHORTEST_GAP)
                .min(longest),
        }
    }

    fn oldest_probe_for(&self, now: Instant) -> Duration {
        let oldest = self.probes.front();
        oldest.map_or(Duration::ZERO, |probe| now - probe.began)
    }

    /// Whether it is the kind of outage that ends by itself.
    pub(crate) fn may_end_by_itself(&self) -> bool {
        !matches!(
            self.reason,
            OpenReason::Manual
                | OpenReason::Failed(FailureKind::Unusable | FailureKind::MaybeUnusable)
        )
    }

    /// The soonest that an old outage's next probe goes.
    pub(crate) fn soonest_probe(&self, longest_gap: Duration) -> Instant {
        self.last_probe + self.gap(false, longest_gap).min(PROBE_PACE)
    }

    /// The latest that the next probe goes, if a caller has nobody else to ask.
    pub(crate) fn latest_probe(&self) -> Instant {
        self.last_probe + PROBE_PACE
    }

    pub(crate) fn is_young(&self, now: Instant, is_repeat: bool) -> bool {
        self.age(is_repeat).max(self.oldest_probe_for(now)) < OutageWait::YOUNG
    }

    /// Whether a probe has been running for longer than any failure took.
    pub(crate) fn looks_over(&self, now: Instant) -> bool {
        let outlasts = |failure: Duration| {
            self.oldest_probe_for(now) >= failure.saturating_mul(OUTLASTS_BY).max(LEAST_OUTLASTING)
        };
        matches!(self.reason, OpenReason::Failed(_)) && self.slowest_failure.is_some_and(outlasts)
    }

    /// Whether a call might well be answered, though the circuit is not closed.
    pub(crate) fn is_in_doubt(&self, now: Instant) -> bool {
        matches!(self.reason, OpenReason::Silent(_)) || self.looks_over(now)
    }
}
