use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::ToolCall;
use crate::read::document::{Document, Part};
use crate::read::reader::{DocumentKind, Reader, ReplyFault};

pub(super) fn is_event(document: &Document<'_>) -> bool {
    let kind = document.kind.text();
    kind.starts_with("message_") || kind.starts_with("content_block_")
}

pub(super) fn reply(reader: &mut Reader, message: &Document<'_>) -> Result<(), ReplyFault> {
    reader.shape = DocumentKind::Native;
    for item in message.content.items() {
        reader.text(crate::Delta::Text, item.text());
        let Some(block) = item.object() else { continue };
        reader.whole_part(block)?;
        note_kind(reader, block);
        if let Some(thinking) = thinking(block) {
            keep(reader, &thinking);
        }
    }
    reader.stop(message.stop_reason.text())
}

pub(super) fn event(reader: &mut Reader, event: &Document<'_>) -> Result<(), ReplyFault> {
    reader.progressed = true;
    let (kind, slot) = (event.kind.text(), event.index.number());
    if kind != "content_block_delta" {
        reader.is_thinking = false;
        if let Some(block) = reader.open_block.take() {
            keep(reader, &block);
        }
    }
    // The provider's own tools stream their input too, but are no calls for the caller to run.
    let has_arguments = reader.call_in(slot).map(|call| call.has_arguments);
    match (kind, event.content_block.object().or(event.delta.object())) {
        ("message_start", _) => event
            .message
            .objects()
            .try_for_each(|start| reader.note(start))?,
        ("message_delta", Some(delta)) => reader.stop(delta.stop_reason.text())?,
        ("message_stop", _) => reader.terminate(),
        // A call with no arguments gets no deltas, and callers expect JSON.
        ("content_block_stop", _) if has_arguments == Some(false) => {
            reader.more_arguments(slot, "{}")?
        }
        (_, Some(block)) if block.kind.text() == "tool_use" => {
            // The block opens with `{}` and deltas bring the arguments, but some servers put them
            // here. Only an object with a field in it has a quote.
            let input = block
                .input
                .map(RawValue::get)
                .filter(|input| input.contains('"'));
            let call = ToolCall::new(
                block.id.text(),
                block.name.text(),
                input.unwrap_or_default(),
            );
            reader.tool_call(slot, call, true)?;
        }
        (_, Some(delta)) if has_arguments.is_some() && !delta.partial_json.text().is_empty() => {
            reader.more_arguments(slot, delta.partial_json.text())?;
        }
        (_, Some(part)) => {
            if kind == "content_block_start" {
                note_kind(reader, part);
            }
            reader.prose(part);
            match thinking(part) {
                Some(block) => (reader.open_block, reader.is_thinking) = (Some(block), true),
                None => extend_thinking(reader, part),
            }
        }
        (_, None) => {}
    }
    Ok(())
}

fn note_kind(reader: &mut Reader, block: &Part<'_>) {
    let known = ["text", "thinking", "redacted_thinking", "tool_use"];
    if !known.contains(&block.kind.text()) {
        reader.native_only();
    }
}

/// A block of reasoning, as it must be sent back.
fn thinking(block: &Part<'_>) -> Option<Value> {
    match block.kind.text() {
        kind @ "thinking" => Some(
            json!({"type": kind, "thinking": block.thinking.text(), "signature": block.signature.text()}),
        ),
        kind @ "redacted_thinking" => Some(json!({"type": kind, "data": block.data.text()})),
        _ => None,
    }
}

fn extend_thinking(reader: &mut Reader, delta: &Part<'_>) {
    for (field, more) in [
        ("thinking", delta.thinking.text()),
        ("signature", delta.signature.text()),
    ] {
        let so_far = reader
            .open_block
            .as_mut()
            .and_then(|block| block.get_mut(field));
        match so_far {
            Some(Value::String(text)) if reader.keeper.would_keep(text.len() + more.len()) => {
                text.push_str(more)
            }
            Some(_) => reader.open_block = None,
            None => {}
        }
    }
}

fn keep(reader: &mut Reader, block: &Value) {
    // Servers that only imitate the API sign nothing, and want nothing back.
    if block["signature"] != "" {
        reader.keep(block);
    }
}
