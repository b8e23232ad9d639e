use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How hard a model thinks.
///
/// Anthropic, Gemini and DeepSeek get the nearest level that they have. Others get it as it is, and
/// a model that lacks the level refuses the request.
///
/// It, OpenRouter's `reasoning` and DeepSeek's or Anthropic's `thinking` all become:
///
/// | Provider | Setting |
/// |---|---|
/// | Responses | `reasoning.effort` |
/// | Claude from 4.6 | adaptive `thinking`, and `output_config.effort` |
/// | Earlier Claude, and other models behind that API | a budget of 1,024 (low) to 16,384 (max) tokens, and at most half the output cap |
/// | Gemini from 3 | the nearest `thinkingLevel` |
/// | Earlier Gemini | `thinkingBudget` |
/// | DeepSeek | `thinking.type`, or an effort of low, high or max |
/// | Other hosts that have `host_rules`, but for OpenRouter | `reasoning_effort` |
///
/// The version is read from the model's name. Claude's sampling settings give way to such a setting.
/// A budget itself gives way to a forced tool, to a cap of 1,024 or less, and to a tool loop with a
/// turn that Claude did not think. Each leaves a warning. Claude 4.6 has no `xhigh`, and gets `high`.
/// A budget of 0 means the effort `none`, and a Claude that cannot stop thinking gets `low` for that.
///
/// Responses and those other hosts get an effort unchanged, `medium` for thinking that is only turned
/// on, and `low` to `high` for a budget. A model that lacks the level refuses it, and a chain moves
/// on. Mistral Small and Medium take only `none` and `high`, so name one of those for them, as in
/// `field_for("mistral", "reasoning_effort", "high")`.
///
/// Anthropic's own `thinking` goes to Claude unchanged, unless the request has a budget for 4.7 or
/// later, or `adaptive` for 4.5 or earlier. Then the table applies. One that is set for the provider
/// is never restated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReasoningEffort {
    /// No thinking, or the least that the model allows.
    None,
    /// Less than `Low`.
    Minimal,
    /// About 1,000 tokens, for a model that takes a budget.
    Low,
    /// About 2,000.
    Medium,
    /// About 4,000.
    High,
    /// About 8,000.
    XHigh,
    /// About 16,000.
    Max,
}

/// Whether the model calls a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// It decides.
    Auto,
    /// It must call at least one.
    Required,
    /// It must not.
    None,
    /// It must call this one.
    Named(String),
}

impl ToolChoice {
    pub(crate) fn to_openai(&self) -> Value {
        match self {
            Self::Auto => "auto".into(),
            Self::Required => "required".into(),
            Self::None => "none".into(),
            Self::Named(name) => json!({"type": "function", "function": {"name": name}}),
        }
    }
}
