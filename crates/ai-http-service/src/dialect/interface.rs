//! What each dialect must say.

use super::chat::Chat;
use super::written::Written;
use crate::EmbeddingRequest;
use crate::api::Counting;
use crate::fields::Fields;
use crate::read::document::Document;
use crate::read::reader::{Reader, ReplyFault};

/// The names of two fields, in an API whose requests can be passed through.
#[derive(Clone, Copy)]
pub(crate) struct NativeForm {
    pub(crate) history: &'static str,
    pub(crate) cap: &'static str,
}

/// Everything that differs between APIs.
pub(crate) trait Dialect {
    /// The paths for chat, streams and embeddings, under the base URL.
    fn paths(&self, model: &str, embedding_model: &str) -> [String; 3];

    /// The header that carries the key.
    fn key_header(&self) -> &'static str {
        "authorization"
    }

    /// A header that every request needs.
    fn version_header(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The output cap to send if no other is set, where every chat request must state one.
    fn default_cap(&self, _model: &str, _fields: [&Fields; 3]) -> Option<u32> {
        None
    }

    /// The output cap, if `fields` state it in the API's own terms.
    fn native_cap(&self, _fields: &Fields) -> Option<u32> {
        None
    }

    /// How many answers `fields` ask for in the API's own terms.
    fn native_choices(&self, _fields: &Fields) -> Option<u64> {
        None
    }

    /// How the API's own token limits count a call.
    fn counting(&self) -> Counting {
        Counting::LargerOfInputAndCap
    }

    /// `None` unless a caller's request in this API can go on as it came.
    fn native_form(&self) -> Option<NativeForm> {
        None
    }

    /// The most inputs that one request for embeddings may have.
    fn max_inputs(&self) -> usize {
        2048
    }

    fn write_chat(&self, chat: &Chat<'_>) -> Written;

    fn write_embeddings(&self, request: &EmbeddingRequest, model: &str) -> Written;

    /// Whether a `whole` reply, or else an event of a stream, is in this dialect.
    fn recognises(&self, document: &Document<'_>, whole: bool) -> bool;

    /// Tells `reader` what a document that it recognises means.
    fn read(
        &self,
        reader: &mut Reader,
        document: &Document<'_>,
        whole: bool,
    ) -> Result<(), ReplyFault>;
}
