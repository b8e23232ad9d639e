//! A provider's side of a rate limit.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use tokio::time::Instant;

use super::Reply;
use super::dialect::common::{MockDialect, MockError, MockUsage};
use super::reply::ReplyKind;

const MINUTE: Duration = Duration::from_secs(60);

/// What may be limited, as headers name it.
const UNITS: [&str; 4] = ["requests", "tokens", "input-tokens", "output-tokens"];

/// A meter for each of [`UNITS`] that has a limit.
pub(super) struct MockQuota([Option<MockMeter>; 4]);

impl MockQuota {
    pub(super) fn new(limits: [Option<u32>; 4], bucket: bool) -> Self {
        let meter = |limit: u32| MockMeter {
            limit: limit.into(),
            shape: if bucket {
                MeterShape::Bucket { full_at: None }
            } else {
                MeterShape::Window {
                    charges: VecDeque::new(),
                    used: 0,
                }
            },
        };
        Self(limits.map(|limit| limit.map(meter)))
    }

    /// Takes one request and `tokens` together, or takes nothing and gives the reply to send.
    pub(super) fn charge(&mut self, now: Instant, tokens: MockUsage) -> Option<Reply> {
        let costs = [1, tokens.total(), tokens.input, tokens.output];
        let meters = self.0.iter_mut().zip(costs);
        let mut meters: Vec<_> = meters
            .filter_map(|(meter, cost)| Some((meter.as_mut()?, cost)))
            .collect();
        let mut wait = Duration::ZERO;
        for (meter, cost) in &mut meters {
            meter.expire(now);
            if *cost > meter.limit {
                return Some(Reply::of(ReplyKind::Refusal(MockError::TooLarge)));
            }
            wait = wait.max(meter.wait_for(now, *cost));
        }
        if !wait.is_zero() {
            return Some(Reply::throttled(wait));
        }
        for (meter, cost) in meters {
            meter.take(now, cost);
        }
        None
    }

    /// Where the quota stands after a `charge` at `now`. A reset is the time to a full refill.
    pub(super) fn headers(&self, now: Instant, dialect: MockDialect) -> Vec<(String, String)> {
        // Anthropic's resets are instants, which a paused clock does not move. So they are given
        // against a `date` header, and that has whole seconds.
        let since_epoch = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let date = Duration::from_secs(since_epoch.as_secs());
        let mut headers = Vec::new();
        for (unit, meter) in UNITS.into_iter().zip(&self.0) {
            let Some(meter) = meter else { continue };
            let reset = meter.wait_for(now, meter.limit);
            let (prefix, suffix, reset) = match dialect {
                MockDialect::Gemini => continue,
                MockDialect::Anthropic => (
                    format!("anthropic-ratelimit-{unit}"),
                    String::new(),
                    rfc_3339(date + reset),
                ),
                MockDialect::OpenAi | MockDialect::Responses => {
                    ("x-ratelimit".into(), format!("-{unit}"), go_duration(reset))
                }
            };
            let values = [
                ("limit", meter.limit.to_string()),
                ("remaining", meter.remaining(now).to_string()),
                ("reset", reset),
            ];
            headers.extend(values.map(|(what, value)| (format!("{prefix}-{what}{suffix}"), value)));
        }
        if dialect == MockDialect::Anthropic && !headers.is_empty() {
            headers.push(("date".into(), httpdate::fmt_http_date(UNIX_EPOCH + date)));
        }
        headers
    }
}

struct MockMeter {
    limit: u64,
    shape: MeterShape,
}

enum MeterShape {
    /// Each charge of the last minute, with when it lapses, and their sum.
    Window {
        charges: VecDeque<(Instant, u64)>,
        used: u64,
    },
    /// A charge puts off the time when the bucket is full again. `None` means that it is full.
    Bucket { full_at: Option<Instant> },
}

impl MockMeter {
    fn expire(&mut self, now: Instant) {
        match &mut self.shape {
            MeterShape::Window { charges, used } => {
                while let Some(&(_, cost)) = charges.front().filter(|(lapse, _)| *lapse <= now) {
                    *used -= cost;
                    charges.pop_front();
                }
            }
            MeterShape::Bucket { full_at } => *full_at = full_at.filter(|at| *at > now),
        }
    }

    /// How long until there is room for `cost`, which is at most the limit.
    fn wait_for(&self, now: Instant, cost: u64) -> Duration {
        let ready_at = match &self.shape {
            MeterShape::Window { charges, .. } if cost == self.limit => {
                charges.back().map(|last| last.0)
            }
            MeterShape::Window { charges, used } => {
                let mut excess = (used + cost).saturating_sub(self.limit);
                let must_lapse = charges.iter().take_while(|(_, freed)| {
                    let needed = excess > 0;
                    excess = excess.saturating_sub(*freed);
                    needed
                });
                must_lapse.last().map(|last| last.0)
            }
            MeterShape::Bucket { full_at } => {
                let owed = full_at.unwrap_or(now) - now + self.refill_time(cost);
                return owed.saturating_sub(MINUTE);
            }
        };
        ready_at.unwrap_or(now) - now
    }

    fn take(&mut self, now: Instant, cost: u64) {
        let refill_time = self.refill_time(cost);
        match &mut self.shape {
            MeterShape::Window { .. } if cost == 0 => {}
            MeterShape::Window { charges, used } => {
                charges.push_back((now + MINUTE, cost));
                *used += cost;
            }
            MeterShape::Bucket { full_at } => *full_at = Some(full_at.unwrap_or(now) + refill_time),
        }
    }

    fn remaining(&self, now: Instant) -> u64 {
        match &self.shape {
            MeterShape::Window { used, .. } => self.limit - used,
            MeterShape::Bucket { full_at } => {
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

fn rfc_3339(since_epoch: Duration) -> String {
    let millis = since_epoch.as_nanos().div_ceil(1_000_000) as i64;
    let at = DateTime::from_timestamp_millis(millis).unwrap_or_default();
    format!("{}T{}Z", at.date_naive(), at.time())
}
