//! The rules that each API holds a conversation to. A breach gives the words of its 400.

use std::collections::HashSet;

use serde_json::Value;

use super::common::{MockDialect, model};
use super::script::sign;
use super::{Received, anthropic};

type Checked = Result<(), String>;

fn require(holds: bool, problem: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn only(object: &Value, known: &[&str]) -> Checked {
    let mut names = object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name);
    let unknown = names.find(|name| !known.contains(&name.as_str()));
    unknown.map_or(Ok(()), |name| {
        Err(format!("property '{name}' is unsupported"))
    })
}

impl MockDialect {
    pub(in crate::mock) fn check_history(self, request: &Received) -> Checked {
        require(!request.turns().is_empty(), "the conversation is empty")?;
        match self {
            Self::OpenAi => chat_completions(request),
            Self::Anthropic => messages(request),
            Self::Gemini => contents(request),
            Self::Responses => input_items(request),
        }
    }
}

fn chat_completions(request: &Received) -> Checked {
    let [is_deepseek, is_mistral] =
        ["deepseek", "mistral"].map(|name| model(request).starts_with(name));
    let mut known = vec![
        "role",
        "content",
        "name",
        "refusal",
        "tool_calls",
        "tool_call_id",
    ];
    known.extend(is_deepseek.then_some("reasoning_content"));
    let mut unanswered = Vec::new();
    for message in request.turns() {
        only(message, &known)?;
        let role = text(&message["role"]);
        require(
            role != "developer" || !(is_deepseek || is_mistral),
            "unknown role `developer`",
        )?;
        if role == "tool" {
            let asked = unanswered
                .iter()
                .position(|id| *id == &message["tool_call_id"]);
            unanswered
                .remove(asked.ok_or("a tool message must answer a call of the message before it")?);
            continue;
        }
        require(
            unanswered.is_empty(),
            "each call must be followed by a tool message",
        )?;
        let needs_reasoning =
            is_deepseek && role == "assistant" && !list(&request.body["tools"]).is_empty();
        require(
            !needs_reasoning || !text(&message["reasoning_content"]).is_empty(),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )?;
        for call in list(&message["tool_calls"]) {
            only(call, &["id", "type", "function"])?;
            let id = text(&call["id"]);
            let is_nine = id.len() == 9 && id.bytes().all(|it| it.is_ascii_alphanumeric());
            require(
                !is_mistral || is_nine,
                "Tool call id must be a-z, A-Z, 0-9, with a length of 9.",
            )?;
            require(
                id.len() <= 40,
                "Invalid 'tool_calls[0].id': string too long.",
            )?;
            unanswered.push(&call["id"]);
        }
    }
    require(
        unanswered.is_empty(),
        "each call must be followed by a tool message",
    )
}

fn messages(request: &Received) -> Checked {
    let (mut ids, mut unanswered) = (HashSet::new(), Vec::new());
    // The first block of the tool loop that is under way.
    let mut loop_start = None;
    for (at, message) in request.turns().iter().enumerate() {
        only(message, &["role", "content"])?;
        let blocks = list(&message["content"]);
        let results = blocks.iter().take_while(|it| it["type"] == "tool_result");
        let answered: HashSet<_> = results.map(|it| text(&it["tool_use_id"])).collect();
        require(
            answered == unanswered.drain(..).collect(),
            "each `tool_use` must have a `tool_result` at the start of the next message, and no other may",
        )?;
        match text(&message["role"]) {
            "assistant" => loop_start = loop_start.or(blocks.first()),
            "user" => loop_start = loop_start.filter(|_| !answered.is_empty()),
            _ => return Err("a message's role must be user or assistant".into()),
        }
        for block in blocks {
            match text(&block["type"]) {
                "text" => require(
                    !text(&block["text"]).trim().is_empty(),
                    "text must contain non-whitespace",
                )?,
                "thinking" => require(
                    block["signature"]
                        == anthropic::signature(request, at, text(&block["thinking"])),
                    "Invalid `signature` in `thinking` block",
                )?,
                "tool_use" => {
                    let id = text(&block["id"]);
                    let is_plain = id
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
                    require(
                        is_plain && ids.insert(id),
                        "`tool_use` ids must be unique and plain",
                    )?;
                    require(block["input"].is_object(), "`input` must be an object")?;
                    unanswered.push(id);
                }
                "tool_result" | "image" | "document" | "redacted_thinking" => {}
                kind => return Err(format!("unknown block type `{kind}`")),
            }
        }
    }
    let (thinking, cap) = (
        &request.body["thinking"],
        request.body["max_tokens"].as_u64(),
    );
    if thinking["type"] != "enabled" {
        return Ok(());
    }
    let budget = thinking["budget_tokens"].as_u64();
    require(
        budget >= Some(1024) && budget < cap,
        "`budget_tokens` must be from 1024, and under `max_tokens`",
    )?;
    require(
        loop_start.is_none_or(|block| text(&block["type"]).ends_with("thinking")),
        "a final assistant turn must start with a thinking block",
    )
}

