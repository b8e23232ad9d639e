//! A Messages request in chat's terms.
//!
//! | Messages | Chat |
//! |---|---|
//! | `thinking` with a budget of up to 1,024, up to 2,048, or more | `reasoning_effort` low, medium or high |
//! | `output_config.effort` | `reasoning_effort`, at most high |
//! | a result with `is_error` | its text after `Error: ` |
//! | an image or a PDF in a result | the same, in a turn of the user's after the results |
//! | a document of text | that text, under its title |
//! | a tool with `defer_loading` | offered from the start |

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tower_ai::{ChatRequest, Error};

use crate::translate::{Conversation, Object, Part, unfit};

/// Fields that tune a request, or how Anthropic bills and reports it, without changing the question.
const HINTS: &[&str] = &[
    "cache_control",
    "citations",
    "context_management",
    "defer_loading",
    "diagnostics",
    "eager_input_streaming",
    "fallbacks",
    "input_examples",
    "service_tier",
    "speed",
    "task_budget",
];

const RENAMED: [(&str, &str); 5] = [
    ("max_tokens", "max_tokens"),
    ("stop_sequences", "stop"),
    ("temperature", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
];

pub(crate) fn to_chat(body: &[u8], warnings: &mut Vec<String>) -> Result<ChatRequest, Error> {
    let mut body = Object::read(body)?;
    let mut reader = Reader {
        chat: Conversation::default(),
        warnings,
    };
    let system = reader.parts(body.parts("system")?)?;
    reader.chat.system(system)?;
    body.list("messages")?
        .into_iter()
        .try_for_each(|it| reader.message(it))?;
    body.list("tools")?
        .into_iter()
        .try_for_each(|it| reader.tool(it))?;
    reader.tool_choice(body.object("tool_choice")?)?;
    reader.output(&mut body)?;
    let Reader { mut chat, warnings } = reader;
    if !chat.reply_text().is_empty() {
        return unfit("the start of a reply, to be continued");
    }
    for (theirs, ours) in RENAMED {
        chat.set(ours, body.raw(theirs).filter(|json| json.get() != "[]"));
    }
    chat.set("user", body.object("metadata")?.raw("user_id"));
    _ = (body.raw("model"), body.raw("stream"));
    body.finish(HINTS, warnings)?;
    chat.finish()
}

struct Reader<'w> {
    chat: Conversation,
    warnings: &'w mut Vec<String>,
}

