//! The status page. `maud` escapes all text but our own style sheet and script.

mod card;
mod chart;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::timeline::Timeline;
use crate::{Condition, Status, words};
use card::{card, look};
use chart::Plot;

/// A range of time that the reader can choose.
struct Range {
    id: &'static str,
    label: &'static str,
    slot_seconds: u64,
    slots: u64,
}

const RANGES: [Range; 3] = [
    Range {
        id: "minute",
        label: "Minute",
        slot_seconds: 1,
        slots: 60,
    },
    Range {
        id: "hour",
        label: "Hour",
        slot_seconds: 60,
        slots: 60,
    },
    Range {
        id: "day",
        label: "Day",
        slot_seconds: 900,
        slots: 96,
    },
];

/// A young process gets a shorter plot, down to this, rather than a mostly empty one.
const MIN_SLOTS: u64 = 20;

/// From this age in seconds, the page opens on the hour.
const SETTLED: u64 = 600;

/// The page may load nothing, and fetch only from its own host.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; \
                      connect-src 'self'; img-src data:";

/// `age` is the number of seconds since monitoring began.
pub(crate) fn plots(timeline: &Timeline, age: u64) -> [Plot; 3] {
    RANGES.map(|range| {
        let slots = (age / range.slot_seconds + 1).clamp(MIN_SLOTS, range.slots);
        Plot {
            range: range.id,
            slot_seconds: range.slot_seconds,
            slots: timeline.series(range.slot_seconds, slots),
        }
    })
}

/// `plots` holds each provider's, then the overall ones.
pub(crate) fn render(status: &Status, plots: &[[Plot; 3]], age: u64) -> String {
    let (condition, headline) = headline(status);
    let chosen = if age < SETTLED { "minute" } else { "hour" };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (headline) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("style.css"))) }
                noscript { meta http-equiv="refresh" content="5"; }
            }
            body {
                p #offline hidden role="alert" { "The server is not answering. These figures are old." }
                header #headline data-live {
                    h1 class=(look(condition).0) { (headline) }
                    p { "Updated " (humantime::format_rfc3339_seconds(status.at).to_string().replace('T', " ").replace('Z', " UTC")) }
                }
                nav aria-label="Time range" {
                    @for range in &RANGES {
                        label {
                            input id=(range.id) type="radio" name="range" checked[range.id == chosen];
                            (range.label)
                        }
                    }
                }
                main #figures data-live { (figures(status, plots)) }
                footer {
                    span.key.mean { "mean latency" }
                    span.key.first { "mean first token" }
                    span.key.slowest { "slowest" }
                    span.key.ok { "successes" }
                    span.key.errors { "errors" }
                    span.key.outage { "outage" }
                }
                script type="module" { (PreEscaped(include_str!("refresh.js"))) }
            }
        }
    };
    page.into_string()
}

fn figures(status: &Status, plots: &[[Plot; 3]]) -> Markup {
    let summaries = [&status.overall].into_iter().chain(&status.providers);
    html! {
        @for summary in summaries {
            @for alert in &summary.alerts {
                p.alert {
                    b { (summary.name) } " " (alert.detail) " "
                    small { (words::ago(alert.at, status.at)) }
                }
            }
        }
        @if let Some(plots) = plots.last() {
            section.overall { (card("Overall", &status.overall, plots, status.at)) }
        }
        section.providers {
            @for (summary, plots) in status.providers.iter().zip(plots) {
                (card(&summary.name, summary, plots, status.at))
            }
        }
    }
}

fn headline(status: &Status) -> (Condition, String) {
    let total = status.providers.len();
    let having = |condition| {
        let providers = status.providers.iter();
        providers
            .filter(|summary| summary.condition == condition)
            .count()
    };
    let some = |count, state| match (count, total) {
        (_, 1) => format!("The provider is {state}"),
        _ if count == total => format!("All providers are {state}"),
        (1, _) => format!("1 of {total} providers is {state}"),
        _ => format!("{count} of {total} providers are {state}"),
    };
    let (down, degraded) = (having(Condition::Down), having(Condition::Degraded));
    match status.overall.condition {
        _ if down > 0 && down == total => (Condition::Down, some(down, "down")),
        Condition::Down => (Condition::Down, "Calls are failing".into()),
        _ if down > 0 => (Condition::Degraded, some(down, "down")),
        _ if degraded > 0 => (Condition::Degraded, some(degraded, "degraded")),
        Condition::Degraded => (Condition::Degraded, "Service is degraded".into()),
        Condition::Unknown if having(Condition::Up) == 0 => {
            (Condition::Unknown, "No data yet".into())
        }
        _ => (Condition::Up, "Calls are succeeding".into()),
    }
}
