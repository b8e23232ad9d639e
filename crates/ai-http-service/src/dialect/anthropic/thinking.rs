//! Asks Claude to think, in the form that the model takes.
//!
//! Up to 4.5 a model takes a budget of tokens. From 4.6 it adapts, and takes an effort. A budget
//! comes with rules that adaptive thinking lacks, and where a request breaks one, the thinking gives
//! way, since an answer without it is better than none.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::ReasoningEffort as Effort;
use crate::compact::parsed;
use crate::dialect::Written;
use crate::dialect::effort::{Thinking, version};
use crate::dialect::json::{Json, object};
use crate::dialect::plan::{Content, Plan, Turn};
use crate::quirks::Quirk;

const MIN_BUDGET: u32 = 1024;

/// For a request that only turns thinking on.
const USUAL_BUDGET: u32 = 2048;

/// The fields `thinking` and `output_config.effort`.
#[derive(Default)]
pub(super) struct ThinkingFields<'a> {
    pub(super) thinking: Option<Json<'a>>,
    pub(super) effort: Option<Value>,
}

pub(super) fn settings<'a>(
    plan: &mut Plan<'a>,
    forces_a_tool: bool,
) -> Written<ThinkingFields<'a>> {
    let chat = plan.chat;
    let native = plan
        .peek("thinking")
        .map(|it| it.json)
        .filter(|json| is_native(json));
    if native.is_some() {
        plan.take_json("thinking");
    }
    let asked = plan.thinking()?;
    let version = version(chat.model, "claude");
    // Servers that imitate the API know budgets, if anything.
    let adapts = version.map_or(chat.model.contains("claude"), |it| it >= (4, 6))
        != chat.has(Quirk::OtherThinkingForm);
    let effort = asked
        .and_then(Thinking::effort)
        .filter(|it| adapts && *it != Effort::None);
    let effort = effort.map(|effort| json!(effort.max(Effort::Low)));
    let give_way = |why: &str| {
        chat.warn(format!("thinking was left out of the request, since {why}"));
        Ok(ThinkingFields::default())
    };

    let thinking = match (native, asked) {
        (None, None) => return Ok(ThinkingFields::default()),
        (Some(json), _) => parsed(json),
        (None, Some(Thinking::OFF)) => json!({"type": "disabled"}),
        (None, Some(_)) if adapts => json!({"type": "adaptive"}),
        (None, Some(_)) if forces_a_tool => return give_way("a tool is forced"),
        (None, Some(asked)) => {
            // The budget comes out of the cap, and half of that is kept for the answer.
            let cap = chat.cap.unwrap_or(u32::MAX);
            if cap <= MIN_BUDGET {
                return give_way("the output cap leaves no room for it");
            }
            let budget = asked
                .budget()
                .unwrap_or(USUAL_BUDGET)
                .min(cap / 2)
                .max(MIN_BUDGET);
            json!({"type": "enabled", "budget_tokens": budget})
        }
    };
    match thinking["type"].as_str() {
        Some("disabled") if chat.has(Quirk::AlwaysThinks) => {
            chat.warn("the model's thinking cannot be turned off".into());
            return Ok(ThinkingFields::default());
        }
        Some("disabled") => {
            return Ok(ThinkingFields {
                thinking: Some(object! {"type": "disabled"}),
                effort: None,
            });
        }
        Some("enabled") if !can_resume(&plan.turns) => {
            return give_way("this tool loop has a turn without it");
        }
        Some("enabled") => chat.notes.labels_calls.set(true),
        _ => {}
    }
    if native.is_none() {
        // A thinking model takes no sampling settings.
        ["temperature", "top_p", "top_k"]
            .into_iter()
            .for_each(|name| plan.leave_out(name));
    }
    Ok(ThinkingFields {
        thinking: Some(native.map_or(thinking.into(), Json::from)),
        effort,
    })
}

/// Whether a `thinking` object is Anthropic's. DeepSeek's has no budget.
fn is_native(json: &RawValue) -> bool {
    let thinking = parsed(json);
    thinking["budget_tokens"].is_number()
        || thinking["type"].as_str().is_some_and(|it| it != "enabled")
}

/// With a budget, a whole tool loop counts as one turn, which must have been thought from its start.
fn can_resume(turns: &[Turn<'_>]) -> bool {
    let has_result = |turn: &Turn<'_>| {
        turn.items
            .iter()
            .any(|it| matches!(it.content, Content::Result { .. }))
    };
    let in_loop = turns
        .iter()
        .rev()
        .take_while(|turn| turn.role == "assistant" || has_result(turn));
    in_loop
        .filter(|turn| turn.role == "assistant")
        .all(|turn| turn.is_ours)
}
