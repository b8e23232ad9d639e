//! All of one limiter's accounts. It is handed `now` and does no I/O.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Priority;

use crate::admission::{
    AdmissionRecord, Ahead, Amounts, BranchId, Ending, Settlement, TRUNK, amounts,
};
use crate::concurrency::Concurrency;
use crate::learned::branch::Branch;
use crate::quota::meters::UnitMeters;
use crate::rules::Rules;
use crate::{Cost, Quota, Status};

#[derive(Debug, Default)]
pub(crate) struct QuotaMachine {
    /// The largest amounts that can ever fit. All are zero if no request can.
    capacity: Amounts,
    meters: [UnitMeters; 4],
    /// Most limiters have no quota on input or output alone, and need not look at those meters.
    is_split: bool,
    /// Requests are all that is limited, so a call's tokens and its end do not matter.
    counts_only_requests: bool,
    /// The cap on calls in flight.
    places: Option<u64>,
    trunk: Branch,
    branches: Vec<Branch>,
    in_flight: u64,
    /// The part of the reservations in flight that may yet come back.
    refundable: u64,
    pub(crate) place_freed: Option<Instant>,
}

impl QuotaMachine {
    pub(crate) fn new(now: Instant, rules: &Rules) -> Self {
        let mut machine = Self::default();
        machine.follow(now, rules);
        machine
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.meters.iter_mut().for_each(UnitMeters::shrink_to_fit);
    }

    /// Takes on the limits of `rules`. What was spent or learned stays.
    pub(crate) fn follow(&mut self, now: Instant, rules: &Rules) {
        let (limits, is_valid) = (&rules.limits, rules.limits.check().is_ok());
        for (unit, (_, quotas)) in limits.by_unit().into_iter().enumerate() {
            self.meters[unit].set(now, quotas);
            let capacity = quotas.iter().map(Quota::capacity).min();
            self.capacity[unit] = if is_valid {
                capacity.unwrap_or(u64::MAX)
            } else {
                0
            };
        }
        self.is_split = !self.meters[2..].iter().all(UnitMeters::is_empty);
        self.places = limits.in_flight.or(rules.default_in_flight);
        self.counts_only_requests =
            is_valid && self.places.is_none() && self.meters[1..].iter().all(UnitMeters::is_empty);
        self.find_concurrency(rules.finds_concurrency);
    }

    /// Starts or stops looking for the number of calls that the service can take at once.
    fn find_concurrency(&mut self, finds: bool) {
        for branch in self.all_branches() {
            let found = branch.concurrency.take();
            branch.concurrency =
                finds.then(|| found.unwrap_or_else(|| Box::new(Concurrency::new())));
        }
    }

    pub(crate) fn add_branch(&mut self) -> BranchId {
        self.branches.push(Branch::default());
        self.find_concurrency(self.trunk.concurrency.is_some());
        self.branches.len() as BranchId
    }

    #[inline(always)]
    pub(crate) fn branch(&mut self, id: BranchId) -> &mut Branch {
        match id {
            TRUNK => &mut self.trunk,
            _ => &mut self.branches[id as usize - 1],
        }
    }

    pub(crate) fn all_branches(&mut self) -> impl Iterator<Item = &mut Branch> {
        std::iter::once(&mut self.trunk).chain(&mut self.branches)
    }

    /// An amount of the call's that can never fit, and the capacity that it exceeds.
    pub(crate) fn misfit(&self, cost: &Cost) -> Option<(u64, u64)> {
        let mut units = amounts(cost).into_iter().zip(self.capacity);
        units.find(|(amount, capacity)| amount > capacity)
    }

    #[inline]
    pub(crate) fn has_place(&self) -> bool {
        self.places.is_none_or(|cap| self.in_flight < cap)
    }

    /// A quick check that may say no when [`is_free`](Self::is_free) would say yes.
    #[inline(always)]
    pub(crate) fn is_plainly_free(&mut self, now: Instant, cost: &Cost) -> bool {
        let [requests, tokens, ..] = &mut self.meters;
        let has_room = self.counts_only_requests
            || (!self.is_split
                && cost.tokens <= self.capacity[1]
                && self.capacity[0] > 0
                && self.places.is_none_or(|cap| self.in_flight < cap)
                && tokens.has_room(now, cost.tokens));
        has_room
            && cost.priority != Priority::Background
            && !self.trunk.has_learned()
            && requests.has_room(now, 1)
    }

