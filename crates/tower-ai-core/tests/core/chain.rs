use std::time::Duration;
use std::{fmt, io};

use tower_ai_core::{Error, Outcome, Rejection, Verdict};

use crate::{failure, rejected, secs};

fn both(first: Error, second: Error) -> Error {
    let members = [("a", first), ("b", second)];
    Error::all_failed(members.map(|(name, error)| (name.into(), error, Duration::ZERO)))
}

fn hinted(verdict: Verdict, seconds: u64) -> Error {
    failure(Outcome::new(verdict).with_retry_after(secs(seconds)))
}

#[test]
fn the_verdict_is_the_first_present_in_a_fixed_order() {
    use Verdict::{Invalid, Rejected, Throttled, Transient, Unfit, Unusable};
    let order = [Invalid, Transient, Throttled, Rejected, Unfit, Unusable];
    for (at, &first) in order.iter().enumerate() {
        for &later in &order[at..] {
            assert_eq!(both(failure(first), failure(later)).verdict(), first);
            assert_eq!(both(failure(later), failure(first)).verdict(), first);
        }
    }
}

#[test]
fn the_hint_is_the_soonest_that_any_member_may_be_asked() {
    let open = || rejected(Rejection::CircuitOpen, secs(5));
    let throttled = || hinted(Verdict::Throttled, 20);
    assert_eq!(both(throttled(), open()).retry_after(), Some(secs(5)));
    assert_eq!(both(open(), throttled()).retry_after(), Some(secs(5)));
    let after_a_backoff = both(throttled(), failure(Verdict::Transient));
    assert_eq!(after_a_backoff.retry_after(), None);
    let never_again = both(failure(Verdict::Unusable), throttled());
    assert_eq!(never_again.retry_after(), Some(secs(20)));
}

#[test]
fn a_hint_is_shortened_by_the_time_since_it_came() {
    for (age, left) in [(15, 5), (25, 0)] {
        let error = Error::all_failed([("a".into(), hinted(Verdict::Throttled, 20), secs(age))]);
        assert_eq!(error.retry_after(), Some(secs(left)));
    }
}

#[test]
fn it_is_retryable_and_sent_if_any_member_is() {
    let flags = |first: Error| {
        let outcome = both(first, rejected(Rejection::QueueFull, None)).outcome();
        (outcome.is_retryable(), outcome.was_sent())
    };
    assert_eq!(flags(rejected(Rejection::QueueFull, None)), (false, false));
    assert_eq!(flags(rejected(Rejection::QuotaSpent, None)), (true, false));
    assert_eq!(flags(failure(Verdict::Unusable)), (false, true));
    assert_eq!(flags(failure(Verdict::Transient)), (true, true));
}

#[test]
fn every_members_reason_is_shown_and_found() {
    let bad_key = Error::new(Verdict::Unusable, io::Error::other("bad key"));
    let error = both(bad_key, Error::wrap(fmt::Error));
    let message = "no provider answered: a (unusable): bad key; b (transient): ";
    assert_eq!(error.to_string(), format!("{message}{}", fmt::Error));
    assert!(error.downcast_ref::<io::Error>().is_some());

    // Only the member that speaks for the chain can be taken out.
    let error = error.downcast::<io::Error>().unwrap_err();
    assert!(error.failures().map(|(name, _)| name).eq(["a", "b"]));
    error.downcast::<fmt::Error>().unwrap();
}

#[test]
fn a_chain_of_nobody_is_unusable() {
    assert_eq!(Error::all_failed([]).verdict(), Verdict::Unusable);
}
