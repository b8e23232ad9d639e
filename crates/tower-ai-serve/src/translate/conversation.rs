//! Builds a chat request from another API's items.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tower_ai::{ChatRequest, Error};

use super::object::{Object, unfit};
use super::state;

type Fields = BTreeMap<&'static str, Box<RawValue>>;

pub(crate) enum Part {
    Text(String),
    /// An image or a file, in chat's form.
    Attachment(Value),
}

impl Part {
    pub(crate) fn image(url: String, detail: Option<String>) -> Self {
        let mut part = json!({"type": "image_url"});
        part["image_url"]["url"] = url.into();
        if let Some(detail) = detail.filter(|it| it != "auto") {
            part["image_url"]["detail"] = detail.into();
        }
        Self::Attachment(part)
    }

    /// `data` is a link or a `data:` URL.
    pub(crate) fn file(data: String, name: Option<String>) -> Self {
        let name = name.unwrap_or_else(|| "document.pdf".into());
        let mut part = json!({"type": "file", "file": {"filename": name}});
        part["file"]["file_data"] = data.into();
        Self::Attachment(part)
    }

    fn into_json(self) -> Value {
        match self {
            Self::Text(text) => Value::from_iter([("type", "text".to_owned()), ("text", text)]),
            Self::Attachment(part) => part,
        }
    }
}

#[derive(Default, Serialize)]
struct Message {
    role: &'static str,
    content: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Fields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    #[serde(flatten)]
    state: BTreeMap<String, Box<RawValue>>,
}

/// The model's turn that is being gathered. Chat has one message for its text and all its calls.
#[derive(Default)]
struct Reply {
    message: Message,
    text: String,
    call_states: BTreeMap<usize, Box<RawValue>>,
}

#[derive(Default, Serialize)]
pub(crate) struct Conversation {
    messages: Vec<Message>,
    #[serde(flatten)]
    fields: Fields,
    #[serde(skip)]
    tools: Vec<(String, Box<RawValue>)>,
    #[serde(skip)]
    reply: Reply,
    /// Those of tools' results. Chat takes none there, so they follow the last result as the user's.
    #[serde(skip)]
    attachments: Vec<Part>,
}

/// JSON always serialises.
fn raw(json: &impl Serialize) -> Box<RawValue> {
    to_raw_value(json).unwrap_or_default()
}

impl Conversation {
    pub(crate) fn set(&mut self, name: &'static str, json: Option<impl Serialize>) {
        self.fields.extend(json.map(|json| (name, raw(&json))));
    }

    pub(crate) fn system(&mut self, parts: Vec<Part>) -> Result<(), Error> {
        let (text, attachments) = separated(parts);
        if !attachments.is_empty() {
            return unfit("an attachment in a system prompt");
        }
        if !text.is_empty() {
            self.user(Vec::new());
            self.push("system", text.into());
        }
        Ok(())
    }

    /// With no parts, it only ends the turn before it.
    pub(crate) fn user(&mut self, parts: Vec<Part>) {
        self.end_reply();
        let mut parts = Vec::from_iter(self.attachments.drain(..).chain(parts));
        match &mut parts[..] {
            [] => {}
            // Every server takes a string, and not all take a list.
            [Part::Text(text)] => self.push("user", std::mem::take(text).into()),
            _ => self.push("user", parts.into_iter().map(Part::into_json).collect()),
        }
    }

    pub(crate) fn result(&mut self, call_id: String, parts: Vec<Part>) {
        self.end_reply();
        let (text, attachments) = separated(parts);
        self.attachments.extend(attachments);
        self.messages.push(Message {
            role: "tool",
            content: text.into(),
            tool_call_id: Some(call_id),
            ..Message::default()
        });
    }

    /// The text of the model's turn, to add to.
    pub(crate) fn reply_text(&mut self) -> &mut String {
        &mut self.reply().text
    }

