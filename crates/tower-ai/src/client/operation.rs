//! What a client needs to know of each kind of request.

use ai_http_service::{
    Api, ChatReply, ChatRequest, ChatStream, EmbeddingReply, EmbeddingRequest, Endpoint,
    RequestOptions, StreamRequest,
};
use tower_ai_core::{Priority, Usage};

use super::reply::{AnyReply, Metered};

/// A kind of request: chat, streamed chat or embeddings.
pub(super) trait Operation: Clone + Send + Sync + 'static {
    type Reply: AnyReply + Metered;

    /// OpenTelemetry's name for it.
    const NAME: &str;

    /// Whether it is answered at its first content.
    const IS_STREAM: bool;

    fn settings(&mut self) -> &mut RequestOptions;

    fn as_chat(&self) -> Option<&ChatRequest>;

    /// Its priority and its tenant.
    fn standing(&self) -> (Priority, Option<&str>);

    /// A guess at its prompt's tokens.
    fn prompt_tokens(&self) -> u64;

    /// The most tokens that `endpoint` should write in reply.
    fn most_output(&self, endpoint: &Endpoint) -> u64;

    /// The most that it should use at `endpoint`.
    fn worst_case(&self, endpoint: &Endpoint) -> Usage;

    /// Whether `endpoint` charges the worst case to its token quota up front.
    fn is_charged_in_full(&self, endpoint: &Endpoint) -> bool;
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

            fn standing(&self) -> (Priority, Option<&str>) {
                (self.options().priority, self.options().tenant.as_deref())
            }

            fn prompt_tokens(&self) -> u64 {
                self.estimated_tokens()
            }

            fn most_output(&self, endpoint: &Endpoint) -> u64 {
                endpoint.most_output(self)
            }

            fn worst_case(&self, endpoint: &Endpoint) -> Usage {
                endpoint.worst_case(self)
            }

            fn is_charged_in_full(&self, endpoint: &Endpoint) -> bool {
                matches!(endpoint.api(), Api::OpenAi | Api::Responses)
                    && endpoint.output_cap(self).is_some()
            }
        }
    };
}

chat_operation!(ChatRequest => ChatReply, is_stream: false);
chat_operation!(StreamRequest => ChatStream, is_stream: true);

impl Operation for EmbeddingRequest {
    type Reply = EmbeddingReply;

    const NAME: &str = "embeddings";
    const IS_STREAM: bool = false;

    fn settings(&mut self) -> &mut RequestOptions {
        self.options_mut()
    }

    fn as_chat(&self) -> Option<&ChatRequest> {
        None
    }

    fn standing(&self) -> (Priority, Option<&str>) {
        (self.options().priority, self.options().tenant.as_deref())
    }

    fn prompt_tokens(&self) -> u64 {
        self.estimated_tokens()
    }

    fn most_output(&self, _: &Endpoint) -> u64 {
        0
    }

    fn worst_case(&self, endpoint: &Endpoint) -> Usage {
        let mut usage = Usage::new(self.most_tokens(), 0);
        usage.cost = endpoint.price().map(|it| it.most(usage.input_tokens, 0));
        usage
    }

    fn is_charged_in_full(&self, _: &Endpoint) -> bool {
        true
    }
}
