//! What the service says remains, counted down until it speaks again.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Allowance;
use tower_ai_core::kit::after;

use super::pause::MAX_PAUSE;

/// How long a call sent to learn the new figure has the gate to itself.
const SCOUT_WAIT: Duration = Duration::from_secs(1);

/// Where a call stands in the running total of what was sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    /// The total with this call.
    total: u64,
    /// What was sent so shortly before this call that it may have arrived after it.
    just_before: u64,
}

#[derive(Debug, Default)]
pub(super) struct Gate {
    reading: Option<Reading>,
    total: u64,
    total_before_burst: u64,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    remaining: u64,
    reset: Instant,
    /// The number of the latest call whose reply was read.
    call: u64,
}

impl Gate {
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.reading.is_some()
    }

    pub(super) fn left(&self, now: Instant) -> Option<u64> {
        self.reading
            .filter(|reading| now < reading.reset)
            .map(|reading| reading.remaining)
    }

    #[inline]
    pub(super) fn wait(&self, now: Instant, amount: u64) -> Duration {
        match self.reading {
            // A call of unknown cost still needs something to be left.
            Some(reading) if reading.remaining < amount.max(1) => reading.reset - now,
            _ => Duration::ZERO,
        }
    }

    #[inline]
    pub(super) fn charge(&mut self, now: Instant, amount: u64, starts_burst: bool) -> Mark {
        if starts_burst {
            self.total_before_burst = self.total;
        }
        let just_before = self.total.wrapping_sub(self.total_before_burst);
        self.total = self.total.wrapping_add(amount);
        if let Some(reading) = &mut self.reading {
            if reading.remaining < amount.max(1) {
                reading.reset = now + SCOUT_WAIT;
            }
            reading.remaining = reading.remaining.saturating_sub(amount);
        }
        Mark {
            total: self.total,
            just_before,
        }
    }

    /// Gives back a charge that was never sent, unless a later reply has already accounted for it.
    pub(super) fn cancel(&mut self, call: u64, amount: u64) {
        if let Some(reading) = self.reading.as_mut().filter(|reading| reading.call < call) {
            reading.remaining = reading.remaining.saturating_add(amount);
        }
    }

    /// Reads the reply to call number `call`. `alone` says that no other call is in flight.
    pub(super) fn read(
        &mut self,
        now: Instant,
        call: u64,
        mark: Mark,
        said: Allowance,
        alone: bool,
    ) {
        let reset = after(now, said.reset.min(MAX_PAUSE));
        let remaining = said
            .remaining
            .saturating_sub(self.total.wrapping_sub(mark.total));
        match &mut self.reading {
            None => {
                self.reading = Some(Reading {
                    remaining,
                    reset,
                    call,
                })
            }
            Some(known) if call < known.call => {
                if said.remaining < known.remaining {
                    known.remaining = said.remaining;
                    known.reset = known.reset.max(reset);
                }
            }
            Some(known) => {
                let unseen = if alone { 0 } else { mark.just_before };
                let remaining = remaining
                    .min(known.remaining)
                    .max(remaining.saturating_sub(unseen));
                *known = Reading {
                    remaining,
                    reset,
                    call,
                };
            }
        }
    }

    /// The latest call succeeded and stated no figure, so a spent one no longer holds.
    pub(super) fn read_silence(&mut self, call: u64) {
        self.reading
            .take_if(|known| call > known.call && known.remaining == 0);
    }
}
