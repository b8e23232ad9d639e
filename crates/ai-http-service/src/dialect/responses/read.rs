//! A model may write `commentary` before a call, or before its `final_answer`. Before a call it is the
//! reply's text. Before an answer it is given as reasoning, so that the text is the answer alone, and it
//! goes back as a message of its own. So it is held until what follows it begins.

use std::mem::take;

use serde_json::{Value, json};

use crate::read::document::{Document, Part};
use crate::read::reader::{DocumentKind, Reader, ReplyFault};
use crate::read::{Loose, arguments};
use crate::reasoning::TEXT_MARK;
use crate::{Delta, FinishReason, ToolCall};

/// Real commentary is a few lines. More than this is handed on as text, and not held.
const MAX_COMMENTARY: usize = 64 << 10;

/// The items that ask the caller to act, or are an answer, and that chat has no form for.
const FOREIGN_ITEMS: [&str; 7] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "image_generation_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
];

pub(super) fn reply(reader: &mut Reader, response: &Document<'_>) -> Result<(), ReplyFault> {
    reader.shape = DocumentKind::Native;
    for item in response.output.objects() {
        begin_item(reader, item);
        content(reader, None, item)?;
        keep(reader, item);
    }
    stop(reader, Some(response))
}

pub(super) fn event(reader: &mut Reader, event: &Document<'_>) -> Result<(), ReplyFault> {
    let kind = event.kind.text().trim_start_matches("response.");
    let (slot, delta) = (event.output_index.number(), event.delta.text());
    reader.progressed |= !matches!(kind, "in_progress" | "queued");
    let response = event.response.object();
    response.map_or(Ok(()), |response| reader.note(response))?;
    match (kind, event.item.object()) {
        ("output_text.delta", _) => {
            reader.streams_text = true;
            text(reader, delta);
        }
        ("refusal.delta", _) => {
            reader.streams_text = true;
            reader.refusal(delta);
        }
        ("reasoning_summary_text.delta" | "reasoning_text.delta", _) => {
            reader.streams_reasoning = true;
            reader.text(Delta::Reasoning, delta);
        }
        ("function_call_arguments.delta", _) if reader.has_calls() => {
            reader.more_arguments(slot, delta)?
        }
        ("output_item.added", Some(item)) => {
            begin_item(reader, item);
            reader.is_thinking = item.kind.text() == "reasoning";
            if item.kind.text() == "function_call" {
                let call = ToolCall::new(item.call_id.text(), item.name.text(), "");
                reader.tool_call(slot, call, true)?;
            }
        }
        ("output_item.done", Some(item)) => finish_item(reader, slot, item)?,
        ("failed", _) => reader.stop("error")?,
        ("completed" | "incomplete", _) => {
            match response {
                // Some servers send nothing but the whole reply, and others leave it out here.
                Some(response) if !reader.has_content && !reader.keeper.has_blocks() => {
                    reply(reader, response)?
                }
                _ => stop(reader, response)?,
            }
            reader.terminate();
        }
        _ if kind.ends_with(".delta") && !delta.is_empty() => reader.content(),
        _ if kind.ends_with(".partial_image") => reader.media(),
        _ => {}
    }
    Ok(())
}

fn begin_item(reader: &mut Reader, item: &Part<'_>) {
    let (kind, phase) = (item.kind.text(), item.phase.text());
    reader.commentary.is_open = kind == "message" && phase == "commentary";
    match kind {
        "message" if phase == "final_answer" => release_commentary(reader, Delta::Reasoning),
        "message" if reader.commentary.is_open => {}
        "message" | "function_call" => release_commentary(reader, Delta::Text),
        "reasoning" => {}
        _ => reader.native_only(),
    }
}

fn text(reader: &mut Reader, text: &str) {
    if !reader.commentary.is_open {
        return reader.text(Delta::Text, text);
    }
    if !text.is_empty() {
        reader.content();
    }
    reader.unbilled.add(text.len());
    reader.commentary.text += text;
    if reader.commentary.text.len() > MAX_COMMENTARY {
        release_commentary(reader, Delta::Text);
        reader.commentary.is_open = false;
    }
}

