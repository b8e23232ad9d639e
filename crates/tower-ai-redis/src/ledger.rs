//! What a replica knows of one shared limiter. It is handed `now` and does no I/O.
//!
//! Redis holds the fleet's count, but it can go away, and come back empty or out of date. Calls must go on meanwhile,
//! without the fleet as a whole passing its quota. So each replica keeps three things.
//!
//! - What Redis last said. From that it can put back a key that Redis lost.
//! - A *local share* for outages: an equal part of what the fleet had left. No replica needs to hear
//!   from another, and the parts add up to the whole.
//! - An *outbox* of what Redis has yet to be told. When it is unknown whether a message arrived, a
//!   charge is sent again and a refund is not, so that a mistake wastes quota and never overspends it.
//!
//! A replica that has never reached Redis cannot count the others, and guesses four. That is safe for
//! a small fleet, and leaves a lone replica enough to work with. A larger fleet should set `replicas`.
//!
//! Say three replicas share 600 a minute, and 300 are spent when Redis dies. Each may make 100 more
//! calls, and more as the 300 age out. Redis restarts empty. The first replica back restores the 300,
//! and each then adds what its outbox holds.

use std::collections::HashMap;
use std::time::Duration;

use tower_ai_core::Allowance;
use tower_ai_ratelimit::store::{Claim, Refusal};

use crate::meter::{Micros, QuotaCharge, ShareMeter, rate};

/// The replicas assumed by one that has never reached Redis, and was not told.
pub(crate) const GUESSED_REPLICAS: u32 = 4;

/// How often a call is let through a long pause.
const SCOUT_EVERY: Micros = 60_000_000;

/// One step of `quota.lua`.
pub(crate) type ScriptStep = [String; 5];

#[derive(Default)]
pub(crate) struct QuotaLedger {
    /// The hash as Redis last returned it.
    seen: HashMap<String, String>,
    seen_at: Micros,
    /// How far the server's clock was ahead of ours then.
    ahead: Micros,
    local_share: HashMap<String, ShareMeter>,
    /// When this replica first knew of the present pause.
    paused_since: Option<Micros>,
    /// The end of a pause that has left the outbox, and that Redis has yet to confirm.
    sent_pause: Micros,
    pub(crate) outbox: Outbox,
}

/// What Redis has yet to be told.
#[derive(Default)]
pub(crate) struct Outbox {
    spent: HashMap<String, ShareMeter>,
    /// Each is for one call that Redis granted, so these do not pile up while it is down.
    refunds: Vec<ScriptStep>,
    pause_until: Micros,
    resumes: bool,
}

/// When a call was charged.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    /// When the local share, or the outbox, was charged.
    pub(crate) at: Micros,
    /// The server's time, if Redis granted it.
    pub(crate) by_server: Option<Micros>,
}

fn step(action: &str, field: &str, numbers: [f64; 3]) -> ScriptStep {
    let [amount, detail, rate] = numbers.map(|number| number.to_string());
    [action.into(), field.into(), amount, detail, rate]
}

pub(crate) fn duration(time: Micros) -> Duration {
    Duration::from_micros(time.max(0) as u64)
}

impl QuotaLedger {
    /// Which copy of the key it last saw, by which Redis can tell that it has an older one.
    pub(crate) fn version_seen(&self) -> String {
        let writes = self.seen.get("writes").map_or("0", String::as_str);
        (self.seen.get("epoch")).map_or_else(String::new, |epoch| format!("{epoch} {writes}"))
    }

    /// Whether what it last saw may still count, so that it should be put back if Redis has lost it.
    pub(crate) fn has_seen_lately(&self, now: Micros) -> bool {
        let length = |field: &String| field.rsplit(':').next()?.trim_end_matches('+').parse().ok();
        let longest = self.seen.keys().filter_map(length).max();
        longest.is_some_and(|longest: Micros| now - self.seen_at <= longest)
    }

    pub(crate) fn take_outbox(&mut self) -> Outbox {
        self.sent_pause = self.outbox.pause_until;
        std::mem::take(&mut self.outbox)
    }

    pub(crate) fn see(&mut self, now: Micros, hash: HashMap<String, String>, ahead: Micros) {
        (self.seen, self.seen_at, self.ahead, self.sent_pause) = (hash, now, ahead, 0);
        let is_paused = self.check_pause(now).is_err();
        self.paused_since = is_paused.then(|| self.paused_since.unwrap_or(now));
    }