fn contents(request: &Received) -> Checked {
    require(
        request.turns()[0]["role"] != "model",
        "contents must start with the user's turn",
    )?;
    let mut unanswered = Vec::new();
    for turn in request.turns() {
        only(turn, &["role", "parts"])?;
        let parts = list(&turn["parts"]);
        require(!parts.is_empty(), "parts must not be empty")?;
        let names = |field| {
            parts
                .iter()
                .filter_map(|it| it[field]["name"].as_str())
                .collect::<Vec<_>>()
        };
        require(
            names("functionResponse") == unanswered,
            "each function call must get its response in the next turn",
        )?;
        unanswered = names("functionCall");
        if let Some(first) = parts.iter().find(|it| it["functionCall"].is_object()) {
            let signature = text(&first["thoughtSignature"]);
            require(
                !signature.is_empty(),
                "Function call is missing a thought_signature.",
            )?;
            let is_ours = signature == sign(request, text(&first["functionCall"]["name"]));
            require(
                is_ours || signature == "skip_thought_signature_validator",
                "Corrupted thought signature.",
            )?;
        }
        for file in parts.iter().filter_map(|it| it.get("fileData")) {
            require(
                file["mimeType"].is_string(),
                "fileData must have a mimeType",
            )?;
        }
    }
    Ok(())
}

fn input_items(request: &Received) -> Checked {
    let (items, mut unanswered) = (request.turns(), Vec::new());
    for (at, item) in items.iter().enumerate() {
        match item["type"].as_str().unwrap_or("message") {
            "message" => only(item, &["type", "id", "status", "role", "content", "phase"])?,
            "reasoning" => {
                let id = text(&item["id"]);
                require(
                    item["summary"].is_array(),
                    "a reasoning item must have a summary",
                )?;
                require(
                    item["encrypted_content"] == sign(request, id),
                    "The encrypted content could not be verified.",
                )?;
                let leads_on = |next: &Value| {
                    next["role"] == "assistant"
                        || next["type"] == "function_call"
                        || next["type"] == "reasoning"
                };
                require(
                    items.get(at + 1).is_some_and(leads_on),
                    format!(
                        "Item '{id}' of type 'reasoning' was provided without its required following item."
                    ),
                )?;
            }
            "function_call" => {
                only(
                    item,
                    &["type", "id", "status", "call_id", "name", "arguments"],
                )?;
                unanswered.push(&item["call_id"]);
            }
            "function_call_output" => {
                let asked = unanswered.iter().position(|id| *id == &item["call_id"]);
                unanswered.remove(asked.ok_or("No tool call found for a function call output.")?);
            }
            kind => return Err(format!("unknown item type `{kind}`")),
        }
    }
    require(
        unanswered.is_empty(),
        "No tool output found for a function call.",
    )
}
