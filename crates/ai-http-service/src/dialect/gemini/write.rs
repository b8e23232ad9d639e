use serde_json::{Value, json};

use super::{CONFIG_NAMES, FOREIGN_SIGNATURE, resource};
use crate::dialect::Chat;
use crate::dialect::effort::{Thinking, version};
use crate::dialect::ids::CallsById;
use crate::dialect::json::{Json, object};
use crate::dialect::plan::{
    Content, Format, HistoryRules, Item, Media, MediaLocation, PastCall, Plan, SystemPrompts, Tool,
    Turn, is_default,
};
use crate::dialect::written::{Written, invalid, quoted, to_bytes, unfit};
use crate::quirks::Quirk;
use crate::read::INVENTED_ID;
use crate::tokens::json_size;
use crate::{EmbeddingRequest, ReasoningEffort as Effort, ToolChoice};

const HISTORY_RULES: HistoryRules = HistoryRules {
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
    let mut plan = Plan::new(chat, &HISTORY_RULES)?;
    let mut writer = GeminiWriter {
        chat,
        calls: CallsById::new(),
    };
    let turns = std::mem::take(&mut plan.turns);
    let mut contents = Vec::new();
    if turns.first().is_some_and(|turn| turn.role == "assistant") {
        let parts = Json::List(vec![object! {"text": OPENING}]);
        contents.push(object! {"role": "user", "parts": parts});
    }
    for turn in turns {
        writer.turn(turn, &mut contents)?;
    }
    let mut body = object! {"contents": Json::List(contents)};
    let system = Json::List(writer.parts(std::mem::take(&mut plan.system))?);
    body.set(
        "systemInstruction",
        system.filled().map(|parts| object! {"parts": parts}),
    );
    body.set(
        "generationConfig",
        generation_config(&mut plan, chat.cap)?.filled(),
    );

    let (tools, own_tools) = plan.tools()?;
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
    let functions = tools.into_iter().map(tool).collect::<Json<'_>>().filled();
    let calling = calling.filter(|_| functions.is_some());
    let functions = functions.map(|it| object! {"functionDeclarations": it});
    body.set(
        "tools",
        Json::from_iter(functions.into_iter().chain(own_tools)).filled(),
    );
    body.set(
        "toolConfig",
        calling.map(|it| object! {"functionCallingConfig": it}),
    );
    plan.leave_out("parallel_tool_calls");
    plan.finish(&mut body)?;
    to_bytes(&body, chat.request.json_size())
}

