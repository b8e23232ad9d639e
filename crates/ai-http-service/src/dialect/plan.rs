//! An OpenAI chat body taken apart, for the dialects that must translate it.
//!
//! Whatever is not understood here is refused, so that nothing is dropped unseen.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{Json, object};
use super::{Chat, Written, invalid, quoted, unfit};
use crate::fields::CAP_NAMES;

pub(super) enum Item<'a> {
    Text(&'a str),
    Image(Image<'a>),
    Call {
        id: &'a str,
        name: &'a str,
        arguments: &'a RawValue,
        signature: Option<&'a str>,
    },
    Result {
        id: &'a str,
        content: Vec<Item<'a>>,
    },
}

pub(super) enum Image<'a> {
    Inline { media_type: String, data: &'a str },
    Url(&'a str),
}

pub(super) struct Turn<'a> {
    pub(super) by_model: bool,
    pub(super) items: Vec<Item<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tool<'a> {
    pub(super) name: String,
    pub(super) description: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    pub(super) strict: Option<bool>,
}

impl<'a> Tool<'a> {
    /// The schema of the arguments. OpenAI lets it leave out its type, and the others do not.
    pub(super) fn schema(&self) -> Option<Json<'a>> {
        let schema = self.parameters?;
        Some(match serde_json::from_str::<Object<'a>>(schema.get()) {
            Ok(fields) if !fields.contains_key("type") => {
                let mut typed = object! {"type": "object"};
                for (name, value) in fields {
                    typed.default_to(name.into(), value);
                }
                typed
            }
            _ => schema.into(),
        })
    }
}

pub(super) enum ToolChoice {
    Auto,
    Required,
    None,
    Named(String),
}

pub(super) enum Format<'a> {
    Text,
    Json,
    Schema(&'a RawValue),
}

type Object<'a> = BTreeMap<String, &'a RawValue>;

pub(super) struct Plan<'a> {
    pub(super) system: Vec<&'a str>,
    /// The turns, with runs of one role merged.
    pub(super) turns: Vec<Turn<'a>>,
    /// The fields not yet taken, each with whether it is the caller's and not the provider's.
    fields: BTreeMap<&'a str, (&'a RawValue, bool)>,
}

/// Whether a field asks for nothing but what happens anyway.
pub(super) fn is_default(name: &str, json: &str) -> bool {
    match name {
        _ if json == "null" => true,
        "n" => json == "1",
        "frequency_penalty" | "presence_penalty" => json.parse() == Ok(0.0),
        "logprobs" | "store" => json == "false",
        "parallel_tool_calls" => json == "true",
        "logit_bias" | "metadata" => json == "{}",
        "service_tier" => json == "\"auto\"",
        "modalities" => json == "[\"text\"]",
        _ => false,
    }
}

impl<'a> Plan<'a> {
    /// Text that `is_blank` is left out, since the API would refuse it.
    pub(super) fn new(chat: &Chat<'a>, is_blank: fn(&str) -> bool) -> Written<Self> {
        let params = chat
            .params
            .iter()
            .map(|(name, value)| (name, (value, false)));
        let asked = chat
            .request
            .fields
            .iter()
            .map(|(name, value)| (name, (value, true)));
        let mut fields: BTreeMap<_, _> = params
            .chain(asked)
            .filter(|(_, (value, _))| value.get() != "null")
            .collect();
        fields.retain(|name, (value, _)| !is_default(name, value.get()));
        let mut plan = Self {
            system: Vec::new(),
            turns: Vec::new(),
            fields,
        };
        for name in CAP_NAMES {
            plan.take::<u32>(name)?;
        }
        chat.request
            .messages
            .iter()
            .try_for_each(|message| plan.add(message, is_blank))?;
        let spoke_last = |message: &Arc<Value>| message["role"] == "user";
        match plan.turns.last() {
            None => unfit("a conversation with no turns"),
            // The model would go on with its own turn, and not answer.
            Some(last) if last.by_model && chat.request.messages.last().is_some_and(spoke_last) => {
                unfit("an empty last turn")
            }
            Some(_) => Ok(plan),
        }
    }

