use std::time::Duration;

use tokio::time::{advance, sleep};
use tower_ai_core::{Deadline, TimedOut};

use crate::secs;

fn left() -> Option<Duration> {
    Deadline::current().map(|deadline| deadline.remaining())
}

#[tokio::test(start_paused = true)]
async fn a_scope_lasts_across_awaits_and_reaches_no_other_task() {
    let call = async {
        sleep(secs(2)).await;
        (left(), tokio::spawn(async { left() }).await.unwrap())
    };
    let seen = Deadline::after(secs(5)).scope(call).await;
    assert_eq!(seen, (Some(secs(3)), None));
    assert_eq!(left(), None);
}

#[tokio::test(start_paused = true)]
async fn the_sooner_deadline_wins() {
    let soon = Deadline::after(secs(1));
    let late = Deadline::after(secs(9));
    let expected = Some(soon);
    for (outer, inner) in [(soon, late), (late, soon)] {
        assert_eq!(outer.enter(|| inner.enter(Deadline::current)), expected);
        assert_eq!(outer.enter(|| Deadline::effective(Some(inner))), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_is_half_the_time_left() {
    let deadline = Deadline::after(secs(10));
    advance(secs(4)).await;
    assert_eq!(deadline.share().remaining(), secs(3));
    advance(secs(60)).await;
    assert_eq!(deadline.share().remaining(), Duration::ZERO);
}

#[test]
fn only_overrunning_a_share_of_a_configured_deadline_is_a_fault() {
    let (own, configured) = (Deadline::after(secs(8)), Deadline::configured(secs(8)));
    let faults = [own, own.share(), configured, configured.share()]
        .map(|deadline| deadline.error().outcome().is_fault());
    assert_eq!(faults, [false, false, false, true]);
    let timed_out: TimedOut = own.error().downcast().unwrap();
    assert_eq!(timed_out, TimedOut::new("deadline", secs(8)));
}

#[test]
fn the_longest_duration_is_a_deadline_years_away() {
    let deadline = Deadline::after(Duration::MAX);
    assert!(deadline.share().remaining() > secs(365 * 24 * 3600));
}
