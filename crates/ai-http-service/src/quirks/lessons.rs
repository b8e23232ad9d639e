//! What a refusal says about a server.
//!
//! Servers word their refusals in every way, but nearly all name the field that they object to. So
//! we look only for the names of harmless things. Say a server answers "property
//! 'reasoning_content' is unsupported". That suggests `RefusesCarrier("reasoning_content")`. If the
//! request would be different with that quirk, it is sent again, and if it is then answered, the
//! quirk is remembered. A wrong guess costs one more refusal, and can never change the question.
//!
//! "Harmless" means a hint, a sampling setting, a field that we added, a carrier of reasoning, the
//! cap's name, or the form in which Claude or Gemini is asked to think. A refusal that names no field
//! gets the conversation once more in its [plainest](super::PLAINEST) form, if that differs.
//!
//! Once a resend succeeds the change is remembered for that tenant, or for all if we had added the
//! field. Nothing is remembered of a refused value, or of a field that the server has accepted
//! before. A caller's refused value gives way to the one in `params`, which is never left out once
//! accepted.

use serde_json::Value;
use serde_json::value::RawValue;

use super::{HINTS, INNER_HINTS, Quirk, SAMPLING};
use crate::compact::parsed;
use crate::fields::CAP_NAMES;
use crate::reasoning::{CARRIERS, EXTRA};

/// How much of a refusal's wording is searched.
const MAX_WORDS: usize = 16 << 10;

/// Fields that we add to a request.
pub(crate) const ADDED: [&str; 2] = ["stream_options", "include"];

/// Where Anthropic is sent `user`. It refuses some values there, such as an email address.
const ANTHROPIC_USER: &str = "metadata.user_id";

/// Words for a field that the server wanted and did not get.
const ABSENT: [&str; 7] = [
    "missing",
    "must be passed",
    "require",
    "must include",
    "must contain",
    "must have",
    "needs",
];

/// Words for a field that it got and does not know.
const UNKNOWN: [&str; 6] = [
    "unsupported",
    "not permitted",
    "not allowed",
    "unknown",
    "unrecognized",
    "extra_forbidden",
];

/// Words for a setting that it knows, and that this model does not take.
const NOT_TAKEN: [&str; 5] = [
    "not support",
    "deprecated",
    "only the default",
    "not accept",
    "thinking",
];

/// Words for reasoning that came back forged, stale or out of place.
const BAD_STATE: [&str; 7] = [
    "signature",
    "encrypted",
    "redacted_thinking",
    "thinking block",
    "`thinking` block",
    "of type 'reasoning'",
    "'rs_",
];

/// Words which show that one request's value was refused, and not the field as such.
const BAD_VALUE: [&str; 11] = [
    "too long",
    "maximum",
    "minimum",
    "invalid value",
    "invalid type",
    "range",
    "only allowed",
    "input should be",
    "must be between",
    "signature",
    "encrypted",
];

/// Gemini refuses one level as "Thinking level MINIMAL is not supported", and all of them in the
/// same words with no level named.
const ONE_LEVEL: [&str; 5] = [
    "level minimal",
    "level low",
    "level medium",
    "level high",
    "level xhigh",
];

/// Ways to name the output cap.
const CAP: [&str; 6] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "output tokens",
    "in the completion",
];

/// The wording of a refusal, in lower case, without the parts of the request that it echoes.
pub(crate) struct Objection(String);

