//! What each provider's replies look like on the wire.

mod anthropic;
pub(crate) mod common;
mod gemini;
mod history;
mod openai;
mod responses;
mod script;

use serde_json::Value;

use super::Received;
use common::{MockAnswer, MockDialect, MockError, MockRoute, MockUsage};
use script::blocks;
pub(super) use script::{Events, MockThinking};

impl MockDialect {
    /// An unknown path has no route, and gets OpenAI's errors.
    pub(super) fn of(path: &str) -> (Self, Option<MockRoute>) {
        match path.rsplit(['/', ':']).next().unwrap_or_default() {
            "completions" if path.ends_with("/chat/completions") => {
                (Self::OpenAi, Some(MockRoute::Chat))
            }
            "embeddings" => (Self::OpenAi, Some(MockRoute::Embed)),
            "responses" => (Self::Responses, Some(MockRoute::Chat)),
            "messages" | "rawPredict" | "streamRawPredict" => {
                (Self::Anthropic, Some(MockRoute::Chat))
            }
            "generateContent" | "streamGenerateContent" => (Self::Gemini, Some(MockRoute::Chat)),
            "embedContent" | "batchEmbedContents" => (Self::Gemini, Some(MockRoute::Embed)),
            _ => (Self::OpenAi, None),
        }
    }

    pub(super) fn chat(
        self,
        request: &Received,
        answer: &MockAnswer,
        thinking: &MockThinking,
        tokens: MockUsage,
    ) -> Value {
        let blocks = blocks(request, answer, thinking, self.call_id());
        match self {
            Self::OpenAi => openai::chat(request, &blocks, tokens),
            Self::Anthropic => anthropic::chat(request, &blocks, tokens),
            Self::Gemini => gemini::chat(request, &blocks, tokens),
            Self::Responses => responses::chat(request, &blocks, tokens),
        }
    }

    pub(super) fn stream(
        self,
        request: &Received,
        answer: &MockAnswer,
        thinking: &MockThinking,
        tokens: MockUsage,
    ) -> Events {
        let blocks = blocks(request, answer, thinking, self.call_id());
        match self {
            Self::OpenAi => openai::stream(request, &blocks, tokens),
            Self::Anthropic => anthropic::stream(request, &blocks, tokens),
            Self::Gemini => gemini::stream(request, &blocks, tokens),
            Self::Responses => responses::stream(request, &blocks, tokens),
        }
    }

    fn call_id(self) -> &'static str {
        if self == Self::Anthropic {
            "toolu_mock"
        } else {
            "call_mock"
        }
    }

    pub(super) fn embeddings(self, request: &Received, tokens: MockUsage) -> Value {
        match self {
            Self::Gemini => gemini::embeddings(request),
            _ => openai::embeddings(request, tokens),
        }
    }

    /// A 400 with these words.
    pub(super) fn objection(self, problem: &str) -> Value {
        let (_, mut body) = self.error(MockError::Status(400));
        body["error"]["message"] = problem.into();
        body
    }

    pub(super) fn error(self, refusal: MockError) -> (u16, Value) {
        match self {
            Self::OpenAi | Self::Responses => openai::error(refusal),
            Self::Anthropic => anthropic::error(refusal),
            Self::Gemini => gemini::error(refusal),
        }
    }

    /// Gemini gives its hint in the body instead.
    pub(super) fn hint_headers(self, refusal: MockError) -> Vec<(String, String)> {
        match refusal {
            MockError::Throttled(wait) if self != Self::Gemini => crate::hint::headers(wait)
                .map(|(name, value)| (name.to_owned(), value.to_string()))
                .into(),
            _ => Vec::new(),
        }
    }
}
