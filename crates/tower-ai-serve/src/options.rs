//! What a caller says of its request in headers.

use std::time::Duration;

use http::HeaderMap;
use tower_ai::ai::RequestOptions;
use tower_ai::{Priority, Record};

use crate::error::ApiError;

const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);

/// The most that a record takes.
const MAX_ID_BYTES: usize = 256;

/// The caller's `x-request-id`, or else a new one. An odd one may be a proxy's doing, so it is replaced
/// and not refused.
pub fn request_id(headers: &HeaderMap) -> String {
    let given = headers.get("x-request-id").and_then(|id| id.to_str().ok());
    let given = given.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
    given.map_or_else(Record::new_id, String::from)
}

/// Fills in what the server's own `options` leave unset.
pub(crate) fn add_headers(
    options: &mut RequestOptions,
    headers: &HeaderMap,
    trusts_tenant: bool,
) -> Result<(), ApiError> {
    if options.tenant.is_none() {
        // Ignoring it would let the call past its tenant's budget.
        let expected = match trusts_tenant {
            true => "a name",
            false => "left out, since this service does not have `trust_tenant_header`",
        };
        options.tenant = header(headers, "x-ai-tenant", expected, |name| {
            (trusts_tenant && !name.is_empty()).then(|| name.to_owned())
        })?;
    }
    let tags = header(
        headers,
        "x-ai-tags",
        "such as `user=17, feature=search`",
        |text| {
            let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
            let tag = |(name, value): (&str, &str)| (name.trim().into(), value.trim().into());
            pairs
                .map(|pair| pair.split_once('=').map(tag))
                .collect::<Option<Vec<_>>>()
        },
    )?;
    for (name, value) in tags.into_iter().flatten() {
        options.tags.entry(name).or_insert(value);
    }
    let deadline = header(
        headers,
        "x-ai-deadline",
        "a time up to 1h, such as 30s",
        |text| {
            let time = humantime::parse_duration(text).ok()?;
            (!time.is_zero() && time <= LONGEST_DEADLINE).then_some(time)
        },
    )?;
    options.deadline = options.deadline.or(deadline);
    let priority = header(
        headers,
        "x-ai-priority",
        "background, normal or high",
        |text| match &*text.to_lowercase() {
            "background" => Some(Priority::Background),
            "normal" => Some(Priority::Normal),
            "high" => Some(Priority::High),
            _ => None,
        },
    )?;
    if options.priority == Priority::default() {
        options.priority = priority.unwrap_or_default();
    }
    let only = header(headers, "x-ai-only", "providers' names", |text| {
        Some(Vec::from_iter(
            text.split(',').map(|name| name.trim().to_owned()),
        ))
    })?;
    // Both restrict, so both hold.
    match (&mut options.only, only) {
        (Some(allowed), Some(only)) => allowed.retain(|name| only.contains(name)),
        (allowed, only) => *allowed = allowed.take().or(only),
    }
    Ok(())
}

fn header<T>(
    headers: &HeaderMap,
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    let Some(value) = headers.get(name) else {
        return Ok(None);
    };
    let parsed = str::from_utf8(value.as_bytes()).ok().and_then(parse);
    let problem = || ApiError::bad_request(format!("`{name}` must be {expected}"));
    parsed.map(Some).ok_or_else(problem)
}
