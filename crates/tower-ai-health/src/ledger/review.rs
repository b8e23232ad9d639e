//! A ledger's review, made each second and at each read: it gathers the signs of trouble, has them
//! diagnosed, and updates the incident, the alerts and the condition.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::Cause;

use super::Ledger;
use super::findings::{Findings, IDLE};
use crate::call::Got;
use crate::circuits::Circuits;
use crate::incident::{Sighting, Standing};
use crate::present::{RecentEnding, ServedCounts};
use crate::trouble::{Diagnosis, Extent, TroubleSigns};
use crate::waiting::Census;
use crate::{Condition, Now, Trouble};

/// The same as `IDLE` for a failing backup, once callers are being answered without it.
const PASSED_OVER: Duration = Duration::from_secs(10);

/// With no calls for this long, alerts that only calls could resolve are given up.
pub(super) const FORGOTTEN: Duration = Duration::from_secs(300);

/// When calls are waiting and none has been answered for this long, the service is stuck and not
/// merely slow.
const STALLED_AFTER: Duration = Duration::from_secs(5);

/// Errors come at once and answers take seconds, so in a brownout errors often end many in a row.
/// A run of them is no outage while there has been an answer this lately.
const JUST_NOW: Duration = Duration::from_secs(2);

/// What a review needs from outside the ledger.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub(crate) census: Census,
    pub(crate) circuits: Circuits,
    /// The calls that its circuits have turned away since the last review.
    pub(crate) rejected: u64,
    pub(crate) is_paused: bool,
    /// The calls in queues that are slow to move, and the longest wait there.
    pub(crate) queued: (u64, Duration),
    pub(crate) callers: OverallView,
    /// For the overall ledger: every provider in service is down.
    pub(crate) has_nobody_to_ask: bool,
    /// For it too: what is wrong with a model that is down, and how many of its calls that has touched.
    pub(crate) down_model: Option<(Trouble, u64)>,
    /// If it has no layer and only sums the providers: the circuits of those in service. It then has
    /// no incidents, since they have their own.
    pub(crate) summed: Option<Vec<Circuits>>,
}

impl Surroundings {
    fn are_all_summed_open_at(&self, at: Instant) -> bool {
        let summed = self.summed.as_deref().unwrap_or_default();
        !summed.is_empty() && summed.iter().all(|it| it.any_open_at(at))
    }
}

/// What the overall ledger tells the providers'.
#[derive(Clone, Copy, Default)]
pub(crate) struct OverallView {
    /// The callers who have gone unserved since the start, and in the present trouble.
    misses: u64,
    recent_misses: u64,
    /// Whether over a fifth of the callers leave with no answer. A few always do, so less is no sign.
    are_giving_up: bool,
    last_answer: Option<Instant>,
}

impl Ledger {
    pub(crate) fn overall_view(&self, now: Instant) -> OverallView {
        let second = self.epoch.second(now);
        let (window, _) = self.present.window(second, self.findings.now.waiting);
        let spell = self.present.spell(second).filter(|_| window.unserved() > 0);
        OverallView {
            misses: self.present.misses,
            recent_misses: self.recent_misses(spell),
            are_giving_up: window[Got::Nothing] * 5 > window.total(),
            last_answer: self.present.last_answer,
        }
    }

    pub(crate) fn review(&mut self, now: Instant, around: &Surroundings) {
        self.reviewed_at = self.reviewed_at.max(now);
        let second = self.epoch.second(now);
        self.follow_circuits(now, around);
        self.catch_up(now, around);
        let late_after = self.recent.review(now, &self.settings);
        let (window, seconds) = self.present.window(second, around.census.waiting());
        let evidence = self.evidence(now, window, late_after, around);

        let quiet = self.quiet_for(now, around);
        let is_passed_over = quiet >= PASSED_OVER
            && evidence.run.unserved() > 0
            && around.callers.last_answer > self.last_call;
        let is_idle = quiet >= IDLE || is_passed_over;
        let diagnosis = (evidence.diagnose()).filter(|_| !is_idle && !self.in_maintenance);

        if around.summed.is_none() {
            let serious = diagnosis.filter(|(_, extent)| *extent > Extent::Slight);
            let seen = serious.map(|it| self.sighting(now, it, &evidence, around));
            let standing = Standing {
                now,
                misses: self.present.misses,
                callers_misses: around.callers.misses,
                callers_recent_misses: around.callers.recent_misses,
                last_answer: self.last_answer(&around.census),
                cause: self.cause.as_ref(),
                is_in_doubt: is_idle && !is_passed_over && quiet < FORGOTTEN,
            };
            self.incidents.observe(seen.as_ref(), &standing);
        }
        // Errors and open circuits are on the timeline already, but a standstill fails no call.
        if let Some((trouble, Extent::Total)) = diagnosis
            && !matches!(trouble, Trouble::Failing | Trouble::Refused)
            && self.incidents.current().is_some()
        {
            self.timeline.note_standstill(second);
        }
        self.review_alerts(now, quiet >= FORGOTTEN);

        let census = &around.census;
        self.findings = Findings {
            condition: self.condition(diagnosis, is_idle),
            trouble: diagnosis.map(|(trouble, _)| trouble),
            now: Now {
                period: Duration::from_secs(seconds),
                answered: window[Got::Answer],
                degraded: window[Got::StandIn],
                failed: window[Got::Failure],
                refused: window[Got::Refusal],
                invalid: window[Got::Invalid],
                gave_up: window[Got::Nothing],
                waiting: evidence.waiting,
                late: evidence.late,
                longest_wait: census.longest_seconds().map(Duration::from_secs),
                streaming: census.streaming,
            },
            slow_after: self.recent.slow_after(&self.settings).or(late_after),
        };
    }

