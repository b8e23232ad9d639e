//! The APIs that providers speak.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The API that a provider speaks. It serialises as `openai`, `anthropic`, `gemini` or `responses`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's chat completions, which most relays and local servers speak too.
    #[default]
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
    /// Google's `generateContent`.
    Gemini,
    /// OpenAI's Responses, which its newest models need for tools. It is asked to store nothing.
    Responses,
}

/// What a provider takes from its token limits for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Counting {
    /// All of its tokens.
    InputAndOutput,
    /// Its prompt or its output cap, whichever is larger, as OpenAI does.
    LargerOfInputAndCap,
    /// All but the tokens that were read from a cache, as Anthropic does.
    UncachedInputAndOutput,
    /// Its prompt alone, as Gemini does.
    Input,
}

impl Api {
    pub(crate) const ALL: [Self; 4] =
        [Self::OpenAi, Self::Gemini, Self::Responses, Self::Anthropic];
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Responses => "responses",
        })
    }
}
