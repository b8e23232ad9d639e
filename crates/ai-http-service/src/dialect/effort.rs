//! The ways to ask a model to think, and what each comes to in the others' terms.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::ReasoningEffort as Effort;
use crate::compact::parsed;

/// The fields that ask for it: OpenAI's, OpenRouter's, and Anthropic's or DeepSeek's.
pub(super) const THINKING_FIELDS: [&str; 3] = ["reasoning_effort", "reasoning", "thinking"];

/// The tokens that each effort stands for. `Low` is the least budget that Claude takes, and each
/// level doubles the one before.
const BUDGETS: [(Effort, u32); 7] = [
    (Effort::None, 0),
    (Effort::Minimal, 512),
    (Effort::Low, 1024),
    (Effort::Medium, 2048),
    (Effort::High, 4096),
    (Effort::XHigh, 8192),
    (Effort::Max, 16384),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thinking {
    /// As much as the model sees fit.
    On,
    Effort(Effort),
    /// At least one token. A budget of none is read as [`OFF`](Self::OFF).
    Budget(u32),
}

impl Thinking {
    pub(super) const OFF: Self = Self::Effort(Effort::None);

    /// Reads any of [`THINKING_FIELDS`]. `None` if it says nothing that we know.
    pub(super) fn read(json: &RawValue) -> Option<Self> {
        let field = parsed(json);
        let effort = |name: &Value| serde_json::from_value(name.clone()).ok().map(Self::Effort);
        // `between_tools` is how a Claude that cannot stop thinking is told to do the least.
        let is_off = matches!(field["type"].as_str(), Some("disabled" | "between_tools"));
        if is_off || field["enabled"] == false {
            return Some(Self::OFF);
        }
        let budget = field["budget_tokens"]
            .as_u64()
            .or(field["max_tokens"].as_u64());
        if budget == Some(0) {
            return Some(Self::OFF);
        }
        let is_on = field["type"].is_string() || field["enabled"] == true || field == "default";
        (budget.map(|tokens| Self::Budget(tokens.try_into().unwrap_or(u32::MAX))))
            .or_else(|| effort(field.get("effort").unwrap_or(&field)))
            .or(is_on.then_some(Self::On))
    }

    /// The least effort that covers it.
    pub(super) fn effort(self) -> Option<Effort> {
        match self {
            Self::On => None,
            Self::Effort(effort) => Some(effort),
            Self::Budget(tokens) => {
                let covering = BUDGETS.iter().find(|(_, budget)| *budget >= tokens);
                Some(covering.map_or(Effort::Max, |(effort, _)| *effort))
            }
        }
    }

    pub(super) fn budget(self) -> Option<u32> {
        match self {
            Self::On => None,
            Self::Effort(asked) => BUDGETS
                .iter()
                .find(|(effort, _)| *effort == asked)
                .map(|it| it.1),
            Self::Budget(tokens) => Some(tokens),
        }
    }

    /// As OpenAI's `reasoning_effort`, for a model that may lack the levels past `high`.
    pub(super) fn openai_effort(self) -> Effort {
        match self {
            Self::On => Effort::Medium,
            Self::Effort(effort) => effort,
            Self::Budget(_) => self
                .effort()
                .unwrap_or(Effort::Medium)
                .clamp(Effort::Low, Effort::High),
        }
    }
}

/// The version in a model's name after `family`: (4, 5) for `claude-sonnet-4-5-20250929`.
pub(super) fn version(model: &str, family: &str) -> Option<(u8, u8)> {
    let model = model.to_ascii_lowercase();
    let words = model.split_once(family)?.1.split(['-', '.', '@', ':']);
    let mut numbers = words
        .map(|word| word.parse().ok())
        .skip_while(Option::is_none);
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}
