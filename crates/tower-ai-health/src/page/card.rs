//! One monitor's part of the page.

use std::time::SystemTime;

use maud::{Markup, html};

use super::chart::{Plot, chart};
use crate::words::{ago, count, dollars, percent, span, time};
use crate::{Calls, Circuit, Condition, Latency, QuotaLeft, Summary};

const CHANGES_SHOWN: usize = 3;

/// A condition's CSS class and label.
pub(super) fn look(condition: Condition) -> (&'static str, &'static str) {
    match condition {
        Condition::Unknown => ("unknown", "No data"),
        Condition::Up => ("up", "Up"),
        Condition::Degraded => ("degraded", "Degraded"),
        Condition::Down => ("down", "Down"),
    }
}

pub(super) fn card(title: &str, summary: &Summary, plots: &[Plot], now: SystemTime) -> Markup {
    let (class, label) = look(summary.condition);
    let tokens = summary.input_tokens.zip(summary.output_tokens);
    let observed = format!("of {} seen", span(summary.observed.as_secs()));
    let never = || summary.error_rate.map(|_| html! { "none" });
    let last_success = summary.last_success.map(|at| html! { (ago(at, now)) });
    let last_failure = summary.last_failure.as_ref().map(|failure| {
        html! {
            (list([ago(failure.at, now), failure.verdict.to_string()]))
            @if let Some(message) = &failure.message { samp { (message) } }
        }
    });
    html! {
        article {
            header { h2 { (title) } span class={ "badge " (class) } { (label) } }
            dl.figures {
                (figure("Available", summary.availability.map(percent), &observed))
                (figure("Errors", summary.error_rate.map(percent), "of recent calls"))
                (figure("p95", summary.latency.map(|latency| time(latency.p95)), "latency"))
            }
            .plots { @for plot in plots { (chart(plot)) } }
            table {
                tr { td {} @for name in ["mean", "p50", "p95", "p99"] { th { (name) } } }
                (spread("Latency", summary.latency))
                (spread("First token", summary.first_token))
            }
            dl.facts {
                (fact("Calls", Some(calls(&summary.calls))))
                (fact("Tokens", tokens.map(|(input, output)| {
                    list([format!("{} in", count(input)), format!("{} out", count(output))])
                })))
                (fact("Cost", summary.cost.map(|cost| html! { (dollars(cost)) })))
                @if let Some(left) = &summary.quota { (fact("Quota left", quota(left))) }
                @for watched in &summary.circuits {
                    (fact("Circuit", Some(circuit(watched, &summary.name, now))))
                }
                (fact("Last success", last_success.or_else(never)))
                (fact("Last failure", last_failure.or_else(never)))
            }
        }
    }
}

fn figure(label: &str, value: Option<String>, note: &str) -> Markup {
    html! {
        div {
            dt { (label) }
            @match value {
                Some(value) => dd { b { (value) } small { (note) } },
                None => dd.none { "no data" },
            }
        }
    }
}

fn fact(label: &str, value: Option<Markup>) -> Markup {
    html! {
        dt { (label) }
        @match value {
            Some(value) => dd { (value) },
            None => dd.none { "no data" },
        }
    }
}

/// Short phrases that wrap between each other rather than within.
fn list(items: impl IntoIterator<Item = String>) -> Markup {
    html! { @for item in items { span.item { (item) } " " } }
}

fn calls(calls: &Calls) -> Markup {
    let kinds = [
        (calls.failed, "failed"),
        (calls.degraded, "cached or static"),
        (calls.overruled, "refused but answered elsewhere"),
        (calls.excused, "excused"),
        (calls.rejected, "rejected"),
        (calls.abandoned, "abandoned"),
    ];
    let seen = kinds.into_iter().filter(|(calls, _)| *calls > 0);
    let parts = seen.map(|(calls, kind)| format!("{} {kind}", count(calls)));
    list([count(calls.total)].into_iter().chain(parts))
}

fn spread(label: &str, latency: Option<Latency>) -> Markup {
    html! {
        tr {
            th scope="row" { (label) }
            @if let Some(latency) = latency {
                @for value in [latency.mean, latency.p50, latency.p95, latency.p99] {
                    td { (time(value)) }
                }
            } @else {
                td.none colspan="4" { "no data" }
            }
        }
    }
}

fn quota(left: &QuotaLeft) -> Option<Markup> {
    let amounts = [
        (left.requests, "requests"),
        (left.tokens, "tokens"),
        (left.in_flight, "in flight"),
        (Some(left.queued).filter(|&queued| queued > 0), "queued"),
    ];
    let amounts = amounts.map(|(amount, unit)| Some(format!("{} {unit}", count(amount?))));
    let pause = left
        .paused_for
        .map(|wait| format!("paused for {}", time(wait)));
    let known: Vec<_> = amounts.into_iter().flatten().chain(pause).collect();
    (!known.is_empty()).then(|| list(known))
}

fn circuit(circuit: &Circuit, provider: &str, now: SystemTime) -> Markup {
    let changes = circuit.history.iter().rev().take(CHANGES_SHOWN);
    html! {
        @if circuit.name != provider { (circuit.name) ": " }
        b class=(circuit.state) { (circuit.state) }
        small { (list(changes.map(|change| format!("{} {}", change.to, ago(change.at, now))))) }
    }
}
