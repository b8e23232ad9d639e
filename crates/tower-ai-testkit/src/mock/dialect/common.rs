//! What every dialect writes its replies from.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;

use crate::mock::Received;
use crate::mock::received::texts;

/// A keep-alive in a stream whose dialect has no event for one.
pub(super) const COMMENT: &str = ": ping\n\n";

#[derive(Clone)]
pub(crate) enum MockAnswer {
    Text(String),
    ToolCall(String, Value),
}

#[derive(Clone, Copy)]
pub(crate) enum MockError {
    Status(u16),
    Throttled(Duration),
    OutOfCredit,
    /// One request costs more than the whole quota.
    TooLarge,
}

#[derive(Clone, Copy)]
pub(crate) struct MockUsage {
    pub(crate) input: u64,
    pub(crate) output: u64,
}

impl MockError {
    /// The status and words that most providers use.
    pub(super) fn describe(self) -> (u16, &'static str) {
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
    pub(crate) fn count(request: &Received, answer: Option<&MockAnswer>) -> Self {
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

    pub(crate) fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

pub(super) fn model(request: &Received) -> &str {
    let in_path = || Some(request.path.rsplit_once("/models/")?.1.rsplit_once(':')?.0);
    request.body["model"]
        .as_str()
        .or_else(in_path)
        .unwrap_or("mock")
}

/// A tool call's arguments in two pieces, since clients must join them.
pub(super) fn halves(arguments: &Value) -> [String; 2] {
    let text = arguments.to_string();
    let middle = text.chars().count() / 2;
    [
        text.chars().take(middle).collect(),
        text.chars().skip(middle).collect(),
    ]
}

pub(super) fn data(event: &Value) -> Bytes {
    format!("data: {event}\n\n").into()
}

pub(super) fn named_event(name: &str, mut fields: Value) -> Bytes {
    fields["type"] = name.into();
    format!("event: {name}\ndata: {fields}\n\n").into()
}

/// A unit vector that depends only on `input`.
pub(super) fn vector(input: &Value, dimensions: &Value) -> Vec<f64> {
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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MockDialect {
    OpenAi,
    Anthropic,
    Gemini,
    Responses,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MockRoute {
    Chat,
    Embed,
}
