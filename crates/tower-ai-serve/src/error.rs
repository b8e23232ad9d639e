//! Every failure, in the shape and with the status of the caller's API.

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Request, Response, StatusCode};
use serde_json::{Value, json};
use tower_ai::ai::ProviderError;
use tower_ai::budget::{BudgetSpent, OverCap};
use tower_ai::http::status_for;
use tower_ai::{ContentFiltered, Error, PromptTooLong, Report, UnknownModel, Verdict};

use crate::response::{ServiceBody, json};
use crate::route::Protocol;

const BUDGET_SPENT: &str = "insufficient_quota";
const TOO_LONG: &str = "context_length_exceeded";

/// An error in the shape that `request`'s caller expects, for a check of your own in front of the service.
pub fn refusal<B>(
    request: &Request<B>,
    status: StatusCode,
    message: &str,
) -> Response<ServiceBody> {
    ApiError::new(status, message).into_response(Protocol::of(request))
}

pub(crate) struct ApiError {
    status: StatusCode,
    message: String,
    code: Option<String>,
    retry_after: Option<HeaderValue>,
    /// There is one if the request reached the client.
    report: Option<Box<Report>>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            code: None,
            retry_after: (status == StatusCode::SERVICE_UNAVAILABLE).then(|| 1.into()),
            report: None,
        }
    }

    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub(crate) fn unknown_model() -> Self {
        let message = "no model of that name serves this route: see GET /v1/models";
        Self {
            code: Some("model_not_found".into()),
            ..Self::new(StatusCode::NOT_FOUND, message)
        }
    }

    pub(crate) fn into_response(self, protocol: Protocol) -> Response<ServiceBody> {
        let mut response = json(self.to_json(protocol).to_string());
        *response.status_mut() = match (protocol, self.status.as_u16()) {
            (Protocol::Messages, 503) => StatusCode::from_u16(529).unwrap_or(self.status),
            _ => self.status,
        };
        // The providers have had their retries, which the SDKs would multiply by their own.
        let is_final = self.status.is_server_error() && self.retry_after.is_none();
        if is_final || self.code.as_deref() == Some(BUDGET_SPENT) {
            (response.headers_mut()).insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
            .headers_mut()
            .extend(self.retry_after.map(|wait| (RETRY_AFTER, wait)));
        if let Some(report) = self.report {
            response.extensions_mut().insert(*report);
        }
        response
    }

    /// The last event of a stream that broke after `sent` others.
    pub(crate) fn to_event(&self, protocol: Protocol, sent: u64) -> Bytes {
        let mut error = self.to_json(protocol);
        if protocol == Protocol::Responses {
            // Its schema has these at the top, and OpenAI's Python package looks inside `error`.
            for name in ["code", "message", "param"] {
                error[name] = error["error"][name].clone();
            }
            (error["type"], error["sequence_number"]) = ("error".into(), sent.into());
        }
        match protocol {
            Protocol::Chat => format!("data: {error}\n\n").into(),
            _ => format!("event: error\ndata: {error}\n\n").into(),
        }
    }

    fn to_json(&self, protocol: Protocol) -> Value {
        let is_anthropic = protocol == Protocol::Messages;
        let kind = match (self.status.as_u16(), is_anthropic) {
            (429, _) => "rate_limit_error",
            (401, true) => "authentication_error",
            (403, true) => "permission_error",
            (404, true) => "not_found_error",
            (413, true) => "request_too_large",
            (503, true) => "overloaded_error",
            (504, true) => "timeout_error",
            (500.., true) => "api_error",
            (500.., false) => "server_error",
            _ => "invalid_request_error",
        };
        let (message, code) = (&self.message, self.code.as_deref());
        match (is_anthropic, code) {
            // Anthropic has no code for it, so programs look for these words.
            (true, Some(TOO_LONG)) => {
                let message = format!("prompt is too long: {message}");
                json!({"type": "error", "error": {"type": kind, "message": message}})
            }
            (true, _) => json!({"type": "error", "error": {"type": kind, "message": message}}),
            _ => json!({"error": {"message": message, "type": kind, "param": null, "code": code}}),
        }
    }
}

/// OpenAI's code for what is wrong with the prompt, whichever provider found it.
fn prompt_code(error: &Error) -> Option<&'static str> {
    let too_long = error.downcast_ref().map(|_: &PromptTooLong| TOO_LONG);
    too_long.or(error
        .downcast_ref()
        .map(|_: &ContentFiltered| "content_filter"))
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let report = Some(Box::new(error.report().clone()));
        if error.downcast_ref::<UnknownModel>().is_some() {
            return Self {
                report,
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
            status,
            message: refusal.to_string(),
            code: Some(code.to_owned()),
            retry_after,
            report,
        }
    }
}
