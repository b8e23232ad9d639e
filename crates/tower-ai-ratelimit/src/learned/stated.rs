//! A quota that nobody configured, learned from the "limit", "remaining" and "reset" in replies.
//!
//! It is taken for a bucket that is full again at the reset, so it refills at (limit − remaining) /
//! reset. That counts what others on the same key have spent too. A figure is out of date when it
//! arrives, since more calls have left meanwhile, and replies come out of order. So we take off what was
//! sent since that call, and the reply to an older call can only lower the count.
//!
//! Say the limit is 120, and call 7's reply says that 10 remain with a reset in 55 s: two a second
//! come back. Calls 8 to 13 left in the second that it took, so 10 − 6 + 2 = 6 are there. Six more
//! calls go, and then one each half second.
//!
//! A service that keeps a window gives nothing back so soon. It throttles the first call that relies on
//! a refill, and the bucket then stays empty for as long as that reply asks. So a window is overrun
//! for one round trip. If that wait ends before the reset, the window slides, and would be overrun again
//! at each gap in its past. So calls then keep to an [even pace](super::even) for one window.
//!
//! A figure can also be wrong. Past the reset one call a second goes to fetch a new one. If a
//! [scout](super::branch) succeeds before it, "nothing left" is ignored until the service really
//! throttles a call.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Allowance;
use tower_ai_core::kit::scale;

use super::even::EvenPace;
use super::pause::MAX_PAUSE;

/// Most quotas are by the minute, so a wait up to this long is likely true and is simply obeyed.
pub(crate) const SCOUT_EVERY: Duration = Duration::from_secs(60);

/// How long other calls wait for the reply to one that was sent to learn the new figure.
const NEW_FIGURE_WAIT: Duration = Duration::from_secs(1);

/// What is known of a call whose reply stated a figure.
#[derive(Clone, Copy)]
pub(super) struct Answered {
    pub(super) number: u64,
    /// The service worked out its figures at one of these two times, and does not say which.
    pub(super) sent: Instant,
    pub(super) replied: Instant,
    pub(super) reserved: u64,
    pub(super) sent_since: u64,
    /// What was sent so shortly before this call that it may have arrived after it.
    pub(super) just_before: u64,
    /// The least that the service charged for it.
    pub(super) charged: u64,
    /// No other call is in flight.
    pub(super) alone: bool,
}

#[derive(Debug, Default)]
pub(super) struct LearnedQuota {
    reading: Option<Reading>,
    pace: Option<EvenPace>,
    paced_until: Option<Instant>,
    /// A scout succeeded when nothing was said to be left, so that claim is ignored for now.
    is_doubted: bool,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    /// What remained `at` that time. It is below zero while a debt is paid off.
    remaining: f64,
    at: Instant,
    per_second: f64,
    limit: f64,
    /// If not, the limit is only the most that was seen, and says nothing of later windows.
    is_limit_stated: bool,
    reset: Instant,
    /// The number of the latest call whose reply was read.
    call: u64,
}

