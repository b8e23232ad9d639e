//! A conversation's messages as turns of items, which every other API is written from.
//!
//! | | Responses | Anthropic | Gemini |
//! |---|---|---|---|
//! | System prompts | in place | at the front; later ones join the user's turn | moved to the front |
//! | Only a system prompt | yes | as the user's turn | as the user's turn |
//! | A message's `name` | opens its text | opens its text | opens its text |
//! | Cut-off arguments in the history | as they are | as `unparsed_arguments` | as `unparsed_arguments` |
//!
//! Empty text is left out, and for Anthropic so is text that is only whitespace. A call's id is
//! rewritten for Anthropic if it recurs or has characters that it refuses. Gemini gets a stand-in
//! turn by the user before a history that the model opens. Its tool results get a turn to themselves,
//! and their attachments follow in the next. For both, results take the calls of a turn in order
//! where those share an id.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::media::{Media, text};
use crate::dialect::Chat;
use crate::dialect::chat::Maker;
use crate::dialect::json::is_blank;
use crate::dialect::written::{Written, invalid, quoted, unfit};
use crate::quirks::INNER_HINTS;
use crate::reasoning::{CARRIERS, EXTRA, TEXT_MARK, blocks, calls_of};

/// What one API takes in a conversation.
pub(in crate::dialect) struct HistoryRules {
    /// Text that it would refuse, which is left out.
    pub(in crate::dialect) refuses_text: fn(&str) -> bool,
    pub(in crate::dialect) system: SystemPrompts,
    /// Those of [`INNER_HINTS`] that it can express.
    pub(in crate::dialect) hints: &'static [&'static str],
    /// The types of the blocks of reasoning that it issues.
    pub(in crate::dialect) reasoning: &'static [&'static str],
}

/// Where an API takes system prompts.
#[derive(PartialEq)]
pub(in crate::dialect) enum SystemPrompts {
    AllInFront,
    /// Those after the first turn become the user's words.
    OpeningInFront,
    InPlace,
}

pub(in crate::dialect) struct Turn<'a> {
    pub(in crate::dialect) role: &'a str,
    pub(in crate::dialect) items: Vec<Item<'a>>,
    /// This provider wrote it, and its reasoning has come back.
    pub(in crate::dialect) is_ours: bool,
}

pub(in crate::dialect) struct Item<'a> {
    pub(in crate::dialect) content: Content<'a>,
    /// The mark that ends a prefix to be cached, in the API's own form.
    pub(in crate::dialect) cache: Option<&'a Value>,
}

