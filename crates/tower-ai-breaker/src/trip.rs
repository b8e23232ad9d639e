//! When a closed circuit opens.

use tokio::time::Instant;

use crate::window::Recent;
use crate::{Cause, Window};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) consecutive_failures: Option<u32>,
    pub(crate) failure_rate: Option<f64>,
    pub(crate) slow_call_rate: Option<f64>,
    pub(crate) window: Window,
    pub(crate) min_calls: u32,
}

#[derive(Debug)]
pub(crate) struct Trip {
    rules: Rules,
    failures_in_a_row: u32,
    recent: Option<Recent>,
}

impl Rules {
    pub(crate) fn has_rate(&self) -> bool {
        self.failure_rate.or(self.slow_call_rate).is_some()
    }
}

impl Trip {
    pub(crate) fn new(rules: Rules) -> Self {
        let recent = rules.has_rate().then(|| Recent::new(rules.window));
        Self {
            rules,
            failures_in_a_row: 0,
            recent,
        }
    }

    /// Counts a call, and names the rule that it breaks, if any.
    ///
    /// `succeeded` is `None` for a call that was dropped, which only its slowness can speak for.
    pub(crate) fn record(
        &mut self,
        now: Instant,
        succeeded: Option<bool>,
        slow: bool,
    ) -> Option<Cause> {
        match succeeded {
            Some(true) => self.failures_in_a_row = 0,
            Some(false) => self.failures_in_a_row = self.failures_in_a_row.saturating_add(1),
            None => {}
        }
        if self
            .rules
            .consecutive_failures
            .is_some_and(|limit| self.failures_in_a_row >= limit)
        {
            return Some(Cause::ConsecutiveFailures);
        }
        let tally = self
            .recent
            .as_mut()?
            .record(now, succeeded == Some(false), slow);
        let reaches = |count: u64, rate: Option<f64>| {
            tally.calls >= self.rules.min_calls.into()
                && rate.is_some_and(|rate| count as f64 / tally.calls as f64 >= rate)
        };
        if reaches(tally.failed, self.rules.failure_rate) {
            return Some(Cause::FailureRate);
        }
        reaches(tally.slow, self.rules.slow_call_rate).then_some(Cause::SlowCallRate)
    }

    /// Whether a success would change nothing here.
    pub(crate) fn ignores_success(&self) -> bool {
        self.failures_in_a_row == 0 && self.recent.is_none()
    }

    pub(crate) fn clear(&mut self) {
        self.failures_in_a_row = 0;
        if let Some(recent) = &mut self.recent {
            recent.clear();
        }
    }
}
