use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use serde_json::{Map, Value, json};
use tower_ai_core::{Source, Usage};

use super::{Delta, FinishReason, ToolCall, ToolCallDelta};
use crate::read::reader::{Piece, Reader};
use crate::reasoning::{EXTRA, ReasoningKeeper, maker, merge};
use crate::receipt::{Receipt, receipt_methods};
use crate::tokens::json_size;

/// A whole answer to a [`ChatRequest`](crate::ChatRequest). Clones share the text.
#[derive(Clone)]
pub struct ChatReply {
    pub(crate) answer: Arc<ReplyContent>,
    pub(crate) receipt: Box<Receipt>,
}

#[derive(Clone, Default)]
pub(crate) struct ReplyContent {
    pub(crate) text: String,
    pub(crate) reasoning: String,
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) finish: Option<FinishReason>,
    /// The fields of the message that hold its reasoning for the next turn.
    pub(crate) state: Map<String, Value>,
    /// The field in which an OpenAI-compatible provider wants `reasoning` back.
    pub(crate) reasoning_field: Option<&'static str>,
    /// There is content that the fields above lack: an image, a sound, more choices.
    pub(crate) has_more: bool,
    /// The body, if it was a standard OpenAI one.
    pub(crate) verbatim: Option<Bytes>,
    /// The body, if it was in the API of a native request.
    pub(crate) native: Option<Bytes>,
    /// Where in `text` a refusal starts.
    pub(crate) refusal_at: Option<usize>,
}

receipt_methods!(ChatReply);

impl ChatReply {
    /// A guess at the tokens in its text, reasoning and calls, for when no usage was stated.
    pub fn estimated_output_tokens(&self) -> u64 {
        let calls = self
            .tool_calls()
            .iter()
            .map(|it| it.name().len() + it.arguments().len());
        let bytes = self.text().len() + self.reasoning().map_or(0, str::len) + calls.sum::<usize>();
        crate::tokens::tokens_written(bytes as u64)
    }

    /// An answer of your own. Its source is [`Source::Static`], until a provider returns it.
    ///
    /// ```
    /// use ai_http_service::{ChatReply, FinishReason, ToolCall, Usage};
    ///
    /// let reply = ChatReply::from_text("Let me look.")
    ///     .with_tool_call(ToolCall::new("call_1", "tide", r#"{"port":"Brest"}"#))
    ///     .with_usage(Usage::new(12, 9));
    /// assert_eq!(reply.finish_reason(), Some(&FinishReason::ToolCalls));
    /// ```
    pub fn from_text(text: impl Into<String>) -> Self {
        let answer = ReplyContent {
            text: text.into(),
            finish: Some(FinishReason::Stop),
            ..ReplyContent::default()
        };
        let mut receipt = Box::<Receipt>::default();
        receipt.report.source = Some(Source::Static);
        Self {
            answer: Arc::new(answer),
            receipt,
        }
    }

    /// Adds a tool call, and makes that the reason for stopping.
    #[must_use]
    pub fn with_tool_call(mut self, call: ToolCall) -> Self {
        self.edit().tool_calls.push(call);
        self.with_finish_reason(FinishReason::ToolCalls)
    }

    /// Sets the reasoning.
    #[must_use]
    pub fn with_reasoning(mut self, reasoning: impl Into<String>) -> Self {
        self.edit().reasoning = reasoning.into();
        self
    }

    /// Sets why the model stopped.
    #[must_use]
    pub fn with_finish_reason(mut self, reason: FinishReason) -> Self {
        self.edit().finish = Some(reason);
        self
    }

