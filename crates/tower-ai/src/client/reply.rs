//! What a client needs to know of each kind of reply.

use ai_http_service::{Ai, ChatReply, ChatStream, EmbeddingReply, Price};
use tower_ai_core::{Classify, Completion, Report, Usage};

/// What a client does with any type of reply.
pub(super) trait AnyReply: Send + Sized + 'static {
    fn says_nothing(&self) -> bool {
        false
    }

    fn as_chat(&self) -> Option<&ChatReply> {
        None
    }

    fn warned(self, warning: String) -> Self;

    fn report_mut(&mut self) -> Option<&mut Report>;
}

macro_rules! reply {
    ($reply:ty { $($more:item)* }) => {
        impl AnyReply for $reply {
            fn warned(self, warning: String) -> Self {
                self.with_warning(warning)
            }

            fn report_mut(&mut self) -> Option<&mut Report> {
                Classify::<(), _>::report(&Ai, self)
            }

            $($more)*
        }
    };
}

reply!(EmbeddingReply {});
reply!(ChatStream {
    fn says_nothing(&self) -> bool {
        self.is_empty()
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

/// What the meter reads in every kind of reply.
pub(super) trait Metered {
    fn usage(&self) -> Option<Usage>;
    fn model(&self) -> &str;
    fn request_id(&self) -> Option<&str>;
    fn report(&self) -> &Report;

    /// A stream's late verdict.
    fn completion(&self) -> Option<&Completion> {
        None
    }

    /// A guess at the tokens that the model wrote, in a whole reply.
    fn tokens_written(&self) -> u64 {
        0
    }

    /// Tells a stream what to go by if its provider never states its usage.
    fn assume(&mut self, _expected: Usage, _price: Option<Price>) {}
}

macro_rules! metered {
    ($reply:ty { $($more:item)* }) => {
        impl Metered for $reply {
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

            $($more)*
        }
    };
}

metered!(EmbeddingReply {});
metered!(ChatReply {
    fn tokens_written(&self) -> u64 {
        self.estimated_output_tokens()
    }
});
metered!(ChatStream {
    fn completion(&self) -> Option<&Completion> {
        Classify::<(), _>::completion(&Ai, self)
    }

    fn assume(&mut self, expected: Usage, price: Option<Price>) {
        self.assume(expected, price);
    }
});
