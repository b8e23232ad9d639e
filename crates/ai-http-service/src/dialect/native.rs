//! Writes a [native](crate::ChatRequest::native) request for a provider of its own API.
//!
//! The provider's model, cap and `params` are first written as they would be for any chat, so that
//! OpenAI's names among them are translated. The caller's fields then go over those, as the text that
//! they came as.
//!
//! Only reasoning is taken out of the history: that which a translated reply carried, or all of it once
//! the provider has refused it. Reasoning in the API's own form does not say who made it, so another
//! provider of the same API finds out by one refusal.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::Chat;
use super::interface::NativeForm;
use super::json::Json;
use super::written::{Written, invalid, to_bytes};
use crate::Relayed;
use crate::chat::Native;
use crate::compact::{Object, read};
use crate::quirks::{DEARER, Quirk, SAMPLING};

/// `settings` is the body that `chat`, which has no fields of the caller's, was written as.
pub(super) fn write(
    chat: &Chat<'_>,
    form: NativeForm,
    settings: &[u8],
    native: &Native,
) -> Written {
    let (Ok(mut fields), Ok(callers)) = (
        serde_json::from_slice::<Object<'_>>(settings),
        serde_json::from_slice::<Object<'_>>(&native.body),
    ) else {
        return invalid("the body must be a JSON object");
    };
    fields.remove(form.history);
    let forces_tool = (callers
        .get("tool_choice")
        .and_then(|it| read::<Object<'_>>(it)))
    .is_some_and(|choice| matches!(text(&choice, "type"), "any" | "tool"));
    // Claude refuses to think and be forced, and the caller asked only for the second.
    if forces_tool && !callers.contains_key("thinking") && fields.remove("thinking").is_some() {
        chat.leave_out("thinking");
    }
    // These hold several settings, of which the caller may give only some.
    let merged = ["output_config", "reasoning"].map(|name| {
        let [ours, theirs] = [&fields, &callers].map(|it| read::<Object<'_>>(it.get(name)?));
        let both = Object::from_iter(ours?.into_iter().chain(theirs?));
        Some((name, opened(both))).filter(|_| !chat.drop_params.iter().any(|it| it == name))
    });
    for (name, json) in callers {
        let (is_null, is_ours) = (json.get() == "null", fields.contains_key(&name));
        let may_go = SAMPLING.contains(&&*name) || DEARER.contains(&&*name);
        match &*name {
            "model" => {}
            _ if is_ours && (is_null || name == "stream" || name == form.cap) => {}
            _ if chat.drop_params.contains(&name) || (may_go && chat.refuses(&name)) => {
                if !is_null {
                    chat.leave_out(&name);
                }
            }
            _ => drop(fields.insert(name, json)),
        }
    }

    let is_refused = chat.has(Quirk::RefusesThisState);
    let history = fields.get(form.history).copied().filter(|json| {
        is_refused
            || memchr::memmem::find(json.get().as_bytes(), Relayed::MARK.as_bytes()).is_some()
    });
    let has_budget = (fields.get("thinking").and_then(|it| read::<Object<'_>>(it)))
        .is_some_and(|thinking| text(&thinking, "type") == "enabled");
    let mut body = opened(fields);
    for (name, both) in merged.into_iter().flatten() {
        body.set(name, Some(both));
    }
    if let Some(items) = history.and_then(read::<Vec<&RawValue>>) {
        let mut history = History {
            is_refused,
            kept: Vec::new(),
            has_changed: false,
            loop_has_thinking: None,
        };
        items.into_iter().for_each(|item| history.add(item));
        if history.has_changed {
            chat.warn("reasoning that this provider cannot read was left out".into());
            body.set(form.history, Some(Json::List(history.kept)));
        }
        // Claude refuses a budget in a tool loop that did not begin with its own thinking.
        if has_budget && history.loop_has_thinking == Some(false) {
            chat.warn(
                "thinking was left out of the request, since this tool loop began without it"
                    .into(),
            );
            body.remove("thinking");
        }
    }
    to_bytes(&body, native.body.len())
}

struct History<'a> {
    /// All reasoning goes, and not only that which has our mark.
    is_refused: bool,
    kept: Vec<Json<'a>>,
    has_changed: bool,
    /// Whether the first reply of the tool loop that is under way opens with thinking.
    loop_has_thinking: Option<bool>,
}

impl<'a> History<'a> {
    fn add(&mut self, json: &'a RawValue) {
        let mut item: Object<'a> = read(json).unwrap_or_default();
        if self.is_foreign(&item) {
            self.has_changed = true;
            return;
        }
        // With its id, Responses looks for the reasoning that it had before it.
        let follows_reasoning = matches!(text(&item, "type"), "message" | "function_call");
        let mut is_changed = self.is_refused && follows_reasoning && item.remove("id").is_some();

        let blocks = item
            .get("content")
            .and_then(|it| read::<Vec<&RawValue>>(it));
        let open = |json| (json, read::<Object<'a>>(json).unwrap_or_default());
        let mut blocks = Vec::from_iter(blocks.into_iter().flatten().map(open));
        let count = blocks.len();
        blocks.retain(|(_, block)| !self.is_foreign(block));
        if text(&item, "role") == "assistant" {
            let thinks = blocks.first().is_some_and(|(_, it)| is_reasoning(it));
            self.loop_has_thinking.get_or_insert(thinks);
        } else if text(&item, "role") == "user"
            && !blocks
                .iter()
                .any(|(_, it)| text(it, "type") == "tool_result")
        {
            self.loop_has_thinking = None;
        }

        let mut written = opened(item);
        if blocks.len() < count {
            (self.has_changed, is_changed) = (true, true);
            let Some(blocks) = Json::from_iter(blocks.iter().map(|it| it.0.into())).filled() else {
                return;
            };
            written.set("content", Some(blocks));
        }
        self.has_changed |= is_changed;
        self.kept
            .push(if is_changed { written } else { json.into() });
    }

    fn is_foreign(&self, block: &Object<'_>) -> bool {
        let is_marked = |name| {
            text(block, name)
                .trim_start_matches("rs_")
                .starts_with(Relayed::MARK)
        };
        let holders = ["signature", "data", "encrypted_content", "id"];
        is_reasoning(block) && (self.is_refused || holders.into_iter().any(is_marked))
    }
}

fn is_reasoning(block: &Object<'_>) -> bool {
    matches!(
        text(block, "type"),
        "thinking" | "redacted_thinking" | "reasoning"
    )
}

/// A field that is plain text, or else nothing.
fn text<'a>(object: &Object<'a>, name: &str) -> &'a str {
    object
        .get(name)
        .map_or("", |json| json.get().trim_matches('"'))
}

fn opened(object: Object<'_>) -> Json<'_> {
    let fields = object
        .into_iter()
        .map(|(name, json)| (name.into(), json.into()));
    Json::Object(BTreeMap::from_iter(fields))
}
