//! Carries a model's reasoning from one turn of a tool loop to the next.
//!
//! Thinking models want their reasoning back with each tool result: Anthropic its signed blocks,
//! OpenAI its encrypted items, Gemini its signatures, DeepSeek its text. Any other provider refuses
//! them. We store nothing, so the state travels in the assistant's message, under a label that
//! names the provider that made it:
//!
//! ```json
//! {"id": "toolu_1", "type": "function", "function": {"name": "tide", "arguments": "{}"},
//!  "extra_content": {"tower_ai": {"provider": "claude", "blocks": ["{\"type\":\"thinking\"}"]}}}
//! ```
//!
//! `extra_content` is the field that clients are most likely to send back, since Google uses it
//! too. A call's label holds the blocks that came before that call, so their order is kept, and in
//! a stream they are whole when the call starts. The message's own label holds those that are left.
//! An OpenAI-compatible server's state is in fields of the message, so its label has no blocks.
//!
//! Where a turn's state is missing, Gemini gets its stand-in signature, and DeepSeek a
//! `reasoning_content` of one space. Reasoning with no label, as in a history from elsewhere, goes to
//! any OpenAI-compatible server that is not known to refuse it.

use std::mem::take;
use std::sync::Arc;

use serde_json::{Value, json};

pub(crate) const EXTRA: &str = "extra_content";
pub(crate) const LABEL: &str = "tower_ai";

/// In a label, the label that the reply came with, if its provider is a gateway built on us.
pub(crate) const RELAYED: &str = "relayed";

/// The type of a block of our own, which notes where the reply's text stood among the provider's
/// blocks. It also holds anything that must go back with that text.
pub(crate) const TEXT_MARK: &str = "text_here";

/// The fields in which OpenAI-compatible servers keep a message's reasoning.
pub(crate) const CARRIERS: [&str; 6] = [
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "reasoning_items",
    "thinking_blocks",
    "thought_signature",
];

/// The most state that is kept from one reply. Past it, the next turn goes on without any.
pub(crate) const MAX_STATE_BYTES: usize = 8 << 20;

pub(crate) fn calls_of(message: &Value) -> &[Value] {
    message["tool_calls"].as_array().map_or(&[], Vec::as_slice)
}

/// The provider that wrote an assistant's message, if a label has survived.
pub(crate) fn maker(message: &Value) -> Option<&str> {
    let mut holders = calls_of(message).iter().chain([message]);
    holders.find_map(|holder| holder[EXTRA][LABEL]["provider"].as_str())
}

/// The blocks in the label of a message or a call, each as JSON text.
pub(crate) fn blocks(holder: &Value) -> impl Iterator<Item = &str> {
    let blocks = holder[EXTRA][LABEL]["blocks"].as_array();
    blocks.into_iter().flatten().filter_map(Value::as_str)
}

/// Gathers the state of one reply, and writes its labels.
#[derive(Default)]
pub(crate) struct ReasoningKeeper {
    /// `None` where replies are only judged, and nothing is kept.
    provider: Option<Arc<str>>,
    blocks: Vec<String>,
    bytes: usize,
    /// The next call needs a label, even one with no blocks.
    pub(crate) owes_label: bool,
    /// Whether the text's place among the blocks has been noted.
    pub(crate) has_marked_text: bool,
}

impl ReasoningKeeper {
    pub(crate) fn new(provider: Arc<str>, owes_label: bool) -> Self {
        Self {
            provider: Some(provider),
            owes_label,
            ..Self::default()
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.provider.is_some()
    }

    /// Whether a block of this size would be kept.
    pub(crate) fn would_keep(&self, bytes: usize) -> bool {
        self.is_active() && self.bytes.saturating_add(bytes) <= MAX_STATE_BYTES
    }

    pub(crate) fn keep(&mut self, block: &Value) {
        let block = block.to_string();
        self.bytes = self.bytes.saturating_add(block.len() + size_of::<String>());
        if self.would_keep(0) {
            self.blocks.push(block);
        } else {
            // A provider refuses a turn that has only some of its blocks.
            (self.blocks, self.owes_label) = (Vec::new(), false);
        }
    }

    /// Where the next block will be.
    pub(crate) fn next_place(&self) -> usize {
        self.blocks.len()
    }

    /// Puts `block` in place of those at `places`.
    pub(crate) fn replace(&mut self, places: &[usize], block: &Value) {
        let count = self.blocks.len();
        let mut places = places.iter().copied().filter(|at| *at < count);
        if let Some(first) = places.next() {
            self.blocks[first] = block.to_string();
            places.rev().for_each(|at| drop(self.blocks.remove(at)));
        }
    }

    pub(crate) fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Adds a label, with the blocks kept since the last, to an `extra_content`.
    pub(crate) fn label(&mut self, extra: &mut Value) {
        let Some(provider) = self.provider.as_deref() else {
            return;
        };
        if !extra.is_object() {
            *extra = json!({});
        }
        if extra[LABEL]["provider"] == provider {
            return;
        }
        let mut label = json!({"provider": provider});
        if extra[LABEL].is_object() {
            label[RELAYED] = extra[LABEL].take();
        }
        if self.has_blocks() {
            label["blocks"] = take(&mut self.blocks).into();
        }
        extra[LABEL] = label;
    }
}

/// Adds a stream's next piece of state to what came before.
///
/// OpenRouter sends each of its `reasoning_details` in pieces that share a `type` and an `index`.
pub(crate) fn merge(whole: &mut Value, more: Value) {
    match (whole, more) {
        (Value::Object(whole), Value::Object(more)) => whole.extend(more),
        (Value::Array(whole), Value::Array(more)) => {
            for piece in more {
                match whole.last_mut().filter(|last| continues(last, &piece)) {
                    Some(last) => join(last, piece),
                    None => whole.push(piece),
                }
            }
        }
        (_, Value::Null) => {}
        (whole, more) => *whole = more,
    }
}

fn continues(last: &Value, piece: &Value) -> bool {
    let is_signed = last["signature"].as_str().is_some_and(|it| !it.is_empty());
    last.is_object()
        && piece["data"].is_null()
        && !is_signed
        && ["type", "index"].iter().all(|key| last[key] == piece[key])
}

fn join(last: &mut Value, piece: Value) {
    let Value::Object(fields) = piece else { return };
    for (name, more) in fields {
        let is_prose = matches!(&*name, "text" | "summary" | "thinking");
        match (&mut last[name], more) {
            (Value::String(text), Value::String(more)) if is_prose => text.push_str(&more),
            (_, Value::Null) => {}
            (field, more) => *field = more,
        }
    }
}
