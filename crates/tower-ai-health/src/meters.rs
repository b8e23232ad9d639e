//! The metrics.
//!
//! Keys are kept but handles are not, so a recorder may be installed after the layers are built.

use std::sync::{Arc, OnceLock};

use metrics::{Key, Label, Level, Metadata, Unit, with_recorder};
use tower_ai_breaker::State;
use tower_ai_core::Usage;

use crate::call::{EndedCall, is_unpriced};
use crate::ledger::Findings;
use crate::{AlertKind, Condition, QuotaLeft};

static METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, None);

/// The overall monitor has names of its own, so that a sum over providers counts no call twice.
const SCOPES: [(&str, &str); 2] = [
    ("provider", "for each provider"),
    ("overall", "as callers saw it"),
];

const CONDITIONS: [(Condition, &str); 6] = [
    (Condition::Unknown, "unknown"),
    (Condition::Up, "up"),
    (Condition::Degraded, "degraded"),
    (Condition::Down, "down"),
    (Condition::Idle, "idle"),
    (Condition::Maintenance, "maintenance"),
];

/// Each metric's name and help. Counters end in `_total`.
const OF_MONITORS: [(&str, &str); 20] = [
    ("calls_total", "Calls by verdict"),
    ("tokens_total", "Input and output tokens"),
    ("cost_microdollars_total", "Cost in millionths of a dollar"),
    ("unpriced_total", "Calls that the cost leaves out"),
    (
        "overruled_total",
        "Refusals that another provider overruled",
    ),
    ("lost_total", "Calls cancelled in favour of a rival"),
    ("lost_microdollars_total", "The estimated cost of those"),
    ("degraded_total", "Cached or static answers"),
    ("incidents_total", "Incidents opened"),
    ("latency_seconds", "How long successes and timeouts took"),
    ("first_token_seconds", "How long streams took to start"),
    (
        "availability_ratio",
        "The share of the last day that was up",
    ),
    ("alert_firing", "1 while an alert is firing"),
    ("circuit_state", "0 closed, 1 half-open or 2 open"),
    ("quota_left", "Requests or tokens that may be spent now"),
    ("limiter_calls", "Calls in flight or queued"),
    ("queue_wait_seconds", "The longest wait in the queue"),
    ("paused_seconds", "How much longer the limiter is paused"),
    ("condition", "1 for the present condition"),
    ("open_calls", "Calls that are waiting, late or streaming"),
];
const OF_SPEND: [(&str, &str); 4] = [
    ("requests_total", "Requests that have ended"),
    ("unserved_total", "Requests that had no live answer"),
    OF_MONITORS[1],
    OF_MONITORS[2],
];

pub(crate) fn describe() {
    let of_monitors = SCOPES.map(|scope| (scope, &OF_MONITORS[..]));
    let of_spend =
        [("model", "for each model"), ("tenant", "for each tenant")].map(|it| (it, &OF_SPEND[..]));
    for ((scope, whose), metrics) in of_monitors.into_iter().chain(of_spend) {
        for &(name, help) in metrics {
            let (key, help) = (
                format!("tower_ai_{scope}_{name}").into(),
                format!("{help}, {whose}.").into(),
            );
            let unit = name.ends_with("_seconds").then_some(Unit::Seconds);
            with_recorder(|recorder| match name {
                "latency_seconds" | "first_token_seconds" => {
                    recorder.describe_histogram(key, unit, help)
                }
                _ if name.ends_with("_total") => recorder.describe_counter(key, unit, help),
                _ => recorder.describe_gauge(key, unit, help),
            });
        }
    }
}

pub(crate) struct HealthMeters {
    scope: &'static str,
    provider: Option<Label>,
    /// By verdict, after one for abandoned calls.
    calls: [OnceLock<Key>; 16],
    latency: Key,
    first_token: Key,
    input_tokens: Key,
    output_tokens: Key,
    cost: Key,
    unpriced: Key,
    degraded: Key,
    /// For each condition, and for calls that are waiting, late and streaming.
    each_second: ([Key; CONDITIONS.len()], [Key; 3]),
}

fn key(scope: &str, provider: &Option<Label>, name: &str, extra: Option<Label>) -> Key {
    let labels: Vec<_> = provider.iter().cloned().chain(extra).collect();
    Key::from_parts(format!("tower_ai_{scope}_{name}"), labels).to_retained()
}

impl HealthMeters {
    pub(crate) fn new(provider: Option<&Arc<str>>) -> Self {
        let (scope, _) = SCOPES[usize::from(provider.is_none())];
        let provider = provider.map(|name| Label::new("provider", Arc::clone(name)));
        let key = |name, extra| key(scope, &provider, name, extra);
        Self {
            calls: Default::default(),
            latency: key("latency_seconds", None),
            first_token: key("first_token_seconds", None),
            input_tokens: key("tokens_total", Some(Label::new("type", "input"))),
            output_tokens: key("tokens_total", Some(Label::new("type", "output"))),
            cost: key("cost_microdollars_total", None),
            unpriced: key("unpriced_total", None),
            degraded: key("degraded_total", None),
            each_second: (
                CONDITIONS.map(|(_, name)| key("condition", Some(Label::new("condition", name)))),
                ["waiting", "late", "streaming"]
                    .map(|state| key("open_calls", Some(Label::new("state", state)))),
            ),
            scope,
            provider,
        }
    }

