//! Every failure, in OpenAI's shape.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tower_ai::Verdict;
use tower_ai::ai::ProviderError;
use tower_ai::http::status_for;

pub(crate) struct ApiError {
    status: StatusCode,
    message: String,
    code: Option<String>,
    retry_after: Option<HeaderValue>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            code: None,
            retry_after: None,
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

impl From<tower_ai::Error> for ApiError {
    fn from(error: tower_ai::Error) -> Self {
        let (status, retry_after) = status_for(&error);
        // A caller can act on `context_length_exceeded`, but an `invalid_api_key` is not its own.
        // The provider whose failure gave the status must also give the code and the message.
        let mut failures = error.failures().map(|(_, failure)| failure);
        let refusal = failures
            .find(|failure| failure.verdict() == error.verdict())
            .filter(|_| error.verdict() == Verdict::Invalid)
            .unwrap_or(&error);
        let code = refusal
            .downcast_ref::<ProviderError>()
            .filter(|_| status == StatusCode::BAD_REQUEST)
            .and_then(ProviderError::code);
        Self {
            code: Some(code.unwrap_or(error.verdict().as_str()).to_owned()),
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
        let no_retry = is_final.then_some([("x-should-retry", "false")]);
        let retry_after = self.retry_after.map(|wait| [(RETRY_AFTER, wait)]);
        (self.status, no_retry, retry_after, body).into_response()
    }
}
