//! What a client needs to know of each kind of request.

use ai_http_service::{
    Api, ChatReply, ChatRequest, ChatStream, EmbeddingReply, EmbeddingRequest, Endpoint,
    OutputBounds, RequestOptions, RerankReply, RerankRequest, StreamRequest,
};

use super::reply::AnyReply;

/// A kind of request: chat, streamed chat, embeddings or rerank.
pub(crate) trait Operation: Clone + Send + Sync + 'static {
    type Reply: AnyReply;

    /// OpenTelemetry's name for it.
    const NAME: &str;

    /// What a request under a cap or a budget is told if no provider has a price for it.
    const UNPRICED: &str = "no provider has a `price` to check `max_cost` or a budget against";

    /// Whether it is answered at its first content.
    const IS_STREAM: bool;

    fn settings(&mut self) -> &mut RequestOptions;

    fn as_chat(&self) -> Option<&ChatRequest>;

    fn options(&self) -> &RequestOptions;

    /// A guess at its prompt's tokens, for a quota.
    fn prompt_tokens(&self) -> u64;

    /// One for a bill.
    fn likely_prompt_tokens(&self) -> u64;

    /// One for a worst case.
    fn most_prompt_tokens(&self, endpoint: &Endpoint) -> u64;

    fn output_bounds(&self, endpoint: &Endpoint) -> OutputBounds;

    /// Whether `endpoint` charges the worst case to its token quota up front.
    fn is_charged_in_full(&self, endpoint: &Endpoint) -> bool;
}

/// Whether a provider takes the whole of an output cap from its quota of tokens.
pub(crate) fn holds_caps_in_full(endpoint: &Endpoint) -> bool {
    matches!(endpoint.api(), Api::OpenAi | Api::Responses)
}

macro_rules! chat_operation {
    ($request:ty => $reply:ty, is_stream: $is_stream:expr) => {
        impl Operation for $request {
            type Reply = $reply;

            const NAME: &str = "chat";
            const IS_STREAM: bool = $is_stream;

            fn settings(&mut self) -> &mut RequestOptions {
                self.options_mut()
            }

            fn as_chat(&self) -> Option<&ChatRequest> {
                Some(self)
            }

            fn options(&self) -> &RequestOptions {
                ChatRequest::options(self)
            }

            fn prompt_tokens(&self) -> u64 {
                self.estimated_tokens()
            }

            fn likely_prompt_tokens(&self) -> u64 {
                self.likely_tokens()
            }

            fn most_prompt_tokens(&self, endpoint: &Endpoint) -> u64 {
                endpoint.worst_case(self).input_tokens
            }

            fn output_bounds(&self, endpoint: &Endpoint) -> OutputBounds {
                endpoint.output_bounds(self)
            }

            fn is_charged_in_full(&self, endpoint: &Endpoint) -> bool {
                holds_caps_in_full(endpoint) && endpoint.output_cap(self).is_some()
            }
        }
    };
}

chat_operation!(ChatRequest => ChatReply, is_stream: false);
chat_operation!(StreamRequest => ChatStream, is_stream: true);

macro_rules! operation_with_no_output {
    ($request:ty => $reply:ty, $name:literal, $unpriced:literal) => {
        impl Operation for $request {
            type Reply = $reply;

            const NAME: &str = $name;
            const UNPRICED: &str = $unpriced;
            const IS_STREAM: bool = false;

            fn settings(&mut self) -> &mut RequestOptions {
                self.options_mut()
            }

            fn as_chat(&self) -> Option<&ChatRequest> {
                None
            }

            fn options(&self) -> &RequestOptions {
                Self::options(self)
            }

            fn prompt_tokens(&self) -> u64 {
                self.estimated_tokens()
            }

            fn likely_prompt_tokens(&self) -> u64 {
                self.likely_tokens()
            }

            fn most_prompt_tokens(&self, _: &Endpoint) -> u64 {
                self.most_tokens()
            }

            fn output_bounds(&self, _: &Endpoint) -> OutputBounds {
                OutputBounds::default()
            }

            fn is_charged_in_full(&self, _: &Endpoint) -> bool {
                true
            }
        }
    };
}

operation_with_no_output!(
    EmbeddingRequest => EmbeddingReply,
    "embeddings",
    "no provider has an `embedding_price` to check `max_cost` or a budget against"
);
operation_with_no_output!(
    RerankRequest => RerankReply,
    "rerank",
    "no provider has a `price.call` to check `max_cost` or a budget against"
);
