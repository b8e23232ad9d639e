//! What a spend file holds, and its format.
//!
//! The first line is [`HEADER`], which carries the version. Each other line is one cost, as JSON:
//! `["acme",2592000000,1798000000000,1500000]` is the budget's name, its period in milliseconds, when
//! it was paid in milliseconds from 1970, and billionths of a dollar. Costs add up, and a budget's
//! last line gives its period.
//!
//! A line break comes before each cost and not after it. So what a torn write leaves is a line of its
//! own, which is no JSON and is skipped.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, Write};
use std::sync::Arc;

use crate::ledger::{Nanos, SLOTS};

pub(super) const HEADER: &str = r#"{"tower_ai_spend":1}"#;

pub(super) type Millis = u64;

/// Costs by budget. Those within one 200th of a budget's period are kept as one.
#[derive(Default)]
pub(super) struct Costs(pub(super) HashMap<Arc<str>, BudgetCosts>);

#[derive(Default)]
pub(super) struct BudgetCosts {
    pub(super) period: Millis,
    /// By the start of each slot: the time of its latest cost, and their sum.
    pub(super) slots: BTreeMap<Millis, (Millis, Nanos)>,
}

impl Costs {
    pub(super) fn add(&mut self, name: Arc<str>, period: Millis, at: Millis, amount: Nanos) {
        let costs = self.0.entry(name).or_default();
        costs.period = period;
        let start = at - at % (period / u64::from(SLOTS)).max(1);
        let (latest, sum) = costs.slots.entry(start).or_default();
        (*latest, *sum) = (at.max(*latest), sum.saturating_add(amount));
    }

    fn lines(&self) -> impl Iterator<Item = (&Arc<str>, Millis, Millis, Nanos)> {
        self.0.iter().flat_map(|(name, costs)| {
            (costs.slots.values()).map(move |&(at, amount)| (name, costs.period, at, amount))
        })
    }

    pub(super) fn absorb(&mut self, later: &Self) {
        for (name, period, at, amount) in later.lines() {
            self.add(Arc::clone(name), period, at, amount);
        }
    }

    pub(super) fn drop_expired(&mut self, now: Millis) {
        self.0.retain(|_, BudgetCosts { period, slots }| {
            slots.retain(|_, (at, _)| at.saturating_add(*period) > now);
            !slots.is_empty()
        });
    }

    /// Reads a whole file. One that is something else is an error, so that it is never written over.
    pub(super) fn read(file: impl BufRead) -> io::Result<Self> {
        let mut lines = file.split(b'\n');
        let first = lines.next().transpose()?.unwrap_or_default();
        if first.trim_ascii_end() != HEADER.as_bytes() {
            let problem = "it is not a spend file, or is from a later release";
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        let mut costs = Self::default();
        for line in lines {
            match serde_json::from_slice::<(String, _, _, _)>(&line?) {
                Ok((name, period, at, amount)) => costs.add(name.into(), period, at, amount),
                Err(_) => tracing::warn!("skipped a torn line of the spend file"),
            }
        }
        Ok(costs)
    }

    pub(super) fn write(&self, file: impl Write) -> io::Result<()> {
        let mut file = io::BufWriter::new(file);
        for (name, period, at, amount) in self.lines() {
            file.write_all(b"\n")?;
            serde_json::to_writer(&mut file, &(&**name, period, at, amount))?;
        }
        file.flush()
    }
}
