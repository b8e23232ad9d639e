use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How hard a model thinks.
///
/// Anthropic, Gemini and DeepSeek get the nearest level that they have. Others get it as it is, and
/// a model that lacks the level refuses the request.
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
