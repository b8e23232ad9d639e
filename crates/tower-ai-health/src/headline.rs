//! One sentence on what callers are getting, and on who is to blame.

use std::time::Duration;

use serde::Serialize;

use crate::words::{between, rough_length, short};
use crate::{AlertKind, Condition, Spend, Status, Trouble};

/// More names than this would push the incidents off a phone's screen.
const MAX_NAMED: usize = 3;

const STALE: Duration = Duration::from_secs(10);

/// What the status page says at its top.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Headline {
    /// The overall condition, but at least `Degraded` while a provider is in trouble, a model is down or a
    /// tenant is shut out.
    pub condition: Condition,
    /// Such as "Calls are succeeding; openai is down". It is for people, and its words may change.
    pub text: String,
}

impl Headline {
    pub(crate) fn new(status: &Status) -> Self {
        let overall = &status.overall;
        let (callers, culprits) = (callers(status), culprits(status));
        let condition = match overall.condition {
            Condition::Down => Condition::Down,
            _ if culprits.is_some() => Condition::Degraded,
            condition => condition,
        };
        let text = match culprits {
            Some(culprits) => format!("{callers}; {culprits}"),
            None => callers,
        };
        Self { condition, text }
    }
}

fn callers(status: &Status) -> String {
    let (overall, now, at) = (&status.overall, &status.overall.now, status.at);
    if let Some(trouble) = overall.trouble {
        let is_all = overall.condition == Condition::Down || now.answered + now.streaming == 0;
        return trouble.of_callers(is_all);
    }
    // A tenant at its own limit is in no overall count, and may be the only one who is asking.
    let is_stale = overall
        .last_success
        .is_none_or(|it| between(it, at) >= STALE);
    if is_stale
        && now.waiting + now.streaming == 0
        && status
            .cut_off()
            .any(|(_, it)| it.trouble == Some(Trouble::Refused))
    {
        return Trouble::Refused.of_callers(true);
    }
    let is_firing = |kind| overall.alerts.iter().any(|alert| alert.kind == kind);
    match overall.last_call {
        _ if now.counts().unserved() > 0 => "Most calls are succeeding".into(),
        _ if now.answered > 0 && is_firing(AlertKind::Latency) => {
            "Calls are succeeding, but slowly".into()
        }
        _ if now.answered > 0 => "Calls are succeeding".into(),
        _ if now.streaming > 0 => "Calls are under way".into(),
        None if now.waiting > 0 => "Callers are waiting for answers".into(),
        _ if now.waiting > 0 => "Calls are under way".into(),
        Some(last) => format!("No calls for {}", rough_length(between(last, at).as_secs())),
        None => "No data yet".into(),
    }
}

impl Status {
    /// The models that are down and the tenants that are shut out, each after its kind. There are none
    /// while nobody at all is served.
    pub(crate) fn cut_off(&self) -> impl Iterator<Item = (&'static str, &Spend)> {
        let is_shut_out =
            |it: &&Spend| it.condition == Condition::Down && it.trouble != Some(Trouble::Invalid);
        let models = self
            .models
            .iter()
            .filter(|it| it.is_named)
            .map(|it| ("model", it));
        let tenants = self
            .tenants
            .iter()
            .filter(is_shut_out)
            .map(|it| ("tenant", it));
        models
            .chain(tenants)
            .filter(|_| self.overall.condition != Condition::Down)
    }
}

/// What follows "is" after the name of such a model or tenant.
pub(crate) fn cut_off_state(kind: &str) -> &'static str {
    if kind == "model" { "down" } else { "shut out" }
}

/// "model m and a are down, c is paused; tenant t is shut out".
fn culprits(status: &Status) -> Option<String> {
    let of_kind = |wanted| {
        let rows = status.cut_off().filter(move |(kind, _)| *kind == wanted);
        rows.map(|(kind, it)| (cut_off_state(kind), format!("{kind} {}", short(&it.name))))
    };
    let mut providers: Vec<_> = (status.providers.iter())
        .filter_map(|it| Some((it.condition == Condition::Down, it.trouble?, &it.name)))
        .collect();
    providers.sort_by_key(|&(is_down, trouble, _)| (!is_down, trouble.of_provider(is_down)));
    let providers = providers
        .iter()
        .map(|&(is_down, trouble, name)| (trouble.of_provider(is_down), short(name)));
    let parts = [
        sentence(of_kind("model").chain(providers).collect()),
        sentence(of_kind("tenant").collect()),
    ];
    parts
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}; {b}"))
}

/// `sick` holds each one's state and name.
fn sentence(mut sick: Vec<(&str, String)>) -> Option<String> {
    let unnamed = sick.drain(MAX_NAMED.min(sick.len())..).count();
    let clause = |alike: &[(&str, String)]| {
        let names: Vec<_> = alike.iter().map(|(_, name)| &**name).collect();
        let state = alike[0].0;
        match &names[..] {
            [others @ .., last] if !others.is_empty() => {
                format!("{} and {last} are {state}", others.join(", "))
            }
            _ => format!("{} is {state}", names.concat()),
        }
    };
    let mut clauses: Vec<_> = sick.chunk_by(|a, b| a.0 == b.0).map(clause).collect();
    clauses.extend((unnamed > 0).then(|| format!("and {unnamed} more in trouble")));
    (!clauses.is_empty()).then(|| clauses.join(", "))
}