    /// Sets the tokens used, which quotas and prices then count.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.receipt.usage = Some(usage);
        self
    }

    fn edit(&mut self) -> &mut ReplyContent {
        let answer = Arc::make_mut(&mut self.answer);
        (answer.verbatim, answer.native) = (None, None);
        answer
    }

    /// The visible text, or the model's refusal. With several choices, that of the first.
    pub fn text(&self) -> &str {
        &self.answer.text
    }

    /// The part of the text in which the model declines, if the provider marks it.
    pub fn refusal(&self) -> Option<&str> {
        self.text().get(self.answer.refusal_at?..)
    }

    /// The body as it came, if a [native](crate::ChatRequest::native) request was answered in its own API.
    pub fn native_json(&self) -> Option<Bytes> {
        self.answer.native.clone()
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

    /// Whether there is no text and no call, though neither the cap nor a filter stopped the model.
    pub fn is_empty(&self) -> bool {
        let answer = &*self.answer;
        !answer.has_more
            && answer.text.trim().is_empty()
            && answer.tool_calls.is_empty()
            && !FinishReason::excuses_silence(answer.finish.as_ref())
    }

    /// The reply as the model's turn in the next request, with its reasoning.
    pub(crate) fn to_turn(&self) -> Value {
        let mut message = self.answer.message();
        if let (Some(field), Some(reasoning)) = (self.answer.reasoning_field, self.reasoning()) {
            if let (None, Source::Provider(name)) = (maker(&message), self.source()) {
                ReasoningKeeper::new(Arc::clone(name), false).label(&mut message[EXTRA]);
            }
            if maker(&message).is_some() {
                message[field] = reasoning.into();
            }
        }
        message
    }

    /// About how many bytes of memory the reply holds.
    pub fn approximate_size(&self) -> usize {
        let ReplyContent {
            text,
            reasoning,
            tool_calls,
            verbatim,
            native,
            state,
            ..
        } = &*self.answer;
        let calls = tool_calls
            .iter()
            .map(|call| size_of::<ToolCall>() + call.size());
        let attempts = self.attempts().iter();
        let errors = attempts.filter_map(|attempt| attempt.error.as_ref().map(String::len));
        size_of::<(Self, ReplyContent)>()
            + size_of_val(self.attempts())
            + self.model().len()
            + text.len()
            + state.values().map(json_size).sum::<usize>()
            + reasoning.len()
            + verbatim.iter().chain(native).map(Bytes::len).sum::<usize>()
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
        if let Some(refusal) = self.refusal() {
            let before = self.text().strip_suffix(refusal);
            message["content"] = before.filter(|it| !it.is_empty()).into();
            message["refusal"] = refusal.into();
        }
        let finish = FinishReason::to_openai(self.finish_reason());
        let mut body = envelope("chat.completion", &self.receipt);
        body["choices"] = json!([{"index": 0, "message": message, "finish_reason": finish}]);
        if let Some(usage) = self.usage() {
            body["usage"] = openai_usage(usage);
        }
        body
    }

    /// [`to_openai`](Self::to_openai) as JSON to send on. A body that needs no change is not parsed again.
    pub fn to_openai_json(&self) -> Bytes {
        let verbatim = self.answer.verbatim.clone();
        verbatim.unwrap_or_else(|| self.to_openai().to_string().into())
    }
}

impl ReplyContent {
    fn push(&mut self, delta: Delta) {
        match delta {
            Delta::Text(more) => append(&mut self.text, more),
            Delta::Reasoning(more) => append(&mut self.reasoning, more),
            Delta::ToolCall(ToolCallDelta { index, call: more }) => {
                let Some(call) = self.tool_calls.get_mut(index) else {
                    return self.tool_calls.push(*more);
                };
                append(&mut call.arguments, more.arguments);
                if call.name.is_empty() {
                    call.name = more.name;
                }
                merge(&mut call.extra, more.extra);
            }
            Delta::Discard => *self = Self::default(),
        }
    }

    pub(crate) fn add(&mut self, piece: Piece) {
        match piece {
            Piece::Delta(delta) => self.push(delta),
            Piece::State(state) => {
                for (name, more) in state {
                    merge(self.state.entry(name).or_insert(Value::Null), more);
                }
            }
            Piece::Refusal => self.refusal_at = Some(self.text.len()),
            Piece::Chunk { .. } | Piece::Event(_) => {}
        }
    }

    /// Takes what a reader knows only at the end.
    pub(crate) fn conclude(&mut self, reader: &Reader) {
        self.finish = reader.finish.clone();
        self.reasoning_field = reader.reasoning_field;
        self.has_more = reader.has_media || reader.several_choices;
    }

    pub(super) fn into_pieces(mut self) -> impl Iterator<Item = Piece> {
        let filled = |delta: Delta| (delta.size() > 0).then_some(Piece::Delta(delta));
        let refusal = self.refusal_at.map(|at| self.text.split_off(at));
        let prose = [
            filled(Delta::Reasoning(self.reasoning)),
            Some(self.state)
                .filter(|it| !it.is_empty())
                .map(Piece::State),
            filled(Delta::Text(self.text)),
            refusal.as_ref().map(|_| Piece::Refusal),
            refusal.map(Delta::Text).and_then(filled),
        ];
        let calls = self.tool_calls.into_iter().map(Box::new).enumerate();
        let calls = calls.map(|(index, call)| Delta::ToolCall(ToolCallDelta { index, call }));
        prose.into_iter().flatten().chain(calls.map(Piece::Delta))
    }

    /// The answer as an assistant's message.
    fn message(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.text});
        if !self.tool_calls.is_empty() {
            message["content"] = Some(&*self.text).filter(|text| !text.is_empty()).into();
            message["tool_calls"] = self.tool_calls.iter().map(ToolCall::to_openai).collect();
        }
        for (name, value) in &self.state {
            message[name] = value.clone();
        }
        message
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
