//! An error as a provider words it, and the verdict that follows.
//!
//! Error codes are matched whole, and phrases only within the error's message, both in any letter
//! case. A 400 may echo the request, so a phrase that follows an opening quote makes it `Unfit` at
//! most, and never `Unusable`.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::Value;
use tower_ai_core::http::hints;
use tower_ai_core::{Outcome, Verdict};

use super::error_phrases::{
    BAD_KEY, FILTERED, FILTERED_PHRASES, OUT_OF_MONEY, SPENT_PHRASES, TOO_LONG, TOO_LONG_PHRASES,
    UNFIT, UNFIT_PHRASES, UNFIT_UNDER_403_OR_404, UNFIT_UNDER_500, UNUSABLE, UNUSABLE_PHRASES,
    status_of,
};
use crate::error::PromptFault;

/// The most of an error that is parsed, since a `Value` is many times the size of its text.
const MAX_PARSED: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct ErrorBody {
    /// The error object, or null.
    error: Value,
    /// The body, if it has no message. It is for people: no rule reads it.
    unparsed: String,
}

/// The verdict when the body has not been read.
pub(crate) fn by_status(status: StatusCode, headers: &HeaderMap) -> Outcome {
    if status.is_success() {
        return hints::outcome(Verdict::Success, headers, None);
    }
    ErrorBody::default().outcome(status, headers)
}

impl ErrorBody {
    /// Reads a body that holds an error, or the error alone.
    pub(crate) fn read(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').trim();
        let parsed = (text.len() <= MAX_PARSED).then(|| serde_json::from_str(text).ok());
        let mut error: Value = parsed.flatten().unwrap_or_default();
        if let Some(first) = error.get_mut(0) {
            error = first.take();
        }
        if let Some(inner) = error.get_mut("error").filter(|inner| inner.is_object()) {
            error = inner.take();
        }
        let mut error_body = Self {
            error,
            unparsed: String::new(),
        };
        if error_body.message().is_none() {
            error_body.unparsed = text.to_owned();
        }
        error_body
    }

    /// Whether this says nothing. Some relays put an error with empty fields in every reply.
    pub(super) fn is_blank(&self) -> bool {
        let blank = |value: &Value| value == "" || value == 0 || value == false;
        match &self.error {
            Value::Object(fields) => fields.values().all(|field| field.is_null() || blank(field)),
            Value::Array(items) => items.is_empty(),
            other => blank(other),
        }
    }

    fn message(&self) -> Option<&str> {
        let error = &self.error;
        let places = [&error["message"], &error["error"], &error["detail"], error];
        places
            .into_iter()
            .filter_map(Value::as_str)
            .find(|text| !text.is_empty())
    }

    /// The message, or else the body.
    pub(crate) fn text(&self) -> &str {
        self.message().unwrap_or(&self.unparsed)
    }

    pub(crate) fn code(&self) -> Option<&str> {
        self.codes()
            .find(|code| code.parse::<u16>().is_err() && *code != "error")
    }

    fn details(&self) -> impl Iterator<Item = &Value> {
        self.error["details"].as_array().into_iter().flatten()
    }

    /// Every name that the provider has for the error.
    fn codes(&self) -> impl Iterator<Item = &str> {
        let error = &self.error;
        let places = [
            &error["code"],
            &error["details"]["error_code"],
            &error["type"],
            &error["status"],
            &error["metadata"]["error_type"],
            &error["availability"]["code"],
        ];
        let reasons = self.details().map(|detail| &detail["reason"]);
        places.into_iter().chain(reasons).filter_map(Value::as_str)
    }

    /// The status that an error inside a 200 stands for.
    fn implied_status(&self) -> u16 {
        let stated = ["code", "status", "status_code"]
            .into_iter()
            .find_map(|name| {
                let value = &self.error[name];
                let status = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
                (400.0..600.0).contains(&status).then_some(status as u16)
            });
        let by_code = |code: &str| status_of(&code.to_ascii_lowercase());
        stated
            .or_else(|| self.codes().find_map(by_code))
            .unwrap_or(500)
    }