impl Reader<'_> {
    fn message(&mut self, mut message: Object<'_>) -> Result<(), Error> {
        let blocks = message.parts("content")?;
        match &*message.text("role")? {
            "assistant" => return blocks.into_iter().try_for_each(|it| self.reply_block(it)),
            "user" => {
                let parts = self.parts(blocks)?;
                self.chat.user(parts);
            }
            "system" => {
                let parts = self.parts(blocks)?;
                self.chat.system(parts)?;
            }
            role => return unfit(&format!("the role `{role}`")),
        }
        message.finish(HINTS, self.warnings)
    }

    /// Its other fields are ignored, since SDKs send back whatever the reply had.
    fn reply_block(&mut self, mut block: Object<'_>) -> Result<(), Error> {
        match &*block.kind("text")? {
            "text" => self.chat.reply_text().push_str(&block.text("text")?),
            "thinking" => self.chat.reasoning(block.take("signature")?),
            "redacted_thinking" => self.chat.reasoning(block.take("data")?),
            "tool_use" => {
                let arguments = block.raw("input").map_or("{}", RawValue::get);
                self.chat
                    .call(block.text("id")?, block.text("name")?, arguments);
            }
            kind => return unfit(&format!("a block of type `{kind}`")),
        }
        Ok(())
    }

    /// What `blocks` say. Results among them are added to the conversation at once, so they come first.
    fn parts(&mut self, blocks: Vec<Object<'_>>) -> Result<Vec<Part>, Error> {
        let mut parts = Vec::new();
        for mut block in blocks {
            match &*block.kind("text")? {
                "text" => parts.push(Part::Text(block.text("text")?)),
                "image" => {
                    let mut source = block.object("source")?;
                    parts.push(Part::image(url(&source.kind("")?, source)?, None));
                }
                "document" => parts.extend(self.document(&mut block)?),
                "tool_result" => {
                    let mut result = self.parts(block.parts("content")?)?;
                    match (block.take("is_error")?, result.first_mut()) {
                        (Some(true), Some(Part::Text(text))) => text.insert_str(0, "Error: "),
                        (Some(true), _) => result.insert(0, Part::Text("Error".into())),
                        _ => {}
                    }
                    self.chat.result(block.text("tool_use_id")?, result);
                }
                "tool_reference" => parts.push(Part::Text(block.text("tool_name")?)),
                // It loads a tool that was deferred, and here all are loaded.
                "tool_addition" if block.object("tool")?.kind("")? == "tool_reference" => {}
                kind => return unfit(&format!("a block of type `{kind}`")),
            }
            block.finish(HINTS, self.warnings)?;
        }
        Ok(parts)
    }

    fn document(&mut self, block: &mut Object<'_>) -> Result<Vec<Part>, Error> {
        let (title, mut source) = (block.take::<String>("title")?, block.object("source")?);
        let mut parts = Vec::from_iter(
            title
                .into_iter()
                .chain(block.take("context")?)
                .map(Part::Text),
        );
        match &*source.kind("")? {
            "text" => parts.push(Part::Text(source.text("data")?)),
            "content" => parts.extend(self.parts(source.parts("content")?)?),
            kind => parts.push(Part::file(url(kind, source)?, None)),
        }
        Ok(parts)
    }

    fn tool(&mut self, mut tool: Object<'_>) -> Result<(), Error> {
        match &*tool.kind("custom")? {
            "custom" => self.chat.tool(&mut tool, "input_schema")?,
            kind => return unfit(&format!("a tool of type `{kind}`")),
        }
        tool.finish(HINTS, self.warnings)
    }

    fn tool_choice(&mut self, mut choice: Object<'_>) -> Result<(), Error> {
        match &*choice.kind("")? {
            "" => {}
            "any" => self.chat.set("tool_choice", Some("required")),
            "tool" => self.chat.force_tool(choice.text("name")?),
            mode @ ("auto" | "none") => self.chat.set("tool_choice", Some(mode)),
            _ => return unfit("this `tool_choice`"),
        }
        if choice.take("disable_parallel_tool_use")? == Some(true) {
            self.chat.set("parallel_tool_calls", Some(false));
        }
        choice.finish(HINTS, self.warnings)
    }

    /// Thinking that is off or left to the model sets no effort, which a model that cannot think refuses.
    fn output(&mut self, body: &mut Object<'_>) -> Result<(), Error> {
        let (mut thinking, mut config) = (body.object("thinking")?, body.object("output_config")?);
        let by_budget = thinking
            .take::<u64>("budget_tokens")?
            .map(|tokens| match tokens {
                ..=1024 => "low",
                1025..=2048 => "medium",
                _ => "high",
            });
        let stated = config
            .take::<String>("effort")?
            .map(|effort| match &*effort {
                "xhigh" | "max" => "high".to_owned(),
                _ => effort,
            });
        let is_off = matches!(&*thinking.kind("")?, "disabled" | "between_tools");
        self.chat.set(
            "reasoning_effort",
            stated.as_deref().or(by_budget).filter(|_| !is_off),
        );

        let format = config
            .take::<Object<'_>>("format")?
            .or(body.take("output_format")?);
        if let Some(mut format) = format {
            if format.kind("")? != "json_schema" {
                return unfit("this output format");
            }
            let schema = format.clone().take("schema")?.unwrap_or_default();
            let is_strict = requires_everything(&schema);
            if !is_strict {
                self.warnings
                    .push("the schema has optional properties, so it may not be enforced".into());
            }
            self.chat.json_schema(&mut format, is_strict);
        }
        config.finish(HINTS, self.warnings)
    }
}

/// Anthropic enforces every schema. Chat does so only if it is strict, which such a one can be.
fn requires_everything(schema: &Value) -> bool {
    let is_required = |name: &String| {
        schema["required"]
            .as_array()
            .is_some_and(|it| it.iter().any(|it| it == name))
    };
    let is_closed = || {
        let mut names = schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        schema["additionalProperties"] == false && names.all(is_required)
    };
    match schema {
        Value::Array(parts) => parts.iter().all(requires_everything),
        Value::Object(parts) => {
            (schema["type"] != "object" || is_closed()) && parts.values().all(requires_everything)
        }
        _ => true,
    }
}

fn url(kind: &str, mut source: Object<'_>) -> Result<String, Error> {
    match kind {
        "url" => source.text("url"),
        "base64" => Ok(format!(
            "data:{};base64,{}",
            source.text("media_type")?,
            source.text("data")?
        )),
        _ => unfit(&format!("a source of type `{kind}`")),
    }
}
