use std::collections::HashMap;

use serde_json::{Value, json};

use super::{FOREIGN_SIGNATURE, resource};
use crate::dialect::effort::{Thinking, version};
use crate::dialect::json::{Json, object};
use crate::dialect::plan::{
    Content, Format, Item, Manner, Media, MediaLocation, PastCall, Plan, SystemPrompts, Tool, Turn,
    is_default,
};
use crate::dialect::{Chat, Written, invalid, quoted, to_bytes, unfit};
use crate::quirks::Quirk;
use crate::read::INVENTED_ID;
use crate::tokens::json_size;
use crate::{EmbeddingRequest, ReasoningEffort as Effort, ToolChoice};

const MANNER: Manner = Manner {
    refuses_text: str::is_empty,
    system: SystemPrompts::AllInFront,
    hints: &[],
    reasoning: &[],
};

/// The user's turn before a conversation that the model opened, which the API would refuse.
const OPENING: &str = "(start of the conversation)";

const SAMPLING: [(&str, &str); 6] = [
    ("temperature", "temperature"),
    ("top_p", "topP"),
    ("top_k", "topK"),
    ("seed", "seed"),
    ("presence_penalty", "presencePenalty"),
    ("frequency_penalty", "frequencyPenalty"),
];

pub(super) fn chat(chat: &Chat<'_>) -> Written {
    let mut plan = Plan::new(chat, &MANNER)?;
    let mut writer = GeminiWriter {
        chat,
        calls: HashMap::new(),
    };
    let turns = std::mem::take(&mut plan.turns);
    let opening = turns
        .first()
        .filter(|turn| turn.role == "assistant")
        .map(|_| {
            Ok(object! {"role": "user", "parts": Json::List(vec![object! {"text": OPENING}])})
        });
    let contents = opening
        .into_iter()
        .chain(turns.into_iter().map(|turn| writer.turn(turn)));
    let mut body = object! {"contents": contents.collect::<Written<Json<'_>>>()?};
    let system = writer.parts(std::mem::take(&mut plan.system))?;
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
    plan.leave_out("parallel_tool_calls");
    plan.finish(&mut body)?;
    to_bytes(&body, chat.request.json_size())
}

fn generation_config<'a>(plan: &mut Plan<'a>, cap: Option<u32>) -> Written<Json<'a>> {
    let mut config = object! {};
    config.set("maxOutputTokens", cap.map(Value::from));
    config.set("stopSequences", plan.stop()?);
    for (theirs, ours) in SAMPLING {
        config.set(ours, plan.take_json(theirs));
    }
    if let Some(asked) = plan.thinking()? {
        // Merged with the provider's own, it could state both a level and a budget.
        let native = plan.peek("generationConfig").map_or("", |it| it.json.get());
        if native.contains("\"thinkingLevel\"") || native.contains("\"thinkingBudget\"") {
            plan.chat.leave_out("reasoning_effort");
        } else {
            config.set("thinkingConfig", Some(thinking_config(plan.chat, asked)));
        }
    }
    let format = plan.format()?;
    config.set(
        "responseMimeType",
        (!matches!(format, Format::Text)).then_some("application/json"),
    );
    if let Format::Schema { schema, .. } = format {
        config.set("responseJsonSchema", Some(schema));
    }
    Ok(config)
}

/// Models before version 3 take a budget, and later ones a level.
fn thinking_config(chat: &Chat<'_>, asked: Thinking) -> Json<'static> {
    let version = version(chat.model, "gemini");
    let is_pro = chat.model.contains("pro");
    let has_levels = version.is_none_or(|it| it >= (3, 0)) && !chat.has(Quirk::OtherThinkingForm);
    let mut config = object! {};
    match (asked.effort(), asked.budget()) {
        (Some(effort), _) if has_levels => {
            let has_minimal = !is_pro && version.is_none_or(|it| it < (3, 8));
            let least = if has_minimal {
                Effort::Minimal
            } else {
                Effort::Low
            };
            config.set(
                "thinkingLevel",
                Some(json!(effort.clamp(least, Effort::High))),
            );
        }
        _ if has_levels => {}
        // A Pro model cannot stop thinking, and a Flash model has no budget past this one.
        (_, Some(budget)) => config.set(
            "thinkingBudget",
            Some(json!(budget.clamp(if is_pro { 128 } else { 0 }, 24_576))),
        ),
        (_, None) => config.set("thinkingBudget", Some(json!(-1))),
    }
    config.set(
        "includeThoughts",
        (asked != Thinking::OFF).then_some(Value::Bool(true)),
    );
    config
}

struct GeminiWriter<'a> {
    chat: &'a Chat<'a>,
    /// By id, each call's place in its turn, its name, and its id again if Gemini issued it.
    calls: HashMap<&'a str, (usize, &'a str, Option<&'a str>)>,
}

