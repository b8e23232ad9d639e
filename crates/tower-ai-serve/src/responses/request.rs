//! A Responses request in chat's terms.
//!
//! | Responses | Chat |
//! |---|---|
//! | `instructions`, and the role `developer` | a system message |
//! | the model's items, up to the next input | one message |
//! | an image or a file in a call's output | the same, in a turn of the user's after the outputs |
//! | `allowed_tools` | only those tools |
//! | `additional_tools`, and a tool with `defer_loading` | offered from the start |

use std::collections::HashSet;

use serde_json::json;
use tower_ai::{ChatRequest, Error};

use crate::translate::{Conversation, Object, Part, unfit};

/// Fields that tune a request or its reply's details without changing the question.
const HINTS: &[&str] = &[
    "context",
    "context_management",
    "defer_loading",
    "detail",
    "generate_summary",
    "max_tool_calls",
    "metadata",
    "mode",
    "output_schema",
    "prompt_cache_breakpoint",
    "summary",
    "truncation",
];

/// The fields that have the same name and meaning in chat.
const SHARED: [&str; 10] = [
    "moderation",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "temperature",
    "top_p",
    "user",
];

pub(crate) fn to_chat(body: &[u8], warnings: &mut Vec<String>) -> Result<ChatRequest, Error> {
    let mut body = Object::read(body)?;
    let mut reader = Reader {
        chat: Conversation::default(),
        warnings,
    };
    let instructions = reader.parts(body.parts("instructions")?)?;
    reader.chat.system(instructions)?;
    reader.tools(body.list("tools")?)?;
    body.parts("input")?
        .into_iter()
        .try_for_each(|it| reader.item(it))?;
    reader.tool_choice(&mut body)?;
    reader.output(&mut body)?;
    let Reader { mut chat, warnings } = reader;
    for name in SHARED {
        chat.set(name, body.raw(name));
    }
    chat.set("max_tokens", body.raw("max_output_tokens"));
    // A translated reply always has its reasoning's encrypted content, and the rest is of hosted tools.
    if (body.take::<Vec<String>>("include")?.iter().flatten()).any(|it| it.ends_with("logprobs")) {
        return unfit("`logprobs`");
    }
    _ = (
        body.raw("model"),
        body.raw("stream"),
        body.raw("stream_options"),
    );
    body.finish(HINTS, warnings)?;
    chat.finish()
}

struct Reader<'w> {
    chat: Conversation,
    warnings: &'w mut Vec<String>,
}

impl Reader<'_> {
    /// An item's other fields are ignored, since SDKs send back whatever the reply had.
    fn item(&mut self, mut item: Object<'_>) -> Result<(), Error> {
        match &*item.kind("message")? {
            "message" => self.message(item)?,
            "reasoning" => self.chat.reasoning(item.take("encrypted_content")?),
            "function_call" => {
                (self.chat).call(
                    item.text("call_id")?,
                    item.text("name")?,
                    &item.text("arguments")?,
                );
            }
            "function_call_output" => {
                let parts = self.parts(item.parts("output")?)?;
                self.chat.result(item.text("call_id")?, parts);
            }
            "additional_tools" => self.tools(item.list("tools")?)?,
            kind => return unfit(&format!("an item of type `{kind}`")),
        }
        Ok(())
    }

    fn message(&mut self, mut message: Object<'_>) -> Result<(), Error> {
        // An `input` that is only a string.
        if let Some(prompt) = message.take("text")? {
            self.chat.user(vec![Part::Text(prompt)]);
            return Ok(());
        }
        let parts = message.parts("content")?;
        match &*message.text("role")? {
            "user" => {
                let parts = self.parts(parts)?;
                self.chat.user(parts);
            }
            "system" | "developer" => {
                let parts = self.parts(parts)?;
                self.chat.system(parts)?;
            }
            "assistant" => {
                let text = self.chat.reply_text();
                *text += if text.is_empty() { "" } else { "\n\n" };
                for mut part in parts {
                    let field = if part.kind("text")? == "refusal" {
                        "refusal"
                    } else {
                        "text"
                    };
                    *text += &part.text(field)?;
                }
            }
            role => return unfit(&format!("the role `{role}`")),
        }
        Ok(())
    }

    fn parts(&mut self, parts: Vec<Object<'_>>) -> Result<Vec<Part>, Error> {
        let read = |mut part: Object<'_>| {
            let read = match &*part.kind("input_text")? {
                "input_text" | "output_text" | "text" => Part::Text(part.text("text")?),
                "input_image" => Part::image(part.text("image_url")?, part.take("detail")?),
                "input_file" => {
                    let link = part.take("file_url")?;
                    Part::file(
                        link.map_or_else(|| part.text("file_data"), Ok)?,
                        part.take("filename")?,
                    )
                }
                kind => return unfit(&format!("a part of type `{kind}`")),
            };
            part.finish(HINTS, self.warnings).map(|()| read)
        };
        parts.into_iter().map(read).collect()
    }

    fn tools(&mut self, tools: Vec<Object<'_>>) -> Result<(), Error> {
        for mut tool in tools {
            match &*tool.kind("function")? {
                "function" => self.chat.tool(&mut tool, "parameters")?,
                kind => return unfit(&format!("a tool of type `{kind}`")),
            }
            tool.finish(HINTS, self.warnings)?;
        }
        Ok(())
    }

    fn tool_choice(&mut self, body: &mut Object<'_>) -> Result<(), Error> {
        let choice = body.raw("tool_choice");
        let Some(choice) = choice.filter(|json| json.get().starts_with('{')) else {
            self.chat.set("tool_choice", choice);
            return Ok(());
        };
        let mut choice = Object::read(choice.get().as_bytes())?;
        match &*choice.kind("")? {
            "function" => self.chat.force_tool(choice.text("name")?),
            "allowed_tools" => {
                let names = choice
                    .list("tools")?
                    .into_iter()
                    .map(|mut it| it.text("name"));
                let allowed = names.collect::<Result<HashSet<_>, _>>()?;
                self.chat.keep_tools(|name| allowed.contains(name));
                self.chat.set("tool_choice", choice.raw("mode"));
            }
            _ => return unfit("this `tool_choice`"),
        }
        Ok(())
    }

    fn output(&mut self, body: &mut Object<'_>) -> Result<(), Error> {
        let (mut reasoning, mut text) = (body.object("reasoning")?, body.object("text")?);
        self.chat.set("reasoning_effort", reasoning.raw("effort"));
        self.chat.set("verbosity", text.raw("verbosity"));
        let mut format = text.object("format")?;
        match &*format.kind("text")? {
            "text" => {}
            "json_object" => self
                .chat
                .set("response_format", Some(json!({"type": "json_object"}))),
            "json_schema" => self.chat.json_schema(&mut format, false),
            _ => return unfit("this `text.format`"),
        }
        [reasoning, text, format]
            .into_iter()
            .try_for_each(|it| it.finish(HINTS, self.warnings))
    }
}
