//! The tables of spend by model and by tenant.

use maud::{Markup, html};

use crate::words::{count, dollars};
use crate::{Spend, Status};

/// The rest are summed in a last row. The JSON has them all.
const ROWS_SHOWN: usize = 10;

pub(super) fn tables(status: &Status, period: &str) -> Markup {
    html! {
        @if !status.models.is_empty() || !status.tenants.is_empty() {
            section #spend .cards {
                @if !status.models.is_empty() { (table("model", &status.models, period)) }
                @if !status.tenants.is_empty() { (table("tenant", &status.tenants, period)) }
            }
        }
    }
}

fn table(kind: &str, rows: &[Spend], period: &str) -> Markup {
    let (shown, rest) = rows.split_at(rows.len().min(ROWS_SHOWN));
    html! {
        div.box {
            h2 { "Spend by " (kind) " " small { (period) } }
            table.spend {
                tr { th { (kind) } th { "requests" } th { "tokens" } th { "cost" } }
                @for spend in shown { (row(&spend.name, std::slice::from_ref(spend))) }
                @if !rest.is_empty() { (row(&format!("{} more", rest.len()), rest)) }
            }
        }
    }
}

fn row(name: &str, parts: &[Spend]) -> Markup {
    let sum = |of: fn(&Spend) -> u64| parts.iter().map(of).fold(0, u64::saturating_add);
    let cost = parts.iter().filter_map(|it| it.cost).reduce(|a, b| a + b);
    let marks = [
        (sum(|it| it.estimated), "estimated"),
        (sum(|it| it.unpriced), "unpriced"),
    ];
    html! {
        tr data-key=(name) {
            td { (name) }
            td { (count(sum(|it| it.requests))) }
            td { (count(sum(|it| it.input_tokens.saturating_add(it.output_tokens)))) }
            td {
                (cost.map_or("no price".into(), dollars))
                @for (requests, mark) in marks {
                    @if requests > 0 { small { (count(requests)) " " (mark) } }
                }
            }
        }
    }
}
