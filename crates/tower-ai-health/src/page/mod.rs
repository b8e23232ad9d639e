//! The status page. `maud` escapes all text but our own style sheet and script.

mod card;
mod chart;
mod incidents;
mod requests;
mod spend;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::timeline::Timeline;
use crate::words::{between, clock, rough_length};
use crate::{Condition, Headline, Status, Summary};
use card::{card, class_and_label, now_counts};
use chart::Plot;

/// A range of time that the reader can choose.
struct TimeRange {
    id: &'static str,
    label: &'static str,
    slot_seconds: u64,
    slots: u64,
}

const RANGES: [TimeRange; 3] = [
    TimeRange {
        id: "minute",
        label: "Minute",
        slot_seconds: 1,
        slots: 60,
    },
    TimeRange {
        id: "hour",
        label: "Hour",
        slot_seconds: 60,
        slots: 60,
    },
    TimeRange {
        id: "day",
        label: "Day",
        slot_seconds: 900,
        slots: 96,
    },
];

/// A young process gets a shorter plot, down to this, rather than a mostly empty one.
const MIN_SLOTS: u64 = 20;

/// From this age in seconds, the page opens on the hour.
const OPENS_ON_HOUR_AFTER: u64 = 600;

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

/// `plots` holds each provider's, then the overall ones. With a `search`, it has a box for one.
pub(crate) fn render(
    status: &Status,
    plots: &[[Plot; 3]],
    age: u64,
    search: Option<&str>,
) -> String {
    let Headline { condition, text } = &status.headline;
    let chosen = if age < OPENS_ON_HOUR_AFTER {
        "minute"
    } else {
        "hour"
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (text) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("style.css"))) }
                noscript { meta http-equiv="refresh" content="5"; }
            }
            body {
                p #offline hidden role="alert" {}
                header #headline data-live {
                    h1 class=(class_and_label(*condition).0) { (text) }
                    p { (now_counts(&status.overall.now).unwrap_or_default()) }
                    p { "Updated " (clock(status.at, status.at)) }
                }
                nav aria-label="Time range" {
                    @for range in &RANGES {
                        label {
                            input id=(range.id) type="radio" name="range" checked[range.id == chosen];
                            (range.label)
                        }
                    }
                }
                main #figures data-live { (figures(status, plots, search)) }
                footer {
                    span.key.mean { "mean latency" }
                    span.key.first { "mean first token" }
                    span.key.slowest { "slowest" }
                    span.key.ok { "successes" }
                    span.key.errors { "errors, cached or static" }
                    span.key.unanswered { "gave up or invalid" }
                    span.key.outage { "outage" }
                }
                script type="module" { (PreEscaped(include_str!("refresh.js"))) }
            }
        }
    };
    page.into_string()
}

/// The worst comes first, so that it is on the first screen however many providers are well.
fn figures(status: &Status, plots: &[[Plot; 3]], search: Option<&str>) -> Markup {
    let Status { at, since, .. } = *status;
    let period = format!(
        "in the {} since {}",
        rough_length(between(since, at).as_secs()),
        clock(since, at)
    );
    let mut providers: Vec<_> = status.providers.iter().zip(plots).collect();
    providers.sort_by_key(|(summary, _)| urgency(summary));
    let sick = providers.partition_point(|(summary, _)| summary.trouble.is_some());
    let cards = |id: &str, providers: &[(&Summary, &[Plot; 3])]| {
        html! {
            section.cards id=(id) {
                @for (summary, plots) in providers { (card(Some(&summary.name), summary, *plots, at, &period)) }
            }
        }
    };
    let (requests, is_finding) = (
        requests::list(status, search),
        search.is_some_and(|it| !it.is_empty()),
    );
    html! {
        @if is_finding { (requests) }
        (incidents::open(status))
        (cards("sick", &providers[..sick]))
        @if let Some(plots) = plots.last() {
            section #overall .cards { (card(None, &status.overall, plots, at, &period)) }
        }
        (incidents::closed(status))
        (cards("well", &providers[sick..]))
        (spend::tables(status, &period))
        @if !is_finding { (requests) }
    }
}

/// Lowest first. Up and idle are alike, or cards would change places as traffic comes and goes.
fn urgency(summary: &Summary) -> u8 {
    match (summary.trouble, summary.condition) {
        (Some(_), Condition::Down) => 0,
        (Some(_), _) => 1,
        _ if !summary.alerts.is_empty() => 2,
        _ => 3,
    }
}
