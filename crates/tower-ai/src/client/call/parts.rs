//! Sends more inputs than a provider takes at once in parts, one after another.
//!
//! Each part waits for quota, is retried and fails over by itself, so a failure buys no earlier part
//! again. They share the request's deadline, cap and record.

use std::sync::Arc;

use ai_http_service::{EmbeddingReply, EmbeddingRequest};
use tower_ai_core::{Context, Error, Verdict};

use super::deployment::Deployment;
use super::request::{ClientCall, RequestState, Stack};

/// About what a number of a vector takes as JSON.
const BYTES_PER_FLOAT: usize = 12;

pub(crate) fn in_parts(
    stack: Stack<EmbeddingRequest>,
    providers: &[Deployment],
) -> Stack<EmbeddingRequest> {
    let endpoints = || providers.iter().map(|it| &it.endpoint);
    let max_inputs = endpoints()
        .map(|it| it.max_inputs())
        .min()
        .unwrap_or(usize::MAX);
    let max_bytes = endpoints()
        .map(|it| it.size_limits().embeddings)
        .max()
        .unwrap_or(0);
    Stack::from_fn(move |call: ClientCall<EmbeddingRequest>| {
        let Some(parts) = call.request.split(max_inputs) else {
            return stack.send(call);
        };
        let (stack, context) = (stack.clone(), Context::current());
        Box::pin(async move {
            let (mut replies, inputs) = (Vec::new(), call.request.input_count());
            for request in parts {
                let state = Arc::new(RequestState {
                    prompt_tokens: request.estimated_tokens(),
                    request,
                    ..call.for_another_call()
                });
                let reply = context.enter(|| stack.send(ClientCall::new(state))).await?;
                let floats = reply
                    .vectors()
                    .first()
                    .map_or(0, Vec::len)
                    .saturating_mul(inputs);
                if floats > max_bytes / BYTES_PER_FLOAT {
                    let problem = format!(
                        "the vectors would be over {max_bytes} bytes (send fewer inputs, or raise `size_limits.embeddings`)"
                    );
                    return Err(Error::new(Verdict::Invalid, problem));
                }
                replies.push(reply);
            }
            let no_input = || Error::new(Verdict::Invalid, "the request has no input");
            EmbeddingReply::join(replies).ok_or_else(no_input)
        })
    })
}
