//! One sentence on what callers are getting, and on who is to blame.

use std::time::SystemTime;

use serde::Serialize;

use crate::words::{between, rough_length};
use crate::{AlertKind, Condition, Summary, Trouble};

/// More names than this would push the incidents off a phone's screen.
const MAX_NAMED: usize = 3;

/// What the status page says at its top.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Headline {
    /// The overall condition, but at least `Degraded` while a provider is in trouble.
    pub condition: Condition,
    /// Such as "Calls are succeeding; openai is down". It is for people, and its words may change.
    pub text: String,
}

impl Headline {
    pub(crate) fn new(overall: &Summary, providers: &[Summary], at: SystemTime) -> Self {
        let (callers, culprits) = (callers(overall, at), culprits(providers));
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

fn callers(overall: &Summary, at: SystemTime) -> String {
    let now = &overall.now;
    let counts = now.counts();
    if let Some(trouble) = overall.trouble {
        let is_all = overall.condition == Condition::Down || now.answered + now.streaming == 0;
        return trouble.of_callers(is_all);
    }
    let miss = counts.commonest_miss().map(Trouble::from);
    let is_firing = |kind| overall.alerts.iter().any(|alert| alert.kind == kind);
    match (miss, overall.last_call) {
        (Some(miss), _) if counts.unserved() * 5 >= counts.total() => {
            miss.of_callers(now.answered == 0)
        }
        (Some(_), _) => "Most calls are succeeding".into(),
        _ if now.answered > 0 && is_firing(AlertKind::Latency) => {
            "Calls are succeeding, but slowly".into()
        }
        _ if now.answered > 0 => "Calls are succeeding".into(),
        _ if now.waiting + now.streaming > 0 => "Calls are under way".into(),
        (_, Some(last)) => format!("No calls for {}", rough_length(between(last, at).as_secs())),
        (_, None) => "No data yet".into(),
    }
}

/// "a and b are down, c is paused".
fn culprits(providers: &[Summary]) -> Option<String> {
    let mut sick: Vec<_> = providers
        .iter()
        .filter_map(|it| Some((it.condition == Condition::Down, it.trouble?, &it.name)))
        .collect();
    sick.sort_by_key(|&(is_down, trouble, _)| (!is_down, trouble.of_provider(is_down)));
    let unnamed = sick.len().saturating_sub(MAX_NAMED);
    let named: Vec<_> = (sick.iter().take(MAX_NAMED))
        .map(|&(is_down, trouble, name)| (trouble.of_provider(is_down), name.as_str()))
        .collect();
    let clause = |alike: &[(&str, &str)]| {
        let names: Vec<_> = alike.iter().map(|&(_, name)| name).collect();
        let state = alike[0].0;
        match &names[..] {
            [others @ .., last] if !others.is_empty() => {
                format!("{} and {last} are {state}", others.join(", "))
            }
            _ => format!("{} is {state}", names.concat()),
        }
    };
    let mut clauses: Vec<_> = named.chunk_by(|a, b| a.0 == b.0).map(clause).collect();
    clauses.extend((unnamed > 0).then(|| format!("and {unnamed} more in trouble")));
    (!clauses.is_empty()).then(|| clauses.join(", "))
}
