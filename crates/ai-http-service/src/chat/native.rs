//! A request in Anthropic's or Responses' own form, which a provider of that API gets as it came.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use serde::de::Error as _;
use serde_json::Value;
use tower_ai_core::Error;

use super::request::{ChatRequest, Native};
use crate::Api;
use crate::compact::{MAX_VALUES, parsed};
use crate::dialect::is_blank;
use crate::fields::{CAP_NAMES, Fields, PER_PROVIDER};

/// The only headers of a caller's that go on.
const PASSED_HEADERS: [&str; 3] = ["anthropic-beta", "anthropic-version", "openai-beta"];

/// Fields that have the provider keep something, or name what it keeps.
const STATE_FIELDS: [&str; 8] = [
    "background",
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
const OWN_WORDS: [&str; 6] = [
    "annotations",
    "arguments",
    "citations",
    "input",
    "input_schema",
    "parameters",
];

impl ChatRequest {
    /// A request whose JSON `body` is for Anthropic's Messages or for Responses, as `api` says.
    ///
    /// A provider of that API gets it as it came, but for the model and the provider's settings, and
    /// with the version and beta ones among `headers`. Its reply is kept [as it
    /// came](crate::ChatReply::native_json) too. Any other provider gets what `translate` makes of the
    /// body, and the reply has the warnings that it adds.
    ///
    /// Its [`messages`](Self::messages) are that API's. Only its options can be changed, and it cannot
    /// be [saved](crate::SavedRequest).
    pub fn native(
        api: Api,
        body: Bytes,
        headers: &HeaderMap,
        translate: fn(body: &[u8], warnings: &mut Vec<String>) -> Result<Self, Error>,
    ) -> serde_json::Result<Self> {
        let refuse = |problem: String| serde_json::Error::custom(problem);
        let Some(form) = api.dialect().native_form() else {
            return Err(refuse(format!("the {api} API is not passed through")));
        };
        let mut parser = serde_json::Deserializer::from_slice(&body);
        let (history, mut fields) = Fields::read(&mut parser, form.history, MAX_VALUES)?;
        parser.end()?;

        let tools = fields.0.get("tools").map(|it| parsed(it));
        let is_set = |name: &&str| fields.0.get(*name).is_some_and(|it| !is_blank(&parsed(it)));
        let mut tools = tools.iter().flat_map(|it| it.as_array()).flatten();
        let mut uses_state = STATE_FIELDS.iter().any(is_set) || tools.clone().any(names_state);
        let mut has_effects =
            EFFECT_FIELDS.iter().any(is_set) || tools.any(|it| it["type"] == "mcp");
        let mut added_tools = Vec::new();
        let messages = history.into_turns().parse(|items: &Vec<Arc<Value>>| {
            uses_state |= items.iter().any(|it| is_reference(it) || names_state(it));
            let tools = items.iter().filter_map(|it| it["tools"].as_array());
            added_tools.extend(tools.flatten().map(|it| it["type"].clone()));
            items.iter().all(|it| it.is_object())
        });
        has_effects |= added_tools.iter().any(|it| it == "mcp");
        let problem = || refuse(format!("`{}` must be a list of objects", form.history));

        // Caps and quotas read chat's names.
        let cap = fields.0.remove(form.cap);
        fields
            .0
            .retain(|name, _| name != PER_PROVIDER && !CAP_NAMES.contains(&&**name));
        if let Some(cap) = cap {
            let not_whole = |_| refuse(format!("`{}` must be a whole number", form.cap));
            let tokens: Option<u32> = serde_json::from_str(cap.get()).map_err(not_whole)?;
            fields.set(CAP_NAMES[0], &tokens);
        }
        let passed = headers
            .iter()
            .filter(|(name, _)| PASSED_HEADERS.contains(&name.as_str()));
        let native = Native {
            api,
            body,
            headers: passed
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            translate,
            uses_state,
            has_effects,
            adds_hosted_tools: added_tools.iter().any(crate::fields::is_hosted),
        };
        Ok(Self {
            messages: messages.ok_or_else(problem)?,
            fields: Arc::new(fields),
            native: Some(Arc::new(native)),
            ..Self::default()
        })
    }

    /// The API that a [native](Self::native) request is in.
    pub fn native_api(&self) -> Option<Api> {
        Some(self.native.as_ref()?.api)
    }

    /// Whether a native request has its provider store something, or names what is stored there: a
    /// response, a conversation or a file. No other provider can answer it.
    pub fn uses_stored_state(&self) -> bool {
        self.native.as_ref().is_some_and(|it| it.uses_state)
    }

    /// Whether a native request changes something that outlasts it, as by adding to a conversation or
    /// calling an MCP server.
    pub fn has_effects(&self) -> bool {
        self.native.as_ref().is_some_and(|it| it.has_effects)
    }
}

/// Whether an item stands for one that is stored. Its type may be left out.
fn is_reference(item: &Value) -> bool {
    item["type"] == "item_reference" || (item["type"].is_null() && item["role"].is_null())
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