    /// `microdollars` is what the call added to the rounded total, so tiny costs are not lost.
    pub(crate) fn call(&self, call: &EndedCall, microdollars: u64) {
        let at = call.verdict.map_or(0, |verdict| verdict as usize + 1);
        let calls = self.calls[at].get_or_init(|| {
            let verdict = Label::new("verdict", call.label());
            key(self.scope, &self.provider, "calls_total", Some(verdict))
        });
        with_recorder(|recorder| {
            let count = |key, by| recorder.register_counter(key, &METADATA).increment(by);
            count(calls, 1);
            let times = [
                (&self.latency, call.latency()),
                (&self.first_token, call.first_token),
            ];
            for (key, time) in times {
                if let Some(time) = time {
                    recorder.register_histogram(key, &METADATA).record(time);
                }
            }
            if call.is_degraded_success() {
                count(&self.degraded, 1);
            }
        });
        if let Some(usage) = &call.usage {
            self.usage(usage, microdollars, call.degraded);
        }
    }

    pub(crate) fn usage(&self, usage: &Usage, microdollars: u64, is_free: bool) {
        with_recorder(|recorder| {
            let count = |key, by| recorder.register_counter(key, &METADATA).increment(by);
            count(&self.input_tokens, usage.input_tokens);
            count(&self.output_tokens, usage.output_tokens);
            if usage.cost.is_some() {
                count(&self.cost, microdollars);
            } else if is_unpriced(usage) && !is_free {
                count(&self.unpriced, 1);
            }
        });
    }

    pub(crate) fn overruled(&self) {
        self.add("overruled_total", 1);
    }

    pub(crate) fn lost(&self, microdollars: u64) {
        self.add("lost_total", 1);
        self.add("lost_microdollars_total", microdollars);
    }

    pub(crate) fn findings(&self, findings: &Findings, new_incidents: u64) {
        let Findings { condition, now, .. } = findings;
        let (condition_keys, open_keys) = &self.each_second;
        with_recorder(|recorder| {
            let set = |key, value: f64| recorder.register_gauge(key, &METADATA).set(value);
            for (key, (each, _)) in condition_keys.iter().zip(CONDITIONS) {
                set(key, (each == *condition).into());
            }
            for (key, calls) in open_keys.iter().zip([now.waiting, now.late, now.streaming]) {
                set(key, calls as f64);
            }
        });
        self.add("incidents_total", new_incidents);
    }

    /// With no data an exported gauge must not keep its last value, so it becomes NaN.
    pub(crate) fn availability(&self, share: Option<f64>) {
        self.set("availability_ratio", None, share.unwrap_or(f64::NAN));
    }

    pub(crate) fn alert(&self, kind: AlertKind, firing: bool) {
        let label = Label::new("alert", kind.as_str());
        self.set("alert_firing", Some(label), firing.into());
    }

    /// `None` for a circuit that is no longer watched.
    pub(crate) fn circuit(&self, name: &str, state: Option<State>) {
        let level = match state {
            Some(State::Closed) => 0.0,
            Some(State::HalfOpen) => 1.0,
            Some(State::Open) => 2.0,
            None => f64::NAN,
        };
        let label = Label::new("circuit", name.to_owned());
        self.set("circuit_state", Some(label), level);
    }

    pub(crate) fn quota(&self, quota: &QuotaLeft) {
        self.set_quota(quota, |value| value);
    }

    /// For a limiter that is no longer watched. `quota` says which gauges it had.
    pub(crate) fn forget_quota(&self, quota: &QuotaLeft) {
        self.set_quota(quota, |_| f64::NAN);
    }

    fn set_quota(&self, quota: &QuotaLeft, shown: fn(f64) -> f64) {
        for (name, label, value, amount) in [
            ("quota_left", "quota", "requests", quota.requests),
            ("quota_left", "quota", "tokens", quota.tokens),
            ("limiter_calls", "state", "in_flight", quota.in_flight),
            ("limiter_calls", "state", "queued", Some(quota.queued)),
        ] {
            if let Some(amount) = amount {
                self.set(name, Some(Label::new(label, value)), shown(amount as f64));
            }
        }
        for (name, time) in [
            ("queue_wait_seconds", quota.longest_wait),
            ("paused_seconds", quota.paused_for),
        ] {
            self.set(name, None, shown(time.unwrap_or_default().as_secs_f64()));
        }
    }

    fn add(&self, name: &str, amount: u64) {
        let key = key(self.scope, &self.provider, name, None);
        with_recorder(|recorder| recorder.register_counter(&key, &METADATA).increment(amount));
    }

    fn set(&self, name: &str, extra: Option<Label>, value: f64) {
        let key = key(self.scope, &self.provider, name, extra);
        with_recorder(|recorder| recorder.register_gauge(&key, &METADATA).set(value));
    }
}

/// The counters of one model or one tenant: requests, the unserved, input tokens, output tokens and cost.
pub(crate) struct SpendMeters([Key; 5]);

impl SpendMeters {
    pub(crate) fn new(kind: &'static str, name: &str) -> Self {
        let whose = Some(Label::new(kind, name.to_owned()));
        let tokens = |of| key(kind, &whose, "tokens_total", Some(Label::new("type", of)));
        let plain = |name| key(kind, &whose, name, None);
        Self([
            plain("requests_total"),
            plain("unserved_total"),
            tokens("input"),
            tokens("output"),
            plain("cost_microdollars_total"),
        ])
    }

    pub(crate) fn request(&self, usage: &Usage, microdollars: u64, is_unserved: bool) {
        let amounts = [
            1,
            is_unserved.into(),
            usage.input_tokens,
            usage.output_tokens,
            microdollars,
        ];
        with_recorder(|recorder| {
            for (key, amount) in self.0.iter().zip(amounts) {
                recorder.register_counter(key, &METADATA).increment(amount);
            }
        });
    }
}
