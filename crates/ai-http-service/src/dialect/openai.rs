use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Chat, Written, to_bytes};
use crate::EmbeddingRequest;
use crate::fields::CAP_NAMES;

#[derive(Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Raw(&'a RawValue),
    Text(&'a str),
    Flag(bool),
    Count(u32),
    Messages(&'a [Arc<Value>]),
    Input(&'a Value),
    StreamOptions { include_usage: bool },
}

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut body = BTreeMap::new();
    if chat.stream {
        body.insert("stream", Field::Flag(true));
        body.insert(
            "stream_options",
            Field::StreamOptions {
                include_usage: true,
            },
        );
    }
    for (name, value) in chat.params.iter() {
        if value.get() == "null" || (name == "stream_options" && !chat.stream) {
            body.remove(name);
        } else {
            body.insert(name, Field::Raw(value));
        }
    }
    for (name, value) in chat.request.fields.iter() {
        if value.get() != "null" || !body.contains_key(name) {
            body.insert(name, Field::Raw(value));
        }
    }
    if let Some(cap) = chat.cap {
        body.retain(|name, _| !CAP_NAMES.contains(name));
        body.insert(chat.cap_field, Field::Count(cap));
    }
    body.insert("model", Field::Text(chat.model));
    body.insert("messages", Field::Messages(&chat.request.messages));
    to_bytes(&body, chat.request.json_size())
}

pub(super) fn embeddings(request: &EmbeddingRequest, model: &str, size: usize) -> Written {
    let fields = request
        .fields
        .iter()
        .map(|(name, value)| (name, Field::Raw(value)));
    let mut body: BTreeMap<_, _> = fields.collect();
    // Not every server has base64. The reply is encoded for the caller, whatever it arrives as.
    if request.wants_base64() {
        body.remove("encoding_format");
    }
    body.insert("model", Field::Text(model));
    body.insert("input", Field::Input(&request.input));
    to_bytes(&body, size)
}
