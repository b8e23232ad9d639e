//! What one request may spend, over all its attempts.

use std::sync::{Arc, Mutex};

use tower_ai_core::kit::lock;
use tower_ai_core::{Context, Deadline, Error, Outcome, Usage, Verdict, opaque_debug};

use crate::budget::{SetAside, affords};
use crate::ledger::{dollars, nanos};
use crate::{Budget, OverCap};

/// Rounding must not refuse a worst case that equals the cap.
const SLACK: f64 = 1e-12;

/// One request's means. Make one for each request, and let its retries and hedges share clones.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// use tower_ai_budget::{OverCap, Purse};
///
/// let purse = Purse::new(Some(0.15), None);
/// let first = purse.charge(0.10).reserve().await.unwrap();
/// let hedge = purse.charge(0.10).reserve().await.unwrap_err();
/// assert!(hedge.downcast_ref::<OverCap>().is_some());
///
/// first.settle(0.02);
/// assert!(purse.charge(0.10).reserve().await.is_ok());
/// # }
/// ```
#[derive(Clone)]
pub struct Purse(Arc<PurseInner>);

struct PurseInner {
    max_cost: Option<f64>,
    budget: Option<Budget>,
    balance: Mutex<Balance>,
}

#[derive(Default)]
struct Balance {
    /// What the request's calls have cost, or may yet.
    used: f64,
    /// How many of them hold money or wait for it.
    open_calls: usize,
    /// A share of the budget that no call has spent. The next takes it, and so need not queue.
    spare: Option<SetAside>,
    spent_on: Option<String>,
}

/// The most that one call may cost, and who pays.
#[must_use]
pub struct Charge {
    purse: Purse,
    worst: f64,
    margin: f64,
    bill: Option<Box<dyn FnOnce() -> Usage + Send + Sync>>,
}

/// A call's worst case, set aside. If it is dropped unsettled, all of that counts as spent.
#[must_use = "dropping it spends the worst case"]
pub struct Hold {
    charge: Charge,
    share: Option<SetAside>,
    /// What the call cost. `None` stands for the worst case.
    cost: Option<f64>,
    failure: Option<String>,
}

opaque_debug!(Purse);
opaque_debug!(Charge);
opaque_debug!(Hold);

impl Purse {
    /// For a request that may cost `max_cost` dollars, paid from `budget`. Either may be absent.
    pub fn new(max_cost: Option<f64>, budget: Option<Budget>) -> Self {
        Self(Arc::new(PurseInner {
            max_cost,
            budget,
            balance: Mutex::default(),
        }))
    }

    /// The charge for a call that may cost up to `worst` dollars.
    ///
    /// A call with no known price has an infinite one, and is refused as `Unfit`.
    pub fn charge(&self, worst: f64) -> Charge {
        Charge {
            purse: self.clone(),
            worst: if worst >= 0.0 { worst } else { f64::INFINITY },
            margin: 0.0,
            bill: None,
        }
    }

    /// The dollars left of its cap, if it has one.
    pub fn cap_left(&self) -> Option<f64> {
        Some((self.0.max_cost? - lock(&self.0.balance).used).max(0.0))
    }

    /// The dollars left of its cap or of its budget, whichever has less.
    ///
    /// What other requests have set aside counts as left, since most of it comes back.
    pub fn left(&self) -> f64 {
        let of_budget = self.0.budget.iter().map(|budget| dollars(budget.left()));
        of_budget.fold(self.cap_left().unwrap_or(f64::INFINITY), f64::min)
    }

    /// Sets money aside in the budget now, for the request's first call to use.
    ///
    /// Give the worst case of each service that may get that call. The dearest that the budget would
    /// take is set aside. Do it above any fallback, which would take a spent budget for an outage.
    pub fn prepay(&self, worst_cases: &[f64]) -> impl Future<Output = Result<(), Error>> {
        let context = Context::current();
        async move {
            if let Some(budget) = &self.0.budget {
                // A call with no price will be refused, so it must not hold the whole budget meanwhile.
                let priced = worst_cases.iter().filter(|it| it.is_finite());
                let most = self.0.max_cost.unwrap_or(f64::MAX) + SLACK;
                let (all, left) = (priced.map(|it| nanos(it.min(most))), budget.left());
                let worst = all
                    .clone()
                    .filter(|it| affords(left, *it))
                    .max()
                    .or(all.min());
                let share =
                    budget.reserve(worst.unwrap_or(0), Deadline::current(), context.patience());
                let share = share.await.map_err(|error| context.stamp(error))?;
                let _replaced = lock(&self.0.balance).spare.replace(share);
            }
            Ok(())
        }
    }
}

