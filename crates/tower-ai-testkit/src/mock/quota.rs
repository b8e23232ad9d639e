//! A provider's side of a rate limit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Reply;
use super::dialect::Refusal;
use super::reply::Kind;

const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct Quota {
    requests: Option<Meter>,
    tokens: Option<Meter>,
}

impl Quota {
    pub(super) fn new(requests: Option<u32>, tokens: Option<u32>, bucket: bool) -> Self {
        let meter = |limit: u32| Meter {
            limit: limit.into(),
            shape: if bucket {
                Shape::Bucket { full_at: None }
            } else {
                Shape::Window {
                    charges: VecDeque::new(),
                    used: 0,
                }
            },
        };
        Self {
            requests: requests.map(meter),
            tokens: tokens.map(meter),
        }
    }

    /// Takes one request and `tokens` together, or takes nothing and gives the reply to send.
    pub(super) fn charge(&mut self, now: Instant, tokens: u64) -> Option<Reply> {
        let mut meters = [(&mut self.requests, 1), (&mut self.tokens, tokens)]
            .map(|(meter, cost)| Some((meter.as_mut()?, cost)));
        let mut wait = Duration::ZERO;
        for (meter, cost) in meters.iter_mut().flatten() {
            meter.expire(now);
            if *cost > meter.limit {
                return Some(Reply::of(Kind::Refusal(Refusal::TooLarge)));
            }
            wait = wait.max(meter.wait_for(now, *cost));
        }
        if !wait.is_zero() {
            return Some(Reply::throttled(wait));
        }
        for (meter, cost) in meters.into_iter().flatten() {
            meter.take(now, cost);
        }
        None
    }

    /// Where the quota stands after a `charge` at `now`. A reset is the time to a full refill.
    pub(super) fn headers(&self, now: Instant) -> Vec<(String, String)> {
        let mut headers = Vec::new();
        for (unit, meter) in [("requests", &self.requests), ("tokens", &self.tokens)] {
            let Some(meter) = meter else { continue };
            let values = [
                ("limit", meter.limit.to_string()),
                ("remaining", meter.remaining(now).to_string()),
                ("reset", go_duration(meter.wait_for(now, meter.limit))),
            ];
            headers
                .extend(values.map(|(what, value)| (format!("x-ratelimit-{what}-{unit}"), value)));
        }
        headers
    }
}

struct Meter {
    limit: u64,
    shape: Shape,
}

enum Shape {
    /// Each charge of the last minute, with when it lapses, and their sum.
    Window {
        charges: VecDeque<(Instant, u64)>,
        used: u64,
    },
    Bucket {
        full_at: Option<Instant>,
    },
}

impl Meter {
    fn expire(&mut self, now: Instant) {
        match &mut self.shape {
            Shape::Window { charges, used } => {
                while let Some(&(_, cost)) = charges.front().filter(|(lapse, _)| *lapse <= now) {
                    *used -= cost;
                    charges.pop_front();
                }
            }
            Shape::Bucket { full_at } => *full_at = full_at.filter(|at| *at > now),
        }
    }

    /// How long until there is room for `cost`, which is at most the limit.
    fn wait_for(&self, now: Instant, cost: u64) -> Duration {
        let ready_at = match &self.shape {
            Shape::Window { charges, .. } if cost == self.limit => {
                charges.back().map(|last| last.0)
            }
            Shape::Window { charges, used } => {
                let mut excess = (used + cost).saturating_sub(self.limit);
                let must_lapse = charges.iter().take_while(|(_, freed)| {
                    let needed = excess > 0;
                    excess = excess.saturating_sub(*freed);
                    needed
                });
                must_lapse.last().map(|last| last.0)
            }
            Shape::Bucket { full_at } => {
                let owed = full_at.unwrap_or(now) - now + self.refill_time(cost);
                return owed.saturating_sub(MINUTE);
            }
        };
        ready_at.unwrap_or(now) - now
    }

    fn take(&mut self, now: Instant, cost: u64) {
        let refill_time = self.refill_time(cost);
        match &mut self.shape {
            Shape::Window { .. } if cost == 0 => {}
            Shape::Window { charges, used } => {
                charges.push_back((now + MINUTE, cost));
                *used += cost;
            }
            Shape::Bucket { full_at } => *full_at = Some(full_at.unwrap_or(now) + refill_time),
        }
    }

    fn remaining(&self, now: Instant) -> u64 {
        match &self.shape {
            Shape::Window { used, .. } => self.limit - used,
            Shape::Bucket { full_at } => {
                let filled = MINUTE.saturating_sub(full_at.unwrap_or(now) - now);
                (filled.as_nanos() * u128::from(self.limit) / MINUTE.as_nanos()) as u64
            }
        }
    }

    fn refill_time(&self, cost: u64) -> Duration {
        Duration::from_nanos((MINUTE.as_nanos() * u128::from(cost) / u128::from(self.limit)) as u64)
    }
}

/// As OpenAI writes it: `20ms`, `1.5s`, `1m0s`.
fn go_duration(duration: Duration) -> String {
    match duration.as_nanos().div_ceil(1_000_000) {
        0 => "0s".to_owned(),
        ms @ ..1000 => format!("{ms}ms"),
        ms @ ..60_000 => format!("{}s", ms as f64 / 1000.0),
        ms => format!("{}m{}s", ms / 60_000, (ms % 60_000) as f64 / 1000.0),
    }
}