    /// Puts the circuits' changes on the timeline, each at its own time.
    fn follow_circuits(&mut self, now: Instant, around: &Surroundings) {
        self.circuits = around.circuits.clone();
        let all = around.summed.iter().flatten().chain([&around.circuits]);
        let unwritten = self.epoch.start_of(self.timeline.second)..now;
        let changes = all
            .flat_map(Circuits::changes)
            .filter(|at| unwritten.contains(at));
        let mut times: Vec<_> = changes.chain([now]).collect();
        times.sort_unstable();
        for at in times {
            let is_open = around.circuits.any_open_at(at) || around.are_all_summed_open_at(at);
            (self.timeline).set_open(self.epoch.second(at), is_open && !self.in_maintenance);
        }
    }

    /// Takes in what happened without a call's ending.
    fn catch_up(&mut self, now: Instant, around: &Surroundings) {
        if around.rejected > 0 && self.circuits.any_unclosed() {
            let ending = RecentEnding::at(now, Got::Refusal, around.rejected);
            self.present.push(self.epoch.second(now), ending);
        } else {
            // The circuit has closed since these calls were refused. They count in the total,
            // but must not make the present look bad.
            self.present.misses += around.rejected;
        }
        if self.present.last_miss.map(|it| it.at) < self.last_content(&around.census) {
            self.present.end_run();
        }
    }

    /// The misses of the present trouble. A spell reaches back only a minute, and a run of rare
    /// calls may be older.
    fn recent_misses(&self, spell: Option<(u64, u64)>) -> u64 {
        let in_spell = spell.map_or(0, |(_, misses)| misses);
        in_spell.max(self.present.run.unserved())
    }

    /// A long stream shows life well before it ends, unless it is streams that break or stall.
    fn last_content(&self, census: &Census) -> Option<Instant> {
        let are_breaking = self.present.run.unserved() > 0
            && self.present.last_miss.is_some_and(|miss| miss.was_stream);
        (census.streaming > census.stalled && !are_breaking)
            .then(|| self.epoch.start_of(census.last_content))
    }

    fn last_answer(&self, census: &Census) -> Option<Instant> {
        self.last_content(census).max(self.present.last_answer)
    }

    /// The longest wait among the calls begun since the newest that was answered. An older call's
    /// wait may be an ordinary one, which began well before any trouble.
    fn unanswered_for(&self, now: Instant, census: &Census) -> Duration {
        let longest = census.longest_within(self.seconds_since_answered(now));
        Duration::from_secs(longest.unwrap_or(0))
    }

    /// How long ago the newest call that was answered began.
    fn seconds_since_answered(&self, now: Instant) -> u64 {
        let answered = (self.present.answered_up_to).map_or(0, |at| self.epoch.second(at));
        self.epoch.second(now).saturating_sub(answered)
    }

    /// How long nothing has been going on.
    fn quiet_for(&self, now: Instant, around: &Surroundings) -> Duration {
        let under_way = around.census.waiting() + around.census.streaming + around.queued.0;
        if under_way > 0 || around.is_paused || self.timeline.open {
            return Duration::ZERO;
        }
        let latest = self.last_call.max(self.present.last_miss.map(|it| it.at));
        latest.map_or(Duration::MAX, |at| now - at)
    }