    fn is_daily_quota(&self) -> bool {
        let violations = self
            .details()
            .filter_map(|detail| detail["violations"].as_array());
        let mut quotas = violations
            .flatten()
            .filter_map(|violation| violation["quotaId"].as_str());
        quotas.any(|quota| quota.contains("PerDay") || quota.contains("Daily"))
    }

    fn is_named(&self, names: &[&str]) -> bool {
        let is_listed = |code: &str| names.iter().any(|name| name.eq_ignore_ascii_case(code));
        self.codes().any(is_listed)
    }

    /// Whether an `Unusable` says what is wrong: the key, the credit or the model.
    ///
    /// A bare status may be one request's own, or one bad node's behind a load balancer.
    fn names_its_cause(&self, status: u16, message: &str) -> bool {
        let is_bare = matches!(status, 300..=399 | 401 | 403 | 404 | 501);
        // Anthropic and Gemini have no code for an unknown model, and begin with its name.
        let names_model = message.starts_with("model: ") || message.starts_with("models/");
        !is_bare
            || status == 401 && own_words(message).contains(" key")
            || status == 404 && names_model
            || [BAD_KEY, OUT_OF_MONEY, UNUSABLE]
                .into_iter()
                .any(|names| self.is_named(names))
    }

    /// OpenRouter's own message is only "Provider returned error".
    fn relayed_message(&self) -> String {
        let raw = self.error["metadata"]["raw"].as_str();
        raw.unwrap_or_default().to_ascii_lowercase()
    }

    fn is_moderated(&self) -> bool {
        let metadata = &self.error["metadata"];
        !metadata["reasons"].is_null() || !metadata["patterns"].is_null()
    }

    /// What is wrong with the prompt, where the verdict is `Unfit`.
    pub(crate) fn prompt_fault(&self, status: StatusCode) -> Option<PromptFault> {
        let message = self.message().unwrap_or_default().to_ascii_lowercase();
        let relayed = self.relayed_message();
        let says = |phrases| mentions(&message, phrases) || mentions(&relayed, phrases);
        if self.is_named(FILTERED) || self.is_moderated() || says(FILTERED_PHRASES) {
            return Some(PromptFault::Filtered);
        }
        let is_too_large = status == StatusCode::PAYLOAD_TOO_LARGE
            || says(&["request too large", "too large to process"]);
        (self.is_named(TOO_LONG) || says(TOO_LONG_PHRASES) || is_too_large)
            .then_some(PromptFault::TooLong)
    }

    fn verdict(&self, status: u16, message: &str, headers: &HeaderMap) -> Verdict {
        let named = |names| self.is_named(names);
        let says = |phrases: &[&str]| mentions(message, phrases);
        let relayed = self.relayed_message();
        let phrases = [
            TOO_LONG_PHRASES,
            FILTERED_PHRASES,
            UNFIT_PHRASES,
            UNUSABLE_PHRASES,
        ];
        let unfit = |text| phrases.iter().any(|phrases| mentions(text, phrases));
        match status {
            400 | 429 if named(OUT_OF_MONEY) => Verdict::Unusable,
            429 if self.is_daily_quota() || says(SPENT_PHRASES) => Verdict::Unusable,
            400 if named(UNUSABLE) || mentions(own_words(message), UNUSABLE_PHRASES) => {
                Verdict::Unusable
            }
            400 if is_about_the_model(own_words(message)) => Verdict::Unusable,
            429 if says(&["request too large"]) => Verdict::Unfit,
            _ if named(TOO_LONG) || named(FILTERED) || named(UNFIT) => Verdict::Unfit,
            // Past a quote, a phrase of `UNUSABLE_PHRASES` may be the caller's own text.
            400 | 422 if unfit(message) || unfit(&relayed) => Verdict::Unfit,
            400 | 422 if is_about_a_part(message) => Verdict::Unfit,
            500 if says(UNFIT_UNDER_500) => Verdict::Unfit,
            403 | 404 if says(UNFIT_UNDER_403_OR_404) => Verdict::Unfit,
            403 if self.is_moderated() => Verdict::Unfit,
            402 if hints::retry_after(headers).is_some() => Verdict::Throttled,
            300..400 | 401..=404 | 501 => Verdict::Unusable,
            413 => Verdict::Unfit,
            429 | 498 => Verdict::Throttled,
            // Bedrock gives a 424 when the model itself fails, and Google a 499 when it gives up.
            408 | 409 | 424 | 499 => Verdict::Transient,
            400..500 => Verdict::Invalid,
            _ => Verdict::Transient,
        }
    }

