use tokio::task::JoinSet;
use tokio::time::{Instant, advance};
use tower_ai_core::{Allowance, Allowances, Context, Patience};
use tower_ai_ratelimit::{Limiter, Limits, Outcome, Permit, Priority, Quota, Verdict};

use crate::{drain, ms, secs, tokens_a_minute, told, used};

fn unconfigured() -> Limiter {
    Limiter::from(Limits::new())
}

fn throttled(seconds: u64) -> Outcome {
    Outcome::new(Verdict::Throttled).with_retry_after(secs(seconds))
}

fn requests_left(remaining: u64, reset: u64) -> Outcome {
    let said = Some(Allowance::new(remaining, secs(reset)));
    Outcome::new(Verdict::Success).with_allowances(Allowances::new(said, None))
}

fn tokens_left(remaining: u64, reset: u64) -> Outcome {
    let said = Some(Allowance::new(remaining, secs(reset)));
    Outcome::new(Verdict::Success).with_allowances(Allowances::new(None, said))
}

fn send(limiter: &Limiter) -> Permit {
    limiter.try_acquire(0).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_throttled_reply_pauses_everyone_and_they_are_released_gradually() {
    let (limiter, start) = (unconfigured(), Instant::now());
    send(&limiter).record(throttled(20));
    assert_eq!(limiter.status().paused_for, Some(secs(20)));
    let mut callers = JoinSet::new();
    for _ in 0..200 {
        let limiter = limiter.clone();
        callers.spawn(async move { limiter.acquire(0).await.map(|_| start.elapsed()).unwrap() });
    }
    let times = callers.join_all().await;
    assert_eq!(times[..3], [secs(20), ms(20_100), ms(20_195)]);
    assert!(
        (secs(22)..ms(22_100)).contains(&times[199]),
        "{:?}",
        times[199]
    );
    assert_eq!(limiter.status().paused_for, None);
}

#[tokio::test(start_paused = true)]
async fn callers_who_come_well_after_a_pause_are_not_spaced() {
    let limiter = Limiter::from(Quota::per_minute(100));
    limiter.pause(secs(1));
    advance(ms(5999)).await;
    assert_eq!(drain(&limiter, 0), 1);
    advance(ms(100)).await;
    assert_eq!(drain(&limiter, 0), 99);
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_a_second_with_no_hint_a_day_at_most_and_never_shortened() {
    let limiter = unconfigured();
    let [first, second, third] = [(); 3].map(|()| send(&limiter));
    first.record(Verdict::Throttled);
    assert_eq!(told(&limiter, 0), secs(1));
    second.record(throttled(u64::MAX));
    third.record(throttled(5));
    assert_eq!(told(&limiter, 0), secs(24 * 3600));
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_another_choice_does_not_wait_out_even_a_short_pause() {
    let limiter = unconfigured();
    limiter.pause(ms(100));
    let brief = Context::new().with_patience(Patience::Brief);
    assert!(brief.enter(|| limiter.acquire(0)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_limiter_can_ignore_hints() {
    let limiter = Limiter::builder("server", Quota::per_minute(9)).ignore_hints();
    let limiter = limiter.build().unwrap();
    send(&limiter).record(throttled(20));
    send(&limiter).record(requests_left(0, 20));
    assert_eq!(drain(&limiter, 0), 7);
}

#[tokio::test(start_paused = true)]
async fn what_remains_may_go_at_once() {
    let limiter = Limiter::from(Quota::per_minute(100));
    send(&limiter).record(requests_left(3, 3600));
    assert_eq!(limiter.status().requests_left, Some(3));
    assert_eq!((drain(&limiter, 0), told(&limiter, 0)), (3, secs(3600)));
    advance(secs(59)).await;
    assert_eq!(drain(&limiter, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn calls_sent_since_are_taken_off_a_figure() {
    let limiter = unconfigured();
    let [first, _second, _third] = [(); 3].map(|()| send(&limiter));
    first.record(requests_left(5, 60));
    assert_eq!(drain(&limiter, 0), 3);
}

#[tokio::test(start_paused = true)]
async fn after_the_reset_one_call_goes_to_learn_the_new_figure() {
    let limiter = unconfigured();
    send(&limiter).record(requests_left(0, 10));
    advance(secs(10)).await;
    assert_eq!(limiter.status().requests_left, None);
    // One has come back, and the other is the scout.
    let _silent = [send(&limiter), send(&limiter)];
    assert_eq!(told(&limiter, 0), secs(1));
    advance(secs(1)).await;
    send(&limiter).record(requests_left(7, 10));
    assert_eq!(drain(&limiter, 0), 7);
}

#[tokio::test(start_paused = true)]
async fn what_was_spent_comes_back_evenly_until_the_reset_whoever_spent_it() {
    let limiter = unconfigured();
    let said = Some(Allowance::new(2, secs(59)).of(120));
    send(&limiter)
        .record(Outcome::new(Verdict::Success).with_allowances(Allowances::new(said, None)));
    assert_eq!((drain(&limiter, 0), told(&limiter, 0)), (2, ms(500)));
    advance(secs(10)).await;
    assert_eq!(drain(&limiter, 0), 20);
}

#[tokio::test(start_paused = true)]
async fn with_no_limit_stated_the_most_that_was_seen_stands_for_it() {
    let limiter = unconfigured();
    for (remaining, reset) in [(29, 2), (0, 60)] {
        send(&limiter).record(requests_left(remaining, reset));
    }
    assert_eq!(told(&limiter, 0), secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_hint_stops_everyone_only_in_a_run_or_with_the_quota_spent_or_no_recent_success() {
    let spent = requests_left(0, 20).allowances();
    for (since_success, throttles, allowances, is_paused) in [
        (9, 4, Allowances::default(), false),
        (9, 5, Allowances::default(), true),
        (11, 1, Allowances::default(), true),
        (9, 1, spent, true),
    ] {
        let limiter = unconfigured();
        send(&limiter).record(Verdict::Success);
        advance(secs(since_success)).await;
        (0..throttles)
            .for_each(|_| send(&limiter).record(throttled(20).with_allowances(allowances)));
        assert_eq!(limiter.status().paused_for, is_paused.then(|| secs(20)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_not_the_reason_for_the_next() {
    let limiter = unconfigured();
    let [answered, refused] = [(); 2].map(|()| send(&limiter));
    refused.record(throttled(20));
    answered.record(Verdict::Success);
    advance(secs(21)).await;
    send(&limiter).record(throttled(20));
    assert_eq!(limiter.status().paused_for, None);
}

#[tokio::test(start_paused = true)]
async fn a_stale_figure_can_lower_what_remains_but_never_raise_it() {
    let limiter = unconfigured();
    let [first, second, third] = [(); 3].map(|()| send(&limiter));
    third.record(requests_left(5, 10));
    first.record(requests_left(50, 60));
    assert_eq!(limiter.status().requests_left, Some(5));
    second.record(requests_left(0, 30));
    assert_eq!(drain(&limiter, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn calls_of_one_burst_may_have_arrived_in_any_order() {
    let limiter = unconfigured();
    send(&limiter).record(requests_left(3, 60));
    advance(secs(1)).await;
    let [_first, _second, third] = [(); 3].map(|()| send(&limiter));
    third.record(requests_left(2, 60));
    assert_eq!(drain(&limiter, 0), 0);
}

#[tokio::test(start_paused = true)]
async fn a_figure_is_believed_when_nothing_could_have_overtaken_the_call() {
    for (gap, still_in_flight) in [(ms(100), true), (ms(0), false)] {
        let limiter = unconfigured();
        send(&limiter).record(requests_left(2, 60));
        advance(secs(1)).await;
        let _first = Some(send(&limiter)).filter(|_| still_in_flight);
        advance(gap).await;
        send(&limiter).record(requests_left(9, 60));
        assert_eq!(drain(&limiter, 0), 9);
    }
}

#[tokio::test(start_paused = true)]
async fn headers_outrank_our_own_refunds() {
    let limiter = tokens_a_minute(1000);
    let outcome = used(10).with_allowances(tokens_left(100, 60).allowances());
    limiter.try_acquire(900).unwrap().record(outcome);
    assert_eq!(limiter.status().tokens_left, Some(100));
    assert_eq!(told(&limiter, 110), secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_call_of_unknown_cost_waits_when_no_tokens_remain() {
    let limiter = unconfigured();
    send(&limiter).record(tokens_left(0, 30));
    assert_eq!(told(&limiter, 0), secs(30));
}

#[tokio::test(start_paused = true)]
async fn an_unsent_call_returns_to_the_gate_unless_a_later_figure_covers_it() {
    let limiter = unconfigured();
    send(&limiter).record(requests_left(5, 60));
    send(&limiter).record(Verdict::Rejected);
    assert_eq!(limiter.status().requests_left, Some(5));
    let unsent = send(&limiter);
    advance(secs(1)).await;
    send(&limiter).record(requests_left(4, 60));
    unsent.record(Verdict::Rejected);
    assert_eq!(limiter.status().requests_left, Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_stops_stating_figures_is_no_longer_gated() {
    let limiter = Limiter::from(Quota::per_minute(100));
    let earlier = send(&limiter);
    send(&limiter).record(requests_left(1, 10));
    send(&limiter).record(Verdict::Transient);
    earlier.record(Verdict::Success);
    assert_eq!(drain(&limiter, 0), 0);
    advance(secs(10)).await;
    send(&limiter).record(Verdict::Success);
    assert_eq!(drain(&limiter, 0), 96);
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_no_figure_leaves_an_unspent_gate_alone() {
    let limiter = unconfigured();
    send(&limiter).record(requests_left(3, 10));
    send(&limiter).record(Verdict::Success);
    assert_eq!(drain(&limiter, 0), 2);
}

#[tokio::test(start_paused = true)]
async fn background_calls_are_spread_over_a_window_that_was_learned() {
    let (limiter, start) = (unconfigured(), Instant::now());
    send(&limiter).record(requests_left(599, 60));
    for _ in 0..300 {
        drop(limiter.acquire(Priority::Background).await.unwrap());
    }
    assert!((secs(28)..secs(32)).contains(&start.elapsed()));
}
