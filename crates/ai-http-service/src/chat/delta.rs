use std::fmt;

use serde_json::{Value, json};

use crate::reasoning::EXTRA;
use crate::tokens::json_size;

/// A piece of a streamed reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta {
    /// More of the visible text, or of a refusal.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// The start of a tool call, or more of its arguments.
    ToolCall(ToolCallDelta),
    /// The answer broke off and a new one follows, so discard all that came so far. Only a
    /// [restarting](crate::ChatStream::restarting) stream gives this.
    Discard,
}

impl Delta {
    /// The visible text, if this piece is some.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Text(text) | Self::Reasoning(text) => text.len(),
            Self::ToolCall(piece) => piece.call.size(),
            Self::Discard => 0,
        }
    }
}

/// A tool that the model wants run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
    /// Its `extra_content`, which holds reasoning for the next turn, or null.
    pub(crate) extra: Value,
}

impl ToolCall {
    /// A call for a reply of your own. `arguments` is JSON text.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
            extra: Value::Null,
        }
    }

    /// The id to give to [`ChatRequest::tool_result`](crate::ChatRequest::tool_result).
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments as the model wrote them, which is normally a JSON object.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    pub(crate) fn size(&self) -> usize {
        let extra = if self.extra.is_null() {
            0
        } else {
            json_size(&self.extra)
        };
        self.id.len() + self.name.len() + self.arguments.len() + extra
    }

    pub(crate) fn to_openai(&self) -> Value {
        let mut call = json!({"function": {"arguments": self.arguments}});
        if !self.id.is_empty() {
            call["id"] = json!(self.id);
            call["type"] = json!("function");
        }
        if !self.name.is_empty() {
            call["function"]["name"] = json!(self.name);
        }
        if !self.extra.is_null() {
            call[EXTRA] = self.extra.clone();
        }
        call
    }
}

/// A piece of a [`ToolCall`]. The id and name come first; the arguments are to be joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCallDelta {
    pub(crate) index: usize,
    pub(crate) call: Box<ToolCall>,
}

impl ToolCallDelta {
    /// Which of the reply's tool calls this belongs to, counted from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The call's id, in its first piece.
    pub fn id(&self) -> Option<&str> {
        Some(self.call.id()).filter(|id| !id.is_empty())
    }

    /// The tool's name, in the call's first piece.
    pub fn name(&self) -> Option<&str> {
        Some(self.call.name()).filter(|name| !name.is_empty())
    }

    /// More of the arguments.
    pub fn arguments(&self) -> &str {
        self.call.arguments()
    }
}

/// Why the model stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// It had finished, or met a stop sequence.
    Stop,
    /// It reached the output cap or the end of its context.
    Length,
    /// It wants tools run.
    ToolCalls,
    /// A filter ended the reply.
    ContentFilter,
    /// The provider's own tools ran long. It goes on if the reply is sent back as the last turn.
    Paused,
    /// A reason with no common meaning, as the provider spelled it.
    Other(String),
}

impl FinishReason {
    /// OpenAI's name for the reason, or else the provider's.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
            Self::ContentFilter => "content_filter",
            Self::Paused => "pause_turn",
            Self::Other(reason) => reason,
        }
    }

    /// Whether this reason explains a reply with nothing in it.
    pub(crate) fn excuses_silence(reason: Option<&Self>) -> bool {
        matches!(
            reason,
            Some(Self::Length | Self::ContentFilter | Self::Paused)
        )
    }

    /// Whether OpenAI's clients know this reason.
    pub(crate) fn is_openai(reason: &str) -> bool {
        matches!(
            reason,
            "stop" | "length" | "tool_calls" | "content_filter" | "function_call"
        )
    }

    /// The nearest reason that OpenAI's clients know.
    pub(crate) fn to_openai(reason: Option<&Self>) -> &str {
        match reason {
            Some(Self::Paused) => "length",
            Some(reason) if Self::is_openai(reason.as_str()) => reason.as_str(),
            _ => "stop",
        }
    }

    /// The common meaning of a provider's reason, given in lower case.
    pub(crate) fn from_wire(reason: &str) -> Option<Self> {
        Some(match reason {
            "stop" | "end_turn" | "stop_sequence" => Self::Stop,
            "pause_turn" => Self::Paused,
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded"
            | "continuation" => Self::Length,
            "tool_calls" | "tool_use" => Self::ToolCalls,
            "content_filter"
            | "refusal"
            | "safety"
            | "recitation"
            | "blocklist"
            | "spii"
            | "prohibited_content"
            | "escalation"
            | "model_armor"
            | "image_safety"
            | "image_prohibited_content"
            | "image_recitation" => Self::ContentFilter,
            _ => return None,
        })
    }
}

impl fmt::Display for FinishReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
