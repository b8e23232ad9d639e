//! What each provider's replies look like on the wire.

mod anthropic;
mod gemini;
mod history;
mod openai;
mod responses;
mod script;

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;

use super::Received;
use script::blocks;
pub(super) use script::{Events, MockThinking};

/// A keep-alive in a stream whose dialect has no event for one.
const COMMENT: &str = ": ping\n\n";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MockDialect {
    OpenAi,
    Anthropic,
    Gemini,
    Responses,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MockRoute {
    Chat,
    Embed,
}

#[derive(Clone)]
pub(super) enum MockAnswer {
    Text(String),
    ToolCall(String, Value),
}

#[derive(Clone, Copy)]
pub(super) enum MockError {
    Status(u16),
    Throttled(Duration),
    OutOfCredit,
    /// One request costs more than the whole quota.
    TooLarge,
}

#[derive(Clone, Copy)]
pub(super) struct MockUsage {
    pub(super) input: u64,
    pub(super) output: u64,
}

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

impl MockError {
    /// The status and words that most providers use.
    fn describe(self) -> (u16, &'static str) {
        match self {
            Self::Status(status) => {
                let known = StatusCode::from_u16(status).ok();
                (
                    status,
                    known
                        .and_then(|it| it.canonical_reason())
                        .unwrap_or("Error"),
                )
            }
            Self::Throttled(_) => (429, "Rate limit reached."),
            Self::OutOfCredit => (429, "You exceeded your current quota."),
            Self::TooLarge => (429, "Request too large for the limit on tokens per minute."),
        }
    }
}

impl MockUsage {
    pub(super) fn count(request: &Received, answer: Option<&MockAnswer>) -> Self {
        let input: usize = texts(&request.body).iter().map(|text| text.len()).sum();
        let output = match (answer, MockDialect::of(&request.path).1) {
            (Some(MockAnswer::Text(text)), Some(MockRoute::Chat)) => text.len(),
            (Some(MockAnswer::ToolCall(name, args)), Some(MockRoute::Chat)) => {
                name.len() + args.to_string().len()
            }
            _ => 0,
        };
        Self {
            input: input.div_ceil(4) as u64,
            output: output.div_ceil(4) as u64,
        }
    }

    pub(super) fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// The text that a model would read in a request, or in a part of one, in any dialect.
pub(super) fn texts(value: &Value) -> Vec<&str> {
    const HOLDERS: [&str; 9] = [
        "system",
        "systemInstruction",
        "messages",
        "contents",
        "requests",
        "input",
        "content",
        "parts",
        "text",
    ];
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(_) => HOLDERS.iter().flat_map(|key| texts(&value[key])).collect(),
        _ => Vec::new(),
    }
}

fn model(request: &Received) -> &str {
    let in_path = || Some(request.path.rsplit_once("/models/")?.1.rsplit_once(':')?.0);
    request.body["model"]
        .as_str()
        .or_else(in_path)
        .unwrap_or("mock")
}

/// A tool call's arguments in two pieces, since clients must join them.
fn halves(arguments: &Value) -> [String; 2] {
    let text = arguments.to_string();
    let middle = text.chars().count() / 2;
    [
        text.chars().take(middle).collect(),
        text.chars().skip(middle).collect(),
    ]
}

fn data(event: &Value) -> Bytes {
    format!("data: {event}\n\n").into()
}

fn named_event(name: &str, mut fields: Value) -> Bytes {
    fields["type"] = name.into();
    format!("event: {name}\ndata: {fields}\n\n").into()
}

/// A unit vector that depends only on `input`.
fn vector(input: &Value, dimensions: &Value) -> Vec<f64> {
    let bytes = texts(input).concat().into_bytes();
    let seed = bytes.iter().fold(0, |seed: u64, byte| {
        seed.wrapping_mul(257) ^ u64::from(*byte)
    });
    let mut random = fastrand::Rng::with_seed(seed);
    let dimensions = dimensions.as_u64().unwrap_or(8).clamp(1, 4096);
    let vector: Vec<_> = (0..dimensions).map(|_| random.f64() - 0.5).collect();
    let norm = vector.iter().map(|x| x * x).sum::<f64>().sqrt();
    vector.iter().map(|x| x / norm).collect()
}
