use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::{Json, object};
use super::plan::{Format, Image, Item, Plan, Tool, ToolChoice, Turn, is_default};
use super::{Chat, Written, invalid, quoted, to_bytes, unfit};
use crate::EmbeddingRequest;
use crate::read::INVENTED_ID;

/// Stands in for the signature of a call that another model made.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

const SAMPLING: [(&str, &str); 6] = [
    ("temperature", "temperature"),
    ("top_p", "topP"),
    ("top_k", "topK"),
    ("seed", "seed"),
    ("presence_penalty", "presencePenalty"),
    ("frequency_penalty", "frequencyPenalty"),
];

pub(super) fn resource(model: &str) -> String {
    if model.contains('/') {
        model.to_owned()
    } else {
        format!("models/{model}")
    }
}

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut plan = Plan::new(chat, str::is_empty)?;
    let mut calls = HashMap::new();
    let contents: Written<Json<'_>> = plan
        .turns
        .iter()
        .map(|each| turn(each, &mut calls))
        .collect();
    let mut body = object! {"contents": contents?};
    let system: Json<'_> = plan
        .system
        .iter()
        .map(|&text| object! {"text": text})
        .collect();
    body.set(
        "systemInstruction",
        system.filled().map(|parts| object! {"parts": parts}),
    );
    body.set(
        "generationConfig",
        generation_config(&mut plan, chat.cap)?.filled(),
    );

    let tools = plan.tools()?;
    let strict = tools.iter().any(|tool| tool.strict == Some(true));
    let calling = match plan.tool_choice()? {
        None | Some(ToolChoice::Auto) if strict => Some(json!({"mode": "VALIDATED"})),
        None => None,
        Some(ToolChoice::Auto) => Some(json!({"mode": "AUTO"})),
        Some(ToolChoice::Required) => Some(json!({"mode": "ANY"})),
        Some(ToolChoice::None) => Some(json!({"mode": "NONE"})),
        Some(ToolChoice::Named(name)) => {
            Some(json!({"mode": "ANY", "allowedFunctionNames": [name]}))
        }
    };
    if let Some(functions) = tools.into_iter().map(tool).collect::<Json<'_>>().filled() {
        body.set(
            "tools",
            Some(Json::List(vec![
                object! {"functionDeclarations": functions},
            ])),
        );
        body.set(
            "toolConfig",
            calling.map(|calling| object! {"functionCallingConfig": calling}),
        );
    }
    for (name, value) in plan.native_params()? {
        body.default_to(name.into(), value);
    }
    to_bytes(&body, chat.request.json_size())
}

fn generation_config<'a>(plan: &mut Plan<'a>, cap: Option<u32>) -> Written<Json<'a>> {
    let mut config = object! {};
    config.set("maxOutputTokens", cap.map(Value::from));
    config.set("stopSequences", plan.stop()?);
    for (theirs, ours) in SAMPLING {
        config.set(ours, plan.take::<&RawValue>(theirs)?);
    }
    let format = plan.format()?;
    config.set(
        "responseMimeType",
        (!matches!(format, Format::Text)).then_some("application/json"),
    );
    if let Format::Schema(schema) = format {
        config.set("responseJsonSchema", Some(schema));
    }
    Ok(config)
}

/// By id, each call's place in its turn, its name, and its id again if Gemini issued it.
type Calls<'a> = HashMap<&'a str, (usize, &'a str, Option<&'a str>)>;

fn turn<'a>(turn: &Turn<'a>, calls: &mut Calls<'a>) -> Written<Json<'a>> {
    // Gemini signs the first call of a turn, and nobody else signs any.
    let ours = turn.items.iter().any(|item| {
        matches!(
            item,
            Item::Call {
                signature: Some(_),
                ..
            }
        )
    });
    // Without ids, only their order ties the results to the calls.
    let mut items: Vec<_> = turn.items.iter().collect();
    items.sort_by_key(|item| match item {
        Item::Result { id, .. } => calls.get(id).map_or(0, |&(place, ..)| place),
        _ => usize::MAX,
    });
    let part = |(place, item): (usize, &Item<'a>)| {
        Ok(match *item {
            Item::Text(text) => object! {"text": text},
            Item::Image(Image::Inline {
                ref media_type,
                data,
            }) => {
                object! {"inlineData": object! {"mimeType": media_type.clone(), "data": data}}
            }
            Item::Image(Image::Url(url)) => {
                let mut file = object! {"fileUri": url};
                file.set("mimeType", media_type(url));
                object! {"fileData": file}
            }
            Item::Call {
                id,
                name,
                arguments,
                signature,
            } => {
                let issued = Some(id).filter(|id| ours && !id.starts_with(INVENTED_ID));
                calls.insert(id, (place, name, issued));
                let mut call = object! {"name": name, "args": arguments};
                call.set("id", issued);
                let mut part = object! {"functionCall": call};
                part.set(
                    "thoughtSignature",
                    if ours {
                        signature
                    } else {
                        Some(FOREIGN_SIGNATURE)
                    },
                );
                part
            }
            Item::Result { id, ref content } => {
                let Some(&(_, name, issued)) = calls.get(id) else {
                    return invalid(format!("no tool call has the id {}", quoted(id)));
                };
                let mut result =
                    object! {"name": name, "response": object! {"output": output(content)?}};
                result.set("id", issued);
                object! {"functionResponse": result}
            }
        })
    };
    let parts: Written<Json<'_>> = items.into_iter().enumerate().map(part).collect();
    Ok(object! {"role": if turn.by_model { "model" } else { "user" }, "parts": parts?})
}

fn output(content: &[Item<'_>]) -> Written<String> {
    let texts = content.iter().map(|item| match *item {
        Item::Text(text) => Ok(text),
        _ => unfit("an image in a tool result"),
    });
    texts.collect()
}

fn media_type(url: &str) -> Option<&'static str> {
    let extension = url.split(['?', '#']).next()?.rsplit_once('.')?.1;
    match &*extension.to_ascii_lowercase() {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

fn tool(tool: Tool<'_>) -> Json<'_> {
    let schema = tool.schema();
    let mut written = object! {"name": tool.name};
    written.set("description", tool.description);
    written.set("parametersJsonSchema", schema);
    written
}

pub(super) fn embeddings(request: &EmbeddingRequest, model: &str, size: usize) -> Written {
    let mut settings = Vec::new();
    for (name, value) in request.fields.iter() {
        match name {
            _ if name == "encoding_format" || is_default(name, value.get()) => {}
            "dimensions" => settings.push(("outputDimensionality", value)),
            "taskType" | "title" => settings.push((name, value)),
            _ => return unfit(format!("the field {}", quoted(name))),
        }
    }
    let model = resource(model);
    let requests = request.inputs().iter().map(|input| {
        let Some(text) = input.as_str() else {
            return unfit("an input that is not text");
        };
        let content = object! {"parts": Json::List(vec![object! {"text": text}])};
        let mut each = object! {"model": &*model, "content": content};
        settings
            .iter()
            .for_each(|&(name, value)| each.set(name, Some(value)));
        Ok(each)
    });
    to_bytes(
        &object! {"requests": requests.collect::<Written<Json<'_>>>()?},
        size,
    )
}
