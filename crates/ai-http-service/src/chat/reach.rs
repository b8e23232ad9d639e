//! What a body that came as JSON reaches at its provider, beyond the model.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::compact::{Object, parsed, read};
use crate::dialect::is_blank;
use crate::fields::{Fields, PER_PROVIDER, is_hosted};

/// Fields that have the provider keep something, or name what it keeps.
const STATE_FIELDS: [&str; 10] = [
    "background",
    "cachedContent",
    "cached_content",
    "container",
    "conversation",
    "previous_response_id",
    "prompt",
    "resumption",
    "store",
    "thread",
];

/// The same, inside a message or a hosted tool.
const STATE_IDS: [&str; 6] = [
    "container",
    "container_id",
    "file_id",
    "file_ids",
    "skill_id",
    "vector_store_ids",
];

/// Fields with which a call changes something that outlasts it.
const EFFECT_FIELDS: [&str; 5] = [
    "background",
    "container",
    "conversation",
    "mcp_servers",
    "thread",
];

/// What holds the caller's or the model's own words, in which an id names nothing.
const OWN_WORDS: [&str; 7] = [
    "annotations",
    "arguments",
    "citations",
    "input",
    "input_examples",
    "input_schema",
    "parameters",
];

#[derive(Clone, Copy, Default)]
pub(crate) struct Reach {
    /// It has the provider store something, or names what is stored there.
    pub(crate) uses_state: bool,
    /// It changes something that outlasts it.
    pub(crate) has_effects: bool,
    pub(crate) has_hosted_tools: bool,
    /// What one of its items brings in that has no price.
    pub(crate) unpriced_item: Option<&'static str>,
}

impl Reach {
    /// `is_chat` says that they are a chat's. Nobody can read back through us what its `store` keeps.
    pub(super) fn of(fields: &Fields, items: &[Arc<Value>], is_chat: bool) -> Self {
        let mut reach = Self::default();
        for (name, json) in fields.iter() {
            match name {
                "store" if is_chat => {}
                PER_PROVIDER if is_chat => {
                    let all: BTreeMap<String, Object<'_>> = read(json).unwrap_or_default();
                    for (name, json) in all.values().flatten() {
                        reach.note_field(name, json);
                        // It would stand in for the messages, unread.
                        reach.uses_state |= name == "input";
                    }
                }
                _ => reach.note_field(name, json),
            }
        }
        for item in items {
            let added_tools = item["tools"].as_array().map_or(&[][..], Vec::as_slice);
            reach.note_tools(added_tools);
            let is_reference = is_reference(item);
            reach.uses_state |= is_reference || names_state(item);
            if is_reference {
                reach.unpriced_item = Some("item_reference");
            } else if added_tools.iter().any(|it| is_hosted(&it["type"])) {
                reach.unpriced_item = Some("tools");
            }
        }
        reach
    }

    /// A parsed value takes up to forty times its text's memory, so a function's schema stays text.
    fn note_field(&mut self, name: &str, json: &RawValue) {
        let is_set = !matches!(json.get(), "null" | "false" | r#""""# | "[]" | "{}");
        self.uses_state |= is_set && STATE_FIELDS.contains(&name);
        self.has_effects |= is_set && EFFECT_FIELDS.contains(&name);
        let tools = Some(json)
            .filter(|_| name == "tools")
            .and_then(read::<Vec<&RawValue>>);
        for tool in tools.into_iter().flatten() {
            let kind = read::<Object<'_>>(tool).and_then(|it| it.get("type").copied());
            if kind.is_some_and(|it| it.get() != r#""function""#) {
                self.note_tools(&[parsed(tool)]);
            }
        }
    }

    fn note_tools(&mut self, tools: &[Value]) {
        self.uses_state |= tools.iter().any(names_state);
        self.has_effects |= tools.iter().any(|it| it["type"] == "mcp");
        self.has_hosted_tools |= tools.iter().any(|it| is_hosted(&it["type"]));
    }
}

/// Whether an item stands for one that is stored: it has an id and nothing to say.
fn is_reference(item: &Value) -> bool {
    let is_bare = || {
        item.as_object()
            .into_iter()
            .flatten()
            .all(|(name, value)| matches!(&**name, "id" | "status" | "type") || value.is_null())
    };
    item["role"].is_null()
        && (item["type"] == "item_reference"
            || item["type"].is_null()
            || item["id"].is_string() && is_bare())
}

fn names_state(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(names_state),
        Value::Object(fields) => fields.iter().any(|(name, value)| match value {
            _ if OWN_WORDS.contains(&&**name) => false,
            Value::String(_) | Value::Array(_) if STATE_IDS.contains(&&**name) => !is_blank(value),
            _ => names_state(value),
        }),
        _ => false,
    }
}