impl<'a> GeminiWriter<'a> {
    fn turn(&mut self, mut turn: Turn<'a>) -> Written<Json<'a>> {
        // Without ids, only their order ties the results to the calls.
        turn.items.sort_by_key(|item| match item.content {
            Content::Result { id, .. } => self.calls.get(id).map_or(0, |&(place, ..)| place),
            _ => usize::MAX,
        });
        let role = if turn.role == "assistant" {
            "model"
        } else {
            "user"
        };
        Ok(object! {"role": role, "parts": self.parts(turn.items)?})
    }

    fn parts(&mut self, items: Vec<Item<'a>>) -> Written<Json<'a>> {
        // Gemini signs the first call of a turn, and nobody else signs any.
        let is_signed = items
            .iter()
            .any(|it| matches!(&it.content, Content::Call(call) if call.signature.is_some()));
        // Older models take no media inside a result, and every model takes it afterwards.
        let (mut parts, mut from_results) = (Vec::new(), Vec::new());
        for (place, item) in items.into_iter().enumerate() {
            parts.push(match item.content {
                Content::Text(text, mark) => {
                    let mut part = object! {"text": text};
                    part.set("thoughtSignature", mark.signature);
                    part
                }
                Content::Media(media) => attachment(media)?,
                Content::Call(call) => self.call(place, &call, is_signed),
                Content::Result { id, items } => self.result(id, items, &mut from_results)?,
                Content::Reasoning(_) => continue,
            });
        }
        Ok(parts.into_iter().chain(from_results).collect())
    }

    fn call(&mut self, place: usize, call: &PastCall<'a>, is_signed: bool) -> Json<'a> {
        let issued = Some(call.id).filter(|id| is_signed && !id.starts_with(INVENTED_ID));
        self.calls.insert(call.id, (place, call.name, issued));
        let mut function = object! {"name": call.name, "args": call.object(self.chat)};
        function.set("id", issued);
        let mut part = object! {"functionCall": function};
        part.set(
            "thoughtSignature",
            if is_signed {
                call.signature
            } else {
                Some(FOREIGN_SIGNATURE)
            },
        );
        part
    }

    fn result(
        &self,
        id: &str,
        items: Vec<Item<'a>>,
        attachments: &mut Vec<Json<'a>>,
    ) -> Written<Json<'a>> {
        let Some(&(_, name, issued)) = self.calls.get(id) else {
            return invalid(format!("no tool call has the id {}", quoted(id)));
        };
        let mut output = String::new();
        for item in items {
            match item.content {
                Content::Text(text, _) => output += &text,
                Content::Media(media) => attachments.push(attachment(media)?),
                _ => {}
            }
        }
        let mut result = object! {"name": name, "response": object! {"output": output}};
        result.set("id", issued);
        Ok(object! {"functionResponse": result})
    }
}

fn attachment(media: Media<'_>) -> Written<Json<'_>> {
    let kind = media.media_type;
    match media.place {
        MediaLocation::Base64(data) => {
            Ok(object! {"inlineData": object! {"mimeType": kind, "data": data}})
        }
        MediaLocation::Link(url) => {
            Ok(object! {"fileData": object! {"mimeType": kind, "fileUri": url}})
        }
        MediaLocation::Id(_) => unfit("another provider's `file_id`"),
    }
}

fn tool(tool: Tool<'_>) -> Json<'_> {
    let schema = tool.schema();
    let mut written = object! {"name": tool.name};
    written.set("description", tool.description);
    written.set("parametersJsonSchema", schema);
    written
}

pub(super) fn embeddings(request: &EmbeddingRequest, model: &str) -> Written {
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
        json_size(&request.input),
    )
}
