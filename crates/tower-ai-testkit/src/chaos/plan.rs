//! Which fault each call gets.

use std::ops::Range;
use std::time::Duration;

use super::Fault;

#[derive(Clone, Debug, Default)]
pub(super) struct ChaosPlan {
    pub(super) rules: Vec<Rule>,
    pub(super) period: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub(super) when: When,
    pub(super) rate: f64,
    pub(super) fault: Fault,
}

#[derive(Clone, Debug)]
pub(super) enum When {
    Time(Range<Duration>),
    Calls(Range<u64>),
}

impl ChaosPlan {
    /// The fault for call number `call`, given a `draw` from 0 up to but not including 1.
    pub(super) fn pick(&self, call: u64, elapsed: Duration, mut draw: f64) -> Option<Fault> {
        let clock = elapsed.as_nanos() % self.period.unwrap_or(Duration::MAX).as_nanos();
        let mut in_force = self.rules.iter().filter(|rule| match &rule.when {
            When::Time(time) => (time.start.as_nanos()..time.end.as_nanos()).contains(&clock),
            When::Calls(numbers) => numbers.contains(&call),
        });
        let hit = in_force.find(|rule| {
            draw -= rule.rate;
            draw < 0.0
        });
        hit.map(|rule| rule.fault)
    }
}
