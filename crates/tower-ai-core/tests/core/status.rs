use std::time::Duration;

use tower_ai_core::{Deadline, Outcome, Rejection, Verdict};

use crate::{failure, rejected, secs};

#[test]
fn each_error_has_its_http_and_grpc_status() {
    let unsent = Outcome::new(Verdict::Transient).unsent();
    for (error, http, grpc) in [
        (rejected(Rejection::QuotaSpent, None), 429, 8),
        (failure(Verdict::Throttled), 429, 8),
        (rejected(Rejection::CircuitOpen, None), 503, 14),
        (rejected(Rejection::QueueFull, None), 503, 14),
        (failure(Verdict::Invalid), 400, 3),
        (failure(Verdict::Unfit), 400, 3),
        (Deadline::after(secs(1)).error(), 504, 4),
        (failure(unsent), 502, 14),
        (failure(Verdict::Transient), 502, 13),
        (failure(Verdict::Unusable), 502, 13),
    ] {
        let (status, retry_after) = tower_ai_core::http::status_for(&error);
        assert_eq!(status, http, "{error:?}");
        assert_eq!(retry_after.is_some(), matches!(http, 429 | 503));
        #[cfg(feature = "grpc")]
        assert_eq!(tower_ai_core::grpc::status_for(&error), (grpc, None));
        #[cfg(not(feature = "grpc"))]
        let _ = grpc;
    }
}

#[test]
fn retry_after_is_rounded_up_and_fits_32_bits() {
    for (wait, seconds) in [
        (Duration::ZERO, "1"),
        (secs(2), "2"),
        (Duration::new(2, 1), "3"),
        (Duration::MAX, "2147483647"),
    ] {
        let error = rejected(Rejection::QuotaSpent, wait);
        assert_eq!(tower_ai_core::http::status_for(&error).1.unwrap(), seconds);
    }
}

#[test]
fn a_callers_mistake_is_not_told_to_come_back() {
    let error = failure(Outcome::new(Verdict::Invalid).with_retry_after(secs(30)));
    let (status, wait) = tower_ai_core::http::status_for(&error);
    assert_eq!((status.as_u16(), wait), (400, None));
}
