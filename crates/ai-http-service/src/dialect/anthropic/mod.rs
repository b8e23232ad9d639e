//! Anthropic's messages.

mod read;
mod thinking;
pub(crate) mod vertex;
mod write;

use super::{Chat, Dialect, Written, unfit};
use crate::EmbeddingRequest;
use crate::read::document::Document;
use crate::read::{Reader, ReplyFault};

pub(super) struct Anthropic;

impl Dialect for Anthropic {
    fn paths(&self, _: &str, _: &str) -> [String; 3] {
        ["messages"; 3].map(String::from)
    }

    fn key_header(&self) -> &'static str {
        "x-api-key"
    }

    fn version_header(&self) -> Option<(&'static str, &'static str)> {
        Some(("anthropic-version", "2023-06-01"))
    }

    fn needs_cap(&self) -> bool {
        true
    }

    fn counting(&self) -> super::Counting {
        super::Counting::UncachedInputAndOutput
    }

    fn write_chat(&self, chat: &Chat<'_>) -> Written {
        write::chat(chat)
    }

    fn write_embeddings(&self, _: &EmbeddingRequest, _: &str) -> Written {
        unfit("embeddings")
    }

    fn recognises(&self, document: &Document<'_>, whole: bool) -> bool {
        read::is_event(document)
            || (whole && document.kind.text() == "message" && document.content.is_present())
    }

    fn read(
        &self,
        reader: &mut Reader,
        document: &Document<'_>,
        _: bool,
    ) -> Result<(), ReplyFault> {
        if read::is_event(document) {
            read::event(reader, document)
        } else {
            read::reply(reader, document)
        }
    }
}
