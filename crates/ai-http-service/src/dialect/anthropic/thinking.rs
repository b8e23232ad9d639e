//! Asks Claude to think, in the form that the model takes.
//!
//! Up to 4.5 a model takes a budget of tokens. From 4.6 it adapts, and takes an effort. A budget
//! comes with rules that adaptive thinking lacks, and where a request breaks one, the thinking gives
//! way, since an answer without it is better than none.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::ReasoningEffort as Effort;
use crate::compact::parsed;
use crate::dialect::effort::{Thinking, version};
use crate::dialect::json::{Json, object};
use crate::dialect::plan::{Content, Plan, Turn};
use crate::dialect::written::Written;
use crate::quirks::{Quirk, SAMPLING};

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
    let version = version(chat.model, "claude");
    let native = plan
        .peek("thinking")
        .filter(|it| it.is_native || !is_for_another_version(it.json, version))
        .map(|it| it.json)
        .filter(|json| is_anthropic_form(json));
    if native.is_some() {
        plan.take_json("thinking");
    }
    let asked = plan.thinking()?;
    // A Claude with no version in its name is taken for a new one. Other models are behind
    // servers that imitate the API, and those know only budgets.
    let adapts = version.map_or(chat.model.contains("claude"), |it| it >= (4, 6))
        != chat.has(Quirk::OtherThinkingForm);
    let effort = asked
        .and_then(Thinking::effort)
        .filter(|it| adapts && *it != Effort::None);
    let effort = effort.map(|effort| match effort {
        // This level came with 4.7.
        Effort::XHigh if version == Some((4, 6)) => json!(Effort::High),
        _ => json!(effort.max(Effort::Low)),
    });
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
            // With no effort stated, it would think as hard as it does by default.
            let effort = (adapts && native.is_none()).then(|| json!(Effort::Low));
            return Ok(ThinkingFields {
                thinking: None,
                effort,
            });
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
        SAMPLING.into_iter().for_each(|name| plan.leave_out(name));
    }
    Ok(ThinkingFields {
        thinking: Some(native.map_or(thinking.into(), Json::from)),
        effort,
    })
}

/// Whether a `thinking` object is Anthropic's. DeepSeek's has no budget.
fn is_anthropic_form(json: &RawValue) -> bool {
    let thinking = parsed(json);
    thinking["budget_tokens"].is_number()
        || thinking["type"].as_str().is_some_and(|it| it != "enabled")
}

/// Whether a `thinking` object has the form that this Claude refuses. Only 4.6 takes both.
fn is_for_another_version(json: &RawValue, version: Option<(u8, u8)>) -> bool {
    version.is_some_and(|version| match parsed(json)["type"].as_str() {
        Some("enabled") => version > (4, 6),
        Some("adaptive") => version < (4, 6),
        Some("between_tools") => version < (5, 5),
        _ => false,
    })
}

/// Whether a budget may be set. Claude takes a tool loop for one turn, and refuses a budget unless
/// the loop so far has its own thinking in it.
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
