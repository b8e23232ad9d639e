//! The open incidents, and the list of those that have closed.

use std::time::{SystemTime, UNIX_EPOCH};

use maud::{Markup, html};

use super::card::{class_and_label, list};
use super::spend::renewal;
use crate::headline::cut_off_state;
use crate::words::{ago, clock, count_of, dollars, length, short};
use crate::{BudgetLeft, Incident, Spend, Status};

/// How many closed incidents the page lists. The JSON has all that are kept.
const CLOSED_SHOWN: usize = 10;

/// The tables have the rest.
const CUT_OFF_SHOWN: usize = 5;

pub(super) fn open(status: &Status) -> Markup {
    let open = status.incidents.iter().filter(|it| it.open);
    html! {
        section #open aria-label="Open incidents" {
            @for incident in open { (entry(incident, status.at)) }
            @for (kind, row) in status.cut_off().take(CUT_OFF_SHOWN) { (cut_off(kind, row, status)) }
        }
    }
}

pub(super) fn closed(status: &Status) -> Markup {
    let closed: Vec<_> = status.incidents.iter().filter(|it| !it.open).collect();
    html! {
        @if !closed.is_empty() {
            section #closed .box {
                h2 { "Recent incidents" }
                @for incident in closed.iter().take(CLOSED_SHOWN) { (entry(incident, status.at)) }
            }
        }
    }
}

/// A model that is down, or a tenant that is shut out.
fn cut_off(kind: &str, row: &Spend, status: &Status) -> Markup {
    let others = if kind == "model" { "tenants" } else { "models" };
    let is_own = |it: &&BudgetLeft| kind == "tenant" && it.tenant.as_ref() == Some(&row.name);
    let names: Vec<_> = row.affected.iter().map(|it| short(it)).collect();
    let facts = [
        row.trouble.map(|it| it.of_callers(true).to_lowercase()),
        (!names.is_empty()).then(|| format!("{others}: {}", names.join(", "))),
        status
            .budgets
            .iter()
            .find(is_own)
            .map(|it| format!("budget: {} left, {}", dollars(it.left), renewal(it))),
    ];
    html! {
        .incident.down data-key={ (kind) " " (row.name) } data-moves {
            p { b { (kind) " " (short(&row.name)) " is " (cut_off_state(kind)) } }
            small { (list(facts.into_iter().flatten())) }
        }
    }
}

fn entry(incident: &Incident, now: SystemTime) -> Markup {
    let (began, lasted) = (clock(incident.began, now), length(incident.length));
    let (tone, mut facts) = match incident.ended {
        None => (
            class_and_label(incident.condition).0,
            vec![format!("since {began}")],
        ),
        Some(ended) => {
            let end = match incident.recovered {
                true => format!("recovered {}", ago(ended, now)),
                false => format!("not tried since {}", clock(ended, now)),
            };
            ("idle", vec![format!("from {began}"), end])
        }
    };
    facts.extend(match (&incident.provider, incident.unserved) {
        (None, _) => vec![format!("{} touched", count_of(incident.calls, "caller"))],
        (Some(_), unserved) => vec![
            format!("{} touched", count_of(incident.calls, "call")),
            format!("{} unserved", count_of(unserved, "caller")),
        ],
    });
    let since_1970 = incident.began.duration_since(UNIX_EPOCH);
    let who = incident.provider.as_deref().unwrap_or_default();
    let key = format!("{} {who}", since_1970.unwrap_or_default().as_millis());
    let cause = (incident.cause.as_ref()).and_then(|it| Some((it.at, it.message.as_ref()?)));
    // The trouble may have changed since, as when errors give way to a hang.
    facts.extend(cause.map(|(at, _)| format!("last error {}", ago(at, now))));
    html! {
        div class={ "incident " (tone) } data-key=(key) data-moves {
            p { b { (incident.title()) } " " span.length { "for " (lasted) } }
            small { (list(facts)) }
            @if let Some((_, cause)) = cause { samp { (cause) } }
        }
    }
}