fn generation_config<'a>(plan: &mut Plan<'a>, cap: Option<u32>) -> Written<Json<'a>> {
    let mut config = object! {};
    config.set("maxOutputTokens", cap.map(Value::from));
    config.set("stopSequences", plan.stop()?);
    for (openai, gemini) in SAMPLING {
        config.set(gemini, plan.take_json(openai));
    }
    if let Some(asked) = plan.thinking()? {
        // Merged with a setting in Gemini's own terms, ours could add a level to a budget.
        if has_native_thinking(plan) {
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

/// Whether a level or a budget is set in Gemini's own terms, which have two spellings.
fn has_native_thinking(plan: &Plan<'_>) -> bool {
    let keys = [
        "\"thinkingLevel\"",
        "\"thinkingBudget\"",
        "\"thinking_level\"",
        "\"thinking_budget\"",
    ];
    let mut configs = CONFIG_NAMES.into_iter().filter_map(|name| plan.peek(name));
    configs.any(|config| keys.iter().any(|key| config.json.get().contains(key)))
}

/// Models before version 3 take a budget, and later ones a level.
fn thinking_config(chat: &Chat<'_>, asked: Thinking) -> Json<'static> {
    // A model may be given as a path, and `projects/` would pass for Pro.
    let name = chat.model.rsplit('/').next().unwrap_or_default();
    let (version, is_pro) = (version(name, "gemini"), name.contains("pro"));
    let has_levels = version.is_none_or(|it| it >= (3, 0)) && !chat.has(Quirk::OtherThinkingForm);
    let mut config = object! {};
    match (asked.effort(), asked.budget()) {
        (Some(effort), _) if has_levels => {
            let has_minimal = !is_pro && version.is_none_or(|it| it < (3, 7));
            let least = if has_minimal {
                Effort::Minimal
            } else {
                Effort::Low
            };
            config.set(
                "thinkingLevel",
                Some(json!(effort.clamp(least, Effort::XHigh))),
            );
        }
        _ if has_levels => {}
        (_, Some(budget)) => {
            // Pro cannot stop thinking, Lite takes no small budget, and Flash none past 24,576.
            let least = match budget {
                _ if is_pro => 128,
                1.. if name.contains("lite") => 512,
                _ => 0,
            };
            config.set("thinkingBudget", Some(json!(budget.clamp(least, 24_576))));
        }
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
    calls: CallsById<'a, WrittenCall<'a>>,
}

/// What a result needs to know of its call.
#[derive(Clone, Copy)]
struct WrittenCall<'a> {
    /// Its place in its turn.
    place: usize,
    name: &'a str,
    /// Its id, if Gemini issued that.
    issued_id: Option<&'a str>,
}

impl<'a> GeminiWriter<'a> {
    fn turn(&mut self, mut turn: Turn<'a>, contents: &mut Vec<Json<'a>>) -> Written<()> {
        self.calls.start_turn();
        // Older models take no media inside a result, and every model takes it in the next turn.
        let mut attachments = Vec::new();
        let results = self.results(&mut turn.items, &mut attachments)?;
        let mut rest = self.parts(turn.items)?;
        rest.extend(attachments);
        let role = if turn.role == "assistant" {
            "model"
        } else {
            "user"
        };
        // Models from 3.6 may refuse a turn that has anything after its results.
        for parts in [results, rest] {
            if !parts.is_empty() {
                contents.push(object! {"role": role, "parts": Json::List(parts)});
            }
        }
        Ok(())
    }

    /// Writes the results among `items`, and moves their media to `attachments`.
    fn results(
        &mut self,
        items: &mut [Item<'a>],
        attachments: &mut Vec<Json<'a>>,
    ) -> Written<Vec<Json<'a>>> {
        let mut answers = Vec::new();
        for item in items {
            if let Content::Result { id, items } = &mut item.content {
                let Some(call) = self.calls.answer(id) else {
                    return invalid(format!("no tool call has the id {}", quoted(id)));
                };
                answers.push((call, std::mem::take(items)));
            }
        }
        // Without ids, only their order ties the results to the calls.
        answers.sort_by_key(|(call, _)| call.place);
        answers
            .into_iter()
            .map(|(call, items)| result(call, items, attachments))
            .collect()
    }

    /// Writes everything in `items` but the results.
    fn parts(&mut self, items: Vec<Item<'a>>) -> Written<Vec<Json<'a>>> {
        // Gemini signs only the first call of a turn, and other providers sign none. So one
        // signature shows that the whole turn is Gemini's, and needs no stand-in.
        let is_signed = items
            .iter()
            .any(|it| matches!(&it.content, Content::Call(call) if call.signature.is_some()));
        let mut parts = Vec::new();
        for (place, item) in items.into_iter().enumerate() {
            parts.push(match item.content {
                Content::Text(text, mark) => {
                    let mut part = object! {"text": text};
                    part.set("thoughtSignature", mark.signature);
                    part
                }
                Content::Media(media) => attachment(media)?,
                Content::Call(call) => self.call(place, &call, is_signed),
                Content::Result { .. } | Content::Reasoning(_) => continue,
            });
        }
        Ok(parts)
    }

    fn call(&mut self, place: usize, call: &PastCall<'a>, is_signed: bool) -> Json<'a> {
        let issued_id = Some(call.id).filter(|id| is_signed && !id.starts_with(INVENTED_ID));
        let name = call.name;
        self.calls.add(
            call.id,
            WrittenCall {
                place,
                name,
                issued_id,
            },
        );
        let mut function = object! {"name": name, "args": call.object(self.chat)};
        function.set("id", issued_id);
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
}

fn result<'a>(
    call: WrittenCall<'a>,
    items: Vec<Item<'a>>,
    attachments: &mut Vec<Json<'a>>,
) -> Written<Json<'a>> {
    let mut output = String::new();
    for item in items {
        match item.content {
            Content::Text(text, _) => output += &text,
            Content::Media(media) => attachments.push(attachment(media)?),
            _ => {}
        }
    }
    let mut result = object! {"name": call.name, "response": object! {"output": output}};
    result.set("id", call.issued_id);
    Ok(object! {"functionResponse": result})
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

pub(super) const MAX_INPUTS: usize = 100;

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
    if request.inputs().len() > MAX_INPUTS {
        return unfit(format!("over {MAX_INPUTS} inputs in one request"));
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
        json_size(request.input.keep()),
    )
}
