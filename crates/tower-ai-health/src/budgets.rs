use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::wire;

/// What a [watched](crate::Health::watch_budgets) budget has left, in dollars.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BudgetLeft {
    /// Whose it is, or `None` for the budget of all requests.
    pub tenant: Option<String>,
    /// What may be spent in a period.
    pub limit: f64,
    /// What is left of that.
    pub left: f64,
    /// How long each cost counts, or how long this month is.
    #[serde(serialize_with = "wire::seconds")]
    pub period: Duration,
    /// How soon money next comes back: a month's all at once, and a rolling period's as each cost ages out.
    /// `None` while a rolling period has nothing spent.
    #[serde(serialize_with = "wire::maybe_seconds")]
    pub renews_in: Option<Duration>,
}

pub(crate) type ReadBudgets = Arc<dyn Fn(&[&str]) -> Vec<BudgetLeft> + Send + Sync>;
