//! How long a cost counts against a budget.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Datelike, Months, NaiveTime};
use tokio::time::Instant;

/// Longer than any month, and a 200th of it divides a day, so no slot spans two months.
const LOG_OF_MONTH: Duration = Duration::from_secs(200 * 4 * 3600);

/// How long a cost counts against a [`Budget`](crate::Budget).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// For this long from when it was paid. A `Duration` converts to it.
    Rolling(Duration),
    /// To the end of its calendar month, in UTC.
    Month,
}

impl From<Duration> for Period {
    fn from(length: Duration) -> Self {
        Self::Rolling(length)
    }
}

impl Period {
    /// Whether it is over an hour, so that a budget needs a home that outlives its process.
    pub fn is_long(self) -> bool {
        self.log_length() > Duration::from_secs(3600)
    }

    /// The longest that a cost is kept.
    pub(crate) fn log_length(self) -> Duration {
        match self {
            Self::Rolling(length) => length,
            Self::Month => LOG_OF_MONTH,
        }
    }
}

/// `now`, counted from 1970.
#[expect(
    clippy::disallowed_types,
    reason = "it tells how far a test has moved tokio's clock"
)]
pub(crate) fn date_at(now: Instant) -> Duration {
    let (real, now) = (std::time::Instant::now(), now.into_std());
    let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + (now - real);
    date.saturating_sub(real - now)
}

/// A calendar month, in UTC.
#[derive(Clone, Copy)]
pub(crate) struct Month {
    /// Its start, counted from 1970.
    pub(crate) began: Duration,
    pub(crate) length: Duration,
    pub(crate) ends: Instant,
}

impl Month {
    pub(crate) fn at(now: Instant) -> Self {
        Self::around(date_at(now), now)
    }

    /// The month of `date`, which is `now` counted from 1970.
    fn around(date: Duration, now: Instant) -> Self {
        let start = |months_on| {
            let today = DateTime::from_timestamp(date.as_secs().try_into().ok()?, 0)?.date_naive();
            let first = today
                .with_day(1)?
                .checked_add_months(Months::new(months_on))?;
            let seconds = first.and_time(NaiveTime::MIN).and_utc().timestamp();
            Some(Duration::from_secs(seconds.try_into().ok()?))
        };
        let (began, ends) = start(0)
            .zip(start(1))
            .unwrap_or((date, date + LOG_OF_MONTH));
        Self {
            began,
            length: ends - began,
            ends: now + (ends - date),
        }
    }

    /// How much of it has passed.
    pub(crate) fn age(&self, now: Instant) -> Duration {
        self.length.saturating_sub(self.ends - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_is_the_calendar_s() {
        let (now, hour) = (Instant::now(), Duration::from_secs(3600));
        for (date, days, hours_left) in [
            ("2028-02-29T23:00:00Z", 29, 1),
            ("2027-02-01T00:00:00Z", 28, 28 * 24),
            ("2026-12-31T12:00:00Z", 31, 12),
        ] {
            let seconds = DateTime::parse_from_rfc3339(date).unwrap().timestamp();
            let month = Month::around(Duration::from_secs(seconds as u64), now);
            assert_eq!(
                (month.length, month.ends - now),
                (days * 24 * hour, hours_left * hour)
            );
        }
    }
}
