//! Google's `generateContent`.

mod read;
mod write;

use serde_json::Value;

use super::Chat;
use super::interface::Dialect;
use super::written::Written;
use crate::EmbeddingRequest;
use crate::fields::Fields;
use crate::read::document::Document;
use crate::read::reader::{Reader, ReplyFault};

/// Stands in for the signature of a call that another model made.
pub(super) const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

const CONFIG_NAMES: [&str; 2] = ["generationConfig", "generation_config"];

pub(super) struct Gemini;

fn resource(model: &str) -> String {
    if model.contains('/') {
        model.to_owned()
    } else {
        format!("models/{model}")
    }
}

/// A number in `generationConfig`. The API takes each name in two spellings.
fn configured(fields: &Fields, names: [&str; 2]) -> Option<u64> {
    let configs = CONFIG_NAMES.into_iter();
    let mut configs = configs.filter_map(|name| fields.get::<Value>(name));
    // Like any API in protobuf's JSON, it takes `"8"` and `8.0` too.
    let number = |it: &Value| it.as_f64().or_else(|| it.as_str()?.parse().ok());
    let found = configs.find_map(|config| names.iter().find_map(|name| number(&config[name])));
    found.map(|number| number as u64)
}

impl Dialect for Gemini {
    fn paths(&self, model: &str, embedding_model: &str) -> [String; 3] {
        [
            format!("{}:generateContent", resource(model)),
            format!("{}:streamGenerateContent?alt=sse", resource(model)),
            format!("{}:batchEmbedContents", resource(embedding_model)),
        ]
    }

    fn key_header(&self) -> &'static str {
        "x-goog-api-key"
    }

    fn native_cap(&self, fields: &Fields) -> Option<u32> {
        configured(fields, ["maxOutputTokens", "max_output_tokens"])?
            .try_into()
            .ok()
    }

    fn native_choices(&self, fields: &Fields) -> Option<u64> {
        configured(fields, ["candidateCount", "candidate_count"])
    }

    fn counting(&self) -> super::Counting {
        super::Counting::Input
    }

    fn max_inputs(&self) -> usize {
        write::MAX_INPUTS
    }

    fn write_chat(&self, chat: &Chat<'_>) -> Written {
        write::chat(chat)
    }

    fn write_embeddings(&self, request: &EmbeddingRequest, model: &str) -> Written {
        write::embeddings(request, model)
    }

    fn recognises(&self, document: &Document<'_>, _: bool) -> bool {
        document.candidates.is_present() || read::block_reason(document).is_some()
    }

    fn read(
        &self,
        reader: &mut Reader,
        document: &Document<'_>,
        _: bool,
    ) -> Result<(), ReplyFault> {
        read::read(reader, document)
    }
}
