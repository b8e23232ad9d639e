//! OpenAI's Responses. Nothing is stored at the provider, so each request holds the whole history.

mod read;
mod write;

use super::Chat;
use super::interface::{Dialect, NativeForm};
use super::openai::OpenAi;
use super::written::Written;
use crate::EmbeddingRequest;
use crate::fields::Fields;
use crate::read::document::Document;
use crate::read::reader::{Reader, ReplyFault};

pub(super) struct Responses;

fn is_event(document: &Document<'_>) -> bool {
    document.kind.text().starts_with("response.")
}

impl Dialect for Responses {
    fn paths(&self, _: &str, _: &str) -> [String; 3] {
        ["responses", "responses", "embeddings"].map(String::from)
    }

    fn native_cap(&self, fields: &Fields) -> Option<u32> {
        fields.get("max_output_tokens")
    }

    fn native_form(&self) -> Option<NativeForm> {
        let (history, cap) = ("input", "max_output_tokens");
        Some(NativeForm { history, cap })
    }

    fn write_chat(&self, chat: &Chat<'_>) -> Written {
        write::chat(chat)
    }

    fn write_embeddings(&self, request: &EmbeddingRequest, model: &str) -> Written {
        OpenAi.write_embeddings(request, model)
    }

    fn recognises(&self, document: &Document<'_>, whole: bool) -> bool {
        is_event(document) || (whole && document.object.text() == "response")
    }

    fn read(
        &self,
        reader: &mut Reader,
        document: &Document<'_>,
        _: bool,
    ) -> Result<(), ReplyFault> {
        if is_event(document) {
            read::event(reader, document)
        } else {
            read::reply(reader, document)
        }
    }
}
