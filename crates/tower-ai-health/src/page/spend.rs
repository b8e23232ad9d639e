//! The tables of models, tenants and budgets.

use std::time::Duration;

use maud::{Markup, html};

use super::card::class_and_label;
use crate::words::{count, dollars, rough_length, short};
use crate::{BudgetLeft, Spend, Status};

/// The rest are summed or counted in a last row. The JSON has them all.
const ROWS_SHOWN: usize = 10;

pub(super) fn tables(status: &Status, period: &str) -> Markup {
    html! {
        section #spend .cards {
            @if !status.models.is_empty() { (table("model", &status.models, period)) }
            @if !status.tenants.is_empty() { (table("tenant", &status.tenants, period)) }
            @if !status.budgets.is_empty() { (budgets(&status.budgets)) }
        }
    }
}

/// Those in trouble come first, or one that is shut out and so costs nothing would not be shown.
fn table(kind: &str, rows: &[Spend], period: &str) -> Markup {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_key(|it| it.trouble.is_none());
    let (shown, rest) = rows.split_at(rows.len().min(ROWS_SHOWN));
    html! {
        div.box data-key=(kind) {
            h2 { "By " (kind) " " small { (period) } }
            table.spend {
                tr { th { (kind) } th { "requests" } th { "tokens" } th { "cost" } }
                @for spend in shown { (row(&spend.name, &[spend])) }
                @if !rest.is_empty() { (row(&format!("{} more", rest.len()), rest)) }
            }
        }
    }
}

fn row(name: &str, parts: &[&Spend]) -> Markup {
    let sum = |of: fn(&Spend) -> u64| parts.iter().map(|it| of(it)).fold(0, u64::saturating_add);
    let cost = parts.iter().filter_map(|it| it.cost).reduce(|a, b| a + b);
    let mark =
        |requests, what| html! { @if requests > 0 { small { (count(requests)) " " (what) } } };
    html! {
        tr data-key=(name) {
            td {
                span title=(name) { (short(name)) }
                @if let [only] = parts {
                    @let (class, label) = class_and_label(only.condition);
                    small class={ "state " (class) } { (label) }
                }
            }
            td { (count(sum(|it| it.requests))) (mark(sum(|it| it.unserved), "unserved")) }
            td { (count(sum(|it| it.input_tokens.saturating_add(it.output_tokens)))) }
            td {
                (cost.map_or("no price".into(), dollars))
                (mark(sum(|it| it.estimated), "estimated"))
                (mark(sum(|it| it.unpriced), "unpriced"))
            }
        }
    }
}

fn budgets(budgets: &[BudgetLeft]) -> Markup {
    let shown = budgets
        .iter()
        .enumerate()
        .filter(|(at, it)| *at < ROWS_SHOWN || it.tenant.is_none());
    let hidden = budgets.len() - shown.clone().count();
    html! {
        div.box data-key="budgets" {
            h2 { "Budgets" }
            table.spend {
                tr { th { "budget" } th { "left" } }
                @for (_, budget) in shown {
                    tr data-key=[&budget.tenant] {
                        td { (short(budget.tenant.as_deref().unwrap_or("All requests"))) small { (renewal(budget)) } }
                        td {
                            span.state.down[budget.left == 0.0] { (dollars(budget.left)) }
                            small { "of " (dollars(budget.limit)) " per " (rough_length(budget.period.as_secs())) }
                        }
                    }
                }
                @if hidden > 0 { tr { td colspan="2" { (hidden) " more, with more left" } } }
            }
        }
    }
}

pub(super) fn renewal(budget: &BudgetLeft) -> String {
    let words = |wait: Duration| format!("renews in {}", rough_length(wait.as_secs()));
    budget.renews_in.map_or("nothing is spent".into(), words)
}
