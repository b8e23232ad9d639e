//! Priorities, tenants' turns, and a line that no waiter's task has to keep moving.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_test::{assert_pending, assert_ready, task};
use tower_ai_ratelimit::{
    Cost, Deadline, Limiter, Limits, Outcome, Priority, Quota, Rejection, Verdict,
};

use crate::{drain, ms, paused_runtime, secs, told};

/// Queues the named calls behind a spent quota, and lists them as they are served.
async fn served(limiter: Limiter, calls: impl IntoIterator<Item = (char, Cost)>) -> String {
    drain(&limiter, 1);
    let mut waiters = JoinSet::new();
    for (name, cost) in calls {
        let limiter = limiter.clone();
        waiters.spawn(async move { limiter.acquire(cost).await.ok().map(|_| name) });
    }
    waiters.join_all().await.into_iter().flatten().collect()
}

fn one_a_second() -> Limiter {
    Limiter::from(Quota::per_second(1).burst(1))
}

fn by_tenant(names: &str) -> impl Iterator<Item = (char, Cost)> {
    names
        .chars()
        .map(|name| (name, Cost::default().tenant(&name)))
}

#[tokio::test(start_paused = true)]
async fn higher_priority_goes_first_and_tenants_take_turns() {
    let levels = [
        ('b', Priority::Background),
        ('n', Priority::Normal),
        ('h', Priority::High),
    ];
    let calls = levels
        .repeat(2)
        .into_iter()
        .map(|(name, level)| (name, level.into()));
    assert_eq!(served(one_a_second(), calls).await, "hhnnbb");
    assert_eq!(
        served(one_a_second(), by_tenant("aaaabbc")).await,
        "abcabaa"
    );
}