    fn add(&mut self, message: &'a Value, is_blank: fn(&str) -> bool) -> Written<()> {
        let role = message["role"].as_str().unwrap_or_default();
        let known: &[&str] = match role {
            // One model's reasoning and citations are no input for another.
            "assistant" => &[
                "tool_calls",
                "refusal",
                "reasoning",
                "reasoning_content",
                "reasoning_details",
                "extra_content",
                "annotations",
            ],
            "tool" => &["tool_call_id", "name"],
            _ => &[],
        };
        only(message, &[&["role", "content"], known].concat())?;
        let mut items = content(&message["content"], is_blank)?;
        match role {
            "system" | "developer" => {
                for item in items {
                    let Item::Text(text) = item else {
                        return unfit("an image in a system prompt");
                    };
                    self.system.push(text);
                }
                return Ok(());
            }
            "user" => {}
            "assistant" => {
                items.extend(content(&message["refusal"], is_blank)?);
                for call in message["tool_calls"].as_array().into_iter().flatten() {
                    items.push(tool_call(call)?);
                }
            }
            "tool" => {
                items = vec![Item::Result {
                    id: text(message, "tool_call_id")?,
                    content: items,
                }]
            }
            "function" => return unfit("the role `function`"),
            _ => return invalid(format!("{} is not a role", quoted(role))),
        }
        let by_model = role == "assistant";
        match self.turns.last_mut() {
            Some(last) if last.by_model == by_model => last.items.extend(items),
            _ if items.is_empty() => {}
            _ => self.turns.push(Turn { by_model, items }),
        }
        Ok(())
    }

    pub(super) fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Written<Option<T>> {
        let Some((value, _)) = self.fields.remove(name) else {
            return Ok(None);
        };
        serde_json::from_str(value.get())
            .or_else(|_| invalid(format!("`{name}` has the wrong type")))
    }

    pub(super) fn stop(&mut self) -> Written<Option<Value>> {
        let as_list = |stop: Value| {
            if stop.is_string() {
                Value::Array(vec![stop])
            } else {
                stop
            }
        };
        Ok(self.take("stop")?.map(as_list))
    }

    pub(super) fn tools(&mut self) -> Written<Vec<Tool<'a>>> {
        let tools: Vec<Object<'a>> = self.take("tools")?.unwrap_or_default();
        let function = |tool: &Object<'a>| {
            let extra = tool.keys().any(|key| key != "type" && key != "function");
            match member(tool, "function") {
                Some(function) if !extra => Ok(function),
                _ => unfit("a tool that is not a plain function"),
            }
        };
        tools.iter().map(function).collect()
    }

    pub(super) fn tool_choice(&mut self) -> Written<Option<ToolChoice>> {
        let Some(choice) = self.take::<Value>("tool_choice")? else {
            return Ok(None);
        };
        Ok(Some(
            match (choice.as_str(), choice["function"]["name"].as_str()) {
                (Some("auto"), _) => ToolChoice::Auto,
                (Some("required"), _) => ToolChoice::Required,
                (Some("none"), _) => ToolChoice::None,
                (_, Some(name)) => ToolChoice::Named(name.to_owned()),
                _ => return unfit("this `tool_choice`"),
            },
        ))
    }

    pub(super) fn format(&mut self) -> Written<Format<'a>> {
        let Some(format) = self.take::<Object<'a>>("response_format")? else {
            return Ok(Format::Text);
        };
        let named: Object<'a> = member(&format, "json_schema").unwrap_or_default();
        if member::<String>(&named, "description").is_some_and(|text| !text.is_empty()) {
            return unfit("a `description` beside a schema: put it inside");
        }
        let schema = member(&named, "schema");
        match (member(&format, "type"), schema) {
            (Some("text"), _) => Ok(Format::Text),
            (Some("json_schema"), Some(schema)) => Ok(Format::Schema(schema)),
            (Some("json_object" | "json_schema"), _) => Ok(Format::Json),
            _ => unfit("this `response_format`"),
        }
    }

    /// The provider's own parameters that were not taken. Any of the caller's is refused.
    pub(super) fn native_params(&self) -> Written<BTreeMap<&'a str, &'a RawValue>> {
        let native = |(&name, &(value, asked)): (&&'a str, &(&'a RawValue, bool))| {
            if asked {
                unfit(format!("the field {}", quoted(name)))
            } else {
                Ok((name, value))
            }
        };
        self.fields.iter().map(native).collect()
    }
}

