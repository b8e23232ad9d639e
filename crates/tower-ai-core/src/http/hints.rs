//! Reads when to come back, and what is left of a quota, from response headers.
//!
//! The first usable hint wins:
//!
//! 1. `retry-after-ms`.
//! 2. `retry-after`, as seconds (fractions too) or an HTTP date.
//! 3. A hint that the caller found in the body.
//! 4. When throttled, the longest reset among the limits with nothing remaining:
//!    `x-ratelimit-*-{requests,tokens}`, then `anthropic-ratelimit-*`, then `x-ratelimit-reset`,
//!    then the IETF `ratelimit` header.
//!
//! A count of requests or tokens that comes with no reset is taken to last for the window in its
//! name (`x-ratelimit-remaining-req-minute`), or else for 10 s. It gives no wait hint.
//!
//! Waits are rounded up to a millisecond. Instants are measured from the response's `date` header,
//! or else the local clock. Negative and unreadable values are skipped, and a number too large to
//! represent means a very long wait.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;

use crate::{Allowance, Allowances, Outcome, Verdict};

/// `verdict` with the wait hint, the allowances and any `x-should-retry: false` from `headers`.
pub fn outcome(verdict: Verdict, headers: &HeaderMap, body_hint: Option<Duration>) -> Outcome {
    let limits = limits(headers);
    let stated = || retry_after(headers).or(body_hint);
    let wait = match verdict {
        Verdict::Transient => stated(),
        Verdict::Throttled => stated().or_else(|| longest_spent(&limits)),
        _ => None,
    };
    let outcome = Outcome::new(verdict)
        .with_retry_after(wait)
        .with_allowances(allowances(&limits));
    match text(headers, "x-should-retry") {
        Some(value) if value.eq_ignore_ascii_case("false") => outcome.with_retryable(false),
        _ => outcome,
    }
}

/// The wait that `retry-after-ms` or `retry-after` asks for.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    text(headers, "retry-after-ms")
        .and_then(number)
        .map(from_millis)
        .or_else(|| {
            let value = text(headers, "retry-after")?;
            seconds(value).or_else(|| Some(until(httpdate::parse_http_date(value).ok()?, headers)))
        })
}

