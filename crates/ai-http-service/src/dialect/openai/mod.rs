//! OpenAI's chat completions, and the many servers that imitate them.

mod history;
mod read;
mod write;

use super::Chat;
use super::interface::Dialect;
use super::written::Written;
use crate::EmbeddingRequest;
use crate::read::document::Document;
use crate::read::reader::{Reader, ReplyFault};

pub(super) struct OpenAi;

impl Dialect for OpenAi {
    fn paths(&self, _: &str, _: &str) -> [String; 3] {
        ["chat/completions", "chat/completions", "embeddings"].map(String::from)
    }

    fn write_chat(&self, chat: &Chat<'_>) -> Written {
        write::chat(chat)
    }

    fn write_embeddings(&self, request: &EmbeddingRequest, model: &str) -> Written {
        write::embeddings(request, model)
    }

    fn recognises(&self, document: &Document<'_>, _: bool) -> bool {
        document.choices.is_present() || document.object.text() == "chat.completion.chunk"
    }

    fn read(
        &self,
        reader: &mut Reader,
        document: &Document<'_>,
        whole: bool,
    ) -> Result<(), ReplyFault> {
        read::read(reader, document, whole)
    }
}
