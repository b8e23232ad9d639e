//! How one server departs from the API that it speaks.
//!
//! "OpenAI-compatible" servers disagree about things that do not change the question: one refuses
//! a field that the next requires. Each such rule is a [`Quirk`]. A well-known host starts with its
//! own ([`hosts`]), and any server can teach us more by refusing a request ([`lessons`]).
//! [`memory`] decides whose later requests a lesson holds for.
//!
//! Three kinds of field can be left out safely. A *hint* tunes a request, as `seed` does. A
//! *carrier* holds an earlier turn's reasoning, as `reasoning_content` does. An *echo* is a field of
//! a reply that a client sent back with the message, as OpenAI's SDK does with `parsed`.

mod hosts;
mod lessons;
mod memory;

pub(crate) use hosts::Host;
pub(crate) use lessons::{ADDED, Objection};
pub(crate) use memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quirk {
    /// It refuses this hint, wherever in a request that may stand.
    Refuses(&'static str),
    /// It refuses the caller's value for this hint. One in `params` is still sent.
    RefusesCallers(&'static str),
    /// It refuses a higher output cap, where we chose the cap.
    CapAtMost(u32),
    /// It takes the output cap under the other of its two names.
    OtherCapName,
    /// It refuses this carrier of reasoning in an assistant's message.
    RefusesCarrier(&'static str),
    /// It refuses the fields of a reply that clients send back with the message.
    RefusesEchoes,
    RefusesDeveloperRole,
    /// A call's id may have 40 characters at most.
    ShortCallIds,
    /// A call's id must be nine letters or digits.
    NineCharacterCallIds,
    /// Where there are tools, every assistant's message must have `reasoning_content`.
    NeedsReasoningContent,
    /// A turn's first call must have one of Gemini's signatures.
    NeedsSignatures,
    /// It takes `reasoning_effort`, and not other hosts' `thinking` or `reasoning` objects.
    OnlyReasoningEffort,
    /// It stops thinking for `thinking.type`, and has the efforts low, high and max.
    ThinkingSwitch,
    /// The model takes a thinking budget where its name suggests a level or an effort. For
    /// Anthropic's API it also stands for the reverse.
    OtherThinkingForm,
    /// The model refuses to be told not to think.
    AlwaysThinks,
    /// It refuses the reasoning in one request, as forged or stale. This is never remembered.
    RefusesThisState,
}

/// Top-level fields that tune a request without changing the question.
pub(crate) const HINTS: [&str; 22] = [
    "cache_control",
    "cache_prompt",
    "clear_thinking",
    "frequency_penalty",
    "include_reasoning",
    "metadata",
    "min_p",
    "prediction",
    "presence_penalty",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning_format",
    "repetition_penalty",
    "safety_identifier",
    "seed",
    "service_tier",
    "store",
    "top_k",
    "usage",
    "user",
    "verbosity",
];

/// Settings that a model may refuse outright. They are left out only for a model that does.
pub(crate) const SAMPLING: [&str; 3] = ["temperature", "top_k", "top_p"];

/// Fields that buy speed, a dearer model, or output that is thrown away.
pub(crate) const DEARER: [&str; 8] = [
    "best_of",
    "fallbacks",
    "models",
    "prediction",
    "preset",
    "serviceTier",
    "service_tier",
    "speed",
];

/// What makes a conversation its plainest, at no loss to the model.
pub(crate) const PLAINEST: [Quirk; 3] = [
    Quirk::NineCharacterCallIds,
    Quirk::RefusesDeveloperRole,
    Quirk::RefusesEchoes,
];

/// Hints that stand in a message, in one of its parts, or in a tool.
pub(crate) const INNER_HINTS: [&str; 3] = ["cache_control", "prompt_cache_breakpoint", "detail"];
