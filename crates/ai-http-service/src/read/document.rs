//! The fields that matter in a reply or a stream event, of every dialect at once.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::loose::Loose;
use super::usage::TokenCounts;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Document<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: Loose<'a>,
    pub(crate) object: Loose<'a>,
    pub(crate) id: Loose<'a>,
    pub(crate) model: Loose<'a>,
    pub(crate) error: Option<&'a RawValue>,
    pub(crate) usage: Loose<'a, TokenCounts<'a>>,
    // OpenAI chat
    pub(crate) choices: Loose<'a, Choice<'a>>,
    // OpenAI Responses
    pub(crate) response: Loose<'a, Document<'a>>,
    pub(crate) status: Loose<'a>,
    pub(crate) output: Loose<'a, Part<'a>>,
    pub(crate) item: Loose<'a, Part<'a>>,
    pub(crate) output_index: Loose<'a>,
    pub(crate) incomplete_details: Loose<'a, Reason<'a>>,
    // Anthropic
    pub(crate) message: Loose<'a, Document<'a>>,
    pub(crate) content: Loose<'a, Part<'a>>,
    pub(crate) content_block: Loose<'a, Part<'a>>,
    pub(crate) delta: Loose<'a, Part<'a>>,
    pub(crate) index: Loose<'a>,
    pub(crate) stop_reason: Loose<'a>,
    // Gemini
    pub(crate) candidates: Loose<'a, Candidate<'a>>,
    #[serde(rename = "promptFeedback")]
    pub(crate) prompt_feedback: Loose<'a, Reason<'a>>,
    #[serde(rename = "usageMetadata")]
    pub(crate) usage_metadata: Loose<'a, TokenCounts<'a>>,
    #[serde(rename = "modelVersion")]
    pub(crate) model_version: Loose<'a>,
    #[serde(rename = "responseId")]
    pub(crate) response_id: Loose<'a>,
    // Embeddings
    pub(crate) data: Loose<'a, Embedding<'a>>,
    pub(crate) embeddings: Loose<'a, Embedding<'a>>,
    pub(crate) embedding: Loose<'a, Embedding<'a>>,
    // No standard
    pub(crate) text: Loose<'a>,
    pub(crate) output_text: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Choice<'a> {
    pub(crate) index: Loose<'a>,
    pub(crate) message: Loose<'a, Message<'a>>,
    pub(crate) delta: Loose<'a, Message<'a>>,
    pub(crate) text: Loose<'a>,
    pub(crate) content: Loose<'a>,
    pub(crate) finish_reason: Loose<'a>,
    pub(crate) error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Message<'a> {
    pub(crate) role: Loose<'a>,
    pub(crate) content: Loose<'a, Part<'a>>,
    pub(crate) text: Loose<'a>,
    pub(crate) refusal: Loose<'a>,
    pub(crate) reasoning_content: Loose<'a>,
    pub(crate) reasoning: Loose<'a>,
    pub(crate) reasoning_details: Option<&'a RawValue>,
    pub(crate) reasoning_items: Option<&'a RawValue>,
    pub(crate) thinking_blocks: Option<&'a RawValue>,
    pub(crate) extra_content: Option<&'a RawValue>,
    pub(crate) tool_calls: Loose<'a, WireCall<'a>>,
    pub(crate) function_call: Loose<'a, OtherContent<'a>>,
    pub(crate) audio: Loose<'a, OtherContent<'a>>,
    pub(crate) images: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct WireCall<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: Loose<'a>,
    pub(crate) index: Loose<'a>,
    pub(crate) id: Loose<'a>,
    pub(crate) function: Loose<'a, Function<'a>>,
    pub(crate) custom: Loose<'a, OtherContent<'a>>,
    pub(crate) extra_content: Option<&'a RawValue>,
}

impl WireCall<'_> {
    pub(crate) fn is_custom(&self) -> bool {
        let custom = self.custom.object();
        custom.is_some_and(|custom| !custom.is_blank() || !self.function.is_present())
    }
}

/// A sound, a custom tool's call, or a call in the form that came before `tool_calls`.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct OtherContent<'a> {
    id: Loose<'a>,
    name: Loose<'a>,
    #[serde(alias = "arguments")]
    input: Loose<'a>,
    data: Loose<'a>,
    transcript: Loose<'a>,
}

impl OtherContent<'_> {
    pub(crate) fn is_blank(&self) -> bool {
        let fields = [
            &self.id,
            &self.name,
            &self.input,
            &self.data,
            &self.transcript,
        ];
        fields.iter().all(|field| field.text().is_empty())
    }
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Function<'a> {
    pub(crate) id: Loose<'a>,
    pub(crate) name: Loose<'a>,
    #[serde(alias = "args")]
    pub(crate) arguments: Option<&'a RawValue>,
}

/// A content part, an Anthropic block or its delta, or an item of a Responses output.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Part<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: Loose<'a>,
    pub(crate) text: Loose<'a>,
    pub(crate) refusal: Loose<'a>,
    pub(crate) summary: Loose<'a, Part<'a>>,
    pub(crate) thinking: Loose<'a, Part<'a>>,
    pub(crate) content: Loose<'a, Part<'a>>,
    pub(crate) id: Loose<'a>,
    pub(crate) name: Loose<'a>,
    pub(crate) input: Option<&'a RawValue>,
    pub(crate) partial_json: Loose<'a>,
    pub(crate) signature: Loose<'a>,
    pub(crate) data: Loose<'a>,
    pub(crate) encrypted_content: Loose<'a>,
    pub(crate) phase: Loose<'a>,
    pub(crate) call_id: Loose<'a>,
    pub(crate) arguments: Option<&'a RawValue>,
    pub(crate) stop_reason: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(crate) struct Candidate<'a> {
    pub(crate) index: Loose<'a>,
    pub(crate) content: Loose<'a, GeminiContent<'a>>,
    pub(crate) finish_reason: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct GeminiContent<'a> {
    pub(crate) parts: Loose<'a, GeminiPart<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(crate) struct GeminiPart<'a> {
    pub(crate) text: Loose<'a>,
    pub(crate) thought: Loose<'a>,
    pub(crate) thought_signature: Loose<'a>,
    pub(crate) function_call: Loose<'a, Function<'a>>,
    pub(crate) inline_data: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Reason<'a> {
    #[serde(alias = "blockReason")]
    pub(crate) reason: Loose<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Embedding<'a> {
    pub(crate) index: Loose<'a>,
    #[serde(default, alias = "values")]
    pub(super) embedding: super::vector::Vector,
}