fn member<'a, T: Deserialize<'a>>(object: &Object<'a>, name: &str) -> Option<T> {
    serde_json::from_str(object.get(name).copied()?.get()).ok()
}

/// Refuses an object that says something in a field that is not `known`.
fn only(object: &Value, known: &[&str]) -> Written<()> {
    let mut fields = object.as_object().into_iter().flatten();
    match fields.find(|(name, value)| !value.is_null() && !known.contains(&name.as_str())) {
        Some((name, _)) => unfit(format!("{} in a message", quoted(name))),
        None => Ok(()),
    }
}

fn text<'a>(object: &'a Value, name: &str) -> Written<&'a str> {
    object[name]
        .as_str()
        .map_or_else(|| invalid(format!("`{name}` must be a string")), Ok)
}

fn content(content: &Value, is_blank: fn(&str) -> bool) -> Written<Vec<Item<'_>>> {
    let mut items = match content {
        Value::Null => Vec::new(),
        Value::String(text) => vec![Item::Text(text)],
        Value::Array(parts) => parts.iter().map(part).collect::<Written<_>>()?,
        _ => return invalid("`content` must be a string or a list of parts"),
    };
    items.retain(|item| !matches!(item, Item::Text(text) if is_blank(text)));
    Ok(items)
}

fn part(part: &Value) -> Written<Item<'_>> {
    let kind = text(part, "type")?;
    let item = match kind {
        "text" | "refusal" => Item::Text(text(part, kind)?),
        "image_url" => Item::Image(image(&part[kind])?),
        _ => return unfit(format!("a part of type {}", quoted(kind))),
    };
    only(part, &["type", kind]).map(|()| item)
}

fn image(image: &Value) -> Written<Image<'_>> {
    only(
        image,
        if image["detail"] == "auto" {
            &["url", "detail"]
        } else {
            &["url"]
        },
    )?;
    let url = image.as_str().map_or_else(|| text(image, "url"), Ok)?;
    let Some(inline) = url.strip_prefix("data:") else {
        return Ok(Image::Url(url));
    };
    match inline.split_once(";base64,") {
        Some((kind, data)) => {
            let kind = kind.split(';').next().unwrap_or(kind).to_ascii_lowercase();
            let media_type = if kind == "image/jpg" {
                "image/jpeg".into()
            } else {
                kind
            };
            Ok(Image::Inline { media_type, data })
        }
        None => unfit("a `data:` URL that is not base64"),
    }
}

fn tool_call(call: &Value) -> Written<Item<'_>> {
    let Some(function) = call.get("function") else {
        return unfit("a call to a tool that is not a function");
    };
    let arguments = Some(text(function, "arguments")?).filter(|json| !json.trim().is_empty());
    match serde_json::from_str::<&RawValue>(arguments.unwrap_or("{}")) {
        Ok(arguments) if arguments.get().starts_with('{') => Ok(Item::Call {
            id: text(call, "id")?,
            name: text(function, "name")?,
            arguments,
            signature: call["extra_content"]["google"]["thought_signature"].as_str(),
        }),
        _ => unfit("tool arguments that are not a JSON object"),
    }
}