    pub(crate) fn pause(&mut self, now: Micros, time: Micros) {
        if self.check_pause(now).is_ok() {
            self.paused_since = Some(now);
        }
        self.outbox.pause(now + time);
    }

    pub(crate) fn resume(&mut self) {
        self.seen.remove("pause");
        self.sent_pause = 0;
        (self.outbox.pause_until, self.outbox.resumes) = (0, true);
    }

    /// How long until the first scout is due, by what this replica knows.
    fn first_scout_in(&self, now: Micros) -> Micros {
        (self.paused_since.unwrap_or(now) + SCOUT_EVERY - now).max(0)
    }

    /// The steps that ask Redis for one call.
    pub(crate) fn call_steps(
        &self,
        now: Micros,
        claim: Claim,
        charges: &[QuotaCharge],
    ) -> impl Iterator<Item = ScriptStep> {
        let kind = match claim {
            _ if claim.ignores_pause => "apart",
            _ if claim.is_scout => "scout",
            _ => "",
        };
        let call = step(
            "call",
            kind,
            [self.first_scout_in(now) as f64, SCOUT_EVERY as f64, 0.0],
        );
        let take = |charge: &QuotaCharge| {
            let (amount, capacity) = (charge.amount as f64, charge.capacity() as f64);
            step(
                "take",
                &charge.field,
                [amount, capacity, rate(charge.quota)],
            )
        };
        std::iter::once(call).chain(charges.iter().map(take))
    }

    /// Whether the pause lets a call through, by what this replica knows.
    pub(crate) fn check_claim(&self, now: Micros, claim: Claim) -> Result<(), Refusal> {
        match claim {
            _ if claim.ignores_pause => Ok(()),
            _ if claim.is_scout => self.check_scout(now),
            _ => self.check_pause(now),
        }
    }

    /// Without Redis each replica scouts by itself, and its limiter keeps the scouts a minute apart.
    fn check_scout(&self, now: Micros) -> Result<(), Refusal> {
        match self.first_scout_in(now) {
            wait if wait > 0 && self.check_pause(now).is_err() => {
                Err(Refusal::Paused(duration(wait)))
            }
            _ => Ok(()),
        }
    }

    /// Puts back a key that Redis lost. Any number of replicas may, since the largest figure wins.
    pub(crate) fn restoration(&self) -> Vec<ScriptStep> {
        let fields = self
            .seen
            .iter()
            .filter(|(field, _)| !["epoch", "writes", "scout"].contains(&field.as_str()));
        let restore = |(field, value): (&String, &String)| {
            ["restore", field, value, "", ""].map(String::from)
        };
        fields.map(restore).collect()
    }

    /// What the fleet has left of a quota by Redis's last word, and how long until it has one more.
    pub(crate) fn allowance(&self, now: Micros, charge: &QuotaCharge) -> Allowance {
        let mut meter = ShareMeter::new(now, charge.quota, 1);
        if let Some(stored) = self.seen.get(&charge.field) {
            meter.inherit(stored, self.ahead);
        }
        let capacity = charge.capacity() as f64;
        let spent: f64 = meter.entries(now).map(|(_, amount)| amount).sum();
        let left = (capacity - spent).max(0.0).floor();
        let wait = meter.wait(now, capacity.min(left + 1.0), capacity);
        Allowance::new(left as u64, duration(wait))
    }

    /// The next outage starts from what Redis says by then.
    pub(crate) fn end_local_share(&mut self) {
        self.local_share.clear();
    }

    pub(crate) fn check_pause(&self, now: Micros) -> Result<(), Refusal> {
        let seen = self.seen.get("pause").and_then(|until| until.parse().ok());
        let seen = seen.map_or(0, |until: Micros| until.saturating_sub(self.ahead));
        match seen.max(self.outbox.pause_until).max(self.sent_pause) {
            until if until > now => Err(Refusal::Paused(duration(until - now))),
            _ => Ok(()),
        }
    }

