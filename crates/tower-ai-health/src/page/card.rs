//! One monitor's part of the page.

use std::time::SystemTime;

use maud::{Markup, html};
use tower_ai_breaker::State;

use super::chart::{Plot, chart};
use crate::words::{ago, clock, count, count_of, dollars, percent, rough_length, time};
use crate::{
    AlertKind, Calls, Circuit, Condition, Latency, Now, QuotaLeft, QuotaLimit, Summary, Trouble,
};

/// A condition's CSS class and label.
pub(super) fn class_and_label(condition: Condition) -> (&'static str, &'static str) {
    match condition {
        Condition::Unknown => ("idle", "No data"),
        Condition::Up => ("up", "Up"),
        Condition::Degraded => ("degraded", "Degraded"),
        Condition::Down => ("down", "Down"),
        Condition::Idle => ("idle", "Idle"),
        Condition::Maintenance => ("idle", "Maintenance"),
    }
}

/// `provider` is `None` for the overall card. `period` says what time the totals cover.
pub(super) fn card(
    provider: Option<&str>,
    summary: &Summary,
    plots: &[Plot],
    now: SystemTime,
    period: &str,
) -> Markup {
    let (class, label) = class_and_label(summary.condition);
    let label = match summary.trouble {
        Some(Trouble::Silent) => "Silent",
        Some(Trouble::Paused) => "Paused",
        _ => label,
    };
    let title = provider.unwrap_or("Overall");
    let observed = format!("of {} seen", rough_length(summary.observed.as_secs()));
    let errors = if provider.is_some() {
        "Errors"
    } else {
        "Unserved"
    };
    let is_idle = summary.condition == Condition::Idle;
    let untried = summary.last_call.filter(|_| is_idle);
    let recent = if is_idle {
        "of last calls"
    } else {
        "of recent calls"
    };
    // An incident has its own place, at the top.
    let alerts = summary
        .alerts
        .iter()
        .filter(|it| it.kind != AlertKind::Incident);
    html! {
        article data-key={ (provider.is_some()) " " (title) } data-moves { div {
            header {
                h2 { (title) }
                span class={ "badge " (class) } { (label) }
                @if let Some(at) = untried { small { "not tried since " (clock(at, now)) } }
            }
            dl.figures {
                (figure("Available", summary.availability.map(percent), &observed))
                (figure(errors, summary.error_rate.map(percent), recent))
                (p95(summary))
            }
            .plots data-key="plots" { @for plot in plots { (chart(plot)) } }
            table {
                tr { td {} @for name in ["mean", "p50", "p95", "p99"] { th { (name) } } }
                (spread("Latency", summary.latency))
                (spread("First token", summary.first_token))
            }
            dl.facts {
                @for alert in alerts {
                    div data-key=(alert.kind.as_str()) { dt { "Alert" } dd.alert { (alert.detail) } }
                }
                @if provider.is_some() { (fact("Now", now_counts(&summary.now))) }
                (limits(summary, now))
                (totals(summary, period))
                (latest(summary, now))
            }
        } }
    }
}

/// What calls are getting now, if there are any.
pub(super) fn now_counts(now: &Now) -> Option<Markup> {
    let mut items = amounts([
        (now.answered, "answered"),
        (now.degraded, "cached or static"),
        (now.failed, "failed"),
        (now.refused, "refused"),
        (now.invalid, "invalid"),
        (now.gave_up, "gave up"),
    ]);
    if let Some(last) = items.last_mut() {
        *last += &format!(" in the last {}", rough_length(now.period.as_secs()));
    }
    items.extend(amounts([
        (now.streaming, "streaming"),
        (now.waiting, "waiting"),
    ]));
    if let Some(longest) = now.longest_wait.filter(|it| it.as_secs() > 1) {
        items.push(format!("longest {}", rough_length(longest.as_secs())));
    }
    (!items.is_empty()).then(|| list(items))
}

/// "3 failed" and the like, for each amount that is not zero.
fn amounts<const N: usize>(amounts: [(u64, &str); N]) -> Vec<String> {
    let seen = amounts.into_iter().filter(|(amount, _)| *amount > 0);
    seen.map(|(amount, what)| format!("{} {what}", count(amount)))
        .collect()
}

fn limits(summary: &Summary, now: SystemTime) -> Markup {
    // A second circuit, such as one for embeddings, is news only when it is not closed.
    let circuits = summary.circuits.iter().enumerate();
    let shown = circuits.filter(|(at, it)| *at == 0 || it.state != State::Closed);
    let circuits: Vec<_> = shown
        .map(|(_, it)| circuit(it, &summary.name, now))
        .collect();
    html! {
        @if let Some(left) = &summary.quota {
            (fact("Quota left", quota(left, &summary.quota_limits)))
            (fact("Limiter", queue(left)))
        }
        (fact("Circuit", (!circuits.is_empty()).then(|| html! { @for it in circuits { (it) } })))
    }
}

