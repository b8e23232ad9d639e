use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::HeaderMap;
use serde::de::Error as _;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tower_ai_core::Error;

use super::reach::Reach;
use crate::compact::MAX_VALUES;
use crate::fields::{CAP_NAMES, Fields, PER_PROVIDER, object};
use crate::options::option_methods;
use crate::payload::Payload;
use crate::tokens::{json_size, likely_json_tokens, likely_tokens};
use crate::{
    Api, ChatReply, ReasoningEffort, RequestOptions, ToolChoice, estimate_json_tokens,
    estimate_tokens,
};

/// What a chat template adds around each message.
const TOKENS_PER_MESSAGE: u64 = 4;

/// A conversation to be answered, by any provider. Clones share the prompt.
///
/// It serialises as an OpenAI chat body without `model`, `stream` and `stream_options`, and keeps
/// the fields that it does not know. To store it with its options, use [`SavedRequest`](crate::SavedRequest).
///
/// ```
/// use ai_http_service::ChatRequest;
/// use serde_json::json;
///
/// let request = ChatRequest::from("When is high tide in Brest?")
///     .system("Be brief.")
///     .tool("tide", "Tide times for a port", json!({"type": "object"}))
///     .max_output_tokens(200);
/// assert_eq!(serde_json::to_value(&request)?["messages"][0]["role"], "system");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ChatRequest {
    pub(crate) messages: Payload<Vec<Arc<Value>>>,
    pub(crate) fields: Arc<Fields>,
    pub(crate) native: Option<Arc<Native>>,
    pub(crate) reach: Reach,
    pub(super) options: RequestOptions,
}

/// What a [native](ChatRequest::native) request came as.
pub(crate) struct Native {
    pub(crate) api: Api,
    pub(crate) body: Bytes,
    pub(crate) headers: HeaderMap,
    pub(crate) translate: fn(&[u8], &mut Vec<String>) -> Result<ChatRequest, Error>,
}

fn message(role: &str, content: String) -> Value {
    object([("role", role.into()), ("content", content.into())])
}

