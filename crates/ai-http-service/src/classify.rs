use http::{Request, Response};
use tower_ai_core::http::Http;
use tower_ai_core::{Classify, Completion, Deadline, DynError, Outcome, Repeat, Report};

use crate::error::transport_outcome;
use crate::operation::{apart_from_chat, creates_nothing};
use crate::read::by_status;
use crate::{ChatReply, ChatStream, EmbeddingReply, ProviderError, RerankReply};

/// The classifier for AI calls, over an [`Endpoint`](crate::Endpoint) or over HTTP.
///
/// Over HTTP it reads what [`InspectLayer`](crate::InspectLayer) attached. With no inspection
/// below it, it has only the status and headers to go by.
///
/// It lets chat, embeddings and rerank be repeated, and all that [`Http`] would. Any other POST may
/// create something, such as a batch, so it is sent again only if it was throttled or never sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ai;

const HTTP: Http = Http::new();

impl Ai {
    /// The kind of work that `request` asks for, such as `images`, if it is known not to be chat.
    ///
    /// A provider can be down for one kind alone, so give each a circuit.
    pub fn operation<B>(request: &Request<B>) -> Option<&'static str> {
        apart_from_chat(request)
    }
}

macro_rules! classify_reply {
    ($reply:ty { $($more:item)* }) => {
        impl<Req> Classify<Req, $reply> for Ai {
            fn response(&self, reply: &$reply) -> Outcome {
                reply.receipt.outcome()
            }

            fn repeat(&self, _: &Req) -> Repeat {
                Repeat::Always
            }

            fn report<'a>(&self, reply: &'a mut $reply) -> Option<&'a mut Report> {
                Some(&mut reply.receipt.report)
            }

            $($more)*
        }
    };
}

classify_reply!(ChatReply {});
classify_reply!(EmbeddingReply {});
classify_reply!(RerankReply {});
classify_reply!(ChatStream {
    fn completion<'a>(&self, stream: &'a ChatStream) -> Option<&'a Completion> {
        stream.completion.as_ref()
    }
});

impl<A, B> Classify<Request<A>, Response<B>> for Ai {
    fn response(&self, response: &Response<B>) -> Outcome {
        Http::outcome_with(response, by_status)
    }

    fn describe(&self, response: &Response<B>) -> String {
        match response.extensions().get::<ProviderError>() {
            Some(found) => found.to_string(),
            None => Classify::<Request<A>, _>::describe(&HTTP, response),
        }
    }

    fn error(&self, error: &DynError) -> Outcome {
        transport_outcome(error)
    }

    fn repeat(&self, request: &Request<A>) -> Repeat {
        match creates_nothing(request) {
            true => Http::repeat_or(request, Repeat::Always),
            false => Http::repeat_or(request, Repeat::IfUnsentOrThrottled),
        }
    }

    fn completion<'a>(&self, response: &'a Response<B>) -> Option<&'a Completion> {
        Classify::<Request<A>, _>::completion(&HTTP, response)
    }

    fn report<'a>(&self, response: &'a mut Response<B>) -> Option<&'a mut Report> {
        Classify::<Request<A>, _>::report(&HTTP, response)
    }

    fn deadline(&self, request: &Request<A>) -> Option<Deadline> {
        Classify::<_, Response<B>>::deadline(&HTTP, request)
    }

    fn set_deadline(&self, request: &mut Request<A>, deadline: Deadline) {
        Classify::<_, Response<B>>::set_deadline(&HTTP, request, deadline);
    }
}
