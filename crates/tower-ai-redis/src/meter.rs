//! One quota as a replica counts it without Redis. It is handed `now` and does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use tower_ai_ratelimit::store::Tokens;
use tower_ai_ratelimit::{Limits, Quota};

/// Microseconds, the scripts' unit.
pub(crate) type Micros = i64;

/// About 30 years. Added to the time of day it is still exact in Lua's doubles.
const FOREVER: Micros = 1_000_000_000_000_000;

/// The entries that a window is kept in, as in `quota.lua`.
const STEPS: u64 = 200;

/// Rounding must not make a caller wait again for the last millionth of a token.
const SLACK: f64 = 1e-6;

pub(crate) fn micros(time: Duration) -> Micros {
    time.as_micros().min(FOREVER as u128) as Micros
}

/// What one call takes from one quota.
#[derive(Clone, Debug)]
pub(crate) struct QuotaCharge {
    /// The quota's field in Redis. It leaves out the limit, so that changing one keeps what is spent.
    pub(crate) field: String,
    pub(crate) quota: Quota,
    pub(crate) amount: u64,
    /// Picks this quota's part of a call.
    pub(crate) amount_of: fn(Tokens) -> u64,
}

impl QuotaCharge {
    pub(crate) fn all(limits: &Limits, tokens: Tokens) -> Vec<Self> {
        let mut charges: Vec<Self> = Vec::new();
        for (unit, quotas, amount_of) in [
            (
                "requests",
                limits.request_quotas(),
                (|_| 1) as fn(Tokens) -> u64,
            ),
            ("tokens", limits.token_quotas(), |tokens| tokens.total),
            ("input", limits.input_token_quotas(), |tokens| tokens.input),
            ("output", limits.output_token_quotas(), |tokens| {
                tokens.output
            }),
        ] {
            for &quota in quotas {
                let shape = quota.bucket_size().map_or("window", |_| "bucket");
                let mut field = format!("{unit}:{shape}:{}", micros(quota.window()));
                while charges.iter().any(|charge| charge.field == field) {
                    field.push('+');
                }
                charges.push(Self {
                    field,
                    quota,
                    amount: amount_of(tokens),
                    amount_of,
                });
            }
        }
        charges
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.quota.capacity()
    }
}

/// How much a quota allows each microsecond.
pub(crate) fn rate(quota: Quota) -> f64 {
    quota.limit() as f64 / micros(quota.window()).max(1) as f64
}

/// What is spent of one of several equal shares of a quota.
#[derive(Debug)]
pub(crate) struct ShareMeter {
    pub(crate) quota: Quota,
    shares: f64,
    /// Charges from before this are not counted here, so they cannot be refunded here.
    since: Micros,
    /// A window's amounts by when their entries close. A bucket has one, by when it was measured.
    spent: BTreeMap<Micros, f64>,
}

impl ShareMeter {
    pub(crate) fn new(now: Micros, quota: Quota, shares: u32) -> Self {
        Self {
            quota,
            shares: shares.into(),
            since: now,
            spent: BTreeMap::new(),
        }
    }

    /// Takes on its share of a value that `quota.lua` stored, whose clock is `ahead` of ours.
    pub(crate) fn inherit(&mut self, stored: &str, ahead: Micros) {
        let numbers: Vec<f64> = stored.split(' ').map_while(|n| n.parse().ok()).collect();
        let pairs = if self.is_bucket() { 1 } else { usize::MAX };
        for pair in numbers.chunks_exact(2).take(pairs) {
            let at = (pair[0] as Micros).clamp(0, 8 * FOREVER) - ahead;
            self.spent.insert(at, pair[1] / self.shares);
        }
    }

    /// The time until `now` is refilled at the old rate.
    pub(crate) fn set_quota(&mut self, now: Micros, quota: Quota) {
        self.advance(now);
        self.quota = quota;
    }

    /// Adds what `later` counted.
    pub(crate) fn absorb(&mut self, now: Micros, mut later: Self) {
        for (at, amount) in later.entries(now) {
            *self.spent.entry(at).or_default() += amount;
        }
    }

    fn is_bucket(&self) -> bool {
        self.quota.bucket_size().is_some()
    }

    fn refill(&self) -> f64 {
        rate(self.quota) / self.shares
    }

    fn step(&self) -> Micros {
        (micros(self.quota.window()) as u64).div_ceil(STEPS).max(1) as Micros
    }

    /// How long a window's entry counts after it closes.
    fn hold(&self) -> Micros {
        micros(self.quota.window()) + self.step()
    }

    fn closing(&self, at: Micros) -> Micros {
        at - at.rem_euclid(self.step()) + self.step()
    }

    fn advance(&mut self, now: Micros) {
        if self.is_bucket() {
            let updated = self.spent.keys().next().map_or(now, |&at| at.min(now));
            let used = self.spent.values().sum::<f64>() - (now - updated) as f64 * self.refill();
            self.spent = BTreeMap::from([(now, used.max(0.0))]);
        } else {
            self.spent = self.spent.split_off(&(now - self.hold() + 1));
        }
    }

    /// What still counts, and the latest that each part can have been spent.
    pub(crate) fn entries(&mut self, now: Micros) -> impl Iterator<Item = (Micros, f64)> {
        self.advance(now);
        let entries = self.spent.iter().map(|(&at, &amount)| (at, amount));
        entries.filter(|&(_, amount)| amount > 0.0)
    }

    /// How long until `amount` fits in `capacity`, which it must not exceed.
    pub(crate) fn wait(&mut self, now: Micros, amount: f64, capacity: f64) -> Micros {
        self.advance(now);
        let mut room = capacity - amount;
        for (&at, spent) in self.spent.iter().rev() {
            room -= spent;
            if room < -SLACK && self.is_bucket() {
                return (-room / self.refill()).ceil() as Micros;
            } else if room < -SLACK {
                return at + self.hold() - now;
            }
        }
        0
    }

    pub(crate) fn charge(&mut self, now: Micros, amount: f64) {
        self.advance(now);
        let at = if self.is_bucket() {
            now
        } else {
            self.closing(now)
        };
        *self.spent.entry(at).or_default() += amount;
    }

    /// Gives back `amount` of a charge made under `quota`, which may have changed since.
    pub(crate) fn refund(&mut self, now: Micros, charged_at: Micros, quota: Quota, amount: f64) {
        if charged_at < self.since {
            return;
        }
        self.advance(now);
        let (at, amount) = if self.is_bucket() {
            // Part of the charge may have been refilled since, and must not come back twice.
            let refill = self.refill().max(rate(quota) / self.shares);
            (now, amount - (now - charged_at) as f64 * refill)
        } else {
            (self.closing(charged_at), amount)
        };
        if let Some(spent) = self.spent.get_mut(&at) {
            *spent = (*spent - amount.max(0.0)).max(0.0);
        }
    }
}