    pub(crate) fn call(&mut self, id: String, name: String, arguments: &str) {
        let function = raw(&json!({"name": name, "arguments": arguments}));
        let call = [
            ("id", raw(&id)),
            ("type", raw(&"function")),
            ("function", function),
        ];
        self.reply().message.tool_calls.push(call.into());
    }

    /// Takes a signature or encrypted content. Only ours means anything to another API.
    pub(crate) fn reasoning(&mut self, signature: Option<String>) {
        if let Some(state) = signature.as_deref().and_then(state::read) {
            let reply = self.reply();
            reply.message.state.extend(state.message);
            reply.call_states.extend(state.calls);
        }
    }

    /// Takes the name, description and `strict` from `tool`, and its schema from the field `schema`.
    pub(crate) fn tool(&mut self, tool: &mut Object<'_>, schema: &str) -> Result<(), Error> {
        let name = tool.text("name")?;
        let mut function = Fields::from([("name", raw(&name))]);
        for (ours, theirs) in [
            ("description", "description"),
            ("parameters", schema),
            ("strict", "strict"),
        ] {
            function.extend(tool.raw(theirs).map(|json| (ours, json.to_owned())));
        }
        let tool = Fields::from([("type", raw(&"function")), ("function", raw(&function))]);
        self.tools.push((name, raw(&tool)));
        Ok(())
    }

    pub(crate) fn keep_tools(&mut self, is_allowed: impl Fn(&String) -> bool) {
        self.tools.retain(|(name, _)| is_allowed(name));
    }

    pub(crate) fn force_tool(&mut self, name: String) {
        self.set(
            "tool_choice",
            Some(json!({"type": "function", "function": {"name": name}})),
        );
    }

    /// Takes the schema, and what stands beside it, from `format`.
    pub(crate) fn json_schema(&mut self, format: &mut Object<'_>, is_strict: bool) {
        let mut named = Fields::from([("name", raw(&"reply"))]);
        named.extend(is_strict.then(|| ("strict", raw(&true))));
        for name in ["description", "name", "schema", "strict"] {
            named.extend(format.raw(name).map(|json| (name, json.to_owned())));
        }
        let format = Fields::from([("type", raw(&"json_schema")), ("json_schema", raw(&named))]);
        self.set("response_format", Some(format));
    }

    pub(crate) fn finish(mut self) -> Result<ChatRequest, Error> {
        self.user(Vec::new());
        let tools = Vec::from_iter(self.tools.drain(..).map(|(_, tool)| tool));
        match tools.is_empty() {
            // OpenAI's chat refuses these without tools.
            true => (self.fields)
                .retain(|name, _| !matches!(*name, "tool_choice" | "parallel_tool_calls")),
            false => self.set("tools", Some(tools)),
        }
        // Read back as any chat body is, so that the same limits and the same compact form apply.
        let json = serde_json::to_vec(&self).unwrap_or_default();
        drop(self);
        serde_json::from_slice(&json).or_else(|error| unfit(&format!("a request {error}")))
    }

    fn push(&mut self, role: &'static str, content: Value) {
        self.messages.push(Message {
            role,
            content,
            ..Message::default()
        });
    }

    fn reply(&mut self) -> &mut Reply {
        if !self.attachments.is_empty() {
            self.user(Vec::new());
        }
        &mut self.reply
    }

    fn end_reply(&mut self) {
        let Reply {
            mut message,
            text,
            call_states,
        } = std::mem::take(&mut self.reply);
        if text.is_empty() && message.tool_calls.is_empty() {
            return;
        }
        for (index, state) in call_states {
            if let Some(call) = message.tool_calls.get_mut(index) {
                call.insert("extra_content", state);
            }
        }
        (message.role, message.content) =
            ("assistant", Some(text).filter(|it| !it.is_empty()).into());
        self.messages.push(message);
    }
}

/// The texts as paragraphs of one, and the attachments.
fn separated(parts: Vec<Part>) -> (String, Vec<Part>) {
    let (mut texts, mut attachments) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Part::Text(text) => texts.push(text),
            attachment => attachments.push(attachment),
        }
    }
    (texts.join("\n\n"), attachments)
}