impl Charge {
    /// Has `bill` say what the call cost, in place of its outcome. It is asked once the call has
    /// ended or been dropped.
    ///
    /// A budget is charged an estimate as it stands. Against a cap it counts as the worst case, since
    /// a cap has to hold even if the estimate is low.
    pub fn billed_by(mut self, bill: impl FnOnce() -> Usage + Send + Sync + 'static) -> Self {
        self.bill = Some(Box::new(bill));
        self
    }

    /// Has a budget set this much aside besides, for what cannot be counted beforehand. A cap, which
    /// would refuse the call where a budget only makes others wait, leaves it out.
    pub fn with_margin(mut self, dollars: f64) -> Self {
        self.margin = dollars.max(0.0);
        self
    }

    /// Sets the worst case aside, waiting if the budget is all set aside for other calls.
    ///
    /// The wait ends at the [`Deadline`] in scope, or else after two minutes.
    pub fn reserve(self) -> impl Future<Output = Result<Hold, Error>> {
        self.reserve_in(Context::current(), None)
    }

    pub(crate) async fn reserve_in(
        self,
        context: Context,
        carried: Option<Deadline>,
    ) -> Result<Hold, Error> {
        let spare = self.take_from_cap().map_err(|error| context.stamp(error))?;
        let (budget, worst) = (self.purse.0.budget.clone(), nanos(self.worst + self.margin));
        let mut hold = Hold {
            charge: self,
            share: spare.filter(|share| share.worst >= worst),
            cost: Some(0.0),
            failure: None,
        };
        if let (None, Some(budget)) = (&hold.share, budget) {
            let share = budget.reserve(worst, Deadline::effective(carried), context.patience());
            hold.share = Some(share.await.map_err(|error| context.stamp(error))?);
        }
        hold.cost = None;
        Ok(hold)
    }

    fn take_from_cap(&self) -> Result<Option<SetAside>, Error> {
        let (purse, worst) = (&*self.purse.0, self.worst);
        let mut balance = lock(&purse.balance);
        let max_cost = purse.max_cost.unwrap_or(f64::MAX);
        let left = max_cost - balance.used;
        if worst <= left + SLACK {
            balance.used += worst;
            balance.open_calls += 1;
            return Ok(balance.spare.take());
        }
        if purse.max_cost.is_none() {
            let problem = "it has no `price` to check a budget against";
            return Err(Error::new(Outcome::new(Verdict::Unfit).unsent(), problem));
        }
        let refusal = OverCap {
            worst,
            left: left.max(0.0),
            max_cost,
            spent_on: balance.spent_on.clone(),
        };
        Err(refusal.into_error())
    }
}

impl Hold {
    /// Pays `dollars`, and gives back the rest.
    pub fn settle(mut self, dollars: f64) {
        self.cost = Some(dollars);
    }

    /// Says what to pay if the hold is dropped now. `None` is the worst case.
    pub(crate) fn pay_on_drop(&mut self, cost: Option<f64>) {
        self.cost = cost;
    }

    pub(crate) fn note_failure(&mut self, error: &Error) {
        self.failure = self.charge.purse.0.max_cost.map(|_| error.to_string());
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Charge {
            purse, worst, bill, ..
        } = &mut self.charge;
        let billed = bill.take().map(|bill| bill());
        let cost = billed.map_or(self.cost, |usage| usage.cost);
        let cost = cost.filter(|it| (0.0..f64::INFINITY).contains(it));
        let cost = cost.unwrap_or(*worst);
        let against_cap = match billed.is_some_and(|usage| usage.is_estimate) {
            true => cost.max(*worst),
            false => cost,
        };
        if let Some(share) = &mut self.share {
            share.cost = nanos(cost);
        }
        let mut balance = lock(&purse.0.balance);
        balance.used += against_cap - *worst;
        balance.open_calls -= 1;
        if against_cap > 0.0 {
            balance.spent_on = self.failure.take().or(balance.spent_on.take());
        } else if balance.open_calls == 0 && balance.spare.is_none() {
            // A free failure leaves its share to the request's next call. If another of its calls is
            // open, the share goes back instead: that call may be waiting in the budget's line for it.
            balance.spare = self.share.take();
        }
    }
}

impl Budget {
    /// The charge for a call that may cost up to `worst` dollars.
    pub fn charge(&self, worst: f64) -> Charge {
        Purse::new(None, Some(self.clone())).charge(worst)
    }
}
