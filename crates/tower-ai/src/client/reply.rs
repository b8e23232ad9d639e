//! What a client needs to know of each kind of reply.

use ai_http_service::{Ai, ChatReply, ChatStream, EmbeddingReply, Price, RerankReply};
use tower_ai_core::{Classify, Completion, Report, Usage};

/// A kind of reply: chat, a stream, embeddings or rerank.
pub(crate) trait AnyReply: Send + Sized + 'static {
    fn usage(&self) -> Option<Usage>;
    fn model(&self) -> &str;
    fn request_id(&self) -> Option<&str>;
    fn report(&self) -> &Report;
    fn report_mut(&mut self) -> Option<&mut Report>;
    fn warned(self, warning: String) -> Self;

    /// A stream's late verdict.
    fn completion(&self) -> Option<&Completion>;

    fn says_nothing(&self) -> bool {
        false
    }

    fn as_chat(&self) -> Option<&ChatReply> {
        None
    }

    /// Tells a stream what to go by if its provider never states its usage.
    fn assume(&mut self, _expected: Usage, _price: Option<Price>) {}
}

macro_rules! reply {
    ($reply:ty { $($more:item)* }) => {
        impl AnyReply for $reply {
            fn usage(&self) -> Option<Usage> {
                self.usage()
            }

            fn model(&self) -> &str {
                self.model()
            }

            fn request_id(&self) -> Option<&str> {
                self.request_id()
            }

            fn report(&self) -> &Report {
                self.report()
            }

            fn report_mut(&mut self) -> Option<&mut Report> {
                Classify::<(), _>::report(&Ai, self)
            }

            fn warned(self, warning: String) -> Self {
                self.with_warning(warning)
            }

            fn completion(&self) -> Option<&Completion> {
                Classify::<(), _>::completion(&Ai, self)
            }

            $($more)*
        }
    };
}

reply!(EmbeddingReply {});
reply!(RerankReply {});
reply!(ChatStream {
    fn says_nothing(&self) -> bool {
        self.is_empty()
    }

    fn assume(&mut self, expected: Usage, price: Option<Price>) {
        self.assume(expected, price);
    }
});
reply!(ChatReply {
    fn says_nothing(&self) -> bool {
        self.is_empty()
    }

    fn as_chat(&self) -> Option<&ChatReply> {
        Some(self)
    }
});