    fn evidence(
        &self,
        now: Instant,
        window: ServedCounts,
        late_after: Option<Duration>,
        around: &Surroundings,
    ) -> TroubleSigns {
        let is_provider = self.provider.is_some();
        // A provider's call is also dropped when a hedge beats it, and then no caller gave up.
        let weighed = |counts: ServedCounts| match is_provider && !around.callers.are_giving_up {
            true => counts.without(Got::Nothing),
            false => counts,
        };
        let openings = || {
            self.circuits
                .troubled(now, IDLE)
                .map(|(_, opening)| opening)
        };
        let is_cut_off = openings().any(|it| self.present.answered_up_to <= Some(it.at));
        let last_answer = self.last_answer(&around.census);
        let older_than = |seconds| around.census.older_than(seconds);
        let late = late_after.map_or(0, |it| older_than(it.as_secs_f64().ceil() as u64));
        let overtaken = older_than(self.seconds_since_answered(now).saturating_sub(1));
        TroubleSigns {
            is_provider,
            window: weighed(window),
            run: weighed(self.present.run),
            answers_in_a_row: self.present.answers_in_a_row,
            max_error_rate: self.settings.max_error_rate,
            is_cut_off: is_cut_off || around.are_all_summed_open_at(now),
            has_open_circuit: self.circuits.any_open_at(now),
            opened_on_silence: openings().any(|it| it.cause == Cause::Silent),
            is_paused: around.is_paused,
            has_nobody_to_ask: around.has_nobody_to_ask,
            has_long_unanswered: self.unanswered_for(now, &around.census) >= STALLED_AFTER,
            down_model: around.down_model.map(|(trouble, _)| trouble),
            has_failed_lately: self.own_words_at.is_some_and(|at| now - at < FORGOTTEN),
            has_just_answered: last_answer.is_some_and(|at| now - at < JUST_NOW),
            has_no_recent_answer: last_answer.is_none_or(|at| now - at >= STALLED_AFTER),
            waiting: around.census.waiting(),
            late,
            late_in_a_row: late.saturating_sub(overtaken),
            streaming: around.census.streaming,
            queued: around.queued.0,
        }
    }

    fn sighting(
        &self,
        now: Instant,
        (trouble, extent): Diagnosis,
        evidence: &TroubleSigns,
        around: &Surroundings,
    ) -> Sighting {
        let held = match trouble {
            Trouble::Waiting | Trouble::Silent if extent == Extent::Total => evidence.waiting,
            Trouble::Queueing | Trouble::Paused => evidence.queued,
            Trouble::Waiting => evidence.late,
            _ => 0,
        };
        let (_, of_model) = around.down_model.unzip();
        let has_misses = evidence.window.unserved() > 0;
        let spell = self
            .present
            .spell(self.epoch.second(now))
            .filter(|_| has_misses);
        let longest_wait = match trouble {
            Trouble::Queueing | Trouble::Paused => around.queued.1,
            _ if extent == Extent::Total => self.unanswered_for(now, &around.census),
            _ => Duration::from_secs(around.census.longest_seconds().unwrap_or(0)),
        };
        // The trouble began with the earliest of its signs.
        let starts = [
            spell.map(|(second, _)| self.epoch.start_of(second)),
            self.present.run_began,
            self.circuits.troubled(now, IDLE).map(|(_, it)| it.at).min(),
            now.checked_sub(longest_wait).filter(|_| held > 0),
        ];
        // These go on between calls. Any other trouble was last seen at its last miss.
        let lasts =
            held > 0 || evidence.has_open_circuit || evidence.is_paused || of_model.is_some();
        let last_miss = self.present.last_miss.filter(|_| !lasts);
        Sighting {
            trouble,
            extent,
            since: starts.into_iter().flatten().min().unwrap_or(now),
            until: last_miss.map_or(now, |miss| miss.at),
            missed: self.recent_misses(spell).max(of_model.unwrap_or(0)),
            held,
        }
    }

    fn condition(&self, diagnosis: Option<Diagnosis>, is_idle: bool) -> Condition {
        let is_probing = self.circuits.troubled(self.reviewed_at, IDLE).count() > 0;
        let is_shaky = is_probing || !self.firing.is_empty();
        match diagnosis {
            _ if self.in_maintenance => Condition::Maintenance,
            Some((_, Extent::Total)) => Condition::Down,
            Some(_) => Condition::Degraded,
            None if is_idle && self.last_call.is_some() => Condition::Idle,
            None if is_shaky => Condition::Degraded,
            None if self.present.last_answer.is_some() => Condition::Up,
            None => Condition::Unknown,
        }
    }
}
