//! A reply as Messages writes it.
//!
//! Reasoning is shown only to a request that asked for thinking, since other programs take the first
//! block for the text. What the provider wants back then travels in a `redacted_thinking` block.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tower_ai::{Error, FinishReason, Usage};

use crate::translate::{Asked, Block, Ending, Kind, Object, ReplyWriter, Step, event, new_id};

pub(crate) struct Writer {
    id: String,
    model: String,
    /// The index of the block that is open.
    index: usize,
    open: Kind,
}

/// A block whose `input` keeps the order of its keys.
#[derive(Serialize)]
struct Content<'a> {
    #[serde(flatten)]
    fields: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(flatten)]
    fields: Value,
    content: Vec<Content<'a>>,
}

fn asked(request: &[u8]) -> Result<Asked, Error> {
    let mut body = Object::read(request)?;
    let mut asked = Asked {
        shows_reasoning: matches!(&*body.object("thinking")?.kind("")?, "enabled" | "adaptive"),
        ..Asked::default()
    };
    for mut message in body.list("messages")? {
        for mut block in message.parts("content")? {
            asked.call_ids.extend(block.take::<String>("id")?);
        }
    }
    Ok(asked)
}

impl Writer {
    fn message(&self, ending: Option<&Ending>) -> Value {
        json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "stop_reason": ending.map(stop_reason),
            "stop_sequence": null,
            "usage": usage(ending.map(|it| it.usage).unwrap_or_default()),
        })
    }
}

fn stop_reason(ending: &Ending) -> &'static str {
    match ending.reason {
        FinishReason::Length => "max_tokens",
        FinishReason::ToolCalls => "tool_use",
        FinishReason::ContentFilter => "refusal",
        _ if ending.has_refusal => "refusal",
        _ => "end_turn",
    }
}

/// Anthropic counts what the cache read and wrote outside the input.
fn usage(usage: Usage) -> Value {
    let in_cache = usage.cached_tokens.saturating_add(usage.cache_write_tokens);
    json!({
        "input_tokens": usage.input_tokens.saturating_sub(in_cache),
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    })
}

/// A block without a call's `input`.
fn block(kind: &Kind, text: &str, signature: &str) -> Value {
    match kind {
        Kind::Text | Kind::Refusal => json!({"type": "text", "text": text}),
        Kind::Thought => json!({"type": "thinking", "thinking": text, "signature": signature}),
        Kind::Hidden(data) => json!({"type": "redacted_thinking", "data": data}),
        Kind::Call { id, name } => json!({"type": "tool_use", "id": id, "name": name}),
    }
}

fn content(whole: &Block) -> Content<'_> {
    let (mut fields, mut input) = (block(&whole.kind, &whole.text, &whole.signature), None);
    if let Kind::Call { .. } = whole.kind {
        input = serde_json::from_str::<&RawValue>(&whole.text)
            .ok()
            .filter(|it| it.get().starts_with('{'));
        if input.is_none() {
            fields["input"] = json!({"unparsed_arguments": whole.text});
        }
    }
    Content { fields, input }
}

fn send(events: &mut VecDeque<Bytes>, name: &str, mut data: Value) {
    data["type"] = name.into();
    events.push_back(event(name, &data));
}

impl ReplyWriter for Writer {
    const KEEPS_ALL: bool = false;

    fn new(request: &[u8], model: &str) -> (Self, Asked) {
        let writer = Self {
            id: new_id("msg_"),
            model: model.to_owned(),
            index: 0,
            open: Kind::Text,
        };
        // A stored answer may be given to a request that cannot be read.
        (writer, asked(request).unwrap_or_default())
    }

    fn whole(self, blocks: Vec<Block>, ending: &Ending) -> Bytes {
        let message = Message {
            fields: self.message(Some(ending)),
            content: blocks.iter().map(content).collect(),
        };
        serde_json::to_vec(&message).unwrap_or_default().into()
    }

    fn begin(&mut self, events: &mut VecDeque<Bytes>) {
        let mut message = self.message(None);
        message["content"] = json!([]);
        send(events, "message_start", json!({"message": message}));
    }

    fn step(&mut self, step: Step, events: &mut VecDeque<Bytes>) {
        let index = self.index;
        let mut delta = |kind: &str, field: &str, text: String| {
            let delta = json!({"index": index, "delta": {"type": kind, field: text}});
            send(events, "content_block_delta", delta);
        };
        match (step, &self.open) {
            (Step::Open(kind), _) => {
                let mut empty = block(&kind, "", "");
                if let Kind::Call { .. } = kind {
                    empty["input"] = json!({});
                }
                send(
                    events,
                    "content_block_start",
                    json!({"index": index, "content_block": empty}),
                );
                self.open = kind;
            }
            (Step::More(text), Kind::Thought) => delta("thinking_delta", "thinking", text),
            (Step::More(text), Kind::Call { .. }) => {
                delta("input_json_delta", "partial_json", text)
            }
            (Step::More(text), _) => delta("text_delta", "text", text),
            (Step::Close(signature), open) => {
                if *open == Kind::Thought {
                    delta("signature_delta", "signature", signature);
                }
                send(events, "content_block_stop", json!({"index": index}));
                self.index += 1;
            }
        }
    }

    fn end(&mut self, ending: &Ending, events: &mut VecDeque<Bytes>) {
        let delta = json!({"stop_reason": stop_reason(ending), "stop_sequence": null});
        send(
            events,
            "message_delta",
            json!({"delta": delta, "usage": usage(ending.usage)}),
        );
        send(events, "message_stop", json!({}));
    }
}
