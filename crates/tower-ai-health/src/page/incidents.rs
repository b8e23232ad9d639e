//! The open incidents, and the list of those that have closed.

use std::time::{SystemTime, UNIX_EPOCH};

use maud::{Markup, html};

use super::card::{class_and_label, list};
use crate::words::{ago, clock, count_of, length};
use crate::{Incident, Status};

/// How many closed incidents the page lists. The JSON has all that are kept.
const CLOSED_SHOWN: usize = 10;

pub(super) fn open(status: &Status) -> Markup {
    let open = status.incidents.iter().filter(|it| it.open);
    html! {
        section #open aria-label="Open incidents" {
            @for incident in open { (entry(incident, status.at)) }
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
    let cause = incident.cause.as_ref().and_then(|it| it.message.as_ref());
    html! {
        div class={ "incident " (tone) } data-key=(key) {
            p { b { (incident.title()) } " " span.length { "for " (lasted) } }
            small { (list(facts)) }
            @if let Some(cause) = cause { samp { (cause) } }
        }
    }
}