fn totals(summary: &Summary, period: &str) -> Markup {
    let tokens = summary.input_tokens.zip(summary.output_tokens);
    let tokens = tokens.map(|(input, output)| {
        list([
            format!("{} in", count(input)),
            format!("{} out", count(output)),
        ])
    });
    let Calls { lost, unpriced, .. } = summary.calls;
    let left_out =
        (unpriced > 0).then(|| format!("leaves out {} with no price", count_of(unpriced, "call")));
    let cost = match summary.cost {
        Some(cost) => Some(list(
            [format!("{} {period}", dollars(cost))]
                .into_iter()
                .chain(left_out),
        )),
        None => left_out.map(|_| html! { "no price is set" }),
    };
    let wasted = summary
        .lost_cost
        .map(|cost| format!("about {}", dollars(cost)));
    let rivals = (lost > 0).then(|| {
        list(
            [format!("{} lost a race", count_of(lost, "call"))]
                .into_iter()
                .chain(wasted),
        )
    });
    html! {
        (fact("Calls", Some(calls(&summary.calls))))
        (fact("Tokens", tokens))
        (fact("Cost", cost))
        (fact("Rivals", rivals))
    }
}

fn latest(summary: &Summary, now: SystemTime) -> Markup {
    let last_failure = summary.last_failure.as_ref().map(|failure| {
        html! {
            (list([ago(failure.at, now), failure.verdict.to_string()]))
            @if let Some(message) = &failure.message { samp { (message) } }
        }
    });
    html! {
        (fact("Last success", summary.last_success.map(|at| html! { (ago(at, now)) })))
        (fact("Last failure", last_failure))
    }
}

/// Calls that have no answer are not timed, so in a hang the last answers' p95 would look well.
fn p95(summary: &Summary) -> Markup {
    let p95 = summary.latency.map(|it| it.p95);
    let is_hung = matches!(
        summary.trouble,
        Some(Trouble::Silent | Trouble::Waiting | Trouble::GivingUp)
    );
    match p95.filter(|_| is_hung) {
        Some(p95) => {
            let longest = summary.now.longest_wait.filter(|it| *it > p95);
            let value = longest.map_or("unknown".into(), |it| format!("{}+", time(it)));
            figure("Latency", Some(value), &format!("p95 was {}", time(p95)))
        }
        None => figure("p95", p95.map(time), "latency"),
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

/// A row, if there is anything to say.
fn fact(label: &str, value: Option<Markup>) -> Markup {
    html! { @if let Some(value) = value { div data-key=(label) { dt { (label) } dd { (value) } } } }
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
    list([count(calls.total)].into_iter().chain(amounts(kinds)))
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

fn quota(left: &QuotaLeft, limits: &[QuotaLimit]) -> Option<Markup> {
    let describe = |(amount, unit): (Option<u64>, &str)| {
        let own = limits.iter().filter(|it| it.unit.starts_with(unit));
        let own = own.map(|it| format!("of {} per {}", count(it.limit), time(it.period)));
        let limit = own.reduce(|a, b| format!("{a} and {b}"));
        Some(format!(
            "{} {}",
            count_of(amount?, unit),
            limit.unwrap_or("by the provider's count".into())
        ))
    };
    let amounts = [(left.requests, "request"), (left.tokens, "token")];
    let known: Vec<_> = amounts.into_iter().filter_map(describe).collect();
    (!known.is_empty()).then(|| list(known))
}

fn queue(left: &QuotaLeft) -> Option<Markup> {
    let mut items = amounts([
        (left.in_flight.unwrap_or(0), "in flight"),
        (left.queued, "queued"),
    ]);
    items.extend(
        left.longest_wait
            .map(|wait| format!("longest wait {}", time(wait))),
    );
    items.extend(
        left.paused_for
            .map(|wait| format!("paused for {}", time(wait))),
    );
    (!items.is_empty()).then(|| list(items))
}

/// Its state, without its history: probes may change it twice a second, and the incident says more.
fn circuit(circuit: &Circuit, provider: &str, now: SystemTime) -> Markup {
    let closed = circuit.history.last().filter(|it| it.to == State::Closed);
    html! {
        p {
            @if circuit.name != provider { (circuit.name) ": " }
            b class=(circuit.state) { (circuit.state) }
            @if let Some(change) = closed { " " (ago(change.at, now)) }
        }
    }
}

/// Short phrases that wrap between each other rather than within.
pub(super) fn list(items: impl IntoIterator<Item = String>) -> Markup {
    html! { @for item in items { span.item { (item) } " " } }
}