impl ChatRequest {
    /// A conversation with no turns yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a system prompt, after any others and before the turns.
    #[must_use]
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.messages.edit(|messages| {
            let at = messages
                .iter()
                .take_while(|m| m["role"] == "system")
                .count();
            messages.insert(at, message("system", text.into()).into());
        });
        self
    }

    /// Adds a turn by the user.
    #[must_use]
    pub fn user(self, text: impl Into<String>) -> Self {
        self.push(message("user", text.into()))
    }

    /// Adds a turn by the model.
    #[must_use]
    pub fn assistant(self, text: impl Into<String>) -> Self {
        self.push(message("assistant", text.into()))
    }

    /// Adds a reply as the model's turn, with its tool calls and reasoning, to continue the conversation.
    #[must_use]
    pub fn reply(self, reply: &ChatReply) -> Self {
        self.push(reply.to_turn())
    }

    /// Adds the result of the tool call with this id.
    #[must_use]
    pub fn tool_result(self, call_id: impl Into<String>, result: impl Into<String>) -> Self {
        let mut message = message("tool", result.into());
        message["tool_call_id"] = call_id.into().into();
        self.push(message)
    }

    /// Adds an image, as an `https:` or `data:` URL, to the user's current turn.
    #[must_use]
    pub fn image(self, url: impl Into<String>) -> Self {
        self.attach("image_url", object([("url", url.into().into())]))
    }

    /// Adds a PDF to the user's current turn.
    #[must_use]
    pub fn pdf(self, filename: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        let mut data = String::from("data:application/pdf;base64,");
        BASE64_STANDARD.encode_string(bytes, &mut data);
        let file = [
            ("filename", filename.into().into()),
            ("file_data", data.into()),
        ];
        self.attach("file", object(file))
    }

    fn attach(mut self, kind: &str, attachment: Value) -> Self {
        let current = (self.messages).edit(|all| all.pop_if(|last| last["role"] == "user"));
        let mut turn = current.map_or_else(|| json!({"role": "user"}), Arc::unwrap_or_clone);
        let mut parts = match turn["content"].take() {
            Value::Array(parts) => parts,
            Value::Null => Vec::new(),
            text => vec![object([("type", "text".into()), ("text", text)])],
        };
        parts.push(object([("type", kind.into()), (kind, attachment)]));
        turn["content"] = parts.into();
        self.push(turn)
    }

    /// Offers the model a tool, whose arguments follow the JSON Schema `parameters`.
    #[must_use]
    pub fn tool(self, name: &str, description: &str, parameters: Value) -> Self {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        let mut tools: Vec<Box<RawValue>> = self.fields.get("tools").unwrap_or_default();
        tools.extend(to_raw_value(
            &json!({"type": "function", "function": function}),
        ));
        self.set("tools", &tools)
    }

    /// Says whether the model may, must or must not call a tool.
    #[must_use]
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.set("tool_choice", &choice.to_openai())
    }

    /// Sets how hard the model thinks before it answers.
    #[must_use]
    pub fn reasoning_effort(self, effort: ReasoningEffort) -> Self {
        self.set("reasoning_effort", &effort)
    }

    /// Asks that the prompt be cached for the next turn. Anthropic needs this; most others do not.
    #[must_use]
    pub fn cache_prompt(self) -> Self {
        self.set("cache_control", &json!({"type": "ephemeral"}))
    }

    /// Asks for a reply that is one JSON object. Anthropic is asked in the prompt, and may not obey.
    #[must_use]
    pub fn json(self) -> Self {
        self.set("response_format", &json!({"type": "json_object"}))
    }

    /// Asks for a reply in JSON that follows `schema`.
    ///
    /// Anthropic needs `"additionalProperties": false` on every object in it.
    #[must_use]
    pub fn json_schema(self, schema: Value) -> Self {
        let format = json!({"name": "reply", "schema": schema});
        self.set(
            "response_format",
            &json!({"type": "json_schema", "json_schema": format}),
        )
    }

    /// Caps the reply's tokens, reasoning included.
    #[must_use]
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        self.set(CAP_NAMES[0], &tokens)
    }

    /// Sets the sampling temperature.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        self.set("temperature", &temperature)
    }

    /// Sets the texts at which the model stops.
    #[must_use]
    pub fn stop(self, sequences: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let sequences: Vec<String> = sequences.into_iter().map(Into::into).collect();
        self.set("stop", &sequences)
    }

    /// Sets any other field of an OpenAI chat body, such as `top_p` or `seed`.
    ///
    /// `messages`, `model`, `stream` and `stream_options` cannot be set, and are ignored.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Arc::make_mut(&mut self.fields).set_extra(name.into(), &value.into(), "messages");
        self
    }

    /// Sets a field for the provider with this name alone, in place of any [`field`](Self::field).
    ///
    /// OpenAI's names are translated, and any other is sent as it is. In JSON this is
    /// `"provider_fields": {PROVIDER: {NAME: VALUE}}`.
    #[must_use]
    pub fn field_for(
        self,
        provider: &str,
        name: impl Into<String>,
        value: impl Into<Value>,
    ) -> Self {
        type ByProvider = BTreeMap<String, BTreeMap<String, Box<RawValue>>>;
        let mut all: ByProvider = self.fields.get(PER_PROVIDER).unwrap_or_default();
        let value = to_raw_value(&value.into()).unwrap_or_default();
        all.entry(provider.to_owned())
            .or_default()
            .insert(name.into(), value);
        self.set(PER_PROVIDER, &all)
    }

    option_methods!();

    /// Lowers its cap to what `failure` left of it, so that the cap covers a later try too.
    pub fn deduct(&mut self, failure: &Error) {
        self.options.max_cost = failure.report().cap_left.or(self.options.max_cost);
    }

    /// The turns so far, as OpenAI's messages.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.messages.keep().iter().map(Deref::deref)
    }

    /// The `prompt_cache_key` field, by which a caller says which requests share a prompt.
    pub fn prompt_cache_key(&self) -> Option<String> {
        self.fields.get("prompt_cache_key")
    }

    /// A guess at the prompt's tokens, tools and attachments included. See [`estimate_json_tokens`].
    pub fn estimated_tokens(&self) -> u64 {
        self.tokens(estimate_json_tokens, |text| estimate_tokens(text))
    }

    /// The same, but right on average in any script, where that errs high outside English.
    pub fn likely_tokens(&self) -> u64 {
        self.tokens(likely_json_tokens, likely_tokens)
    }

    pub(crate) fn tokens(&self, in_message: fn(&Value) -> u64, in_field: fn(&str) -> u64) -> u64 {
        let messages = self.messages.read();
        let messages = messages.iter().map(|m| in_message(m) + TOKENS_PER_MESSAGE);
        let structured = self.fields.iter().filter(|(name, value)| {
            value.get().starts_with(['[', '{']) || matches!(*name, "system" | "instructions")
        });
        messages
            .chain(structured.map(|(_, value)| in_field(value.get())))
            .sum()
    }

    pub(crate) fn json_size(&self) -> usize {
        let fields = self.fields.iter().map(|(_, value)| value.get().len());
        (self.messages.read())
            .iter()
            .map(|m| json_size(m))
            .chain(fields)
            .sum()
    }

    fn push(mut self, message: Value) -> Self {
        self.messages.edit(|all| all.push(message.into()));
        self
    }

    fn set(mut self, name: &str, json: &impl Serialize) -> Self {
        Arc::make_mut(&mut self.fields).set(name, json);
        self
    }
}

impl From<String> for ChatRequest {
    fn from(prompt: String) -> Self {
        Self::new().user(prompt)
    }
}

impl From<&str> for ChatRequest {
    fn from(prompt: &str) -> Self {
        Self::new().user(prompt)
    }
}

impl Serialize for ChatRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut body = serializer.serialize_map(Some(self.fields.0.len() + 1))?;
        body.serialize_entry("messages", &self.messages.read())?;
        self.fields
            .iter()
            .try_for_each(|(name, value)| body.serialize_entry(name, value))?;
        body.end()
    }
}

impl<'de> Deserialize<'de> for ChatRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (messages, fields) = Fields::split(deserializer, "messages", MAX_VALUES)?;
        let mut reach = Reach::default();
        let messages = messages.parse(|all: &Vec<Arc<Value>>| {
            reach = Reach::of(&fields, all, true);
            all.iter().all(|m| m["role"].is_string())
        });
        let problem = "`messages` must be a list of objects that have a `role`";
        Ok(Self {
            messages: messages.ok_or_else(|| D::Error::custom(problem))?,
            fields: Arc::new(fields),
            reach,
            ..Self::default()
        })
    }
}

impl fmt::Debug for ChatRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatRequest")
            .field("messages", &self.messages.read().len())
            .field("fields", &self.fields.0.keys())
            .finish_non_exhaustive()
    }
}

/// A [`ChatRequest`] whose reply is wanted as a [`ChatStream`](crate::ChatStream).
#[derive(Clone, Debug)]
pub struct StreamRequest(pub ChatRequest);

impl From<ChatRequest> for StreamRequest {
    fn from(request: ChatRequest) -> Self {
        Self(request)
    }
}

impl Deref for StreamRequest {
    type Target = ChatRequest;

    fn deref(&self) -> &ChatRequest {
        &self.0
    }
}

impl DerefMut for StreamRequest {
    fn deref_mut(&mut self) -> &mut ChatRequest {
        &mut self.0
    }
}
