//! Fits a conversation's messages to one OpenAI-compatible server.

use serde_json::{Value, json};

use crate::dialect::Chat;
use crate::dialect::chat::Maker;
use crate::dialect::gemini::FOREIGN_SIGNATURE;
use crate::dialect::ids::fitted;
use crate::dialect::json::{Json, is_blank};
use crate::quirks::{INNER_HINTS, Quirk};
use crate::reasoning::{CARRIERS, EXTRA, LABEL, RELAYED, calls_of};

/// The fields of an assistant's message that say something, unless they are blank.
const MEANINGFUL: [&str; 9] = [
    "audio",
    "cache_control",
    "function_call",
    "images",
    "name",
    "partial",
    "prefix",
    "refusal",
    "tool_calls",
];

fn fields_where(object: &Value, test: impl Fn(&str, &Value) -> bool) -> impl Iterator<Item = &str> {
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(move |(name, value)| test(name, value))
        .map(|(name, _)| name.as_str())
}

/// The fields that a client has sent back with a reply, though they are no input for a model.
fn echoes_in_message(message: &Value) -> impl Iterator<Item = &str> {
    let is_reply = message["role"] == "assistant";
    fields_where(message, move |name, value| match name {
        "role" | "content" | EXTRA => false,
        _ if MEANINGFUL.contains(&name) => is_reply && is_blank(value),
        _ => is_reply && !CARRIERS.contains(&name),
    })
}

fn echoes_in_call(call: &Value) -> impl Iterator<Item = &str> {
    fields_where(call, |name, value| match name {
        "id" | "type" | EXTRA => false,
        "function" | "custom" => is_blank(value),
        _ => true,
    })
}

fn echoes_in_function(call: &Value) -> impl Iterator<Item = &str> {
    fields_where(&call["function"], |name, _| {
        !matches!(name, "name" | "arguments")
    })
}

pub(super) fn message<'a>(chat: &Chat<'_>, message: &'a Value, has_tools: bool) -> Json<'a> {
    let role = message["role"].as_str().unwrap_or_default();
    if role != "assistant" && chat.quirks.is_empty() && chat.drop_params.is_empty() {
        return message.into();
    }
    let mut written = without_hints(chat, message);
    if let Some(parts) = message["content"].as_array() {
        let parts = parts.iter().map(|part| {
            let mut written = without_hints(chat, part);
            written.set(
                "image_url",
                part.get("image_url").map(|it| without_hints(chat, it)),
            );
            written
        });
        written.set("content", Some(parts.collect::<Json<'_>>()));
    }
    match role {
        "developer" if chat.has(Quirk::RefusesDeveloperRole) => written.set("role", Some("system")),
        "tool" => written.set(
            "tool_call_id",
            message["tool_call_id"].as_str().map(|id| fitted(chat, id)),
        ),
        "assistant" => assistant(chat, message, &mut written, has_tools),
        _ => {}
    }
    written
}

fn without_hints<'a>(chat: &Chat<'_>, object: &'a Value) -> Json<'a> {
    let mut written = Json::opened(object);
    for name in INNER_HINTS {
        if chat.refuses(name) && written.remove(name) {
            chat.leave_out(name);
        }
    }
    written
}

fn drop_echoes<'a>(
    chat: &Chat<'_>,
    from: &Value,
    written: &mut Json<'_>,
    names: impl Iterator<Item = &'a str>,
) {
    for name in names.filter(|name| chat.has(Quirk::RefusesEchoes) || chat.refuses(name)) {
        written.remove(name);
        if !is_blank(&from[name]) {
            chat.leave_out(name);
        }
    }
}

fn assistant<'a>(chat: &Chat<'_>, message: &'a Value, written: &mut Json<'a>, has_tools: bool) {
    let maker = chat.maker_of(message);
    let takes = |name| maker != Maker::Another && !chat.has(Quirk::RefusesCarrier(name));
    for name in CARRIERS {
        if !takes(name) || chat.drop_params.iter().any(|it| it == name) {
            written.remove(name);
        }
    }
    let has_reasoning = takes("reasoning_content") && !is_blank(&message["reasoning_content"]);
    if chat.has(Quirk::NeedsReasoningContent)
        && !has_reasoning
        && (has_tools || !calls_of(message).is_empty())
    {
        // An empty string would count as none.
        written.set("reasoning_content", Some(" "));
    }
    set_extra(written, extra(chat, message, maker));

    if let Some(calls) = message["tool_calls"].as_array() {
        let calls = calls
            .iter()
            .enumerate()
            .map(|(place, each)| call(chat, each, maker, place == 0));
        written.set("tool_calls", Some(calls.collect::<Json<'_>>()));
    }
    drop_echoes(chat, message, written, echoes_in_message(message));
}

fn call<'a>(chat: &Chat<'_>, call: &'a Value, maker: Maker, is_first: bool) -> Json<'a> {
    let mut written = Json::opened(call);
    written.set("id", call["id"].as_str().map(|id| fitted(chat, id)));
    if let Some(function) = call.get("function") {
        let mut inner = Json::opened(function);
        drop_echoes(chat, function, &mut inner, echoes_in_function(call));
        written.set("function", Some(inner));
    }
    drop_echoes(chat, call, &mut written, echoes_in_call(call));

    let mut extra = extra(chat, call, maker);
    if is_first && chat.has(Quirk::NeedsSignatures) && extra["google"].is_null() {
        extra["google"] = json!({"thought_signature": FOREIGN_SIGNATURE});
    }
    set_extra(&mut written, extra);
    written
}

fn set_extra(written: &mut Json<'_>, extra: Value) {
    written.remove(EXTRA);
    written.set(EXTRA, Some(extra).filter(|extra| !is_blank(extra)));
}

/// The `extra_content` of a message or a call as the server itself sent it, or null.
fn extra(chat: &Chat<'_>, holder: &Value, maker: Maker) -> Value {
    let is_refused = chat.has(Quirk::RefusesCarrier(EXTRA)) || chat.refuses(EXTRA);
    let Some(extra) = holder[EXTRA]
        .as_object()
        .filter(|_| maker != Maker::Another && !is_refused)
    else {
        return Value::Null;
    };
    let mut extra = extra.clone();
    match extra.remove(LABEL) {
        // Our own label is removed, but the server may be a gateway built on this crate, which
        // wants its label back. That is normally inside ours. If both ends give the provider one
        // name, the two are one label, and its blocks show that it is the gateway's.
        Some(label) if label["blocks"].is_array() => drop(extra.insert(LABEL.into(), label)),
        Some(mut label) if label[RELAYED].is_object() => {
            drop(extra.insert(LABEL.into(), label[RELAYED].take()))
        }
        _ => {}
    }
    if maker == Maker::Unknown && !chat.has(Quirk::NeedsSignatures) {
        extra.remove("google");
    }
    extra.into()
}
