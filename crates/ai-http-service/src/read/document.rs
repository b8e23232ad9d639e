//! The fields that matter in a reply or a stream event, of every dialect at once.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::loose::Loose;
use super::usage::Counts;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Document<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Loose<'a>,
    pub(super) object: Loose<'a>,
    pub(super) model: Loose<'a>,
    pub(super) error: Option<&'a RawValue>,
    pub(super) usage: Loose<'a, Counts<'a>>,
    // OpenAI chat
    pub(super) choices: Loose<'a, Choice<'a>>,
    // OpenAI Responses
    pub(super) response: Loose<'a, Document<'a>>,
    pub(super) status: Loose<'a>,
    pub(super) output: Loose<'a, Part<'a>>,
    pub(super) incomplete_details: Loose<'a, Reason<'a>>,
    // Anthropic
    pub(super) message: Loose<'a, Document<'a>>,
    pub(super) content: Loose<'a, Part<'a>>,
    pub(super) content_block: Loose<'a, Part<'a>>,
    pub(super) delta: Loose<'a, Part<'a>>,
    pub(super) index: Loose<'a>,
    pub(super) stop_reason: Loose<'a>,
    // Gemini
    pub(super) candidates: Loose<'a, Candidate<'a>>,
    #[serde(rename = "promptFeedback")]
    pub(super) prompt_feedback: Loose<'a, Reason<'a>>,
    #[serde(rename = "usageMetadata")]
    pub(super) usage_metadata: Loose<'a, Counts<'a>>,
    #[serde(rename = "modelVersion")]
    pub(super) model_version: Loose<'a>,
    // Embeddings
    pub(super) data: Loose<'a, Embedding<'a>>,
    pub(super) embeddings: Loose<'a, Embedding<'a>>,
    pub(super) embedding: Loose<'a, Embedding<'a>>,
    // No standard
    pub(super) text: Loose<'a>,
    pub(super) output_text: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Choice<'a> {
    pub(super) index: Loose<'a>,
    pub(super) message: Loose<'a, Message<'a>>,
    pub(super) delta: Loose<'a, Message<'a>>,
    pub(super) text: Loose<'a>,
    pub(super) content: Loose<'a>,
    pub(super) finish_reason: Loose<'a>,
    pub(super) error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Message<'a> {
    pub(super) content: Loose<'a, Part<'a>>,
    pub(super) text: Loose<'a>,
    pub(super) refusal: Loose<'a>,
    pub(super) reasoning_content: Loose<'a>,
    pub(super) reasoning: Loose<'a>,
    pub(super) reasoning_details: Loose<'a, Part<'a>>,
    pub(super) tool_calls: Loose<'a, Call<'a>>,
    pub(super) function_call: Loose<'a>,
    pub(super) audio: Loose<'a>,
    pub(super) images: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Call<'a> {
    pub(super) index: Loose<'a>,
    pub(super) id: Loose<'a>,
    pub(super) function: Loose<'a, Function<'a>>,
    pub(super) custom: Loose<'a>,
    pub(super) extra_content: Loose<'a, Extra<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Extra<'a> {
    pub(super) google: Loose<'a, Extra<'a>>,
    pub(super) thought_signature: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Function<'a> {
    pub(super) id: Loose<'a>,
    pub(super) name: Loose<'a>,
    #[serde(alias = "args")]
    pub(super) arguments: Option<&'a RawValue>,
}

/// A content part, an Anthropic block or its delta, or an item of a Responses output.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Part<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Loose<'a>,
    pub(super) text: Loose<'a>,
    pub(super) refusal: Loose<'a>,
    pub(super) summary: Loose<'a>,
    pub(super) thinking: Loose<'a, Part<'a>>,
    pub(super) content: Loose<'a, Part<'a>>,
    pub(super) id: Loose<'a>,
    pub(super) name: Loose<'a>,
    pub(super) input: Option<&'a RawValue>,
    pub(super) partial_json: Loose<'a>,
    pub(super) stop_reason: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Candidate<'a> {
    pub(super) index: Loose<'a>,
    pub(super) content: Loose<'a, GeminiContent<'a>>,
    pub(super) finish_reason: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct GeminiContent<'a> {
    pub(super) parts: Loose<'a, GeminiPart<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct GeminiPart<'a> {
    pub(super) text: Loose<'a>,
    pub(super) thought: Loose<'a>,
    pub(super) thought_signature: Loose<'a>,
    pub(super) function_call: Loose<'a, Function<'a>>,
    pub(super) inline_data: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Reason<'a> {
    #[serde(alias = "blockReason")]
    pub(super) reason: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Embedding<'a> {
    pub(super) index: Loose<'a>,
    #[serde(default, alias = "values")]
    pub(super) embedding: super::vector::Vector,
}
