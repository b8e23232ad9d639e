use serde_json::{Value, json};

use crate::ToolChoice;
use crate::compact::parsed;
use crate::dialect::Chat;
use crate::dialect::effort::Thinking;
use crate::dialect::ids::fitted;
use crate::dialect::json::{Json, object};
use crate::dialect::plan::{
    Content, Format, HistoryRules, Item, Media, MediaLocation, Plan, SystemPrompts, Tool, Turn,
};
use crate::dialect::written::{Written, to_bytes};
use crate::quirks::Quirk;

const HISTORY_RULES: HistoryRules = HistoryRules {
    refuses_text: str::is_empty,
    system: SystemPrompts::InPlace,
    hints: &["prompt_cache_breakpoint", "detail"],
    // Commentary goes back as the message that it was.
    reasoning: &["reasoning", "message"],
};

/// The fields that have the same name and meaning as in chat.
const SHARED: [&str; 11] = [
    "metadata",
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

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut plan = Plan::new(chat, &HISTORY_RULES)?;
    let mut input = Vec::new();
    for each in std::mem::take(&mut plan.turns) {
        turn(chat, each, &mut input);
    }
    let mut body =
        object! {"model": chat.model, "input": Json::List(input), "store": Value::Bool(false)};
    plan.leave_out("store");
    body.set("stream", chat.stream.then_some(Value::Bool(true)));
    body.set("max_output_tokens", chat.cap.map(Value::from));
    for name in SHARED {
        body.set(name, plan.take_json(name));
    }

    let (tools, own_tools) = plan.tools()?;
    let tools = Json::from_iter(tools.into_iter().map(tool).chain(own_tools)).filled();
    let choice = plan.tool_choice()?.map(|choice| match choice {
        ToolChoice::Named(name) => json!({"type": "function", "name": name}),
        mode => mode.to_openai(),
    });
    body.set("tool_choice", choice.filter(|_| tools.is_some()));
    body.set("tools", tools);
    body.set("text", text_settings(&mut plan)?.filled());

    // Responses and OpenRouter both have a `reasoning` object. OpenRouter's own keys become an
    // effort below, and the rest, such as `summary`, are kept.
    let stated = plan.peek("reasoning").map(|it| parsed(it.json));
    let mut reasoning = match stated {
        Some(Value::Object(fields)) => fields,
        _ => Default::default(),
    };
    reasoning.retain(|name, _| !matches!(&**name, "enabled" | "exclude" | "max_tokens"));
    if plan
        .peek("reasoning")
        .is_some_and(|it| Thinking::read(it.json).is_none())
    {
        plan.take_json("reasoning");
    }
    let thinking = plan.thinking()?;
    reasoning.extend(thinking.map(|asked| ("effort".into(), json!(asked.openai_effort()))));
    if !reasoning.is_empty() {
        body.set("reasoning", Some(Value::Object(reasoning)));
        // The next turn needs the encrypted reasoning. OpenAI sends it unasked, but other hosts do not.
        if thinking != Some(Thinking::OFF)
            && !chat.refuses("include")
            && plan.peek("include").is_none()
        {
            chat.note_sent("include");
            body.set("include", Some(json!(["reasoning.encrypted_content"])));
        }
    }
    plan.finish(&mut body)?;
    to_bytes(&body, chat.request.json_size())
}

fn text_settings<'a>(plan: &mut Plan<'a>) -> Written<Json<'a>> {
    let mut text = object! {};
    text.set("verbosity", plan.take_json("verbosity"));
    match plan.format()? {
        Format::Text => {}
        Format::Json => text.set("format", Some(object! {"type": "json_object"})),
        Format::Schema {
            schema,
            name,
            strict,
        } => {
            let mut format = object! {"type": "json_schema", "name": "reply", "schema": schema, "strict": Value::Bool(false)};
            format.set("name", name);
            format.set("strict", strict);
            text.set("format", Some(format));
        }
    }
    Ok(text)
}

fn turn<'a>(chat: &Chat<'_>, turn: Turn<'a>, input: &mut Vec<Json<'a>>) {
    let role = match turn.role {
        "developer" if chat.has(Quirk::RefusesDeveloperRole) => "system",
        role => role,
    };
    let mut items = turn.items;
    // A reasoning item is refused without the item that it led to.
    while items
        .pop_if(|last| matches!(last.content, Content::Reasoning(_)))
        .is_some()
    {}
    let mut parts = Vec::new();
    for Item { content, cache } in items {
        input.push(match content {
            Content::Reasoning(item) => item.into(),
            Content::Text(text, mark) if role == "assistant" => {
                let mut message = object! {"type": "message", "role": role, "content": text};
                message.set("phase", mark.phase);
                message
            }
            Content::Call(call) => object! {
                "type": "function_call",
                "call_id": fitted(chat, call.id),
                "name": call.name,
                "arguments": call.arguments,
            },
            Content::Result { id, items } => {
                object! {"type": "function_call_output", "call_id": fitted(chat, id), "output": output(items)}
            }
            Content::Text(..) | Content::Media(_) => {
                parts.extend(part(Item { content, cache }));
                continue;
            }
        });
    }
    if !parts.is_empty() {
        input.push(object! {"type": "message", "role": role, "content": Json::List(parts)});
    }
}

/// A tool's result: a string, which every host takes, unless it has an attachment.
fn output(items: Vec<Item<'_>>) -> Json<'_> {
    if items
        .iter()
        .any(|item| matches!(item.content, Content::Media(_)))
    {
        return items.into_iter().filter_map(part).collect();
    }
    let texts = items.into_iter().filter_map(|item| match item.content {
        Content::Text(text, _) => Some(text),
        _ => None,
    });
    texts
        .reduce(|all, more| all + more)
        .unwrap_or_default()
        .into()
}

fn part(item: Item<'_>) -> Option<Json<'_>> {
    let mut part = match item.content {
        Content::Text(text, _) => object! {"type": "input_text", "text": text},
        Content::Media(media) => attachment(&media),
        _ => return None,
    };
    part.set("prompt_cache_breakpoint", item.cache);
    Some(part)
}

fn attachment<'a>(media: &Media<'a>) -> Json<'a> {
    let mut part = if media.is_image {
        object! {"type": "input_image", "detail": media.detail.unwrap_or("auto")}
    } else {
        object! {"type": "input_file"}
    };
    let data_url = |data| format!("data:{};base64,{data}", media.media_type);
    match (media.place, media.is_image) {
        (MediaLocation::Id(id), _) => part.set("file_id", Some(id)),
        (MediaLocation::Link(url), true) => part.set("image_url", Some(url)),
        (MediaLocation::Link(url), false) => part.set("file_url", Some(url)),
        (MediaLocation::Base64(data), true) => part.set("image_url", Some(data_url(data))),
        (MediaLocation::Base64(data), false) => {
            part.set("file_data", Some(data_url(data)));
            part.set("filename", Some(media.filename.unwrap_or("document.pdf")));
        }
    }
    part
}

fn tool(tool: Tool<'_>) -> Json<'_> {
    let schema = tool
        .schema()
        .unwrap_or_else(|| object! {"type": "object", "properties": object! {}});
    // Left unsaid, `strict` is true here, where in chat it is false.
    let strict = Value::Bool(tool.strict == Some(true));
    let mut written =
        object! {"type": "function", "name": tool.name, "parameters": schema, "strict": strict};
    written.set("description", tool.description);
    written
}
