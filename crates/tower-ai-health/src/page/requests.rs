//! The list of requests, each of which opens into a timeline.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use tower_ai_core::Verdict;

use super::card::list as items;
use crate::words::{clock, count_of, dollars, short, time};
use crate::{Concern, Reason, Request, Status, Step, StepKind};

pub(super) fn list(status: &Status, search: Option<&str>) -> Markup {
    let is_finding = search.is_some_and(|id| !id.is_empty());
    let (title, note, none) = match is_finding {
        true => ("Found", "", "No recent request has that id."),
        false => (
            "Requests",
            "that failed, fell back or were slow",
            "There are none.",
        ),
    };
    html! {
        @if search.is_some() || !status.requests.is_empty() {
            section #requests .box {
                h2 { (title) " " small { (note) } }
                @if let Some(id) = search {
                    form role="search" {
                        input type="search" name="request" value=(id) placeholder="A request's id" aria-label="A request's id";
                        button { "Find" }
                        @if is_finding { a href="?" { "Show all" } }
                    }
                }
                #listed { @for request in &status.requests { (entry(request, is_finding, status.at)) } }
                @if status.requests.is_empty() { p.none { (none) } }
            }
        }
    }
}

fn entry(request: &Request, is_open: bool, now: SystemTime) -> Markup {
    let (tone, label) = match request.concern {
        Some(Concern::Failed) => ("down", "Failed"),
        Some(Concern::FellBack) => ("degraded", "Fell back"),
        Some(Concern::Slow) => ("degraded", "Slow"),
        None => ("up", "Fine"),
    };
    let ending = match (request.verdict, &request.source) {
        (None, None) => "its caller left".into(),
        (None | Some(Verdict::Success), source) => {
            format!("answered by {}", short(source.as_deref().unwrap_or("?")))
        }
        (Some(verdict), _) => match request.refused_for().and(request.steps.last()) {
            Some(refusal) => describe(refusal).1.to_lowercase(),
            None => verdict.to_string(),
        },
    };
    let named =
        |kind, name: &Option<String>| name.as_ref().map(|name| format!("{kind} {}", short(name)));
    let facts = [
        Some(clock(request.at, now)),
        named("model", &request.model),
        named("tenant", &request.tenant),
    ];
    let ids = [
        Some(format!("id {}", request.id)),
        request
            .provider_ids
            .last()
            .map(|id| format!("provider's id {id}")),
        request.usage.cost.map(dollars),
    ];
    let cut_at = (request.steps_left_out > 0).then_some(request.steps.len() / 2);
    let has_said = request.steps.iter().any(|it| it.message == request.message);
    html! {
        details data-key=(request.id) open[is_open] {
            summary {
                span class={ "badge " (tone) } { (label) } " "
                (ending) " after " (time(request.elapsed)) " "
                small { (items(facts.into_iter().flatten())) }
            }
            small { (items(ids.into_iter().flatten())) }
            ol.steps {
                @for (at, step) in request.steps.iter().enumerate() {
                    @if cut_at == Some(at) { li.none { (count_of(request.steps_left_out as u64, "more step")) } }
                    (row(step, request.elapsed))
                }
            }
            @if let Some(message) = request.message.as_ref().filter(|_| !has_said) { samp { (message) } }
        }
    }
}

fn row(step: &Step, whole: Duration) -> Markup {
    let percent =
        |part: Duration| 100.0 * part.min(whole).as_secs_f64() / whole.as_secs_f64().max(1e-9);
    let place = format!(
        "--start:{:.1}%;--length:{:.1}%",
        percent(step.start),
        percent(step.length)
    );
    let (tone, words) = describe(step);
    html! {
        li class=(tone) {
            p { (words) " " small { "at " (time(step.start)) @if !step.length.is_zero() { ", for " (time(step.length)) } } }
            .track { i style=(place) {} }
            @if let Some(message) = &step.message { samp { (message) } }
        }
    }
}

/// A step's CSS class, and what it was.
fn describe(step: &Step) -> (&'static str, String) {
    let name = short(step.provider.as_deref().unwrap_or_default());
    let limit = |reason| match reason {
        Reason::TenantQuota => "the tenant's quota".into(),
        Reason::TenantBudget => "the tenant's budget".into(),
        Reason::Budget => "the budget".into(),
        Reason::CostCap => "its cost cap".into(),
        Reason::Quota => format!("{name}'s limiter"),
        Reason::CircuitOpen => format!("{name}'s circuit"),
        Reason::Maintenance => format!("{name}'s maintenance"),
        Reason::Unfit => format!("{name}'s API"),
        Reason::Retry => "another attempt".into(),
    };
    match step.kind {
        StepKind::Wait { reason } => ("degraded", format!("Waited for {}", limit(reason))),
        StepKind::Skip { reason } if step.provider.is_none() => {
            ("down", format!("Refused by {}", limit(reason)))
        }
        StepKind::Skip { reason } => {
            let why = match reason {
                Reason::Quota => "it is at its limit, or paused".into(),
                Reason::CircuitOpen => "its circuit is open".into(),
                Reason::Maintenance => "it is out of service".into(),
                Reason::Unfit => "it cannot take this request".into(),
                _ => format!("it does not fit {}", limit(reason)),
            };
            ("idle", format!("Skipped {name}: {why}"))
        }
        StepKind::Call {
            verdict,
            first_token,
            is_rival,
            lost_to_rival,
        } => {
            let (tone, ending) = match verdict {
                _ if lost_to_rival => ("idle", "lost the race".into()),
                None => ("idle", "was dropped".into()),
                Some(Verdict::Success) => ("up", "answered".into()),
                Some(verdict) => ("down", format!("failed ({verdict})")),
            };
            let role = if is_rival { ", as a rival," } else { "" };
            let began = first_token.map(|it| format!(", first token after {}", time(it)));
            (
                tone,
                format!("{name}{role} {ending}{}", began.unwrap_or_default()),
            )
        }
    }
}
