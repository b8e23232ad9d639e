use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{Json, object};
use super::plan::{Format, Image, Item, Plan, Tool, ToolChoice, Turn};
use super::{Chat, Written, quoted, to_bytes, unfit};

const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut plan = Plan::new(chat, |text| text.trim().is_empty())?;
    let mut ids = CallIds::default();
    let messages: Written<Json<'_>> = plan.turns.iter().map(|each| turn(each, &mut ids)).collect();
    let mut body = object! {"model": chat.model, "messages": messages?};
    body.set("max_tokens", chat.cap.map(Value::from));
    body.set("stream", chat.stream.then_some(Value::Bool(true)));
    body.set(
        "system",
        plan.system
            .iter()
            .copied()
            .map(text)
            .collect::<Json<'_>>()
            .filled(),
    );
    body.set("stop_sequences", plan.stop()?);

    let temperature = plan.take::<f64>("temperature")?;
    if temperature.is_some_and(|temperature| temperature > 1.0) {
        return unfit("a temperature over 1");
    }
    body.set("temperature", temperature.map(Value::from));
    for name in ["top_p", "top_k", "thinking"] {
        body.set(name, plan.take::<&RawValue>(name)?);
    }
    body.set(
        "metadata",
        plan.take::<&RawValue>("user")?
            .map(|user| object! {"user_id": user}),
    );

    let tools = plan
        .tools()?
        .into_iter()
        .map(tool)
        .collect::<Json<'_>>()
        .filled();
    body.set(
        "tool_choice",
        tool_choice(&mut plan)?.filter(|_| tools.is_some()),
    );
    body.set("tools", tools);
    match plan.format()? {
        Format::Text => {}
        Format::Json => return unfit("JSON output without a schema"),
        Format::Schema(schema) => {
            let format = object! {"type": "json_schema", "schema": schema};
            body.set("output_config", Some(object! {"format": format}));
        }
    }
    for (name, value) in plan.native_params()? {
        body.default_to(name.into(), value);
    }
    to_bytes(&body, chat.request.json_size())
}

fn turn<'a>(turn: &Turn<'a>, ids: &mut CallIds) -> Written<Json<'a>> {
    // Tool results must open their turn.
    let (results, rest): (Vec<_>, Vec<_>) = turn
        .items
        .iter()
        .partition(|item| matches!(item, Item::Result { .. }));
    let content = results.into_iter().chain(rest).map(|item| block(item, ids));
    Ok(object! {
        "role": if turn.by_model { "assistant" } else { "user" },
        "content": content.collect::<Written<Json<'_>>>()?,
    })
}

fn text(text: &str) -> Json<'_> {
    object! {"type": "text", "text": text}
}

fn block<'a>(item: &Item<'a>, ids: &mut CallIds) -> Written<Json<'a>> {
    Ok(match *item {
        Item::Text(content) => text(content),
        Item::Image(Image::Url(url)) => {
            object! {"type": "image", "source": object! {"type": "url", "url": url}}
        }
        Item::Image(Image::Inline {
            ref media_type,
            data,
        }) => {
            let Some(&media_type) = IMAGE_TYPES.iter().find(|known| *known == media_type) else {
                return unfit(format!("an image of type {}", quoted(media_type)));
            };
            let source = object! {"type": "base64", "media_type": media_type, "data": data};
            object! {"type": "image", "source": source}
        }
        Item::Call {
            id,
            name,
            arguments,
            ..
        } => {
            object! {"type": "tool_use", "id": ids.of_call(id), "name": name, "input": arguments}
        }
        Item::Result { id, ref content } => {
            let mut result = object! {"type": "tool_result", "tool_use_id": ids.of_result(id)};
            let content: Written<Json<'_>> = content.iter().map(|item| block(item, ids)).collect();
            result.set("content", content?.filled());
            result
        }
    })
}

/// Other providers' ids have characters that this API refuses, and some recur in later turns.
#[derive(Default)]
struct CallIds {
    taken: HashSet<String>,
    /// What each of the caller's ids was last written as.
    latest: HashMap<String, String>,
}

impl CallIds {
    fn of_call(&mut self, id: &str) -> String {
        let mut written = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        while written.is_empty() || self.taken.contains(&written) {
            written = format!("{written}_{}", self.taken.len());
        }
        self.taken.insert(written.clone());
        self.latest.insert(id.to_owned(), written.clone());
        written
    }

    fn of_result(&self, id: &str) -> String {
        self.latest.get(id).map_or(id, String::as_str).to_owned()
    }
}

fn tool(tool: Tool<'_>) -> Json<'_> {
    let schema = tool.schema().unwrap_or_else(|| object! {"type": "object"});
    let mut written = object! {"name": tool.name, "input_schema": schema};
    written.set("description", tool.description);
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
