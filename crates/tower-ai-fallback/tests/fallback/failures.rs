//! The one error of a chain in which nobody answers.

use std::error::Error as _;

use tower_ai_fallback::{Error, Outcome, Rejection, Verdict};

use crate::support::{Fault, Mock, ask, chain, hinted, secs, story};

async fn failure(first: impl Into<Outcome>, second: impl Into<Outcome>) -> Error {
    let (a, b) = (Mock::failing("a", first), Mock::failing("b", second));
    ask(&chain(&[&a, &b]), ()).await.unwrap_err()
}

fn open() -> Outcome {
    Outcome::rejected(Rejection::CircuitOpen)
}

#[tokio::test]
async fn it_shows_each_reason_in_order() {
    let error = failure(Verdict::Unusable, Verdict::Transient).await;
    assert_eq!(
        error.to_string(),
        "no provider answered: a (unusable): a broke; b (transient): b broke"
    );
    assert_eq!(story(error.attempts()), "a unusable, b transient");
    let names: Vec<_> = error.failures().map(|(name, _)| name).collect();
    assert_eq!(names, ["a", "b"]);
    assert_eq!(error.source().unwrap().to_string(), "b broke");
    assert_eq!(error.downcast::<Fault>().unwrap().0, "b");
}

#[tokio::test]
async fn its_verdict_is_the_most_hopeful_whatever_the_order() {
    let ranked = [
        Verdict::Transient.into(),
        Verdict::Throttled.into(),
        open(),
        Verdict::Unfit.into(),
        Verdict::Unusable.into(),
    ];
    for (i, first) in ranked.into_iter().enumerate() {
        for (j, second) in ranked.into_iter().enumerate() {
            let verdict = failure(first, second).await.verdict();
            assert_eq!(verdict, ranked[i.min(j)].verdict(), "{i} then {j}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn its_hint_is_the_soonest_time_that_any_member_may_be_tried() {
    let throttled = |seconds| hinted(Verdict::Throttled, seconds);
    for (first, second, hint) in [
        (throttled(20), throttled(5), Some(5)),
        (hinted(open(), 3), throttled(20), Some(3)),
        (throttled(20), Verdict::Transient.into(), None),
        (throttled(20), Verdict::Unusable.into(), Some(20)),
        (hinted(Verdict::Unfit, 1), throttled(20), Some(20)),
    ] {
        assert_eq!(failure(first, second).await.retry_after(), hint.map(secs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_shorter_by_the_time_spent_on_later_members() {
    let a = Mock::failing("a", hinted(Verdict::Throttled, 20));
    let b = Mock::failing("b", hinted(Verdict::Throttled, 15));
    b.take(secs(8));
    let error = ask(&chain(&[&a, &b]), ()).await.unwrap_err();
    assert_eq!(error.retry_after(), Some(secs(12)));
}

#[tokio::test]
async fn it_says_whether_anything_was_sent_and_whether_a_retry_may_help() {
    let flags = |error: Error| (error.outcome().was_sent(), error.outcome().is_retryable());
    assert_eq!(flags(failure(open(), open()).await), (false, true));
    assert_eq!(flags(failure(Verdict::Unfit, open()).await), (true, true));
    let hopeless = failure(Verdict::Unfit, Verdict::Unusable).await;
    assert_eq!(flags(hopeless), (true, false));
}
