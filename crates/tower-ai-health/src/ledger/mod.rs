//! One monitor's figures: a plain state machine that is handed the time.

mod alerts;
pub(crate) mod findings;
mod review;

use tokio::time::Instant;
use tower_ai_core::{Usage, Verdict};

use crate::call::{CountedAs, EndedCall, Got, is_unpriced};
use crate::circuits::Circuits;
use crate::epoch::Epoch;
use crate::incident::Incidents;
use crate::present::{Present, RecentEnding};
use crate::recent::Recent;
use crate::settings::HealthSettings;
use crate::timeline::Timeline;
use crate::{Alert, Calls, Failure, Summary};
pub(crate) use findings::Findings;
use findings::IDLE;
pub(crate) use review::{OverallView, Surroundings};

#[derive(Clone)]
pub(crate) struct Ledger {
    provider: Option<String>,
    epoch: Epoch,
    pub(crate) settings: HealthSettings,
    pub(crate) calls: Calls,
    recent: Recent,
    present: Present,
    pub(crate) timeline: Timeline,
    usage: Option<Usage>,
    /// What the calls that lost to a rival cost.
    lost_cost: Option<f64>,
    last_call: Option<Instant>,
    last_success: Option<Instant>,
    last_failure: Option<Failure>,
    /// The error that best explains the trouble, and when the service itself last gave one.
    cause: Option<Failure>,
    own_words_at: Option<Instant>,
    /// As the latest review read them.
    circuits: Circuits,
    in_maintenance: bool,
    /// What the latest review found.
    pub(crate) findings: Findings,
    pub(crate) incidents: Incidents,
    /// It never goes back, or a thread that came with an older time could resolve a new alert.
    reviewed_at: Instant,
    firing: Vec<Alert>,
    /// Alerts fired or resolved, and not yet taken.
    pub(crate) unannounced: Vec<Alert>,
}

impl Ledger {
    pub(crate) fn new(provider: Option<&str>, epoch: Epoch, settings: HealthSettings) -> Self {
        Self {
            provider: provider.map(Into::into),
            epoch,
            settings,
            calls: Calls::default(),
            recent: Recent::default(),
            present: Present::new(epoch),
            timeline: Timeline::new(),
            usage: None,
            lost_cost: None,
            last_call: None,
            last_success: None,
            last_failure: None,
            cause: None,
            own_words_at: None,
            circuits: Circuits::default(),
            in_maintenance: false,
            findings: Findings::default(),
            incidents: Incidents::new(provider, epoch),
            reviewed_at: epoch.start_of(0),
            firing: Vec::new(),
            unannounced: Vec::new(),
        }
    }

    /// `second` is that of `now`.
    pub(crate) fn record(&mut self, now: Instant, second: u64, call: &EndedCall) {
        self.count(call);
        self.last_call = Some(now);
        if self.in_maintenance {
            return;
        }
        let got = call.got();
        if let Some(got) = got {
            let ending = RecentEnding {
                got,
                calls: 1,
                began: call.began,
                at: now,
                was_stream: call.first_token.is_some(),
            };
            self.present.push(second, ending);
        }
        if call.is_live_success() {
            self.last_success = Some(now);
        } else if got != Some(Got::Answer) {
            self.note_failure(now, call);
        }
        if matches!(call.counted_as, CountedAs::Succeeded | CountedAs::Failed) {
            self.recent.push(call, &self.settings);
            self.timeline.push(second, call);
        } else if matches!(got, Some(Got::Invalid | Got::Nothing)) {
            self.timeline.push_unanswered(second);
        }
    }

    fn count(&mut self, call: &EndedCall) {
        let calls = &mut self.calls;
        calls.total += 1;
        *match call.counted_as {
            CountedAs::Succeeded => &mut calls.succeeded,
            CountedAs::Failed => &mut calls.failed,
            CountedAs::Excused => &mut calls.excused,
            CountedAs::Rejected => &mut calls.rejected,
            CountedAs::Abandoned => &mut calls.abandoned,
        } += 1;
        calls.degraded += u64::from(call.is_degraded_success());
        calls.lost += u64::from(call.lost);
        if let Some(usage) = call.usage {
            self.add_usage(usage, call.degraded);
            if let Some(cost) = usage.cost.filter(|_| call.lost) {
                *self.lost_cost.get_or_insert(0.0) += cost;
            }
        }
    }

    pub(crate) fn add_usage(&mut self, usage: Usage, is_free: bool) {
        self.usage = Some(self.usage.unwrap_or_default() + usage);
        self.calls.unpriced += u64::from(is_unpriced(&usage) && !is_free);
    }

    fn note_failure(&mut self, now: Instant, call: &EndedCall) {
        let failure = || Failure {
            at: self.epoch.date(now),
            verdict: call
                .failure_verdict
                .or(call.verdict)
                .unwrap_or(Verdict::Transient),
            message: call.message.clone(),
        };
        // "The circuit is open" must not bury the error that opened it.
        let has_better = self.own_words_at.is_some_and(|at| now - at < IDLE);
        if call.message.is_some() && (call.has_own_words || !has_better) {
            self.cause = Some(failure());
            self.own_words_at = call.has_own_words.then_some(now).or(self.own_words_at);
        }
        if call.counted_as == CountedAs::Failed || call.degraded {
            self.last_failure = Some(failure());
        }
    }

    /// The cost of all calls, and of those that lost to a rival.
    pub(crate) fn costs(&self) -> [Option<f64>; 2] {
        [self.usage.and_then(|usage| usage.cost), self.lost_cost]
    }

    pub(crate) fn set_maintenance(&mut self, now: Instant, in_maintenance: bool) {
        if std::mem::replace(&mut self.in_maintenance, in_maintenance) == in_maintenance {
            return;
        }
        self.incidents.close();
        self.present.end_run();
        self.resolve_all(now, "it was taken out of service");
        let second = self.epoch.second(now);
        let is_open = !in_maintenance && self.circuits.any_open_at(now);
        self.timeline.set_open(second, is_open);
        self.timeline.forget_result(second);
    }

    /// Everything but the quota, which its limiter knows.
    pub(crate) fn summary(&self) -> Summary {
        let (availability, observed) = self.timeline.availability();
        let is_ongoing = (self.incidents.current()).is_some_and(|it| it.ended.is_none());
        let present_errors = self.findings.now.unserved_share().filter(|_| is_ongoing);
        let errors = present_errors.unwrap_or(self.recent.failed());
        Summary {
            name: self.provider.as_deref().unwrap_or("overall").into(),
            condition: self.findings.condition,
            trouble: self.findings.trouble,
            now: self.findings.now,
            calls: self.calls,
            success_rate: errors.others().rate(),
            error_rate: errors.rate(),
            latency: self.recent.latency(),
            first_token: self.recent.first_token(),
            availability,
            observed,
            last_call: self.last_call.map(|at| self.epoch.date(at)),
            last_success: self.last_success.map(|at| self.epoch.date(at)),
            last_failure: self.last_failure.clone(),
            input_tokens: self.usage.map(|usage| usage.input_tokens),
            output_tokens: self.usage.map(|usage| usage.output_tokens),
            cost: self.usage.and_then(|usage| usage.cost),
            lost_cost: self.lost_cost,
            circuits: self.circuits.summary(self.epoch),
            quota: None,
            quota_limits: Vec::new(),
            alerts: self.firing.clone(),
        }
    }
}
