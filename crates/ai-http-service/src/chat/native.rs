//! A request in Anthropic's or Responses' own form, which a provider of that API gets as it came.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use serde::de::Error as _;
use serde_json::Value;
use tower_ai_core::Error;

use super::reach::Reach;
use super::request::{ChatRequest, Native};
use crate::Api;
use crate::compact::MAX_VALUES;
use crate::fields::{CAP_NAMES, Fields, PER_PROVIDER};

/// The only headers of a caller's that go on.
const PASSED_HEADERS: [&str; 3] = ["anthropic-beta", "anthropic-version", "openai-beta"];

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

        let mut reach = Reach::default();
        let messages = history.into_turns().parse(|items: &Vec<Arc<Value>>| {
            reach = Reach::of(&fields, items, false);
            items.iter().all(|it| it.is_object())
        });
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
        };
        Ok(Self {
            messages: messages.ok_or_else(problem)?,
            fields: Arc::new(fields),
            native: Some(Arc::new(native)),
            reach,
            ..Self::default()
        })
    }

    /// The API that a [native](Self::native) request is in.
    pub fn native_api(&self) -> Option<Api> {
        Some(self.native.as_ref()?.api)
    }

    /// Whether it is native, and has tools whose calls only its own API can express.
    pub fn has_native_tools(&self) -> bool {
        let tools = || self.fields.get::<Vec<Value>>("tools").unwrap_or_default();
        self.native.is_some()
            && tools()
                .iter()
                .any(|it| !it["type"].is_null() && it["type"] != "function")
    }

    /// Whether a request that was read from JSON has its provider store something, or names what is
    /// stored there: a response, a conversation or a file.
    pub fn uses_stored_state(&self) -> bool {
        self.reach.uses_state
    }

    /// Whether such a request changes something that outlasts it, as by adding to a conversation or
    /// calling an MCP server.
    pub fn has_effects(&self) -> bool {
        self.reach.has_effects
    }
}