    /// Admits a call to the trunk that is [plainly free](Self::is_plainly_free).
    #[inline(always)]
    pub(crate) fn admit_plain(&mut self, now: Instant, cost: Cost) -> AdmissionRecord {
        self.meters[0].charge(now, 1);
        let tracked = !self.counts_only_requests;
        if tracked {
            self.meters[1].charge(now, cost.tokens);
            self.track(TRUNK, &cost);
        }
        let (mark, starts_burst) = self.trunk.mark(now, &cost);
        AdmissionRecord {
            at: now,
            cost,
            branch: TRUNK,
            mark,
            tracked,
            is_scout: false,
            ending: Ending::Abandoned,
            starts_burst,
        }
    }

    #[inline(always)]
    fn track(&mut self, branch: BranchId, cost: &Cost) {
        self.branch(branch).in_flight += 1;
        self.in_flight += 1;
        self.refundable = self.refundable.saturating_add(cost.tokens - cost.least);
    }

    /// Whether a call may go now, if nobody is ahead of it.
    pub(crate) fn is_free(&mut self, now: Instant, branch: BranchId, cost: &Cost) -> bool {
        let is_paced = cost.priority == Priority::Background;
        self.misfit(cost).is_none()
            && (self.meters.iter_mut().zip(amounts(cost)))
                .all(|(meters, amount)| meters.has_room(now, amount))
            && self.has_place()
            && self.branch(branch).is_free(now, cost)
            && (!is_paced || self.even_wait(now, branch, Duration::MAX).is_zero())
    }

    /// How long until the quotas that all branches share let a call through.
    pub(crate) fn quota_wait(&mut self, now: Instant, cost: &Cost) -> Duration {
        self.wait_for(now, amounts(cost))
    }

    /// As [`quota_wait`](Self::quota_wait), but with what the branch has learned.
    pub(crate) fn wait(&mut self, now: Instant, branch: BranchId, cost: &Cost) -> Duration {
        self.quota_wait(now, cost)
            .max(self.branch(branch).wait(now, cost))
    }

    /// How long until a call would keep to an even pace in each window of up to `longest`.
    pub(crate) fn even_wait(
        &mut self,
        now: Instant,
        branch: BranchId,
        longest: Duration,
    ) -> Duration {
        let learned = self.branch(branch).even_wait(now, longest);
        let waits = self
            .meters
            .iter()
            .map(|meters| meters.even_wait(now, longest));
        waits.fold(learned, Duration::max)
    }

    /// Whether it is tokens that the call is short of.
    pub(crate) fn lacks_tokens(&mut self, now: Instant, branch: BranchId, cost: &Cost) -> bool {
        self.wait(now, branch, cost) > self.wait(now, branch, &Cost::default())
    }

    /// The soonest that a call could go, if every estimate settles to its least.
    pub(crate) fn soonest(
        &mut self,
        now: Instant,
        branch: BranchId,
        cost: &Cost,
        ahead: Ahead,
    ) -> Duration {
        let tokens_with = |own: u64| {
            let tokens = (ahead.tokens + u128::from(own)).saturating_sub(self.refundable.into());
            u64::try_from(tokens).unwrap_or(u64::MAX)
        };
        let [_, _, input, output] = amounts(cost).map(|own| own.saturating_sub(self.refundable));
        let calls = ahead.calls as u64 + 1;
        let stated = [calls, tokens_with(cost.counted_as.into()), input, output];
        let configured = [calls, tokens_with(cost.tokens), input, output];
        self.wait_for(now, configured)
            .max(self.branch(branch).soonest(now, stated, cost))
    }

    fn wait_for(&mut self, now: Instant, amounts: Amounts) -> Duration {
        let units = self.meters.iter_mut().zip(amounts);
        units.fold(Duration::ZERO, |wait, (meters, amount)| {
            wait.max(meters.wait(now, amount))
        })
    }

    fn charge(&mut self, now: Instant, cost: &Cost) {
        for (meters, amount) in self.meters.iter_mut().zip(amounts(cost)) {
            meters.charge(now, amount);
        }
    }

    fn refund(&mut self, now: Instant, receipt: &AdmissionRecord) {
        for (meters, amount) in self.meters.iter_mut().zip(amounts(&receipt.cost)) {
            meters.refund(now, receipt.at, amount);
        }
    }

