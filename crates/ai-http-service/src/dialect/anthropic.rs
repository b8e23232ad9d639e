use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{Json, object};
use super::plan::{Format, Image, Item, Plan, Tool, ToolChoice, Turn};
use super::{Chat, Written, to_bytes, unfit};

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut plan = Plan::new(chat)?;
    let mut body = object! {"model": chat.model, "messages": plan.turns.iter().map(turn).collect::<Json<'_>>()};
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

fn turn<'a>(turn: &Turn<'a>) -> Json<'a> {
    // Tool results must open their turn.
    let (results, rest): (Vec<_>, Vec<_>) = turn
        .items
        .iter()
        .partition(|item| matches!(item, Item::Result { .. }));
    object! {
        "role": if turn.by_model { "assistant" } else { "user" },
        "content": results.into_iter().chain(rest).map(block).collect::<Json<'_>>(),
    }
}

fn text(text: &str) -> Json<'_> {
    object! {"type": "text", "text": text}
}

fn block<'a>(item: &Item<'a>) -> Json<'a> {
    match *item {
        Item::Text(content) => text(content),
        Item::Image(Image::Url(url)) => {
            object! {"type": "image", "source": object! {"type": "url", "url": url}}
        }
        Item::Image(Image::Inline { media_type, data }) => {
            let source = object! {"type": "base64", "media_type": media_type, "data": data};
            object! {"type": "image", "source": source}
        }
        Item::Call {
            id,
            name,
            arguments,
            ..
        } => {
            object! {"type": "tool_use", "id": call_id(id), "name": name, "input": arguments}
        }
        Item::Result { id, ref content } => {
            let mut result = object! {"type": "tool_result", "tool_use_id": call_id(id)};
            result.set(
                "content",
                content.iter().map(block).collect::<Json<'_>>().filled(),
            );
            result
        }
    }
}

/// Other providers' ids have characters that this API refuses.
fn call_id(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn tool(tool: Tool<'_>) -> Json<'_> {
    let schema = tool
        .parameters
        .map_or_else(|| object! {"type": "object"}, Json::from);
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
