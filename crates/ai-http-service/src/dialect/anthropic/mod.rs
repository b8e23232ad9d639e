//! Anthropic's messages.

mod read;
mod thinking;
pub(crate) mod vertex;
mod write;

use super::Chat;
use super::effort::{THINKING_FIELDS, version};
use super::interface::{Dialect, NativeForm};
use super::written::{Written, unfit};
use crate::EmbeddingRequest;
use crate::fields::{Fields, USUAL_CAP};
use crate::read::document::Document;
use crate::read::reader::{Reader, ReplyFault};

/// Thinking comes out of the cap, and a recent Claude may think unasked. Every Claude from 4 takes this.
const CAP_WITH_THINKING: u32 = 32_000;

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

    fn default_cap(&self, model: &str, fields: [&Fields; 3]) -> Option<u32> {
        let is_asked = |it: &Fields| THINKING_FIELDS.iter().any(|name| it.0.contains_key(*name));
        let is_recent = version(model, "claude").map_or(model.contains("claude"), |it| it.0 >= 4);
        Some(match is_recent || fields.into_iter().any(is_asked) {
            true => CAP_WITH_THINKING,
            false => USUAL_CAP,
        })
    }

    fn counting(&self) -> super::Counting {
        super::Counting::UncachedInputAndOutput
    }

    fn native_form(&self) -> Option<NativeForm> {
        let (history, cap) = ("messages", "max_tokens");
        Some(NativeForm { history, cap })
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
