use std::ops::Range;
use std::time::Duration;

use tower_ai_core::SettingError;

use super::plan::{ChaosPlan, Rule, When};
use super::{Chaos, Fault};

/// The plan of a [`Chaos`].
///
/// A call meets at most one fault. The rules in force take their shares of calls in the order
/// given, so rates of 0.1 and 0.2 harm 30% of calls, and a share that passes 100% is cut short.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChaosBuilder {
    seed: u64,
    plan: ChaosPlan,
}

impl ChaosBuilder {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            plan: ChaosPlan::default(),
        }
    }

    /// Gives `fault` to this share of all calls, from 0 to 1.
    pub fn rate(self, rate: f64, fault: Fault) -> Self {
        self.during(Duration::ZERO..Duration::MAX, rate, fault)
    }

    /// The same for a stretch of time, counted from [`build`](Self::build) on tokio's clock.
    pub fn during(self, time: Range<Duration>, rate: f64, fault: Fault) -> Self {
        self.rule(When::Time(time), rate, fault)
    }

    /// Gives `fault` to the calls with these numbers, counted from 0.
    pub fn calls(self, numbers: Range<u64>, fault: Fault) -> Self {
        self.rule(When::Calls(numbers), 1.0, fault)
    }

    /// Starts the clock of [`during`](Self::during) again after each `period`, to flap.
    pub fn repeat_every(mut self, period: Duration) -> Self {
        self.plan.period = Some(period);
        self
    }

    fn rule(mut self, when: When, rate: f64, fault: Fault) -> Self {
        self.plan.rules.push(Rule { when, rate, fault });
        self
    }

    /// Checks the plan and starts its clock.
    pub fn build(self) -> Result<Chaos, SettingError> {
        let period = self.plan.period.unwrap_or(Duration::MAX);
        SettingError::check(!period.is_zero(), "repeat_every", "must be more than zero")?;
        for Rule { when, rate, .. } in &self.plan.rules {
            SettingError::check((0.0..=1.0).contains(rate), "rate", "must be from 0 to 1")?;
            match when {
                When::Calls(numbers) => {
                    SettingError::check(!numbers.is_empty(), "calls", "must not be empty")
                }
                When::Time(time) => SettingError::check(
                    time.start < time.end.min(period),
                    "during",
                    "must start before it ends, and before the plan repeats",
                ),
            }?;
        }
        Ok(Chaos::start(self.seed, self.plan))
    }
}

impl Chaos {
    /// No plan: it does nothing until a fault is [forced](Self::force).
    pub fn new() -> Self {
        Self::start(0, ChaosPlan::default())
    }

    /// Starts a plan whose random choices follow from `seed`.
    pub fn builder(seed: u64) -> ChaosBuilder {
        ChaosBuilder::new(seed)
    }
}
