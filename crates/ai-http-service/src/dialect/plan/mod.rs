//! An OpenAI chat body taken apart, for the dialects that must translate it.
//!
//! A dialect takes the fields that it can express. Of the rest, a hint is left out with a warning,
//! and anything else is refused, so that no question is changed unseen.

mod history;
mod media;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Chat;
use super::chat::Setting;
use super::effort::{THINKING_FIELDS, Thinking};
use super::json::{Json, object};
use super::written::{Written, invalid, quoted, unfit};
use crate::ToolChoice;
use crate::compact::{Object, read};
use crate::fields::CAP_NAMES;
use crate::quirks::HINTS;
use history::History;
pub(super) use history::{Content, HistoryRules, Item, KeptDetails, PastCall, SystemPrompts, Turn};
pub(super) use media::{Media, MediaLocation, PDF};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tool<'a> {
    pub(super) name: String,
    pub(super) description: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    pub(super) strict: Option<bool>,
    #[serde(skip)]
    pub(super) cache: Option<&'a RawValue>,
}

impl<'a> Tool<'a> {
    /// The schema of the arguments. OpenAI lets it leave out its type, and the others do not.
    pub(super) fn schema(&self) -> Option<Json<'a>> {
        Some(with_default(self.parameters?, "type", "object".into()))
    }
}

/// A schema with `name` set, if it was not.
fn with_default<'a>(schema: &'a RawValue, name: &'a str, value: Json<'a>) -> Json<'a> {
    match serde_json::from_str::<Object<'a>>(schema.get()) {
        Ok(fields) if !fields.contains_key(name) => {
            let mut completed = object! {};
            completed.set(name, Some(value));
            for (name, value) in fields {
                completed.default_to(name.into(), value);
            }
            completed
        }
        _ => schema.into(),
    }
}

pub(super) enum Format<'a> {
    Text,
    Json,
    Schema {
        /// With any description that stood beside it put inside.
        schema: Json<'a>,
        name: Option<&'a RawValue>,
        strict: Option<&'a RawValue>,
    },
}

