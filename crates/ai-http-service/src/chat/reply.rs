use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use serde_json::{Value, json};
use tower_ai_core::{Source, Usage};

use super::{Delta, FinishReason, ToolCall, ToolCallDelta};
use crate::receipt::{Receipt, receipt_methods};

/// A whole answer to a [`ChatRequest`](crate::ChatRequest). Clones share the text.
#[derive(Clone)]
pub struct ChatReply {
    pub(crate) answer: Arc<Answer>,
    pub(crate) receipt: Receipt,
}

#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) reasoning: String,
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) finish: Option<FinishReason>,
    pub(crate) warnings: Vec<String>,
    /// The body, if it was a standard OpenAI one.
    pub(crate) verbatim: Option<Bytes>,
}

receipt_methods!(ChatReply);

impl ChatReply {
    /// An answer that no model gave. Its source is [`Source::Static`].
    pub fn from_text(text: impl Into<String>) -> Self {
        let answer = Answer {
            text: text.into(),
            finish: Some(FinishReason::Stop),
            ..Answer::default()
        };
        let mut receipt = Receipt::default();
        receipt.report.source = Some(Source::Static);
        Self {
            answer: Arc::new(answer),
            receipt,
        }
    }

    /// The visible text, or the model's refusal. With several choices, that of the first.
    pub fn text(&self) -> &str {
        &self.answer.text
    }

    /// The model's reasoning, if the provider shows it.
    pub fn reasoning(&self) -> Option<&str> {
        Some(&*self.answer.reasoning).filter(|reasoning| !reasoning.is_empty())
    }

    /// The tools that the model wants run.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.answer.tool_calls
    }

    /// Why the model stopped, if the provider said.
    pub fn finish_reason(&self) -> Option<&FinishReason> {
        self.answer.finish.as_ref()
    }

    /// What was odd about a reply that could still be read.
    pub fn warnings(&self) -> &[String] {
        &self.answer.warnings
    }

    /// About how many bytes of memory the reply holds.
    pub fn approximate_size(&self) -> usize {
        let Answer {
            text,
            reasoning,
            tool_calls,
            verbatim,
            ..
        } = &*self.answer;
        let calls = tool_calls
            .iter()
            .map(|call| size_of::<ToolCall>() + call.size());
        let attempts = self.attempts().iter();
        let errors = attempts.filter_map(|attempt| attempt.error.as_ref().map(String::len));
        size_of::<(Self, Answer)>()
            + size_of_val(self.attempts())
            + self.model().len()
            + text.len()
            + reasoning.len()
            + verbatim.as_ref().map_or(0, Bytes::len)
            + calls.chain(errors).sum::<usize>()
    }

    /// The reply as an OpenAI chat completion. One that arrived as such keeps all its fields.
    pub fn to_openai(&self) -> Value {
        let verbatim = self.answer.verbatim.as_ref();
        if let Some(body) = verbatim.and_then(|body| serde_json::from_slice(body).ok()) {
            return body;
        }
        let mut message = self.answer.message();
        if let Some(reasoning) = self.reasoning() {
            message["reasoning_content"] = reasoning.into();
        }
        let finish = self.finish_reason().map_or("stop", FinishReason::as_str);
        let mut body = envelope("chat.completion", &self.receipt);
        body["choices"] = json!([{"index": 0, "message": message, "finish_reason": finish}]);
        if let Some(usage) = self.usage() {
            body["usage"] = openai_usage(usage);
        }
        body
    }
}

impl Answer {
    pub(crate) fn push(&mut self, delta: Delta) {
        match delta {
            Delta::Text(more) => append(&mut self.text, more),
            Delta::Reasoning(more) => append(&mut self.reasoning, more),
            Delta::ToolCall(ToolCallDelta { index, call: more }) => {
                let Some(call) = self.tool_calls.get_mut(index) else {
                    return self.tool_calls.push(*more);
                };
                append(&mut call.arguments, more.arguments);
                for (whole, late) in [
                    (&mut call.name, more.name),
                    (&mut call.signature, more.signature),
                ] {
                    if whole.is_empty() {
                        *whole = late;
                    }
                }
            }
        }
    }

    pub(super) fn into_deltas(self) -> impl Iterator<Item = Delta> {
        let calls = self.tool_calls.into_iter().map(Box::new).enumerate();
        [Delta::Reasoning(self.reasoning), Delta::Text(self.text)]
            .into_iter()
            .filter(|delta| delta.size() > 0)
            .chain(calls.map(|(index, call)| Delta::ToolCall(ToolCallDelta { index, call })))
    }

    /// The answer as an assistant's message.
    pub(super) fn message(&self) -> Value {
        if self.tool_calls.is_empty() {
            return json!({"role": "assistant", "content": self.text});
        }
        let calls: Value = self.tool_calls.iter().map(ToolCall::to_openai).collect();
        let content = Some(&self.text).filter(|text| !text.is_empty());
        json!({"role": "assistant", "content": content, "tool_calls": calls})
    }
}

fn append(text: &mut String, more: String) {
    if text.is_empty() {
        *text = more;
    } else {
        text.push_str(&more);
    }
}

/// The fields that OpenAI's clients expect around the choices.
pub(super) fn envelope(object: &str, receipt: &Receipt) -> Value {
    let created = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let model = Some(&*receipt.model).filter(|model| !model.is_empty());
    json!({
        "id": format!("chatcmpl-{:016x}", fastrand::u64(..)),
        "object": object,
        "created": created.as_secs(),
        "model": model.unwrap_or(receipt.source().as_str()),
    })
}

pub(super) fn openai_usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens(),
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    })
}