impl Objection {
    pub(crate) fn read(body: &[u8]) -> Self {
        let mut words = String::new();
        match serde_json::from_slice::<&RawValue>(body) {
            Ok(json) => gather("", &parsed(json), &mut words),
            Err(_) => words = String::from_utf8_lossy(&body[..body.len().min(MAX_WORDS)]).into(),
        }
        Self(words.to_ascii_lowercase())
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.0.contains(phrase))
    }

    /// Whether it names `field`. A plain word such as `store` must be set off as a name.
    pub(crate) fn names(&self, field: &str) -> bool {
        let in_name = |c: char| c.is_alphanumeric() || c == '_';
        self.0.match_indices(field).any(|(at, _)| {
            let (before, after) = (&self.0[..at], &self.0[at + field.len()..]);
            let leads = [
                "'",
                "\"",
                "`",
                ".",
                ": ",
                "field ",
                "parameter ",
                "property ",
                "argument ",
            ];
            let is_set_off =
                leads.iter().any(|lead| before.ends_with(lead)) || before.ends_with('\n');
            !before.ends_with(in_name)
                && !after.starts_with(in_name)
                && (field.contains('_') || is_set_off)
        })
    }

    /// The hints that it names, and the fields that we add.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &'static str> {
        let is_about_roles = self.says(&["role", "assistant"]);
        let hints = HINTS.into_iter().chain(INNER_HINTS).chain(ADDED);
        // A value out of range is the caller's to mend.
        let is_refused_outright = self.says(&UNKNOWN) || self.says(&NOT_TAKEN);
        let sampling = SAMPLING
            .into_iter()
            .filter(move |it| is_refused_outright && !HINTS.contains(it));
        hints.chain(sampling).filter(move |&name| match name {
            "user" if self.names(ANTHROPIC_USER) => true,
            "user" if is_about_roles => false,
            "stream_options" if self.names("include_usage") => true,
            "frequency_penalty" | "presence_penalty" if self.says(&["penalty is not"]) => true,
            "include" if self.says(&["encrypted content is not supported"]) => true,
            _ => self.names(name),
        })
    }

    /// Whether it may be about the size of the output cap.
    pub(crate) fn is_about_cap(&self) -> bool {
        self.says(&CAP) && !self.says(&UNKNOWN)
    }

    /// The quirks that would explain it by what the caller sent. Most may have no bearing on that.
    pub(crate) fn suggestions(&self, cap_field: &str) -> Vec<Quirk> {
        let hints = self.fields().filter(|name| !ADDED.contains(name));
        // A validator tries a message against each role's schema, so it may call some fields
        // missing while it refuses another. Then the refused one is the fault.
        let is_absent = self.says(&ABSENT) && !self.says(&UNKNOWN);
        let carriers = CARRIERS.into_iter().chain([EXTRA]);
        let carriers = carriers.filter(|name| !is_absent && self.names(name));
        let [newer, older] = CAP_NAMES;
        let others = [
            (
                Quirk::OtherCapName,
                match cap_field {
                    _ if self.says(&BAD_VALUE) || self.says(&["too large", "context"]) => false,
                    name if name == older => self.names(newer),
                    name => name == newer && self.names(newer) && self.says(&UNKNOWN),
                },
            ),
            (
                Quirk::NeedsReasoningContent,
                is_absent && self.names("reasoning_content"),
            ),
            (
                Quirk::NeedsSignatures,
                is_absent && self.says(&["signature"]),
            ),
            (
                Quirk::RefusesThisState,
                self.says(&BAD_STATE) && !self.says(&["missing"]),
            ),
            (
                Quirk::AlwaysThinks,
                self.says(&["thinking"]) && self.says(&["disabled"]),
            ),
            (
                Quirk::OtherThinkingForm,
                self.says(&[
                    "adaptive",
                    "thinking level",
                    "thinking_level",
                    "thinkinglevel",
                ]) && !self.says(&["disabled"]),
            ),
        ];
        let others = others
            .into_iter()
            .filter_map(|(quirk, fits)| fits.then_some(quirk));
        hints
            .map(Quirk::RefusesCallers)
            .chain(carriers.map(Quirk::RefusesCarrier))
            .chain(others)
            .collect()
    }

    /// Whether `quirk` holds for later requests too, as a refusal of one value does not.
    pub(crate) fn is_lasting(&self, quirk: Quirk) -> bool {
        match quirk {
            Quirk::RefusesThisState => false,
            Quirk::OtherThinkingForm => !self.says(&ONE_LEVEL),
            Quirk::Refuses("include") => true,
            Quirk::CapAtMost(_) => !self.says(&["context"]),
            Quirk::RefusesCallers("user") if self.names(ANTHROPIC_USER) => false,
            // It was refused beside this request's thinking.
            Quirk::Refuses(name) | Quirk::RefusesCallers(name)
                if SAMPLING.contains(&name) && self.says(&["thinking"]) =>
            {
                false
            }
            Quirk::Refuses(_) | Quirk::RefusesCallers(_) | Quirk::RefusesCarrier(_) => {
                !self.says(&BAD_VALUE)
            }
            _ => true,
        }
    }
}

/// Appends each string in `json` on a line of its own, but for fields that echo the request.
fn gather(field: &str, json: &Value, words: &mut String) {
    match json {
        _ if matches!(field, "input" | "failed_generation" | "body") => {}
        Value::String(text) => {
            words.push('\n');
            words.extend(text.chars().take(MAX_WORDS.saturating_sub(words.len())));
        }
        // Pydantic's path to the field at fault. Only its last step names that field, and an
        // earlier one such as `user` would pass for a hint.
        Value::Array(steps) if field == "loc" => steps
            .last()
            .into_iter()
            .for_each(|last| gather("", last, words)),
        Value::Array(items) => items.iter().for_each(|item| gather(field, item, words)),
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, value)| gather(name, value, words)),
        _ => {}
    }
}
