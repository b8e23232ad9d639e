//! Incidents: trouble with a beginning and an end.
//!
//! Trouble comes and goes by the second, and each incident alerts someone. A circuit that probes
//! early may open by mistake and close again within a second. So an incident opens only once trouble
//! has lasted three seconds and touched a call, and is dated back to its start. It closes after 30
//! calm seconds, and its end is dated back to the last trouble. If the next one begins within ten
//! minutes, that needs twice the calm, up to ten minutes.
//!
//! Take a provider that fails for 20 s in every 70. The 50 calm seconds close its first incident. The
//! second needs 60, and so stays open: two incidents in an hour, not fifty.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tokio::time::Instant;

use crate::epoch::Epoch;
use crate::trouble::Extent;
use crate::words::{count_of, length, short};
use crate::{Condition, Failure, Trouble, wire};

const LEAST_LENGTH: Duration = Duration::from_secs(3);
const LEAST_CALM: Duration = Duration::from_secs(30);
const MOST_CALM: Duration = Duration::from_secs(600);

/// How many closed incidents a monitor keeps.
const MAX_CLOSED: usize = 20;

/// A stretch of trouble for one provider, or for callers.
///
/// A queue that moves is no incident, nor are long waits before there is any answer to compare them
/// with. If calls stop altogether, one stays open for at least five minutes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Incident {
    /// The provider's name, or `None` if it is callers who are going unserved.
    pub provider: Option<String>,
    /// Whether its alert is firing. It stays open for a while after it has `ended`, in case the
    /// trouble returns.
    pub open: bool,
    /// What is wrong, or once it has ended, what was wrong at its worst.
    pub trouble: Trouble,
    /// `Down` or `Degraded`, for the same moment as `trouble`.
    pub condition: Condition,
    /// When the trouble began.
    #[serde(serialize_with = "wire::time")]
    pub began: SystemTime,
    /// When trouble was last seen, if there is none now.
    #[serde(serialize_with = "wire::maybe_time")]
    pub ended: Option<SystemTime>,
    /// Whether a call has been answered since it ended. If not, calls may only have stopped.
    pub recovered: bool,
    /// How long it lasted, or has so far.
    #[serde(serialize_with = "wire::seconds")]
    pub length: Duration,
    /// The calls that it failed, turned away or kept waiting. For a provider, each attempt is one.
    pub calls: u64,
    /// The callers who got no live answer while it lasted, for any reason.
    pub unserved: u64,
    /// The latest error, in the provider's own words if it gave any.
    pub cause: Option<Failure>,
}

impl Incident {
    /// "a is down", or "Calls are failing". In the past tense once it has ended.
    pub(crate) fn title(&self) -> String {
        let (is_total, has_ended) = (self.condition == Condition::Down, self.ended.is_some());
        match &self.provider {
            Some(name) => {
                let verb = if has_ended { "was" } else { "is" };
                format!(
                    "{} {verb} {}",
                    short(name),
                    self.trouble.of_provider(is_total)
                )
            }
            None if has_ended => self.trouble.of_callers(is_total).replace(" are ", " were "),
            None => self.trouble.of_callers(is_total),
        }
    }

    /// An alert goes to the log, so this leaves out the cause, which may quote a prompt.
    pub(crate) fn alert_detail(&self) -> String {
        let (title, calls) = (self.title(), count_of(self.calls, "call"));
        let doubt = match self.ended.is_some() && !self.recovered {
            true => ", with no answer seen since",
            false => "",
        };
        format!("{title} ({}, {calls}){doubt}", length(self.length))
    }
}

/// Trouble, as seen at one moment.
pub(crate) struct Sighting {
    pub(crate) trouble: Trouble,
    pub(crate) extent: Extent,
    pub(crate) since: Instant,
    /// The latest sign of it.
    pub(crate) until: Instant,
    /// The calls that it has left unserved so far, and those that it keeps waiting.
    pub(crate) missed: u64,
    pub(crate) held: u64,
}

/// How things stand, whether or not there is trouble.
pub(crate) struct Standing<'a> {
    pub(crate) now: Instant,
    /// This monitor's unserved calls and the overall monitor's, since the start.
    pub(crate) misses: u64,
    pub(crate) callers_misses: u64,
    /// The part of `callers_misses` that belongs to the present trouble.
    pub(crate) callers_recent_misses: u64,
    pub(crate) last_answer: Option<Instant>,
    pub(crate) cause: Option<&'a Failure>,
    /// Calls have stopped, so the calm proves nothing yet, and an incident stays open.
    pub(crate) is_in_doubt: bool,
}

#[derive(Clone)]
struct OpenIncident {
    incident: Incident,
    began: Instant,
    last_sign: Instant,
    worst: (Trouble, Condition),
    misses_before: u64,
    callers_misses_before: u64,
}