#[tokio::test(start_paused = true)]
async fn while_tokens_are_scarce_turns_are_by_tokens() {
    let limiter = Limiter::from(Limits::new().tokens(Quota::per_second(100).burst(100)));
    let call = |name, tokens| (name, Cost::tokens(tokens).tenant(&name));
    let calls = [vec![call('L', 100); 20], vec![call('s', 10); 100]].concat();
    let order = served(limiter, calls).await;
    let large = order[..88].matches('L').count();
    assert!((7..=12).contains(&large), "{order}");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_makes_room_for_a_higher_priority_or_a_quieter_tenant() {
    let small = || {
        Limiter::builder("api", Quota::per_second(1).burst(1))
            .max_queue(3)
            .build()
            .unwrap()
    };
    assert_eq!(served(small(), by_tenant("aaaab")).await, "aba");
    let calls = [
        vec![('b', Priority::Background.into()); 3],
        vec![('n', Cost::default()); 2],
    ];
    assert_eq!(served(small(), calls.concat()).await, "nnb");
}

#[tokio::test(start_paused = true)]
async fn background_calls_are_spread_over_the_window_and_others_are_not() {
    let limiter = Limiter::from(Quota::per_minute(600));
    let mut sent = 0;
    let start = Instant::now();
    while start.elapsed() < secs(30) {
        drop(limiter.acquire(Priority::Background).await.unwrap());
        sent += 1;
    }
    assert!((295..=315).contains(&sent), "{sent}");
    let refusal = limiter.try_acquire(Priority::Background).unwrap_err();
    assert_eq!(refusal.rejection(), Some(Rejection::QuotaSpent));
    assert_eq!(drain(&limiter, 0), 600 - sent);
}

#[tokio::test(start_paused = true)]
async fn waiters_that_nobody_polls_hold_up_no_other_and_cannot_overfill_a_window() {
    let (limiter, start) = (Limiter::from(Quota::per_second(1)), Instant::now());
    drain(&limiter, 0);
    let mut idle = [(); 3].map(|()| task::spawn(limiter.acquire(0)));
    idle.iter_mut()
        .for_each(|waiter| assert_pending!(waiter.poll()));
    sleep(ms(500)).await;
    assert_eq!(limiter.status().longest_wait, Some(ms(500)));
    drop(limiter.acquire(0).await.unwrap());
    assert_eq!(start.elapsed(), ms(4040));

    let mut last = start.elapsed();
    for waiter in idle {
        drop(waiter.await.unwrap());
        assert!(start.elapsed() - last >= secs(1));
        last = start.elapsed();
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_are_all_slow_to_be_polled_still_get_through() {
    let limiter = Limiter::from(Quota::new(1, ms(20)));
    let mut waiters: Vec<_> = (0..20).map(|_| task::spawn(limiter.acquire(0))).collect();
    for _ in 0..25 {
        waiters.retain_mut(|waiter| waiter.poll().map(Result::unwrap).is_pending());
        sleep(ms(100)).await;
    }
    assert_eq!(waiters.len(), 0);
}

#[test]
fn a_waiter_that_outlives_its_runtime_harms_no_other() {
    let limiter = Limiter::from(Limits::from(Quota::new(1, Duration::from_secs(100))));
    let mut orphan = task::spawn(limiter.acquire(0));
    paused_runtime().block_on(async {
        drain(&limiter, 0);
        assert_pending!(orphan.poll());
    });
    paused_runtime().block_on(async {
        assert!(limiter.try_acquire(0).is_err());
        limiter.set_limits(Quota::per_second(9)).unwrap();
        drop(assert_ready!(task::spawn(limiter.acquire(0)).poll()).unwrap());
    });
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_makes_no_room_for_a_lower_priority_or_a_tenant_with_nearly_as_many() {
    let small = || {
        let builder = Limiter::builder("api", Quota::per_second(1).burst(1));
        builder.max_queue(3).build().unwrap()
    };
    assert_eq!(served(small(), by_tenant("aabb")).await, "aba");
    let calls = [
        vec![('h', Priority::High.into()); 3],
        Vec::from_iter(by_tenant("n")),
    ];
    assert_eq!(served(small(), calls.concat()).await, "hhh");
}

#[tokio::test(start_paused = true)]
async fn a_stated_wait_counts_all_of_a_higher_priority_and_no_other_tenant_of_its_own() {
    for (priority, wait) in [(Priority::High, 4), (Priority::Normal, 1)] {
        let limiter = one_a_second();
        drain(&limiter, 0);
        let others = Cost::from(priority).tenant("others");
        let mut waiters = [(); 3].map(|()| task::spawn(limiter.acquire(others)));
        waiters.iter_mut().for_each(|it| assert_pending!(it.poll()));
        assert_eq!(told(&limiter, 0), secs(wait));
    }
}

#[tokio::test(start_paused = true)]
async fn each_branch_is_served_when_its_own_pause_ends() {
    for pauses in [[2, 10], [10, 2]] {
        let (trunk, start) = (Limiter::from(Limits::new()), Instant::now());
        let wait_out = async |limiter: Limiter, pause| {
            let throttled = Outcome::new(Verdict::Throttled).with_retry_after(secs(pause));
            limiter.try_acquire(0).unwrap().record(throttled);
            drop(limiter.acquire(0).await.unwrap());
            start.elapsed()
        };
        let (first, second) = (trunk.branch(), trunk.branch());
        let served = tokio::join!(wait_out(first, pauses[0]), wait_out(second, pauses[1]));
        assert_eq!(<[_; 2]>::from(served), pauses.map(secs));
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_place_ends_on_time_behind_a_higher_priority_in_another_branch() {
    let builder = Limiter::builder("api", Limits::new().in_flight(1));
    let limiter = builder.max_in_flight_wait(secs(5)).build().unwrap();
    let (_held, start) = (limiter.try_acquire(0).unwrap(), Instant::now());
    let refused_at = async |limiter: Limiter, comes, priority: Priority| {
        sleep(secs(comes)).await;
        limiter.acquire(priority).await.unwrap_err();
        start.elapsed()
    };
    let low = refused_at(limiter.branch(), 0, Priority::Normal);
    let high = refused_at(limiter.branch(), 3, Priority::High);
    assert_eq!(tokio::join!(low, high), (secs(5), secs(8)));
}

#[tokio::test(start_paused = true)]
async fn a_pause_postpones_the_wait_for_a_place_in_its_own_branch_alone() {
    let builder = Limiter::builder("api", Limits::new().in_flight(1));
    let limiter = builder.max_in_flight_wait(secs(5)).build().unwrap();
    let (paused, other) = (limiter.branch(), limiter.branch());
    let throttled = Outcome::new(Verdict::Throttled).with_retry_after(secs(40));
    paused.try_acquire(0).unwrap().record(throttled);
    let (_held, start) = (limiter.try_acquire(0).unwrap(), Instant::now());
    let refused_at = async |limiter: Limiter| {
        limiter.acquire(0).await.unwrap_err();
        start.elapsed()
    };
    let refused = tokio::join!(refused_at(paused), refused_at(other));
    assert_eq!(refused, (secs(45), secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_time_ran_out_while_nobody_polled_it_takes_no_share() {
    let limiter = Limiter::from(Limits::new().tokens(Quota::per_minute(100)));
    drop(limiter.try_acquire(50));
    let mut head = task::spawn(limiter.acquire(Cost::tokens(60).at_least(0)));
    let mut late = task::spawn(Deadline::after(secs(5)).scope(limiter.acquire(1)));
    assert!(head.poll().is_pending() && late.poll().is_pending());
    drop(head.await.unwrap());
    assert_eq!(limiter.status().tokens_left, Some(40));
    assert_ready!(late.poll()).unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_is_slow_to_be_polled_is_not_starved_by_prompt_ones() {
    let limiter = Limiter::from(Quota::new(1, ms(20)));
    let prompt = limiter.clone();
    tokio::spawn(async move { while prompt.acquire(0).await.is_ok() {} });
    sleep(ms(1)).await;
    let mut slow = task::spawn(limiter.acquire(0));
    for _ in 0..2 {
        assert_pending!(slow.poll());
        sleep(ms(100)).await;
    }
    drop(assert_ready!(slow.poll()).unwrap());
}
