//! What the limiter asks of a store, and does with its answers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_test::{assert_pending, task};
use tower_ai_ratelimit::store::{Claim, Refusal, Reservation, Reserving, Store, Tokens};
use tower_ai_ratelimit::{Limiter, Limits, Outcome, Quota, Rejection, Verdict};

use crate::{ms, secs, used};

/// Takes 100 ms to answer, and gives its refusals before any share.
#[derive(Clone, Default)]
struct Scripted {
    refusals: Arc<Mutex<VecDeque<Refusal>>>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    fn note(&self, event: String) {
        self.log.lock().unwrap().push(event);
    }

    fn log(&self) -> String {
        self.log.lock().unwrap().join(", ")
    }
}

impl Store for Scripted {
    fn claim<'a>(&'a self, limits: &'a Limits, claim: Claim) -> Reserving<'a> {
        let tokens = claim.tokens.total;
        self.note(format!("{tokens} of {}", limits.token_quotas()[0].limit()));
        Box::pin(async {
            sleep(ms(100)).await;
            let refusal = self.refusals.lock().unwrap().pop_front();
            refusal.map_or_else(|| Ok(Box::new(self.clone()) as _), Err)
        })
    }

    fn pause(&self, time: Duration) {
        self.note(format!("pause {time:?}"));
    }
}

impl Reservation for Scripted {
    fn settle(self: Box<Self>, tokens: Tokens) {
        let tokens = tokens.total;
        self.note(format!("settle {tokens}"));
    }

    fn cancel(self: Box<Self>) {
        self.note("cancel".into());
    }
}

fn shared<const N: usize>(max_wait: Duration, refusals: [Refusal; N]) -> (Limiter, Scripted) {
    let store = Scripted::default();
    store.refusals.lock().unwrap().extend(refusals);
    let limiter = Limiter::builder("api", Limits::new().tokens(Quota::per_minute(99)));
    let limiter = limiter.max_wait(max_wait).store(store.clone());
    (limiter.build().unwrap(), store)
}

#[tokio::test(start_paused = true)]
async fn the_store_hears_how_each_call_ended() {
    let throttled = Outcome::new(Verdict::Throttled).with_retry_after(secs(7));
    for (outcome, log) in [
        (used(3), "10 of 99, settle 3"),
        (Verdict::Rejected.into(), "10 of 99, cancel"),
        (Verdict::Transient.into(), "10 of 99"),
        (throttled, "10 of 99, pause 7s"),
    ] {
        let (limiter, store) = shared(secs(60), []);
        limiter.acquire(10).await.unwrap().record(outcome);
        assert_eq!(store.log(), log);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_waited_out_and_a_spent_quota_looked_at_every_second() {
    for (refusal, served_after) in [
        (Refusal::Spent(ms(300)), ms(500)),
        (Refusal::Spent(ms(9900)), ms(1200)),
        (Refusal::Paused(secs(5)), ms(5200)),
    ] {
        let ((limiter, _), start) = (shared(secs(10), [refusal]), Instant::now());
        drop(limiter.acquire(1).await.unwrap());
        assert_eq!(start.elapsed(), served_after, "{refusal:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_too_long_or_a_store_that_is_down_rejects_at_once() {
    for (refusal, rejection, wait) in [
        (Refusal::Spent(secs(30)), Rejection::QuotaSpent, secs(30)),
        (Refusal::Unavailable, Rejection::QueueFull, secs(1)),
    ] {
        let ((limiter, _), start) = (shared(secs(10), [refusal]), Instant::now());
        let error = limiter.acquire(1).await.unwrap_err();
        assert_eq!(
            (error.rejection(), error.retry_after()),
            (Some(rejection), Some(wait))
        );
        assert_eq!(
            (start.elapsed(), limiter.status().tokens_left),
            (ms(100), Some(99))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_will_not_wait_for_quota_still_wait_their_turn_at_the_store() {
    let (limiter, _) = shared(secs(0), []);
    let (first, second) = tokio::join!(limiter.acquire(1), limiter.acquire(1));
    assert!(first.is_ok() && second.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_share_is_given_back_if_a_pause_came_while_it_was_asked_for() {
    let ((limiter, store), start) = (shared(secs(60), []), Instant::now());
    let (permit, ()) = tokio::join!(limiter.acquire(1), async {
        sleep(ms(50)).await;
        limiter.pause(secs(2));
    });
    assert_eq!((permit.is_ok(), start.elapsed()), (true, ms(2150)));
    assert_eq!(store.log(), "1 of 99, cancel, 1 of 99");
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_is_scouted_at_the_turn_that_the_store_gives() {
    let (hour, turn) = (Refusal::Paused(secs(3600)), Refusal::Paused(secs(20)));
    let ((limiter, _), start) = (shared(secs(7200), [hour, turn]), Instant::now());
    drop(limiter.acquire(1).await.unwrap());
    assert_eq!(start.elapsed(), ms(20_300));

    let ((limiter, _), start) = (
        shared(secs(7200), [Refusal::Paused(secs(60))]),
        Instant::now(),
    );
    drop(limiter.acquire(1).await.unwrap());
    assert_eq!(start.elapsed(), ms(60_200));
}

#[tokio::test(start_paused = true)]
async fn a_call_too_large_for_what_the_store_has_left_holds_up_no_other() {
    let (limiter, _) = shared(secs(10), [Refusal::Spent(secs(30))]);
    limiter.acquire(90).await.unwrap_err();
    drop(limiter.acquire(1).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn callers_who_cannot_all_ask_the_store_within_a_second_are_told_so() {
    struct Hung;
    impl Store for Hung {
        fn claim<'a>(&'a self, _: &'a Limits, _: Claim) -> Reserving<'a> {
            Box::pin(std::future::pending())
        }

        fn pause(&self, _: Duration) {}
    }
    let builder = Limiter::builder("api", Quota::per_second(9999)).max_wait(secs(0));
    let (limiter, start) = (builder.store(Hung).build().unwrap(), Instant::now());
    let mut ahead = Vec::from_iter((0..400).map(|_| task::spawn(limiter.acquire(0))));
    ahead.iter_mut().for_each(|it| assert_pending!(it.poll()));
    let error = limiter.acquire(0).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(1));
    assert!(error.to_string().contains("than its store"), "{error}");
}