pub(in crate::dialect) enum Content<'a> {
    Text(Cow<'a, str>, KeptDetails),
    Media(Media<'a>),
    Call(PastCall<'a>),
    Result {
        id: &'a str,
        items: Vec<Item<'a>>,
    },
    /// A block of the provider's own reasoning.
    Reasoning(&'a RawValue),
}

pub(in crate::dialect) struct PastCall<'a> {
    pub(in crate::dialect) id: &'a str,
    pub(in crate::dialect) name: &'a str,
    /// As the model wrote them, which may not be JSON.
    pub(in crate::dialect) arguments: &'a str,
    pub(in crate::dialect) signature: Option<&'a str>,
}

/// What is read of a block in a [label](crate::reasoning): its type, and for a [`TEXT_MARK`], what
/// must go back with the reply's text. That is Responses' `phase` or Gemini's signature.
#[derive(Default, Deserialize)]
pub(in crate::dialect) struct KeptDetails {
    #[serde(rename = "type")]
    kind: String,
    pub(in crate::dialect) phase: Option<String>,
    pub(in crate::dialect) signature: Option<String>,
}

impl<'a> From<Content<'a>> for Item<'a> {
    fn from(content: Content<'a>) -> Self {
        Self {
            content,
            cache: None,
        }
    }
}

impl<'a> PastCall<'a> {
    /// The arguments, for an API that takes only an object. The model sees any others as text.
    pub(in crate::dialect) fn object(&self, chat: &Chat<'_>) -> crate::dialect::json::Json<'a> {
        match serde_json::from_str::<&RawValue>(self.arguments) {
            Ok(json) if json.get().starts_with('{') => json.into(),
            _ => {
                chat.warn(
                    "a call's arguments were not a JSON object, and were sent as text".into(),
                );
                json!({"unparsed_arguments": self.arguments}).into()
            }
        }
    }
}

pub(super) struct History<'a> {
    chat: &'a Chat<'a>,
    rules: &'a HistoryRules,
    pub(super) system: Vec<Item<'a>>,
    /// The turns, with runs of one role merged.
    pub(super) turns: Vec<Turn<'a>>,
}

impl<'a> History<'a> {
    pub(super) fn read(chat: &'a Chat<'a>, rules: &'a HistoryRules) -> Written<Self> {
        let mut history = Self {
            chat,
            rules,
            system: Vec::new(),
            turns: Vec::new(),
        };
        chat.request
            .messages()
            .try_for_each(|message| history.add(message))?;
        if history.turns.is_empty() {
            // These APIs need a turn, and a model answers a lone system prompt as it would a user.
            let items = std::mem::take(&mut history.system);
            history.push("user", items, false);
        }
        let spoke_last = chat
            .request
            .messages()
            .next_back()
            .is_some_and(|it| it["role"] == "user");
        match history.turns.last() {
            None => unfit("a conversation with no turns"),
            // The user's last message was empty and was left out. The model would now continue
            // its own last turn instead of answering.
            Some(last) if last.role == "assistant" && spoke_last => unfit("an empty last turn"),
            Some(_) => Ok(history),
        }
    }

    fn add(&mut self, message: &'a Value) -> Written<()> {
        let mut role = message["role"].as_str().unwrap_or_default();
        match role {
            "assistant" => self.check_reply(message)?,
            "tool" => self.check_fields(message, &["role", "content", "name", "tool_call_id"])?,
            "system" | "developer" | "user" => {
                self.check_fields(message, &["role", "content", "name"])?
            }
            "function" => return unfit("the role `function`"),
            _ => return invalid(format!("{} is not a role", quoted(role))),
        }
        let mut items = self.content(&message["content"])?;
        if let Some(name) = message["name"]
            .as_str()
            .filter(|name| role != "tool" && !name.is_empty())
        {
            name_speaker(&mut items, name);
        }
        let mut is_ours = false;
        match role {
            "assistant" => {
                items.extend(self.content(&message["refusal"])?);
                let maker = self.chat.maker_of(message);
                (items, is_ours) = (self.reply(message, items, maker)?, maker == Maker::Us);
            }
            "tool" => {
                let cache = items.iter_mut().filter_map(|item| item.cache.take()).last();
                let content = Content::Result {
                    id: text(message, "tool_call_id")?,
                    items,
                };
                (role, items) = ("user", vec![Item { content, cache }]);
            }
            _ => {}
        }
        if let (Some(last), Some(cache)) = (items.last_mut(), self.cache(message)) {
            last.cache = Some(cache);
        }
        if matches!(role, "system" | "developer") && self.rules.system != SystemPrompts::InPlace {
            if items
                .iter()
                .any(|item| !matches!(item.content, Content::Text(..)))
            {
                return unfit("an image in a system prompt");
            }
            if self.turns.is_empty() || self.rules.system == SystemPrompts::AllInFront {
                self.system.extend(items);
                return Ok(());
            }
            self.chat
                .warn("a later system message was sent in the user's turn".into());
            role = "user";
        }
        self.push(role, items, is_ours);
        Ok(())
    }

    fn push(&mut self, role: &'a str, items: Vec<Item<'a>>, is_ours: bool) {
        match self.turns.last_mut() {
            Some(last) if last.role == role => {
                last.items.extend(items);
                last.is_ours &= is_ours;
            }
            _ if items.is_empty() => {}
            _ => self.turns.push(Turn {
                role,
                items,
                is_ours,
            }),
        }
    }

    /// Lays out a reply as the model wrote it: each block of reasoning, the text, and the calls.
    fn reply(
        &self,
        message: &'a Value,
        mut text: Vec<Item<'a>>,
        maker: Maker,
    ) -> Written<Vec<Item<'a>>> {
        let holders = calls_of(message)
            .iter()
            .map(|call| (call, true))
            .chain([(message, false)]);
        let kept = |holder| {
            blocks(holder)
                .filter(|_| maker == Maker::Us)
                .filter_map(read_block)
        };
        let (mut items, mut text_at, mut first_call) = (Vec::new(), None, None);
        for (holder, is_call) in holders {
            for (json, mark) in kept(holder) {
                if self.rules.reasoning.contains(&&*mark.kind) {
                    items.push(Content::Reasoning(json).into());
                } else if let (TEXT_MARK, Some(Content::Text(_, details))) =
                    (&*mark.kind, text.last_mut().map(|it| &mut it.content))
                {
                    text_at.get_or_insert(items.len());
                    *details = mark;
                }
            }
            if is_call {
                first_call.get_or_insert(items.len());
                let content = Content::Call(call(holder, maker)?);
                items.push(Item {
                    content,
                    cache: self.cache(holder),
                });
            }
        }
        // Providers refuse reasoning that no text or call follows, so the turn is left out.
        if text.is_empty() && first_call.is_none() {
            return Ok(Vec::new());
        }
        let at = text_at.or(first_call).unwrap_or(items.len());
        items.splice(at..at, text);
        Ok(items)
    }

    /// Refuses an assistant's message with content that cannot be translated. Its unknown fields
    /// are only left out, since clients send back whatever the reply had.
    fn check_reply(&self, message: &Value) -> Written<()> {
        for (name, _) in filled_fields(message) {
            match name {
                "role" | "content" | "name" | "refusal" | "tool_calls" | EXTRA => {}
                _ if CARRIERS.contains(&name) || self.takes(name) => {}
                "audio" | "function_call" | "images" if !self.chat.refuses(name) => {
                    return unfit(format!("{} in a message", quoted(name)));
                }
                _ => self.chat.leave_out(name),
            }
        }
        Ok(())
    }

    fn takes(&self, hint: &str) -> bool {
        self.rules.hints.contains(&hint) && !self.chat.refuses(hint)
    }

    /// Refuses an object that says something in a field that is neither `known` nor a hint.
    fn check_fields(&self, object: &Value, known: &[&str]) -> Written<()> {
        for (name, value) in filled_fields(object) {
            if known.contains(&name) || self.takes(name) || (name == "detail" && value == "auto") {
                continue;
            }
            if !INNER_HINTS.contains(&name) && !self.chat.refuses(name) {
                return unfit(format!("{} in a message", quoted(name)));
            }
            self.chat.leave_out(name);
        }
        Ok(())
    }

    fn cache(&self, holder: &'a Value) -> Option<&'a Value> {
        let names = ["cache_control", "prompt_cache_breakpoint"].into_iter();
        names
            .filter(|name| self.takes(name))
            .map(|name| &holder[name])
            .find(|it| it.is_object())
    }

    fn content(&self, content: &'a Value) -> Written<Vec<Item<'a>>> {
        let mut items = match content {
            Value::Null => Vec::new(),
            Value::String(text) => vec![plain(text).into()],
            Value::Array(parts) => parts
                .iter()
                .filter_map(|it| self.part(it).transpose())
                .collect::<Written<_>>()?,
            _ => return invalid("`content` must be a string or a list of parts"),
        };
        items.retain(|item| !matches!(&item.content, Content::Text(text, _) if (self.rules.refuses_text)(text)));
        Ok(items)
    }

    fn part(&self, part: &'a Value) -> Written<Option<Item<'a>>> {
        let kind = text(part, "type")?;
        let content = match kind {
            "text" | "refusal" => plain(text(part, kind)?),
            "image_url" => {
                self.check_fields(&part[kind], &["url"])?;
                let mut image = Media::image(&part[kind])?;
                image.detail = image.detail.filter(|_| self.takes("detail"));
                Content::Media(image)
            }
            "file" => {
                self.check_fields(&part[kind], &["file_data", "file_id", "filename"])?;
                Content::Media(Media::file(&part[kind])?)
            }
            "document_url" => Content::Media(Media::document(part)?),
            // Mistral's reasoning, which is no input for another model.
            "thinking" => return Ok(None),
            _ => return unfit(format!("a part of type {}", quoted(kind))),
        };
        self.check_fields(part, &["type", kind, "document_name"])?;
        Ok(Some(Item {
            content,
            cache: self.cache(part),
        }))
    }
}

fn filled_fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(_, value)| !is_blank(value))
        .map(|(name, value)| (name.as_str(), value))
}

fn plain(text: &str) -> Content<'_> {
    Content::Text(text.into(), KeptDetails::default())
}