impl LearnedQuota {
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.reading.is_some()
    }

    fn reading_at(&mut self, now: Instant) -> Option<&mut Reading> {
        let reading = self.reading.as_mut()?;
        let refill = reading.per_second * (now - reading.at).as_secs_f64();
        reading.remaining = (reading.remaining + refill).min(reading.limit);
        reading.at = reading.at.max(now);
        Some(reading)
    }

    pub(super) fn left(&mut self, now: Instant) -> Option<u64> {
        let reading = self.reading_at(now).filter(|reading| now < reading.reset)?;
        Some(reading.remaining as u64)
    }

    /// How long until enough is left for a call.
    pub(super) fn wait(&mut self, now: Instant, amount: u64) -> Duration {
        let even = match self.paced_until {
            Some(until) => self.even_wait(now, Duration::MAX).min(until - now),
            None => Duration::ZERO,
        };
        self.stated_wait(now, 0, amount).max(even)
    }

    /// The least time until there is enough for what is `ahead` and then for a call's `own` amount.
    pub(super) fn stated_wait(&mut self, now: Instant, ahead: u64, own: u64) -> Duration {
        let Some(&mut reading) = self.reading_at(now) else {
            return Duration::ZERO;
        };
        // One that can never fit is sent at the reset, for the service to say so.
        let wanted = ahead as f64 + needed_for(own).min(reading.limit.max(1.0));
        let refill = reading.time_for(wanted - reading.remaining);
        let past_full = match &self.pace {
            Some(pace) if ahead > 0 && reading.is_limit_stated => {
                pace.time_for((wanted - reading.limit) as u64)
            }
            _ => Duration::ZERO,
        };
        refill.min(reading.reset - now).saturating_add(past_full)
    }

    /// The service does refuse calls, so its figures are believed again.
    pub(super) fn throttled(&mut self) {
        self.is_doubted = false;
    }

    /// A scout has succeeded, so a figure that had nothing left for it was wrong.
    pub(super) fn doubt_if_spent(&mut self) {
        self.is_doubted |= self.reading.take_if(|it| it.remaining < 1.0).is_some();
    }

    /// How long until a call would keep to an even pace, if the window is no longer than `longest`.
    pub(super) fn even_wait(&self, now: Instant, longest: Duration) -> Duration {
        match &self.pace {
            Some(pace) if self.reading.is_some() => pace.wait(now, longest),
            _ => Duration::ZERO,
        }
    }

    /// Says whether the call goes before the reset though too little is left.
    pub(super) fn spend(&mut self, now: Instant, amount: u64) -> bool {
        if let Some(pace) = &mut self.pace {
            pace.spend(now, amount);
        }
        let Some(reading) = self.reading_at(now) else {
            return false;
        };
        let is_short = !(reading.time_for(needed_for(amount) - reading.remaining)).is_zero();
        reading.remaining -= amount as f64;
        if is_short && now >= reading.reset {
            reading.reset = now + NEW_FIGURE_WAIT;
            return false;
        }
        is_short
    }

    /// Gives back a charge that was never sent, unless a later reply has already accounted for it.
    pub(super) fn cancel(&mut self, call: u64, amount: u64) {
        if let Some(reading) = self.reading.as_mut().filter(|reading| reading.call < call) {
            reading.remaining += amount as f64;
        }
    }

    /// Takes in a reply's figure, and the `hint` if it throttled the call.
    pub(super) fn read(&mut self, call: Answered, said: Allowance, hint: Option<Duration>) {
        let (now, reset) = (call.replied, said.reset.min(MAX_PAUSE));
        if self.is_doubted && said.remaining == 0 && reset > SCOUT_EVERY {
            self.reading = None;
            return;
        }
        let seen = said.remaining.saturating_add(call.charged);
        let limit = said.limit.map_or(seen, |limit| limit.max(said.remaining));
        let pace = self.pace.get_or_insert_with(|| {
            let sent = call.sent_since + call.just_before + call.reserved;
            EvenPace::new(now, limit, reset, sent)
        });
        pace.read(
            now,
            limit,
            reset,
            call.reserved.saturating_sub(call.charged),
        );
        let limit = if said.limit.is_some() {
            limit
        } else {
            pace.limit()
        } as f64;
        let (remaining, sent_since) = (said.remaining as f64, call.sent_since as f64);
        let per_second = (limit - remaining) / reset.as_secs_f64().max(f64::EPSILON);
        let refill = per_second * (now - call.sent).as_secs_f64();
        let mut fresh = Reading {
            // A figure from the call's end has what was sent meanwhile. One from its start lacks
            // that, but also the refill. Allowing for the worst of both would idle the quota.
            remaining: (remaining - (sent_since - refill).max(0.0)).max(0.0),
            at: now,
            per_second,
            limit,
            is_limit_stated: said.limit.is_some(),
            reset: now + reset,
            call: call.number,
        };
        match self.reading_at(now) {
            Some(known) if call.number < known.call => {
                if remaining + refill < known.remaining {
                    (known.remaining, known.per_second) = (remaining + refill, per_second);
                    known.reset = known.reset.max(fresh.reset);
                }
            }
            known => {
                // Calls sent just before this one may be missing from its figure. So our own count
                // stands if it is lower by no more than they explain.
                if let Some(known) = known.filter(|_| !call.alone) {
                    let least = (fresh.remaining - call.just_before as f64).max(0.0);
                    fresh.remaining = known.remaining.clamp(least, fresh.remaining);
                }
                self.reading = Some(fresh);
            }
        }
        if let Some((reading, hint)) = self.reading.as_mut().zip(hint) {
            let needed = needed_for(call.reserved);
            if remaining < needed {
                let enough_at_hint = needed - reading.per_second * hint.min(reset).as_secs_f64();
                reading.remaining = reading.remaining.min(enough_at_hint);
                if hint.saturating_add(NEW_FIGURE_WAIT) < reset {
                    self.paced_until = Some(now + hint + reset);
                }
            }
        }
    }

    /// The latest call succeeded and stated no figure, so a spent one no longer holds.
    pub(super) fn read_silence(&mut self, call: u64) {
        self.reading
            .take_if(|known| call > known.call && known.remaining < 1.0);
    }
}

/// A call of unknown cost still needs something to be left.
fn needed_for(amount: u64) -> f64 {
    amount.max(1) as f64
}

impl Reading {
    /// How long `amount` takes to come back.
    fn time_for(&self, amount: f64) -> Duration {
        match amount > 0.0 {
            true => scale(Duration::from_secs(1), amount / self.per_second),
            false => Duration::ZERO,
        }
    }
}
