use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::thinking;
use crate::ToolChoice;
use crate::dialect::Chat;
use crate::dialect::ids::UniqueIds;
use crate::dialect::json::{Json, object};
use crate::dialect::plan::{
    Content, Format, HistoryRules, Item, KeptDetails, Media, MediaLocation, PDF, Plan,
    SystemPrompts, Tool, Turn,
};
use crate::dialect::written::{Written, invalid, quoted, to_bytes, unfit};

const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

const JSON_ONLY: &str = "Reply with one JSON object and nothing else, with no code fence.";

const HISTORY_RULES: HistoryRules = HistoryRules {
    refuses_text: |text| text.trim().is_empty(),
    // A thinking block's signature covers all that came before it. Moving a later system message
    // to the front would change that, and the block would be refused.
    system: SystemPrompts::OpeningInFront,
    hints: &["cache_control"],
    reasoning: &["thinking", "redacted_thinking"],
};

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut plan = Plan::new(chat, &HISTORY_RULES)?;
    let mut body = match chat.is_on_vertex {
        true => object! {"anthropic_version": super::vertex::VERSION},
        false => object! {"model": chat.model},
    };
    body.set("max_tokens", chat.cap.map(Value::from));
    body.set("stream", chat.stream.then_some(Value::Bool(true)));
    body.set("stop_sequences", plan.stop()?);
    body.set("cache_control", plan.take_json("cache_control"));
    body.set(
        "metadata",
        plan.take_json("user").map(|user| object! {"user_id": user}),
    );

    let (tools, own_tools) = plan.tools()?;
    let tools = Json::from_iter(tools.into_iter().map(tool).chain(own_tools)).filled();
    let choice = tool_choice(&mut plan)?.filter(|_| tools.is_some());
    let forces_a_tool = choice
        .as_ref()
        .is_some_and(|it| it["type"] == "any" || it["type"] == "tool");
    body.set("tool_choice", choice);
    body.set("tools", tools);

    let thinking::ThinkingFields { thinking, effort } =
        thinking::settings(&mut plan, forces_a_tool)?;
    body.set("thinking", thinking);
    let mut output = object! {};
    output.set("effort", effort);
    match plan.format()? {
        Format::Text => {}
        Format::Json => {
            chat.warn("JSON with no schema was asked for in the prompt, and is not assured".into());
            let text = Content::Text(JSON_ONLY.into(), KeptDetails::default());
            plan.system.push(text.into());
        }
        Format::Schema { schema, .. } => output.set(
            "format",
            Some(object! {"type": "json_schema", "schema": schema}),
        ),
    }
    body.set("output_config", output.filled());

    let temperature = plan.take::<f64>("temperature")?;
    if temperature.is_some_and(|temperature| temperature > 1.0) {
        return unfit("a temperature over 1");
    }
    body.set("temperature", temperature.map(Value::from));
    for name in ["top_p", "top_k"] {
        body.set(name, plan.take_json(name));
    }

    let mut writer = AnthropicWriter {
        chat,
        ids: UniqueIds::new(),
    };
    body.set(
        "system",
        writer.blocks(std::mem::take(&mut plan.system))?.filled(),
    );
    let turns = std::mem::take(&mut plan.turns)
        .into_iter()
        .map(|turn| writer.turn(turn));
    body.set("messages", Some(turns.collect::<Written<Json<'_>>>()?));
    plan.finish(&mut body)?;
    to_bytes(&body, chat.request.json_size())
}

struct AnthropicWriter<'a> {
    chat: &'a Chat<'a>,
    ids: UniqueIds<'a>,
}

impl<'a> AnthropicWriter<'a> {
    fn turn(&mut self, mut turn: Turn<'a>) -> Written<Json<'a>> {
        self.ids.start_turn();
        // Tool results must open their turn.
        turn.items
            .sort_by_key(|item| !matches!(item.content, Content::Result { .. }));
        Ok(object! {"role": turn.role, "content": self.blocks(turn.items)?})
    }

    fn blocks(&mut self, items: Vec<Item<'a>>) -> Written<Json<'a>> {
        items.into_iter().map(|item| self.block(item)).collect()
    }

    fn block(&mut self, item: Item<'a>) -> Written<Json<'a>> {
        let mut block = match item.content {
            Content::Text(text, _) => object! {"type": "text", "text": text},
            Content::Media(media) => attachment(media)?,
            Content::Reasoning(block) => block.into(),
            Content::Call(call) => object! {
                "type": "tool_use",
                "id": self.ids.of_call(call.id),
                "name": call.name,
                "input": call.object(self.chat),
            },
            Content::Result { id, items } => {
                let mut result =
                    object! {"type": "tool_result", "tool_use_id": self.ids.of_result(id)};
                result.set("content", self.blocks(items)?.filled());
                result
            }
        };
        block.set("cache_control", item.cache);
        Ok(block)
    }
}

fn attachment(media: Media<'_>) -> Written<Json<'_>> {
    let kind = media.media_type;
    let source = match media.place {
        MediaLocation::Id(_) => return unfit("another provider's `file_id`"),
        MediaLocation::Link(url) => object! {"type": "url", "url": url},
        MediaLocation::Base64(data) if kind == PDF || IMAGE_TYPES.contains(&&*kind) => {
            object! {"type": "base64", "media_type": kind, "data": data}
        }
        MediaLocation::Base64(data) if kind.starts_with("text/") => {
            let Some(text) = BASE64_STANDARD
                .decode(data)
                .ok()
                .and_then(|it| String::from_utf8(it).ok())
            else {
                return invalid("a text file must be UTF-8 in base64");
            };
            object! {"type": "text", "media_type": "text/plain", "data": text}
        }
        MediaLocation::Base64(_) => {
            return unfit(format!("an attachment of type {}", quoted(&kind)));
        }
    };
    let mut block =
        object! {"type": if media.is_image { "image" } else { "document" }, "source": source};
    block.set(
        "title",
        media
            .filename
            .filter(|name| !media.is_image && !name.is_empty()),
    );
    Ok(block)
}

fn tool(tool: Tool<'_>) -> Json<'_> {
    let schema = tool.schema().unwrap_or_else(|| object! {"type": "object"});
    let mut written = object! {"name": tool.name, "input_schema": schema};
    written.set("description", tool.description);
    written.set("cache_control", tool.cache);
    written.set(
        "strict",
        tool.strict.filter(|strict| *strict).map(Value::from),
    );
    written
}

fn tool_choice(plan: &mut Plan<'_>) -> Written<Option<Value>> {
    let one_at_a_time = plan.take("parallel_tool_calls")? == Some(false);
    let mut choice = match plan.tool_choice()? {
        None if !one_at_a_time => return Ok(None),
        Some(ToolChoice::None) => return Ok(Some(json!({"type": "none"}))),
        None | Some(ToolChoice::Auto) => json!({"type": "auto"}),
        Some(ToolChoice::Required) => json!({"type": "any"}),
        Some(ToolChoice::Named(name)) => json!({"type": "tool", "name": name}),
    };
    if one_at_a_time {
        choice["disable_parallel_tool_use"] = true.into();
    }
    Ok(Some(choice))
}