/// No other API has a field for who is speaking, so the name opens the text.
fn name_speaker(items: &mut Vec<Item<'_>>, name: &str) {
    match items.first_mut().map(|item| &mut item.content) {
        Some(Content::Text(text, _)) => *text = format!("{name}: {text}").into(),
        Some(_) => items.insert(
            0,
            Content::Text(format!("{name}:").into(), KeptDetails::default()).into(),
        ),
        None => {}
    }
}

fn read_block(json: &str) -> Option<(&RawValue, KeptDetails)> {
    let json: &RawValue = serde_json::from_str(json).ok()?;
    let mark = serde_json::from_str(json.get()).ok();
    Some((json, mark.filter(|_| json.get().starts_with('{'))?))
}

fn call(call: &Value, maker: Maker) -> Written<PastCall<'_>> {
    let Some(function) = call.get("function").filter(|it| it.is_object()) else {
        return unfit("a call to a tool that is not a function");
    };
    let arguments = Some(text(function, "arguments")?).filter(|json| !json.trim().is_empty());
    let signature = call[EXTRA]["google"]["thought_signature"].as_str();
    Ok(PastCall {
        id: text(call, "id")?,
        name: text(function, "name")?,
        arguments: arguments.unwrap_or("{}"),
        signature: signature.filter(|_| maker != Maker::Another),
    })
}
