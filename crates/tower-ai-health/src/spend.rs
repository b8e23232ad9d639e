//! What requests have cost, by model and by tenant.
//!
//! Names come from outside and each becomes a metric's label, which can never be taken back. So the
//! first names to come keep a row each, and all later ones share one. The totals stay exact.

use std::collections::HashMap;
use std::ops::{Add, AddAssign};
use std::sync::Arc;

use serde::Serialize;
use tower_ai_core::Usage;

use crate::Summary;
use crate::call::{is_unpriced, with_real_cost};
use crate::meters::SpendMeters;

const MAX_NAMES: usize = 100;

/// Longer than any real name. A longer one is counted with the overflow.
const MAX_NAME_BYTES: usize = 128;

/// What one model's or one tenant's requests have consumed, since [`Status::since`](crate::Status).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spend {
    /// The model or the tenant. All after the first 100, and any over 128 bytes, are `(other)`.
    pub name: String,
    /// Requests that have ended.
    pub requests: u64,
    /// Tokens in them.
    pub input_tokens: u64,
    /// Tokens in their replies.
    pub output_tokens: u64,
    /// The cost in dollars of those that had a price.
    pub cost: Option<f64>,
    /// The requests whose cost is in part an estimate.
    pub estimated: u64,
    /// The requests that consumed tokens and had no price, which `cost` leaves out.
    pub unpriced: u64,
}

/// Spend by one kind of name.
pub(crate) struct SpendBook {
    /// `model` or `tenant`.
    kind: &'static str,
    rows: HashMap<Box<str>, (Spend, Arc<SpendMeters>)>,
}

impl SpendBook {
    pub(crate) fn new(kind: &'static str) -> Self {
        let rows = HashMap::new();
        Self { kind, rows }
    }

    /// Returns what exports the request, to be called outside the lock.
    pub(crate) fn add(&mut self, name: &str, usage: Usage) -> impl FnOnce() + use<> {
        let has_room = self.rows.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES;
        let (row, meters) = match self.rows.get_mut(name) {
            Some(known) => known,
            None => self.open(if has_room { name } else { OVERFLOW_NAME }),
        };
        let (usage, before) = (with_real_cost(usage), microdollars(row.cost));
        row.requests += 1;
        row.input_tokens = row.input_tokens.saturating_add(usage.input_tokens);
        row.output_tokens = row.output_tokens.saturating_add(usage.output_tokens);
        row.cost = sum_known(row.cost, usage.cost);
        row.estimated += u64::from(usage.is_estimate);
        row.unpriced += u64::from(is_unpriced(&usage));
        let (meters, added) = (Arc::clone(meters), microdollars(row.cost) - before);
        move || meters.request(&usage, added)
    }

    fn open(&mut self, name: &str) -> &mut (Spend, Arc<SpendMeters>) {
        self.rows.entry(name.into()).or_insert_with(|| {
            let row = Spend {
                name: name.into(),
                ..Spend::default()
            };
            (row, Arc::new(SpendMeters::new(self.kind, name)))
        })
    }

    /// The dearest first.
    pub(crate) fn rows(&self) -> Vec<Spend> {
        let mut rows: Vec<_> = self.rows.values().map(|(row, _)| row.clone()).collect();
        rows.sort_by(|a, b| {
            let by_cost = b.cost.unwrap_or(0.0).total_cmp(&a.cost.unwrap_or(0.0));
            by_cost.then_with(|| (b.requests, &a.name).cmp(&(a.requests, &b.name)))
        });
        rows
    }
}

/// The figures that the overall summary takes as the sum of the providers'.
#[derive(Clone, Copy, Default)]
pub(crate) struct Consumed {
    pub(crate) usage: Option<Usage>,
    pub(crate) unpriced: u64,
    pub(crate) lost: u64,
    pub(crate) lost_cost: Option<f64>,
}

impl Consumed {
    pub(crate) fn of(summary: &Summary) -> Self {
        let tokens = summary.input_tokens.zip(summary.output_tokens);
        let usage = tokens.map(|(input, output)| {
            let mut usage = Usage::new(input, output);
            usage.cost = summary.cost;
            usage
        });
        Self {
            usage,
            unpriced: summary.calls.unpriced,
            lost: summary.calls.lost,
            lost_cost: summary.lost_cost,
        }
    }
}

impl AddAssign for Consumed {
    fn add_assign(&mut self, other: Self) {
        self.usage = sum_known(self.usage, other.usage);
        self.unpriced += other.unpriced;
        self.lost += other.lost;
        self.lost_cost = sum_known(self.lost_cost, other.lost_cost);
    }
}

/// `None` only if both are.
fn sum_known<T: Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).reduce(T::add)
}

/// Counters are whole numbers, so they follow the rounded total, and tiny costs are not lost.
pub(crate) fn microdollars(cost: Option<f64>) -> u64 {
    (cost.unwrap_or(0.0) * 1e6).round() as u64
}

pub(crate) const OVERFLOW_NAME: &str = "(other)";
