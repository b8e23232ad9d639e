//! How many tokens to reserve for a request in any provider's JSON.

use std::task::{self, Poll};

use ai_http_service::estimate_json_tokens;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tower::Service;
use tower::util::BoxCloneSyncService;
use tower_ai_core::http::ReplayBody;
use tower_ai_core::{Context, Error, Verdict};
use tower_ai_ratelimit::Cost;

use super::GuardBody;

/// Caps are often far above any real reply, and above a whole minute's quota too.
const MAX_OUTPUT_RESERVED: u64 = 1024;

const OUTPUT_CAPS: [&str; 4] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/generationConfig/maxOutputTokens",
];

/// Reads a body of known length, and leaves its [`Cost`] in the request for the limiter.
#[derive(Clone)]
pub(super) struct Estimate(pub(super) GuardStack);

impl Service<Request<GuardBody>> for Estimate {
    type Response = Response<GuardBody>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<GuardBody>) -> Self::Future {
        let length = request.body().size_hint().exact();
        if length.is_none_or(|length| length > MAX_KEPT as u64) {
            return self.0.call(request);
        }
        let (unready, context) = (self.0.clone(), Context::current());
        let mut ready = std::mem::replace(&mut self.0, unready);
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let body = body.collect().await;
            let body = body.map_err(|error| Error::new(Verdict::Invalid, error))?;
            let body = body.to_bytes();
            head.extensions.insert(estimate(&body));
            let body = GuardBody::new(Full::new(body));
            (context.enter(|| ready.call(Request::from_parts(head, body)))).await
        })
    }
}

pub(super) fn cost(request: &Request<ReplayBody>) -> Cost {
    request.extensions().get().copied().unwrap_or_default()
}

fn estimate(body: &[u8]) -> Cost {
    let Ok(json) = serde_json::from_slice::<Value>(body) else {
        return Cost::default();
    };
    let prompt = estimate_json_tokens(&json);
    let cap = OUTPUT_CAPS.iter().find_map(|at| json.pointer(at)?.as_u64());
    Cost::tokens(prompt + cap.unwrap_or(0).min(MAX_OUTPUT_RESERVED)).at_least(prompt / 2)
}

/// The largest request body that is kept for a retry. Prompts with images outgrow the usual cap.
pub(crate) const MAX_KEPT: usize = 32 << 20;

pub(crate) type GuardStack = BoxCloneSyncService<Request<GuardBody>, Response<GuardBody>, Error>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_on_output_is_reserved_up_to_a_point() {
        for (body, reserved) in [
            (r#"{"max_tokens":50}"#, 51),
            (r#"{"max_completion_tokens":50}"#, 51),
            (r#"{"max_output_tokens":50}"#, 51),
            (r#"{"generationConfig":{"maxOutputTokens":50}}"#, 51),
            (r#"{"max_tokens":18446744073709551615}"#, 1025),
            ("not JSON", 0),
        ] {
            let expected = Cost::tokens(reserved).at_least(0);
            assert_eq!(estimate(body.as_bytes()), expected, "{body}");
        }
    }
}
