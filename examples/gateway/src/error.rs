//! Every failure, in OpenAI's shape.

use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Value, json};
use tower_ai::ai::ProviderError;
use tower_ai::budget::{BudgetSpent, OverCap};
use tower_ai::http::status_for;
use tower_ai::{ContentFiltered, PromptTooLong, UnknownModel, Verdict};

pub(crate) struct ApiError {
    status: StatusCode,
    message: String,
    code: Option<String>,
    retry_after: Option<HeaderValue>,
    is_from_client: bool,
}

/// Marks the response to a request that never reached the client, and so left no record.
#[derive(Clone)]
pub(crate) struct TurnedAway;

const BUDGET_SPENT: &str = "insufficient_quota";

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            code: None,
            retry_after: None,
            is_from_client: false,
        }
    }

    pub(crate) fn busy(message: &str) -> Self {
        Self {
            retry_after: Some(1.into()),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
        }
    }

    pub(crate) fn unknown_model() -> Self {
        let message = "no model of that name serves this route: see GET /v1/models";
        Self {
            code: Some("model_not_found".into()),
            ..Self::new(StatusCode::NOT_FOUND, message)
        }
    }

    /// The last event of a stream that broke.
    pub(crate) fn to_event(&self) -> Bytes {
        format!("data: {}\n\n", self.to_json()).into()
    }

    fn to_json(&self) -> Value {
        let kind = match self.status.as_u16() {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": null, "code": self.code}})
    }
}

/// OpenAI's code for what is wrong with the prompt, whichever provider found it.
fn prompt_code(error: &tower_ai::Error) -> Option<&'static str> {
    let too_long = error
        .downcast_ref()
        .map(|_: &PromptTooLong| "context_length_exceeded");
    too_long.or(error
        .downcast_ref()
        .map(|_: &ContentFiltered| "content_filter"))
}

impl From<tower_ai::Error> for ApiError {
    fn from(error: tower_ai::Error) -> Self {
        if error.downcast_ref::<UnknownModel>().is_some() {
            return Self {
                is_from_client: true,
                ..Self::unknown_model()
            };
        }
        let (status, retry_after) = status_for(&error);
        // A caller can act on `context_length_exceeded`, but an `invalid_api_key` is not its own.
        // The provider whose failure gave the status must also give the code and the message.
        let mut failures = error.failures().map(|(_, failure)| failure);
        let refusal = failures
            .find(|failure| failure.verdict() == error.verdict())
            .filter(|failure| error.verdict() == Verdict::Invalid || prompt_code(failure).is_some())
            .unwrap_or(&error);
        let code = refusal
            .downcast_ref::<ProviderError>()
            .and_then(ProviderError::code);
        let code = match status {
            StatusCode::TOO_MANY_REQUESTS if error.downcast_ref::<BudgetSpent>().is_some() => {
                BUDGET_SPENT
            }
            StatusCode::BAD_REQUEST if refusal.downcast_ref::<OverCap>().is_some() => {
                "over_max_cost"
            }
            StatusCode::BAD_REQUEST => prompt_code(refusal)
                .or(code)
                .unwrap_or(error.verdict().as_str()),
            _ => error.verdict().as_str(),
        };
        Self {
            code: Some(code.to_owned()),
            is_from_client: true,
            retry_after,
            ..Self::new(status, refusal.to_string())
        }
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        let status = match rejection.status() {
            StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            status => status,
        };
        Self::new(status, rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = Json(self.to_json());
        // The providers have had their retries, which OpenAI's SDKs would multiply by their own.
        let is_final = self.status.is_server_error() && self.retry_after.is_none();
        let is_spent = self.code.as_deref() == Some(BUDGET_SPENT);
        let no_retry = (is_final || is_spent).then_some([("x-should-retry", "false")]);
        let retry_after = self.retry_after.map(|wait| [(RETRY_AFTER, wait)]);
        let turned_away = (!self.is_from_client).then_some(Extension(TurnedAway));
        (self.status, no_retry, retry_after, turned_away, body).into_response()
    }
}