#[derive(Clone)]
pub(crate) struct Incidents {
    provider: Option<String>,
    epoch: Epoch,
    open: Option<OpenIncident>,
    closed: VecDeque<Incident>,
    last_end: Option<Instant>,
    calm_needed: Duration,
    pub(crate) total_opened: u64,
}

impl Incidents {
    pub(crate) fn new(provider: Option<&str>, epoch: Epoch) -> Self {
        Self {
            provider: provider.map(Into::into),
            epoch,
            open: None,
            closed: VecDeque::new(),
            last_end: None,
            calm_needed: LEAST_CALM,
            total_opened: 0,
        }
    }

    pub(crate) fn observe(&mut self, seen: Option<&Sighting>, standing: &Standing<'_>) {
        // An incident may close for want of calls, long before the answer that shows its recovery.
        let last_answer = standing.last_answer.map(|at| self.epoch.date(at));
        for incident in &mut self.closed {
            incident.recovered |= last_answer >= incident.ended;
        }
        if let (None, Some(seen)) = (&self.open, seen) {
            self.open_if_due(seen, standing);
        }
        let Some(open) = &mut self.open else { return };
        if let Some(seen) = seen {
            return open.extend(seen, standing);
        }
        open.mark_ended(self.epoch);
        open.incident.recovered = standing.last_answer >= Some(open.last_sign);
        if standing.now - open.last_sign >= self.calm_needed && !standing.is_in_doubt {
            self.close();
        }
    }

    fn open_if_due(&mut self, seen: &Sighting, standing: &Standing<'_>) {
        let began = self.last_end.map_or(seen.since, |end| seen.since.max(end));
        // While nobody is served, the trouble lasts even if no further call shows it.
        let is_total = seen.extent == Extent::Total;
        let until = if is_total { standing.now } else { seen.until };
        // The misses of an incident that has closed may still be in view, and must not open another.
        let is_new = Some(seen.until) > self.last_end;
        if until - began < LEAST_LENGTH || seen.missed + seen.held == 0 || !is_new {
            return;
        }
        self.calm_needed = match self.last_end {
            Some(end) if began - end < MOST_CALM => (self.calm_needed * 2).min(MOST_CALM),
            _ => LEAST_CALM,
        };
        self.total_opened += 1;
        self.open = Some(OpenIncident {
            incident: Incident {
                provider: self.provider.clone(),
                open: true,
                trouble: seen.trouble,
                condition: Condition::Degraded,
                began: self.epoch.date(began),
                ended: None,
                recovered: false,
                length: Duration::ZERO,
                calls: 0,
                unserved: 0,
                cause: None,
            },
            began,
            last_sign: seen.until,
            worst: (seen.trouble, Condition::Degraded),
            misses_before: standing.misses.saturating_sub(seen.missed),
            callers_misses_before: standing
                .callers_misses
                .saturating_sub(standing.callers_recent_misses),
        });
    }

    pub(crate) fn close(&mut self) {
        if let Some(mut open) = self.open.take() {
            open.mark_ended(self.epoch);
            open.incident.open = false;
            self.last_end = Some(open.last_sign);
            self.closed.push_front(open.incident);
            self.closed.truncate(MAX_CLOSED);
        }
    }

    pub(crate) fn current(&self) -> Option<&Incident> {
        self.open.as_ref().map(|open| &open.incident)
    }

    /// The newest first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Incident> {
        self.current().into_iter().chain(&self.closed)
    }
}

impl OpenIncident {
    fn extend(&mut self, seen: &Sighting, standing: &Standing<'_>) {
        let condition = match seen.extent {
            Extent::Total => Condition::Down,
            _ => Condition::Degraded,
        };
        if condition == Condition::Down || self.worst.1 != Condition::Down {
            self.worst = (seen.trouble, condition);
        }
        self.last_sign = self.last_sign.max(seen.until);
        let incident = &mut self.incident;
        (incident.trouble, incident.condition) = (seen.trouble, condition);
        (incident.ended, incident.recovered) = (None, false);
        incident.length = standing.now - self.began;
        let touched = standing.misses - self.misses_before + seen.held;
        incident.calls = incident.calls.max(touched);
        incident.unserved = (standing.callers_misses).saturating_sub(self.callers_misses_before);
        if let Some(cause) = standing.cause.filter(|it| it.at >= incident.began) {
            incident.cause = Some(cause.clone());
        }
    }

    fn mark_ended(&mut self, epoch: Epoch) {
        let incident = &mut self.incident;
        (incident.trouble, incident.condition) = self.worst;
        incident.ended = Some(epoch.date(self.last_sign));
        incident.length = self.last_sign - self.began;
    }
}