    /// Takes all of `charges` from this replica's share of what the fleet had left, or none.
    pub(crate) fn take_local_share(
        &mut self,
        now: Micros,
        charges: &[QuotaCharge],
        replicas: Option<u32>,
    ) -> Result<(), Refusal> {
        let shares = replicas.unwrap_or(GUESSED_REPLICAS);
        let mut wait = 0;
        for charge in charges {
            let amount = charge.amount as f64;
            let share = charge.capacity() as f64 / f64::from(shares);
            // A call larger than the share can never fit. If the count of replicas is only a guess,
            // so is the share, and the call may go alone.
            if amount > share && replicas.is_some() {
                return Err(Refusal::Unavailable);
            }
            let meter = self
                .local_share
                .entry(charge.field.clone())
                .or_insert_with(|| {
                    let mut meter = ShareMeter::new(now, charge.quota, shares);
                    if let Some(stored) = self.seen.get(&charge.field) {
                        meter.inherit(stored, self.ahead);
                    }
                    meter
                });
            meter.set_quota(now, charge.quota);
            wait = wait.max(meter.wait(now, amount, share.max(amount)));
        }
        if wait > 0 {
            return Err(Refusal::Spent(duration(wait)));
        }
        for charge in charges {
            if let Some(meter) = self.local_share.get_mut(&charge.field) {
                meter.charge(now, charge.amount as f64);
            }
        }
        Ok(())
    }

    pub(crate) fn refund_local_share(
        &mut self,
        now: Micros,
        at: Micros,
        charge: &QuotaCharge,
        amount: u64,
    ) {
        if let Some(meter) = self.local_share.get_mut(&charge.field) {
            meter.refund(now, at, charge.quota, amount as f64);
        }
    }

    /// Changes a granted charge to `used`.
    pub(crate) fn settle(
        &mut self,
        now: Micros,
        grant: Grant,
        charge: &QuotaCharge,
        used: u64,
        replicas: Option<u32>,
    ) {
        let field = &charge.field;
        if used > charge.amount {
            // A reply's word is capped, so that one absurd figure costs a window and no more.
            let extra = (used - charge.amount).min(charge.capacity());
            self.outbox.spend(now, charge, extra, replicas);
            if let Some(meter) = self.local_share.get_mut(field) {
                meter.charge(now, extra as f64);
            }
        } else if used < charge.amount {
            let unused = charge.amount - used;
            self.refund_local_share(now, grant.at, charge, unused);
            if let Some(at) = grant.by_server {
                let numbers = [unused as f64, at as f64, rate(charge.quota)];
                self.outbox.refunds.push(step("refund", field, numbers));
            } else if let Some(meter) = self.outbox.spent.get_mut(field) {
                meter.refund(now, grant.at, charge.quota, unused as f64);
            }
        }
    }
}

impl Outbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.spent.is_empty() && self.refunds.is_empty() && self.pause_until == 0 && !self.resumes
    }

    fn pause(&mut self, until: Micros) {
        self.pause_until = self.pause_until.max(until);
    }

    pub(crate) fn spend(
        &mut self,
        now: Micros,
        charge: &QuotaCharge,
        amount: u64,
        replicas: Option<u32>,
    ) {
        let new = || ShareMeter::new(now, charge.quota, replicas.unwrap_or(GUESSED_REPLICAS));
        let meter = self.spent.entry(charge.field.clone()).or_insert_with(new);
        meter.charge(now, amount as f64);
    }

    /// The steps that tell Redis. The refunds leave for good: one that is sent twice would let the
    /// fleet overspend, and one that is lost only wastes some quota.
    pub(crate) fn steps(&mut self, now: Micros) -> Vec<ScriptStep> {
        let mut steps = std::mem::take(&mut self.refunds);
        for (field, meter) in &mut self.spent {
            let rate = rate(meter.quota);
            let spend = |(at, amount): (Micros, f64)| {
                step("spend", field, [amount, (now - at).max(0) as f64, rate])
            };
            steps.extend(meter.entries(now).map(spend));
        }
        if self.resumes {
            steps.push(step("resume", "", [0.0; 3]));
        }
        if self.pause_until > now {
            let left = (self.pause_until - now) as f64;
            steps.push(step("pause", "", [left, 0.0, 0.0]));
        }
        steps
    }

    /// Takes back an outbox that may not have arrived.
    pub(crate) fn put_back(&mut self, now: Micros, earlier: Self) {
        if !self.resumes {
            self.pause(earlier.pause_until);
            self.resumes = earlier.resumes;
        }
        for (field, mut meter) in earlier.spent {
            if let Some(later) = self.spent.remove(&field) {
                meter.absorb(now, later);
            }
            self.spent.insert(field, meter);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_holds_while_it_is_on_its_way_to_redis() {
        let mut ledger = QuotaLedger::default();
        ledger.pause(0, 1_000);
        let _unconfirmed = ledger.take_outbox();
        assert_eq!(ledger.check_pause(400), Err(Refusal::Paused(duration(600))));
        ledger.resume();
        assert_eq!(ledger.check_pause(400), Ok(()));
    }
}