    pub(crate) fn admit(
        &mut self,
        now: Instant,
        id: BranchId,
        cost: Cost,
        has_waited: bool,
    ) -> AdmissionRecord {
        self.charge(now, &cost);
        let tracked = has_waited || !self.counts_only_requests;
        let branch = self.branch(id);
        let (mark, starts_burst) = branch.mark(now, &cost);
        let is_scout = branch.has_learned() && branch.spend(now, &cost);
        let tracked = tracked || is_scout || branch.follows_calls();
        if tracked {
            self.track(id, &cost);
        }
        AdmissionRecord {
            at: now,
            cost,
            branch: id,
            mark,
            tracked,
            is_scout,
            ending: Ending::Abandoned,
            starts_burst,
        }
    }

    /// Whether a pause has begun since the call was admitted. Only one set by hand stops a scout.
    pub(crate) fn is_stopped(&mut self, now: Instant, receipt: &AdmissionRecord) -> bool {
        let branch = self.branch(receipt.branch);
        match receipt.is_scout {
            true => branch.pause.is_set(now),
            false => branch.is_paused(now),
        }
    }

    /// Moves a charge to `now`, for a call that was held up after admission. Says if it still fits.
    pub(crate) fn renew(&mut self, now: Instant, receipt: &mut AdmissionRecord) -> bool {
        self.refund(now, receipt);
        let wait = self.quota_wait(now, &receipt.cost);
        self.charge(now, &receipt.cost);
        receipt.at = now;
        wait.is_zero() && !self.is_stopped(now, receipt)
    }

    #[inline]
    pub(crate) fn settle(
        &mut self,
        now: Instant,
        receipt: &AdmissionRecord,
        settlement: Settlement,
    ) {
        let cost = &receipt.cost;
        if receipt.tracked {
            self.in_flight -= 1;
            self.place_freed = Some(now);
            self.refundable = self.refundable.saturating_sub(cost.tokens - cost.least);
        }
        self.branch(receipt.branch).settle(now, receipt, settlement);
        match settlement {
            Settlement::Keep => {}
            Settlement::Cancel => self.refund(now, receipt),
            Settlement::Used(used) => {
                let units = [(1, used.total), (2, used.input), (3, used.output)];
                for &(unit, used) in &units[..if self.is_split { 3 } else { 1 }] {
                    let (meters, reserved) = (&mut self.meters[unit], amounts(cost)[unit]);
                    match used.checked_sub(reserved) {
                        // A reply's word is capped, so that one absurd figure costs only a window.
                        Some(extra) => meters.charge(now, extra.min(self.capacity[unit])),
                        None => meters.refund(now, receipt.at, reserved - used),
                    }
                }
            }
        }
    }

    /// Whether a fresh limiter would admit no more than this one.
    pub(crate) fn is_idle(&mut self, now: Instant) -> bool {
        self.meters.iter_mut().all(|meters| meters.is_unused(now))
            && (self.all_branches())
                .all(|branch| !branch.is_paused(now) && branch.left(now) == [None; 4])
    }

    #[cfg(feature = "server")]
    pub(crate) fn request_allowances(&mut self, now: Instant) -> Vec<tower_ai_core::Allowance> {
        self.meters[0].allowances(now)
    }

    pub(crate) fn status(&mut self, now: Instant, branch: BranchId, queued: usize) -> Status {
        let own = self.meters.each_mut().map(|meters| meters.left(now));
        let (places, in_flight) = (self.places, self.in_flight);
        let branch = self.branch(branch);
        let said = branch.left(now);
        let left = |unit: usize| own[unit].into_iter().chain(said[unit]).min();
        let found = branch.concurrency.as_ref().map(|found| found.limit());
        let limit = places.into_iter().chain(found).min();
        Status {
            requests_left: left(0),
            tokens_left: left(1),
            input_tokens_left: left(2),
            output_tokens_left: left(3),
            in_flight: limit.map(|_| in_flight),
            in_flight_limit: limit.filter(|&limit| limit < u64::MAX),
            queued,
            paused_for: Some(branch.pause.left(now)).filter(|left| !left.is_zero()),
            longest_wait: None,
            admitted: 0,
            rejected: 0,
        }
    }
}
