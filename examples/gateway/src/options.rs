//! What a caller says of its request in headers.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use tower_ai::Priority;
use tower_ai::ai::RequestOptions;

use crate::caller::{Checked, Tenant};
use crate::error::ApiError;
use crate::log::RequestId;

const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);

pub(crate) struct Options(pub(crate) RequestOptions);

impl<S: Sync> FromRequestParts<S> for Options {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let mut options = RequestOptions::default();
        options.tenant = head.extensions.remove().map(|Tenant(name)| name);
        options.is_tenant_unchecked = head.extensions.get::<Checked>().is_none();
        options.id = head.extensions.remove().map(|RequestId(id)| id);
        let tags = header(
            head,
            "x-ai-tags",
            "such as `user=17, feature=search`",
            |text| {
                let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
                let tag = |(name, value): (&str, &str)| (name.trim().into(), value.trim().into());
                pairs.map(|pair| pair.split_once('=').map(tag)).collect()
            },
        )?;
        options.tags = tags.unwrap_or_default();
        options.deadline = header(
            head,
            "x-ai-deadline",
            "a time up to 1h, such as 30s",
            |text| {
                let time = humantime::parse_duration(text).ok()?;
                (!time.is_zero() && time <= LONGEST_DEADLINE).then_some(time)
            },
        )?;
        let priority = header(
            head,
            "x-ai-priority",
            "background, normal or high",
            |text| match &*text.to_lowercase() {
                "background" => Some(Priority::Background),
                "normal" => Some(Priority::Normal),
                "high" => Some(Priority::High),
                _ => None,
            },
        )?;
        options.priority = priority.unwrap_or_default();
        options.only = header(head, "x-ai-only", "providers' names", |text| {
            Some(text.split(',').map(|name| name.trim().into()).collect())
        })?;
        Ok(Self(options))
    }
}

fn header<T>(
    head: &Parts,
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    let Some(value) = head.headers.get(name) else {
        return Ok(None);
    };
    let parsed = str::from_utf8(value.as_bytes()).ok().and_then(parse);
    let problem = || {
        ApiError::new(
            StatusCode::BAD_REQUEST,
            format!("`{name}` must be {expected}"),
        )
    };
    parsed.map(Some).ok_or_else(problem)
}
