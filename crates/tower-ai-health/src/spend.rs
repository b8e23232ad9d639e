//! What requests have cost and what they are getting, by model and by tenant.
//!
//! Names come from outside and each becomes a metric's label, which can never be taken back. So the
//! first names to come keep a row each, and all later ones share one. The totals stay exact.

use std::collections::HashMap;
use std::ops::{Add, AddAssign};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use tower_ai_core::Usage;

use crate::call::{Got, is_unpriced, with_real_cost};
use crate::epoch::Epoch;
use crate::ledger::findings::IDLE;
use crate::meters::SpendMeters;
use crate::present::{Present, RecentEnding};
use crate::trouble::{Extent, TroubleSigns};
use crate::{Condition, Summary, Trouble};

const MAX_NAMES: usize = 100;

/// Longer than any real name. A longer one is counted with the overflow.
const MAX_NAME_BYTES: usize = 128;

const MAX_AFFECTED: usize = 10;

/// A tenant whose requests are held up is shut out once it has had no answer for this long.
const HELD_FOR: Duration = Duration::from_secs(10);

/// How one model's or one tenant's requests are doing, and what they have consumed since
/// [`Status::since`](crate::Status).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spend {
    /// The model or the tenant. All after the first 100, and any over 128 bytes, are `(other)`.
    pub name: String,
    /// `Down` once five or more in a row, and all of late, have had no live answer. A model is also down
    /// while all its providers are, and is not blamed for a request that was invalid or over a limit.
    pub condition: Condition,
    /// What is wrong, if anything.
    pub trouble: Option<Trouble>,
    /// In that trouble, up to ten of a model's tenants that went unserved, or of a tenant's models.
    pub affected: Vec<String>,
    /// Requests that have ended.
    pub requests: u64,
    /// The part of `requests` that had no live answer, for any reason.
    pub unserved: u64,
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
    /// It is down, and is one of several watched models, so that the headline tells it from the whole.
    #[serde(skip)]
    pub(crate) is_named: bool,
}

impl Spend {
    fn note_affected(&mut self, name: Option<&str>) {
        let is_news = |name: &&str| {
            name.len() <= MAX_NAME_BYTES && !self.affected.iter().any(|it| it == name)
        };
        let name = name
            .filter(is_news)
            .filter(|_| self.affected.len() < MAX_AFFECTED);
        self.affected.extend(name.map(Into::into));
    }
}

struct Row {
    spend: Spend,
    meters: Arc<SpendMeters>,
    present: Present,
}

/// How a request ended, for one of its rows.
#[derive(Clone, Copy)]
pub(crate) struct RowEnding<'a> {
    pub(crate) got: Got,
    /// Whether that bears on the row's condition.
    pub(crate) is_evidence: bool,
    /// Its name in the other book.
    pub(crate) counterpart: Option<&'a str>,
}

/// The rows of one kind of name.
pub(crate) struct SpendBook {
    /// `model` or `tenant`.
    kind: &'static str,
    epoch: Epoch,
    rows: HashMap<Box<str>, Row>,
}

impl SpendBook {
    pub(crate) fn new(kind: &'static str, epoch: Epoch) -> Self {
        let rows = HashMap::new();
        Self { kind, epoch, rows }
    }

    /// Returns what exports the request, to be called outside the lock.
    pub(crate) fn add(
        &mut self,
        name: &str,
        usage: Usage,
        ending: RowEnding<'_>,
    ) -> impl FnOnce() + use<> {
        let (at, epoch, got) = (Instant::now(), self.epoch, ending.got);
        let Row {
            spend: row,
            meters,
            present,
        } = self.row(name);
        let (usage, before) = (with_real_cost(usage), microdollars(row.cost));
        row.requests += 1;
        row.unserved += u64::from(got != Got::Answer);
        row.input_tokens = row.input_tokens.saturating_add(usage.input_tokens);
        row.output_tokens = row.output_tokens.saturating_add(usage.output_tokens);
        row.cost = sum_known(row.cost, usage.cost);
        row.estimated += u64::from(usage.is_estimate);
        row.unpriced += u64::from(is_unpriced(&usage));
        if ending.is_evidence {
            present.push(epoch.second(at), RecentEnding::at(at, got, 1));
            row.note_affected(ending.counterpart.filter(|_| got != Got::Answer));
        }
        let (meters, added) = (Arc::clone(meters), microdollars(row.cost) - before);
        move || meters.request(&usage, added, got != Got::Answer)
    }

    fn row(&mut self, name: &str) -> &mut Row {
        let has_room = self.rows.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES;
        let name = if has_room || self.rows.contains_key(name) {
            name
        } else {
            OVERFLOW_NAME
        };
        self.rows.entry(name.into()).or_insert_with(|| Row {
            spend: Spend {
                name: name.into(),
                ..Spend::default()
            },
            meters: Arc::new(SpendMeters::new(self.kind, name)),
            present: Present::new(self.epoch),
        })
    }

    /// Judges each row by its latest requests.
    pub(crate) fn review(&mut self, now: Instant, max_error_rate: f64) {
        for Row { spend, present, .. } in self.rows.values_mut() {
            let (window, _) = present.window(self.epoch.second(now), 0);
            let signs = TroubleSigns {
                window,
                run: present.run,
                answers_in_a_row: present.answers_in_a_row,
                max_error_rate,
                ..TroubleSigns::default()
            };
            let last = present.last_answer.max(present.last_miss.map(|it| it.at));
            let is_idle = last.is_none_or(|at| now - at >= IDLE);
            let diagnosis = signs.diagnose().filter(|_| !is_idle);
            (spend.trouble, spend.is_named) = (diagnosis.map(|(trouble, _)| trouble), false);
            spend.condition = match diagnosis {
                Some((_, Extent::Total)) if window[Got::Answer] == 0 => Condition::Down,
                Some(_) => Condition::Degraded,
                None if is_idle => Condition::Idle,
                None => Condition::Up,
            };
            if is_idle || window.unserved() == 0 {
                spend.affected.clear();
            }
        }
    }

    /// Marks a row whose requests wait for providers that are down. That is all of them if `is_total`, or
    /// if it has had no answer of late.
    pub(crate) fn hold_up(
        &mut self,
        now: Instant,
        name: &str,
        counterpart: Option<&str>,
        is_total: bool,
    ) {
        let Row { spend, present, .. } = self.row(name);
        let is_total = is_total || present.last_answer.is_none_or(|at| now - at >= HELD_FOR);
        if spend.condition != Condition::Down {
            spend.condition = if is_total {
                Condition::Down
            } else {
                Condition::Degraded
            };
        }
        spend.trouble.get_or_insert(Trouble::Waiting);
        spend.note_affected(counterpart);
    }

    /// If a model is down, has the headline name it, and gives its trouble and its misses in a row.
    pub(crate) fn name_if_down(&mut self, name: &str) -> Option<(Trouble, u64)> {
        let Row { spend, present, .. } = self.rows.get_mut(name)?;
        spend.is_named = spend.condition == Condition::Down;
        Some((spend.trouble?, present.run.unserved())).filter(|_| spend.is_named)
    }

    /// The dearest first.
    pub(crate) fn rows(&self) -> Vec<Spend> {
        let mut rows: Vec<_> = self.rows.values().map(|row| row.spend.clone()).collect();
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