/// Reads bare seconds (`1.5`) or a duration as Go writes it (`20ms`, `6m0s`, `1h2m3.5s`).
pub fn parse_duration(text: &str) -> Option<Duration> {
    if text.is_empty() {
        return None;
    }
    seconds(text).or_else(|| {
        let in_number = |c: char| c.is_ascii_digit() || c == '.';
        let (mut rest, mut millis) = (text, 0.0);
        while !rest.is_empty() {
            let (amount, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
            let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
            let unit = match unit {
                "h" => 3.6e6,
                "m" => 6e4,
                "s" => 1e3,
                "ms" => 1.0,
                "us" | "µs" => 1e-3,
                "ns" => 1e-6,
                _ => return None,
            };
            millis += number(amount)? * unit;
            rest = tail;
        }
        Some(from_millis(millis))
    })
}

struct Limit {
    /// The header family's place in the order of trust.
    family: u8,
    unit: Unit,
    allowance: Allowance,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

/// The family of limits whose reset is our own guess.
const GUESSED: u8 = u8::MAX;

fn limits(headers: &HeaderMap) -> Vec<Limit> {
    let named = headers
        .keys()
        .filter_map(|name| named_limit(name.as_str(), headers));
    let ietf = headers
        .get_all("ratelimit")
        .iter()
        .filter_map(|value| value.to_str().ok());
    named
        .chain(ietf.flat_map(|list| list.split(',')).filter_map(ietf_limit))
        .collect()
}

/// The limit whose "remaining" header is `name`.
fn named_limit(name: &str, headers: &HeaderMap) -> Option<Limit> {
    let reset = || text(headers, &name.replace("remaining", "reset"));
    let (family, reset) = match name {
        // Some add the window, as in `x-ratelimit-remaining-tokens-minute`.
        _ if name.starts_with("x-ratelimit-remaining-req")
            || name.starts_with("x-ratelimit-remaining-tokens") =>
        {
            match reset() {
                Some(reset) => (0, until_reset(reset, headers)?),
                None => (GUESSED, window_in(name)),
            }
        }
        _ if name.starts_with("anthropic-ratelimit-") && name.ends_with("-remaining") => {
            let at = chrono::DateTime::parse_from_rfc3339(reset()?).ok()?;
            (
                1,
                until_epoch(from_millis(at.timestamp_micros() as f64 / 1e3), headers),
            )
        }
        "x-ratelimit-remaining" => (2, until_reset(reset()?, headers)?),
        _ => return None,
    };
    let allowance = Allowance::new(number(text(headers, name)?)? as u64, reset);
    let limit = text(headers, &name.replace("remaining", "limit")).and_then(number);
    let allowance = limit.map_or(allowance, |limit| allowance.of(limit as u64));
    let unit = match name {
        _ if name.contains("input-tokens") => Unit::InputTokens,
        _ if name.contains("output-tokens") => Unit::OutputTokens,
        _ if name.contains("tokens") => Unit::Tokens,
        _ => Unit::Requests,
    };
    Some(Limit {
        family,
        unit,
        allowance,
    })
}

fn window_in(name: &str) -> Duration {
    Duration::from_secs(match name.rsplit('-').next() {
        Some("second") => 1,
        Some("minute") => 60,
        Some("hour") => 3600,
        Some("day" | "month") => 24 * 3600,
        // Too short a guess costs a throttled call. Too long a one would leave the quota idle.
        _ => 10,
    })
}

/// APIs send a duration or an instant, and only the size tells: a billion seconds is 2001.
fn until_reset(reset: &str, headers: &HeaderMap) -> Option<Duration> {
    match number(reset) {
        Some(millis @ 1e12..) => Some(until_epoch(from_millis(millis), headers)),
        Some(seconds @ 1e9..) => Some(until_epoch(from_millis(seconds * 1e3), headers)),
        _ => parse_duration(reset),
    }
}

/// One item of the IETF header: `"name";r=0;t=8`.
fn ietf_limit(item: &str) -> Option<Limit> {
    let parameter = |prefix| {
        item.split(';')
            .find_map(|part| part.trim().strip_prefix(prefix))
    };
    let allowance = Allowance::new(number(parameter("r=")?)? as u64, seconds(parameter("t=")?)?);
    Some(Limit {
        family: 3,
        unit: Unit::Requests,
        allowance,
    })
}

fn longest_spent(limits: &[Limit]) -> Option<Duration> {
    let spent = limits
        .iter()
        .filter(|limit| limit.allowance.remaining == 0 && limit.family != GUESSED);
    let chosen = spent.min_by_key(|limit| (limit.family, Reverse(limit.allowance.reset)))?;
    Some(chosen.allowance.reset)
}

fn allowances(limits: &[Limit]) -> Allowances {
    let input = tightest(limits, Unit::InputTokens);
    let output = tightest(limits, Unit::OutputTokens);
    // Anthropic's plain figure may just repeat the tighter of the two.
    let repeats = |part: Option<Allowance>, all: &Allowance| {
        part.is_some_and(|part| part.remaining == all.remaining)
    };
    let tokens =
        tightest(limits, Unit::Tokens).filter(|all| !repeats(input, all) && !repeats(output, all));
    Allowances::new(tightest(limits, Unit::Requests), tokens).split(input, output)
}

fn tightest(limits: &[Limit], unit: Unit) -> Option<Allowance> {
    let of_kind = limits.iter().filter(|limit| limit.unit == unit);
    of_kind
        .map(|limit| limit.allowance)
        .min_by_key(|left| (left.remaining, Reverse(left.reset)))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// A number that is not negative. `1e999` is one, and `inf` and `NaN` are not.
fn number(text: &str) -> Option<f64> {
    text.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        .then(|| text.parse().ok())?
}

fn seconds(text: &str) -> Option<Duration> {
    number(text).map(|seconds| from_millis(seconds * 1e3))
}

fn from_millis(millis: f64) -> Duration {
    // Rounding to nanoseconds first keeps 1.1 s, which floats make a hair long, at 1100 ms.
    Duration::from_millis(((millis * 1e6).round() / 1e6).ceil() as u64)
}

fn until(at: SystemTime, headers: &HeaderMap) -> Duration {
    until_epoch(at.duration_since(UNIX_EPOCH).unwrap_or_default(), headers)
}

fn until_epoch(at: Duration, headers: &HeaderMap) -> Duration {
    let date = text(headers, "date").and_then(|date| httpdate::parse_http_date(date).ok());
    let now = date
        .unwrap_or_else(SystemTime::now)
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    from_millis(at.saturating_sub(now).as_secs_f64() * 1e3)
}
