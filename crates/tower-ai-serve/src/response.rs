//! Responses, and the headers that say who answered.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower_ai::{Report, Usage};

/// The body of a [`ClientService`](crate::ClientService)'s response.
///
/// It never fails: a stream that breaks ends with an error event in the caller's own API.
pub type ServiceBody = UnsyncBoxBody<Bytes, Infallible>;

pub(crate) fn json(body: impl Into<Bytes>) -> Response<ServiceBody> {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    let kind = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

/// Who answered, and what is known of that call.
pub(crate) struct Receipt {
    headers: HeaderMap,
    report: Report,
}

/// The [`Receipt`] of any kind of reply.
macro_rules! receipt {
    ($reply:expr) => {
        $crate::response::Receipt::new(
            $reply.report(),
            $reply.request_id(),
            $reply.usage(),
            $reply.warnings(),
        )
    };
}
pub(crate) use receipt;

impl Receipt {
    pub(crate) fn new(
        report: &Report,
        provider_id: Option<&str>,
        usage: Option<Usage>,
        warnings: &[String],
    ) -> Self {
        let mut headers = HeaderMap::new();
        let mut add = |name, value: &str| {
            if let Ok(value) = HeaderValue::from_str(value) {
                headers.append(name, value);
            }
        };
        if let Some(source) = &report.source {
            add("x-ai-source", source.as_str());
        }
        // A stored answer has the id and the cost of the call that it came from.
        if report.is_degraded() {
            add("x-ai-degraded", "true");
        } else {
            provider_id
                .into_iter()
                .for_each(|id| add("x-ai-provider-request-id", id));
            if let Some(dollars) = usage.and_then(|it| it.cost) {
                // To a billionth, so that no float's noise shows.
                add("x-ai-cost", &((dollars * 1e9).round() / 1e9).to_string());
            }
        }
        for warning in warnings {
            // It may quote a provider or a caller, and a header takes only plain ASCII.
            add(
                "x-ai-warning",
                &warning.replace(|c: char| !c.is_ascii_graphic(), " "),
            );
        }
        let report = report.clone();
        Self { headers, report }
    }

    pub(crate) fn on(self, mut response: Response<ServiceBody>) -> Response<ServiceBody> {
        response.headers_mut().extend(self.headers);
        response.extensions_mut().insert(self.report);
        response
    }
}
