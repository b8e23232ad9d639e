//! A quota that nobody configured, learned from the "remaining" and "reset" figures in replies.
//!
//! Such a figure is out of date when it arrives, since more calls have left meanwhile, and replies
//! come out of order. Taken as it stands, it lets a burst overshoot into 429s. So we take off what was
//! sent since that call, count down for each further call, and add our own charges back as they
//! [lapse](super::returns). The reply to an older call can only lower the count.
//!
//! A figure can also be wrong, so no wait is trusted without end. A *scout* is one call let through
//! to check. One goes at the reset, and the others wait up to a second for its figure: time for most
//! replies' headers, and little lost if none comes. One also goes each minute before a distant reset.
//! If that succeeds, "nothing left" is ignored until the service really throttles a call.
//!
//! Say call 7's reply says that 10 remain, and calls 8 to 11 have left since. That makes 6. Six more
//! calls go, and the seventh waits until an earlier charge comes back, or else until the reset. If
//! call 5's reply now comes and says 12, it changes nothing.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Allowance;

use super::even::EvenPace;
use super::pause::{MAX_PAUSE, SCOUT_EVERY};
use super::returns::{Returns, RoundTrip};

/// How long other calls wait for the reply to one that was sent to learn the new figure.
const SCOUT_WAIT: Duration = Duration::from_secs(1);

/// What is known of a call whose reply stated a figure.
#[derive(Clone, Copy)]
pub(super) struct Answered {
    pub(super) number: u64,
    pub(super) trip: RoundTrip,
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
    returns: Returns,
    pace: Option<EvenPace>,
    /// The number of the last call that was sent to check a distant reset.
    scout: Option<u64>,
    /// A scout succeeded when nothing was said to be left, so that claim is ignored for now.
    is_doubted: bool,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    /// A scout goes when too little is left, which takes this below zero. Charges that come back
    /// pay off that debt before another call may go.
    remaining: i128,
    reset: Instant,
    /// When a call may check the figure, if the reset is later.
    next_scout: Instant,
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
        reading.remaining += self.returns.take_due(now);
        Some(reading)
    }

    pub(super) fn left(&mut self, now: Instant) -> Option<u64> {
        let reading = self.reading_at(now).filter(|reading| now < reading.reset)?;
        Some(reading.remaining.max(0).try_into().unwrap_or(u64::MAX))
    }

    /// How long until a call may go: when enough is left, or when a scout is due if that is sooner.
    pub(super) fn wait(&mut self, now: Instant, amount: u64) -> Duration {
        let scout = self.reading.map_or(now, |reading| reading.next_scout);
        self.stated_wait(now, amount).min(scout - now)
    }

    /// How long until enough is left. This is the wait that callers are told, since most figures are
    /// true and a scout will most likely be refused.
    pub(super) fn stated_wait(&mut self, now: Instant, amount: u64) -> Duration {
        let Some(&mut reading) = self.reading_at(now) else {
            return Duration::ZERO;
        };
        let short = reading.short_of(amount);
        if short <= 0 || now >= reading.next_scout {
            return Duration::ZERO;
        }
        let returned = self.returns.time_of(short);
        returned.map_or(reading.reset, |at| at.min(reading.reset)) - now
    }

    /// A call has ended. A scout that was never sent gives its turn to the next caller.
    pub(super) fn end_call(&mut self, now: Instant, call: u64, was_sent: bool) {
        if self.scout.take_if(|scout| *scout == call).is_some()
            && !was_sent
            && let Some(reading) = &mut self.reading
        {
            reading.next_scout = now;
        }
    }

    /// The service does refuse calls, so its figures are believed again.
    pub(super) fn throttled(&mut self) {
        self.is_doubted = false;
    }

    pub(super) fn succeeded(&mut self, call: u64) {
        if self.scout.take_if(|scout| *scout == call).is_some() {
            (self.reading, self.is_doubted) = (None, true);
        }
    }

    /// How long until a call would keep to an even pace, if the window is no longer than `longest`.
    pub(super) fn even_wait(&self, now: Instant, longest: Duration) -> Duration {
        match &self.pace {
            Some(pace) if self.reading.is_some() => pace.wait(now, longest),
            _ => Duration::ZERO,
        }
    }

    pub(super) fn spend(&mut self, now: Instant, call: u64, amount: u64) {
        if let Some(pace) = &mut self.pace {
            pace.spend(now, amount);
        }
        let Some(reading) = self.reading_at(now) else {
            return;
        };
        let is_short = reading.short_of(amount) > 0;
        reading.remaining -= i128::from(amount);
        reading.next_scout = now + SCOUT_EVERY;
        if is_short && now < reading.reset {
            self.scout = Some(call);
        } else if is_short {
            reading.reset = now + SCOUT_WAIT;
        }
    }

    /// Gives back a charge that was never sent, unless a later reply has already accounted for it.
    pub(super) fn cancel(&mut self, call: u64, amount: u64) {
        if let Some(reading) = self.reading.as_mut().filter(|reading| reading.call < call) {
            reading.remaining += i128::from(amount);
        }
    }

    pub(super) fn read(&mut self, call: Answered, said: Allowance) {
        let (now, reset) = (call.trip.replied, said.reset.min(MAX_PAUSE));
        if self.is_doubted && said.remaining == 0 && reset > SCOUT_EVERY {
            self.reading = None;
            return;
        }
        let limit = said.remaining.saturating_add(call.charged);
        match &mut self.pace {
            Some(pace) => pace.read(
                now,
                limit,
                reset,
                call.reserved.saturating_sub(call.charged),
            ),
            None => {
                let sent = call.sent_since + call.just_before + call.charged;
                self.pace = Some(EvenPace::new(now, limit, reset, sent));
            }
        }
        let is_stale = self.reading.is_some_and(|known| call.number < known.call);
        let offset = if is_stale {
            0
        } else {
            self.returns.offset(call.trip, call.sent_since)
        };
        let mut fresh = Reading {
            remaining: said
                .remaining
                .saturating_sub(call.sent_since - offset)
                .into(),
            reset: now + reset,
            next_scout: now + SCOUT_EVERY,
            call: call.number,
        };
        match self.reading_at(now) {
            // A stale figure can only lower what remains.
            Some(known) if is_stale => {
                if i128::from(said.remaining) < known.remaining {
                    known.remaining = said.remaining.into();
                    known.reset = known.reset.max(fresh.reset);
                }
            }
            known => {
                // Calls sent just before this one may be missing from its figure. So our own count
                // stands if it is lower by no more than they explain.
                if let Some(known) = known {
                    let unseen = if call.alone { 0 } else { call.just_before };
                    let least = (fresh.remaining - i128::from(unseen)).max(0);
                    fresh.remaining = known.remaining.clamp(least, fresh.remaining);
                }
                self.reading = Some(fresh);
                self.returns.forget_seen_by(call.trip);
            }
        }
        if call.charged > 0 {
            self.returns.expect(call.trip, reset, call.charged);
        }
    }

    /// The latest call succeeded and stated no figure, so a spent one no longer holds.
    pub(super) fn read_silence(&mut self, call: u64) {
        self.reading
            .take_if(|known| call > known.call && known.remaining <= 0);
    }
}

impl Reading {
    /// A call of unknown cost still needs something to be left.
    fn short_of(&self, amount: u64) -> i128 {
        i128::from(amount.max(1)) - self.remaining
    }
}