    fn wait(&self, message: &str) -> Option<Duration> {
        let stated = |detail: &Value| hints::parse_duration(detail["retryDelay"].as_str()?);
        let worded = |lead: &&str| wait_in_words(message.split_once(lead)?.1);
        let leads = [
            "try again in ",
            "try again after ",
            "retry in ",
            "retry after ",
            "wait ",
        ];
        self.details()
            .find_map(stated)
            .or_else(|| leads.iter().find_map(worded))
    }

    /// The limit headers that OpenRouter copies into the body.
    fn copied_headers(&self) -> HeaderMap {
        let copied = self.error["metadata"]["headers"]
            .as_object()
            .into_iter()
            .flatten();
        let header = |(name, value): (&String, &Value)| {
            let number = || Some(value.as_number()?.to_string());
            let value = value.as_str().map(String::from).or_else(number)?;
            Some((
                HeaderName::try_from(name).ok()?,
                HeaderValue::try_from(value).ok()?,
            ))
        };
        // A `HeaderMap` panics when it is overfilled.
        copied.take(32).filter_map(header).collect()
    }

    pub(crate) fn outcome(&self, status: StatusCode, headers: &HeaderMap) -> Outcome {
        let status = if status.is_success() {
            self.implied_status()
        } else {
            status.as_u16()
        };
        let message = self.message().unwrap_or_default().to_ascii_lowercase();
        let mut all = self.copied_headers();
        all.extend(headers.clone());
        let verdict = self.verdict(status, &message, headers);
        let outcome = hints::outcome(verdict, &all, self.wait(&message));
        let is_unexplained = match verdict {
            Verdict::Unusable => !self.names_its_cause(status, &message),
            // No list of phrases is whole, so this may be the provider's own trouble.
            Verdict::Invalid => matches!(status, 400 | 422),
            _ => false,
        };
        if is_unexplained {
            outcome.tentative()
        } else {
            outcome
        }
    }
}

/// Whether a server's parser met a kind of content that it lacks, where it knows only text.
fn is_about_a_part(message: &str) -> bool {
    message.contains("unknown variant") && message.contains("`text`")
}

/// OpenRouter's words for an unknown embedding model have its name in the middle.
fn is_about_the_model(message: &str) -> bool {
    message.starts_with("model ") && message.ends_with(" does not exist")
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// A message up to where it may start to quote the request. `Unusable` can open a circuit, so a
/// caller's own text must not bring it about.
fn own_words(message: &str) -> &str {
    let opens_quote = |&(at, _): &(usize, &str)| !message[..at].ends_with(char::is_alphanumeric);
    let quote = message.match_indices(['\'', '"', '`']).find(opens_quote);
    let unquoted = quote.map_or(message, |(at, _)| &message[..at]);
    // OpenAI names an unknown field after this, with no quotes.
    unquoted.split("supplied: ").next().unwrap_or_default()
}

/// The wait at the start of `text`: `340ms.`, `14m24s` or `6 seconds`.
fn wait_in_words(text: &str) -> Option<Duration> {
    let mut words = text
        .split_whitespace()
        .map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric()));
    let amount = words.next()?;
    if amount.ends_with(char::is_alphabetic) {
        return hints::parse_duration(amount);
    }
    let unit = match words.next()?.trim_end_matches('s') {
        "m" | "millisecond" => "ms",
        "" | "sec" | "second" => "s",
        "min" | "minute" => "m",
        "hour" => "h",
        _ => return None,
    };
    hints::parse_duration(&format!("{amount}{unit}"))
}