pub(super) struct Plan<'a> {
    pub(super) chat: &'a Chat<'a>,
    pub(super) system: Vec<Item<'a>>,
    pub(super) turns: Vec<Turn<'a>>,
    takes_cache_control: bool,
    /// The fields not yet taken.
    settings: BTreeMap<&'a str, Setting<'a>>,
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
        "stop" => json == "[]",
        "service_tier" => json == "\"auto\"",
        "modalities" => json == "[\"text\"]",
        _ => false,
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(chat: &'a Chat<'a>, rules: &'a HistoryRules) -> Written<Self> {
        let mut settings = chat.settings();
        settings.retain(|name, it| !is_default(name, it.json.get()) && !CAP_NAMES.contains(name));
        let History { system, turns, .. } = History::read(chat, rules)?;
        let takes_cache_control =
            rules.hints.contains(&"cache_control") && !chat.refuses("cache_control");
        Ok(Self {
            chat,
            system,
            turns,
            takes_cache_control,
            settings,
        })
    }

    pub(super) fn peek(&self, name: &str) -> Option<Setting<'a>> {
        self.settings.get(name).copied()
    }

    pub(super) fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Written<Option<T>> {
        let Some(setting) = self.settings.remove(name) else {
            return Ok(None);
        };
        serde_json::from_str(setting.json.get())
            .or_else(|_| invalid(format!("`{name}` has the wrong type")))
    }

    /// Takes a field whose value means the same in the other API.
    pub(super) fn take_json(&mut self, name: &str) -> Option<&'a RawValue> {
        self.settings.remove(name).map(|setting| setting.json)
    }

    /// Leaves a field out, with a warning if it was there.
    pub(super) fn leave_out(&mut self, name: &str) {
        if self.settings.remove(name).is_some() {
            self.chat.leave_out(name);
        }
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

    /// How much the model is asked to think, in whichever field. The request overrides the provider.
    pub(super) fn thinking(&mut self) -> Written<Option<Thinking>> {
        let mut found = Vec::new();
        for name in THINKING_FIELDS {
            let Some(setting) = self.settings.remove(name) else {
                continue;
            };
            match Thinking::read(setting.json) {
                Some(thinking) => found.push((setting.is_native, thinking)),
                None if setting.json.get().starts_with('{') => self.chat.leave_out(name),
                None => return unfit(format!("this `{name}`")),
            }
        }
        Ok(found
            .into_iter()
            .min_by_key(|(is_native, _)| *is_native)
            .map(|(_, thinking)| thinking))
    }

    /// The functions, and the tools that were set for this provider in its own terms.
    pub(super) fn tools(&mut self) -> Written<(Vec<Tool<'a>>, Vec<Json<'a>>)> {
        let is_native = self.peek("tools").is_some_and(|it| it.is_native);
        let (mut functions, mut own) = (Vec::new(), Vec::new());
        for json in self.take::<Vec<&RawValue>>("tools")?.unwrap_or_default() {
            match serde_json::from_str::<Object<'a>>(json.get()) {
                Ok(tool) if is_native && !tool.contains_key("function") => own.push(json.into()),
                Ok(tool) => functions.push(self.tool(&tool)?),
                Err(_) => return invalid("`tools` has the wrong type"),
            }
        }
        Ok((functions, own))
    }

    fn tool(&self, tool: &Object<'a>) -> Written<Tool<'a>> {
        let Some(mut function) = field_of::<Tool<'a>>(tool, "function") else {
            return unfit("a tool that is not a plain function");
        };
        for (name, &value) in tool {
            match &**name {
                "type" | "function" => {}
                "cache_control" if self.takes_cache_control => function.cache = Some(value),
                "cache_control" | "eager_input_streaming" => self.chat.leave_out(name),
                _ => return unfit("a tool that is not a plain function"),
            }
        }
        Ok(function)
    }

    pub(super) fn tool_choice(&mut self) -> Written<Option<ToolChoice>> {
        let Some(choice) = self.take::<Value>("tool_choice")? else {
            return Ok(None);
        };
        Ok(Some(
            match (choice.as_str(), choice["function"]["name"].as_str()) {
                (Some("auto"), _) => ToolChoice::Auto,
                (Some("required" | "any"), _) => ToolChoice::Required,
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
        let named: Object<'a> = field_of(&format, "json_schema").unwrap_or_default();
        let description = field_of::<String>(&named, "description").filter(|text| !text.is_empty());
        match (field_of(&format, "type"), field_of(&named, "schema")) {
            (Some("text"), _) => Ok(Format::Text),
            (Some("json_schema"), Some(schema)) => Ok(Format::Schema {
                schema: match description {
                    Some(text) => with_default(schema, "description", text.into()),
                    None => schema.into(),
                },
                name: field_of(&named, "name"),
                strict: field_of::<Option<_>>(&named, "strict").flatten(),
            }),
            (Some("json_object" | "json_schema"), _) => Ok(Format::Json),
            _ => unfit("this `response_format`"),
        }
    }

    /// Settles the fields that were not taken. Those set for this provider go into `body` as they
    /// are, a hint is left out, and any other makes the request `Unfit`.
    pub(super) fn finish(&self, body: &mut Json<'a>) -> Written<()> {
        for (&name, setting) in &self.settings {
            if setting.is_native {
                body.default_to(name.into(), setting.json);
            } else if HINTS.contains(&name) {
                self.chat.leave_out(name);
            } else {
                return unfit(format!("the field {}", quoted(name)));
            }
        }
        Ok(())
    }
}

fn field_of<'a, T: Deserialize<'a>>(object: &Object<'a>, name: &str) -> Option<T> {
    read(object.get(name).copied()?)
}
