use std::time::Duration;

use http::{HeaderValue, StatusCode};

use crate::error::{is_shed, is_timeout};
use crate::{Error, Rejection, Verdict};

/// The status and the `Retry-After` with which a server should answer `error`.
///
/// | Error | Status |
/// |---|---|
/// | a spent quota, `Throttled` | 429 |
/// | an open circuit, a full queue, tower's `load_shed` | 503 |
/// | `Invalid`, `Unfit` | 400 |
/// | a deadline; a timeout of ours, tower's or tokio's | 504 |
/// | any other | 502, since a bad key or a reset further on is not the caller's doing |
///
/// `Retry-After` is the error's wait, rounded up to whole seconds. A 429 or 503 always has one,
/// and a 400 never does.
///
/// ```
/// use std::time::Duration;
/// use tower_ai_core::{Error, Rejection, http::status_for};
///
/// let wait = Duration::from_millis(2100);
/// let error = Error::rejected("api".into(), Rejection::QuotaSpent, Some(wait));
/// let (status, retry_after) = status_for(&error);
/// assert_eq!(status, 429);
/// assert_eq!(retry_after.unwrap(), "3");
/// ```
pub fn status_for(error: &Error) -> (StatusCode, Option<HeaderValue>) {
    let status = match (error.verdict(), error.rejection()) {
        (Verdict::Throttled, _) | (_, Some(Rejection::QuotaSpent)) => StatusCode::TOO_MANY_REQUESTS,
        (Verdict::Rejected, _) => StatusCode::SERVICE_UNAVAILABLE,
        (Verdict::Invalid | Verdict::Unfit, _) => StatusCode::BAD_REQUEST,
        _ if is_shed(error) => StatusCode::SERVICE_UNAVAILABLE,
        _ if is_timeout(error) => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    let refused = matches!(status.as_u16(), 429 | 503);
    let wait = error.retry_after().or(refused.then_some(Duration::ZERO));
    let wait = wait.filter(|_| status != StatusCode::BAD_REQUEST);
    let seconds = wait.map(|wait| whole(wait, Duration::from_secs(1)));
    (status, seconds)
}

/// `wait` in `unit`s, rounded up, from 1 to the most that a client's 32-bit parser takes.
pub(crate) fn whole(wait: Duration, unit: Duration) -> HeaderValue {
    let units = wait.as_nanos().div_ceil(unit.as_nanos()).max(1);
    i32::try_from(units).unwrap_or(i32::MAX).into()
}
