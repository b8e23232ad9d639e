//! Puts an OpenAI-compatible server's reply or chunk in the shape that OpenAI's clients need.
//!
//! Most documents need nothing, and are sent on as the bytes that came. In the rest, the fields that
//! the reader had to interpret are replaced by what it made of them, and all others are kept.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::reader::{Piece, Reader, is_unset};
use crate::compact::parsed;
use crate::reasoning::EXTRA;
use crate::{Delta, FinishReason, ToolCallDelta};

/// What the reader took from the first choice of one document.
#[derive(Default)]
struct Taken<'a> {
    text: String,
    reasoning: String,
    calls: Vec<&'a ToolCallDelta>,
    extra: Option<&'a Value>,
}

impl Reader {
    /// `json` as it can be sent on. The pieces from `start` on were read from it, and `holder` is the
    /// field of a choice that holds its content: `message` or `delta`.
    pub(super) fn mended(&self, json: Bytes, start: usize, holder: &str) -> Bytes {
        if !self.needs_mending || !self.keeper.is_active() {
            return json;
        }
        let mut document = serde_json::from_slice(&json)
            .map(parsed)
            .unwrap_or_default();
        if !document.is_object() {
            return json;
        }
        if !document["choices"].is_array() {
            let one = Some(document["choices"].take()).filter(Value::is_object);
            document["choices"] = one.into_iter().collect();
        }
        let choices = document["choices"].as_array_mut().into_iter().flatten();
        for (position, choice) in (0..).zip(choices.filter(|choice| choice.is_object())) {
            let stated = choice["index"]
                .as_u64()
                .or_else(|| choice["index"].as_str()?.parse().ok());
            let index = stated.filter(|_| holder == "delta").unwrap_or(position);
            choice["index"] = index.into();
            self.mend_finish(choice, index == 0);
            if !choice[holder].is_object() {
                choice[holder] = json!({});
            }
            let taken = (index == 0).then(|| self.taken_since(start));
            self.mend_message(&mut choice[holder], taken, holder == "delta");
        }
        document.to_string().into()
    }

    fn taken_since(&self, start: usize) -> Taken<'_> {
        let mut taken = Taken::default();
        for piece in self.pieces.range(start..) {
            match piece {
                Piece::Delta(Delta::Text(more)) => taken.text += more,
                Piece::Delta(Delta::Reasoning(more)) => taken.reasoning += more,
                Piece::Delta(Delta::ToolCall(call)) => taken.calls.push(call),
                Piece::State(state) => taken.extra = state.get(EXTRA),
                _ => {}
            }
        }
        taken
    }

    fn mend_finish(&self, choice: &mut Value, is_first: bool) {
        let reason = choice["finish_reason"].take();
        choice["finish_reason"] = match reason.as_str() {
            Some(name) if FinishReason::is_openai(name) => reason,
            Some(name) if !is_unset(name) => {
                let known = FinishReason::from_wire(&name.to_ascii_lowercase());
                let finish = self.finish.clone().filter(|_| is_first).or(known);
                choice["native_finish_reason"] = reason;
                FinishReason::to_openai(finish.as_ref()).into()
            }
            _ => Value::Null,
        };
    }

    fn mend_message(&self, message: &mut Value, taken: Option<Taken<'_>>, is_chunk: bool) {
        // Once only, since the SDK joins the strings of a field that a stream repeats.
        if message["role"].is_null() && self.documents_with_choices == 1 {
            message["role"] = "assistant".into();
        }
        let Some(taken) = taken else {
            return mend_unread(message, is_chunk);
        };
        let is_refusal = message["refusal"].as_str().is_some_and(|it| !it.is_empty());
        let is_plain = message["content"].is_string() || message["content"].is_null();
        if !is_plain || !(is_refusal || taken.text.is_empty()) {
            message["content"] = taken.text.into();
        }
        if !is_plain && !taken.reasoning.is_empty() {
            message["reasoning_content"] = taken.reasoning.into();
        }
        if let Some(extra) = taken.extra {
            message[EXTRA] = extra.clone();
        }

        let sent = match message
            .as_object_mut()
            .and_then(|it| it.remove("tool_calls"))
        {
            Some(Value::Array(calls)) => calls,
            one => one.into_iter().collect(),
        };
        let mut read = taken.calls.into_iter();
        let mut calls = Vec::new();
        for mut call in sent.into_iter().filter(Value::is_object) {
            if !is_custom(&call) {
                // Our indexes skip custom calls, and could clash with theirs. So in a reply that
                // may have any, the server's index is kept.
                let index = call.get("index").filter(|_| self.has_media).cloned();
                overwrite(&mut call, read.next(), is_chunk);
                if let Some(index) = index {
                    call["index"] = index;
                }
            }
            calls.push(call);
        }
        // These came as parts of the content, or outside the usual holder.
        for piece in read {
            let mut call = json!({});
            overwrite(&mut call, Some(piece), is_chunk);
            calls.push(call);
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
    }
}

fn is_custom(call: &Value) -> bool {
    let is_filled = |it: &Value| it.as_str().is_some_and(|it| !it.is_empty());
    let custom = call["custom"].as_object();
    custom.is_some_and(|it| it.values().any(is_filled) || call["function"].is_null())
}

/// Replaces the standard fields of a call with those that were read, and keeps the others.
fn overwrite(call: &mut Value, read: Option<&ToolCallDelta>, is_chunk: bool) {
    let (Some(fields), Some(read)) = (call.as_object_mut(), read) else {
        return;
    };
    let mut function = match fields.remove("function") {
        Some(Value::Object(function)) => function,
        _ => Map::new(),
    };
    function.remove("name");
    fields.retain(|name, _| !matches!(&**name, "id" | "type" | "custom"));
    if let Value::Object(standard) = read.call.to_openai() {
        fields.extend(standard);
    }
    for (name, value) in function {
        if call["function"].get(&name).is_none() {
            call["function"][name] = value;
        }
    }
    if is_chunk {
        call["index"] = read.index.into();
    }
}

/// Mends a choice after the first, which the reader does not follow.
fn mend_unread(message: &mut Value, is_chunk: bool) {
    if let Some(parts) = message["content"].as_array() {
        let texts = parts
            .iter()
            .filter_map(|it| it.as_str().or(it["text"].as_str()));
        message["content"] = texts.collect::<String>().into();
    }
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
    for (position, call) in calls.into_iter().flatten().enumerate() {
        if is_chunk && call.is_object() && call["index"].is_null() {
            call["index"] = position.into();
        }
        if let Some(arguments) = call
            .pointer_mut("/function/arguments")
            .filter(|it| it.is_object())
        {
            *arguments = arguments.to_string().into();
        }
    }
}
