//! A request is in this dialect already, so it is sent as it is, but for the server's quirks.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::history;
use crate::dialect::Chat;
use crate::dialect::effort::{THINKING_FIELDS, Thinking};
use crate::dialect::json::{Json, object};
use crate::dialect::written::{Written, to_bytes};
use crate::fields::CAP_NAMES;
use crate::quirks::Quirk;
use crate::tokens::json_size;
use crate::{EmbeddingRequest, ReasoningEffort as Effort};

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let settings = chat.settings();
    let setting = |name: &str| Some(settings.get(name)?.json);
    let fields = settings
        .iter()
        .map(|(&name, it)| (name.into(), it.json.into()));
    let mut body = Json::Object(fields.collect());

    body.set("stream", chat.stream.then_some(Value::Bool(true)));
    if !chat.stream {
        body.remove("stream_options");
    } else if !chat.params.0.contains_key("stream_options") && !chat.refuses("stream_options") {
        chat.note_sent("stream_options");
        body.set(
            "stream_options",
            Some(object! {"include_usage": Value::Bool(true)}),
        );
    }
    if let Some(cap) = chat.cap {
        for name in CAP_NAMES {
            body.remove(name);
        }
        let other = CAP_NAMES.into_iter().find(|name| *name != chat.cap_field);
        let name = other.filter(|_| chat.has(Quirk::OtherCapName));
        body.set(name.unwrap_or(chat.cap_field), Some(Value::from(cap)));
    }
    // `any` is Mistral's name for `required`. Mistral takes both, and others only the second.
    if setting("tool_choice").is_some_and(|choice| choice.get() == "\"any\"") {
        body.set("tool_choice", Some("required"));
    }
    if chat.refuses("cache_control") {
        body.set(
            "tools",
            setting("tools").and_then(|tools| uncached(chat, tools)),
        );
    }
    // What was set for this provider is in its own terms already.
    let foreign = THINKING_FIELDS.into_iter().filter_map(|name| {
        let setting = settings.get(name).filter(|it| !it.is_native)?;
        Some((name, Thinking::read(setting.json)?))
    });
    for (name, thinking) in foreign {
        restate_thinking(chat, &mut body, name, thinking, &|name| {
            setting(name).is_some()
        });
    }

    let has_tools = setting("tools").is_some_and(|tools| tools.get().contains('{'));
    let messages = chat
        .request
        .messages()
        .map(|it| history::message(chat, it, has_tools));
    body.set("messages", Some(messages.collect::<Json<'_>>()));
    body.set("model", Some(chat.model));
    to_bytes(&body, chat.request.json_size())
}

/// Puts what the field `name` asks for in the terms of a host that does not know that field.
fn restate_thinking(
    chat: &Chat<'_>,
    body: &mut Json<'_>,
    name: &str,
    thinking: Thinking,
    is_set: &dyn Fn(&str) -> bool,
) {
    if chat.has(Quirk::OnlyReasoningEffort) && name != "reasoning_effort" {
        body.remove(name);
        if !is_set("reasoning_effort") {
            body.set("reasoning_effort", Some(json!(thinking.openai_effort())));
        }
    } else if chat.has(Quirk::ThinkingSwitch) && name != "thinking" {
        body.remove(name);
        match thinking.effort() {
            Some(Effort::None) if !is_set("thinking") => {
                body.set("thinking", Some(object! {"type": "disabled"}))
            }
            None | Some(Effort::None) => {}
            Some(Effort::Minimal | Effort::Low) => body.set("reasoning_effort", Some("low")),
            Some(Effort::Medium | Effort::High) => body.set("reasoning_effort", Some("high")),
            Some(Effort::XHigh | Effort::Max) => body.set("reasoning_effort", Some("max")),
        }
    }
}

/// The tools without their `cache_control`, if any has one.
fn uncached<'a>(chat: &Chat<'_>, tools: &'a RawValue) -> Option<Json<'a>> {
    let json = Some(tools.get()).filter(|json| json.contains("\"cache_control\""))?;
    let tools: Vec<BTreeMap<String, &RawValue>> = serde_json::from_str(json).ok()?;
    let tools = tools.into_iter().map(|mut tool| {
        if tool.remove("cache_control").is_some() {
            chat.leave_out("cache_control");
        }
        Json::Object(
            tool.into_iter()
                .map(|(name, json)| (name.into(), json.into()))
                .collect(),
        )
    });
    Some(tools.collect())
}

pub(super) fn embeddings(request: &EmbeddingRequest, model: &str) -> Written {
    let fields = request
        .fields
        .iter()
        .map(|(name, json)| (name.into(), json.into()));
    let mut body = Json::Object(fields.collect());
    // Not every server has base64. The reply is encoded for the caller, whatever it arrives as.
    if request.wants_base64() {
        body.remove("encoding_format");
    }
    body.set("model", Some(model));
    body.set("input", Some(request.input.keep()));
    to_bytes(&body, json_size(request.input.keep()))
}
