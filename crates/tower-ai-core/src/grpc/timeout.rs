//! The `grpc-timeout` header: one deadline for a call and all its attempts.

use std::time::Duration;

use http::{HeaderValue, Request};

use crate::Deadline;

const TIMEOUT: &str = "grpc-timeout";
const MAX_DIGITS: usize = 8;
const MAX_AMOUNT: u128 = 10u128.pow(MAX_DIGITS as u32) - 1;

/// Finest first.
const UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_secs(60)),
    ('H', Duration::from_secs(3600)),
];

/// When the header's time is up.
///
/// It is kept apart from any other [`Deadline`]: those end with the response's headers, and a server
/// told of one would cut a healthy stream.
#[derive(Clone, Copy)]
struct Started(Deadline);

/// The deadline that `grpc-timeout` sets, counted from [`start`], or else from now.
pub(super) fn deadline<B>(request: &Request<B>) -> Option<Deadline> {
    let allowed = parse(request.headers().get(TIMEOUT)?)?;
    let stated = Deadline::after(allowed);
    let started = request.extensions().get::<Started>();
    Some(started.map_or(stated, |Started(deadline)| deadline.min(stated)))
}

/// Starts the clock.
pub(super) fn start<B>(request: &mut Request<B>) {
    if let Some(deadline) = deadline(request) {
        request.extensions_mut().insert(Started(deadline));
    }
}

/// Rewrites the header to the time that is left.
pub(super) fn restate<B>(request: &mut Request<B>) -> Option<Deadline> {
    let deadline = deadline(request)?;
    let left = format(deadline.remaining())?;
    request.headers_mut().insert(TIMEOUT, left);
    Some(deadline)
}

pub(super) fn has_passed(deadline: &Deadline) -> bool {
    deadline.remaining().is_zero()
}

fn parse(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let (digits, unit) = UNITS
        .iter()
        .find_map(|&(letter, unit)| Some((text.strip_suffix(letter)?, unit)))?;
    if digits.len() > MAX_DIGITS || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    Some(unit * digits.parse().ok()?)
}

/// Rounds up, so that whoever reads it never gives up before we do.
fn format(time: Duration) -> Option<HeaderValue> {
    UNITS.iter().find_map(|(letter, unit)| {
        let amount = time.as_nanos().div_ceil(unit.as_nanos()).max(1);
        (amount <= MAX_AMOUNT).then(|| format!("{amount}{letter}").try_into().ok())?
    })
}