fn release_commentary(reader: &mut Reader, kind: fn(String) -> Delta) {
    let (text, places) = (
        take(&mut reader.commentary.text),
        take(&mut reader.commentary.places),
    );
    if text.is_empty() {
        return;
    }
    let delta = kind(text);
    if delta.text().is_some() {
        (reader.keeper).replace(&places, &json!({"type": TEXT_MARK, "phase": "commentary"}));
        reader.keeper.has_marked_text = true;
    }
    reader.hand_on(delta);
}

/// Takes from a finished item whatever its deltas did not bring.
fn finish_item(reader: &mut Reader, slot: Option<u64>, item: &Part<'_>) -> Result<(), ReplyFault> {
    reader.is_thinking = false;
    begin_item(reader, item);
    match (item.kind.text(), reader.call_with(item.call_id.text())) {
        ("function_call", Some(call)) if call.has_arguments => {}
        ("function_call", Some(_)) => {
            reader.tool_call(
                slot,
                ToolCall::new(item.call_id.text(), "", arguments_of(item)),
                false,
            )?;
        }
        ("message", _) if reader.streams_text => {}
        ("reasoning", _) if reader.streams_reasoning => {}
        _ => content(reader, slot, item)?,
    }
    keep(reader, item);
    Ok(())
}

fn content(reader: &mut Reader, slot: Option<u64>, item: &Part<'_>) -> Result<(), ReplyFault> {
    match item.kind.text() {
        "function_call" => {
            let call = ToolCall::new(item.call_id.text(), item.name.text(), arguments_of(item));
            return reader.tool_call(slot, call, true);
        }
        "reasoning" => {
            for thought in item.summary.items().iter().chain(item.content.items()) {
                reader.text(Delta::Reasoning, Part::text_of(thought));
            }
        }
        kind if FOREIGN_ITEMS.contains(&kind) => reader.media(),
        _ if reader.commentary.is_open => {
            for part in item.content.items() {
                text(reader, Part::text_of(part));
            }
        }
        _ => reader.parts(&item.content)?,
    }
    Ok(())
}

fn arguments_of(item: &Part<'_>) -> String {
    Some(arguments(item.arguments))
        .filter(|json| !json.is_empty())
        .unwrap_or_else(|| "{}".into())
}

/// Keeps what the next request must repeat, since the provider stores nothing.
fn keep(reader: &mut Reader, item: &Part<'_>) {
    if reader.commentary.is_open && !reader.commentary.text.is_empty() {
        let text = String::from_iter(item.content.items().iter().map(Part::text_of));
        reader.commentary.places.push(reader.keeper.next_place());
        reader.keeper.keep(
            &json!({"type": "message", "role": "assistant", "phase": "commentary", "content": text}),
        );
    } else if !item.phase.text().is_empty() {
        reader.mark_text(json!({"phase": item.phase.text()}));
    }
    let (encrypted, has_text) = (
        item.encrypted_content.text(),
        !item.content.items().is_empty(),
    );
    // An id alone would name something that was never stored, and get a 404.
    if item.kind.text() != "reasoning" || (encrypted.is_empty() && !has_text) {
        return;
    }
    let texts = |kind: &str, list: &Loose<'_, Part<'_>>| -> Value {
        let parts = list.items().iter();
        parts
            .map(|part| json!({"type": kind, "text": Part::text_of(part)}))
            .collect()
    };
    let mut block = json!({"type": "reasoning", "summary": texts("summary_text", &item.summary)});
    for (name, value) in [("id", item.id.text()), ("encrypted_content", encrypted)] {
        if !value.is_empty() {
            block[name] = value.into();
        }
    }
    if has_text {
        block["content"] = texts("reasoning_text", &item.content);
    }
    reader.keep(&block);
}

fn stop(reader: &mut Reader, response: Option<&Document<'_>>) -> Result<(), ReplyFault> {
    release_commentary(reader, Delta::Text);
    let status = response.map_or("", |response| response.status.text());
    let details = response.and_then(|response| response.incomplete_details.object());
    reader.stop(
        match (status, details.map_or("", |details| details.reason.text())) {
            ("failed" | "cancelled", _) => status,
            ("incomplete", "") => "length",
            (_, "") if reader.has_calls() => "tool_calls",
            (_, "") => "stop",
            (_, reason) => reason,
        },
    )?;
    // Whatever else left it incomplete, it must not pass for a finished answer.
    if let ("incomplete", Some(FinishReason::Other(_))) = (status, &reader.finish) {
        reader.finish = Some(FinishReason::Length);
    }
    Ok(())
}
