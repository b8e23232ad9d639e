//! Holds the line while callers who were let out of it are yet to be sure of their shares.
//!
//! A caller can still lose its share in two ways: a store refuses it, or its task runs so late that
//! the share has gone to another. For such a *latecomer* the line is held the next time.
//!
//! With a store, many callers ask it at once, so that one round trip can serve them all. But when
//! the fleet's quota is spent, letting the whole line ask would only wake it for nothing. So one
//! caller asks after a refusal, and the number doubles with each round trip that goes well.
//!
//! Say 100 wait, and the store has said that it is spent. When it should have room, one asks. Each
//! share that is granted lets one more ask at a time, so round trips serve 1, 2, 4 and so on, and all
//! 100 have gone after seven.

use std::time::Duration;

use tokio::time::Instant;

use super::waiter::WaiterId;

/// How many may ask a store at once, at first and at most.
const FIRST_ASKERS: u32 = 64;
const MOST_ASKERS: u32 = 1024;

/// Askers stop holding the line after this, since their tasks may not be running.
const ASKING: Duration = Duration::from_millis(250);

/// Other processes' refunds are not announced, so a spent store is asked again this often.
pub(super) const ASK_AGAIN: Duration = Duration::from_secs(1);

/// How long the line is held for a caller who has already come too late once.
const LATECOMER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct PendingShares {
    asking: u32,
    may_ask: u32,
    askers_lapse: Option<Instant>,
    /// When to ask the store again, and when it said that it would have room.
    spent: Option<(Instant, Instant)>,
    latecomer: Option<(WaiterId, Instant)>,
}

impl Default for PendingShares {
    fn default() -> Self {
        Self {
            asking: 0,
            may_ask: FIRST_ASKERS,
            askers_lapse: None,
            spent: None,
            latecomer: None,
        }
    }
}

impl PendingShares {
    /// How long until the store has room, and until it is worth asking again.
    pub(super) fn spent(&self, now: Instant) -> (Duration, Duration) {
        match self.spent {
            Some((ask_again, has_room)) if now < ask_again => (has_room - now, ask_again - now),
            _ => Default::default(),
        }
    }

    pub(super) fn held_until(&mut self, now: Instant) -> Option<Instant> {
        if self.askers_lapse.take_if(|lapse| *lapse <= now).is_some() {
            self.asking = 0;
        }
        self.latecomer.take_if(|(_, until)| *until <= now);
        let askers = self.askers_lapse.filter(|_| self.asking >= self.may_ask);
        askers.max(self.latecomer.map(|(_, until)| until))
    }

    pub(super) fn let_ask(&mut self, now: Instant) {
        self.asking += 1;
        self.askers_lapse = Some(now + ASKING);
    }

    /// Without this, callers who are all slow to be polled would keep taking each other's shares.
    pub(super) fn hold_for(&mut self, now: Instant, ticket: WaiterId) {
        self.latecomer = Some((ticket, now + LATECOMER));
    }

    /// A caller has its share, or has given it back.
    pub(super) fn passed(&mut self, ticket: WaiterId, has_share: bool) {
        self.latecomer.take_if(|(held_for, _)| *held_for == ticket);
        self.asking = self.asking.saturating_sub(1);
        self.may_ask = (self.may_ask + u32::from(has_share)).min(MOST_ASKERS);
    }

    pub(super) fn store_is_spent(&mut self, now: Instant, has_room: Instant) {
        self.may_ask = 1;
        self.spent = Some((has_room.min(now + ASK_AGAIN), has_room));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn let_all_ask(pending: &mut PendingShares, now: Instant) -> u32 {
        let may_ask = |_: &u32| {
            let is_open = pending.held_until(now).is_none();
            is_open.then(|| pending.let_ask(now)).is_some()
        };
        (0..2 * MOST_ASKERS).take_while(may_ask).count() as u32
    }

    #[test]
    fn one_asks_after_a_refusal_and_twice_as_many_after_each_good_round_trip() {
        let (mut pending, now) = (PendingShares::default(), Instant::now());
        pending.store_is_spent(now, now);
        for trip in 0..14 {
            let askers = let_all_ask(&mut pending, now);
            assert_eq!(askers, MOST_ASKERS.min(1 << trip));
            (0..askers).for_each(|ticket| pending.passed(ticket.into(), true));
        }
    }

    #[test]
    fn askers_whose_tasks_do_not_run_hold_the_line_only_briefly() {
        let (mut pending, now) = (PendingShares::default(), Instant::now());
        assert_eq!(let_all_ask(&mut pending, now), FIRST_ASKERS);
        assert_eq!(pending.held_until(now + ASKING - MS), Some(now + ASKING));
        assert_eq!(let_all_ask(&mut pending, now + ASKING), FIRST_ASKERS);
    }

    #[test]
    fn the_line_is_held_for_a_latecomer_until_it_passes_or_its_time_is_up() {
        let (mut pending, now) = (PendingShares::default(), Instant::now());
        pending.hold_for(now, 7);
        pending.passed(8, true);
        assert_eq!(pending.held_until(now), Some(now + LATECOMER));
        pending.passed(7, true);
        assert_eq!(pending.held_until(now), None);
        pending.hold_for(now, 9);
        assert_eq!(pending.held_until(now + LATECOMER), None);
    }

    #[test]
    fn a_spent_store_is_asked_again_before_it_said_that_it_would_have_room() {
        let (mut pending, now) = (PendingShares::default(), Instant::now());
        pending.store_is_spent(now, now + 30 * ASK_AGAIN);
        assert_eq!(pending.spent(now), (30 * ASK_AGAIN, ASK_AGAIN));
        assert_eq!(pending.spent(now + ASK_AGAIN), Default::default());
    }
}
