//! Keeps keys out of errors, whoever echoes them.

use http::{HeaderMap, Uri};
use tower_ai_core::kit::causes;
use tower_ai_core::{BoxError, Error};

use crate::ProviderError;
use crate::error::transport_outcome;

/// How many characters of a provider's text an error keeps.
const EXCERPT: usize = 500;

/// A secret shorter than this is also part of ordinary words, so it is removed only as a word.
const DISTINCTIVE: usize = 8;

const KEY_HEADERS: [&str; 4] = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];

/// How well-known providers' keys and signed tokens begin.
const KEY_PREFIXES: [&str; 11] = [
    "sk-", "sk_", "gsk_", "csk-", "xai-", "pplx-", "nvapi-", "hf_", "AIza", "ya29.", "eyJ",
];

/// How the word before a key ends, as in `Incorrect API key provided: …`.
const KEY_LEADS: [&str; 5] = ["key", "provided", "bearer", "token", "authorization"];

/// No real key is shorter, and from the second length a run of letters and digits can only be one.
const SHORTEST_KEY: usize = 12;
const UNMISTAKABLE_KEY: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// The query's values, and those of the headers that carry keys or are marked sensitive.
    pub(crate) fn of(uri: &Uri, headers: &HeaderMap) -> Self {
        let mut secrets = Self::default();
        for (_, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            secrets.add(&value);
        }
        for pair in uri.query().unwrap_or_default().split('&') {
            secrets.add(pair.split_once('=').map_or(pair, |(_, value)| value));
        }
        secrets.and(headers)
    }

    /// These, and those in `headers`.
    pub(crate) fn and(&self, headers: &HeaderMap) -> Self {
        let mut secrets = self.clone();
        for (name, value) in headers {
            if value.is_sensitive() || KEY_HEADERS.contains(&name.as_str()) {
                let value = String::from_utf8_lossy(value.as_bytes());
                let scheme = ["Bearer ", "bearer ", "Basic "].iter();
                secrets.add(scheme.fold(&*value, |value, scheme| value.trim_start_matches(scheme)));
            }
        }
        secrets
            .0
            .sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// Adds `secret` as it is, and as a URL or JSON would spell it.
    fn add(&mut self, secret: &str) {
        let in_url = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        for form in [secret.to_owned(), in_url, secret.replace('/', "\\/")] {
            if !form.is_empty() && !self.0.contains(&form) {
                self.0.push(form);
            }
        }
    }

    /// The length of the secret that starts at `at`, if one does.
    fn found_at(&self, text: &str, at: usize) -> Option<usize> {
        let (before, rest) = text.split_at(at);
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        self.0.iter().find_map(|secret| {
            let after = rest.strip_prefix(secret.as_str())?;
            let alone = !before.ends_with(in_word) && !after.starts_with(in_word);
            (alone || secret.len() >= DISTINCTIVE).then_some(secret.len())
        })
    }

    /// The start of `text`, on one line and with no secret in it, nor anything that looks like one.
    ///
    /// A client beneath us may add a key that we never see.
    pub(crate) fn excerpt(&self, text: &str) -> String {
        let text = self.without_known(text);
        let is_between_words = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
        let (mut kept, mut before) = (String::new(), "");
        for piece in text.split_inclusive(is_between_words) {
            let word = piece
                .trim_end_matches(is_between_words)
                .trim_end_matches('.');
            kept += if looks_like_key(word, before) {
                "***"
            } else {
                word
            };
            kept += &piece[word.len()..];
            before = if word.is_empty() { before } else { word };
        }
        kept
    }

    /// The same without the guesses, for an id, which looks much like a key.
    pub(crate) fn without_known(&self, text: &str) -> String {
        let text = text.trim();
        // Every reply has a request id to pass through here, and the walk below is slow.
        let is_plain = text.len() <= EXCERPT && text.bytes().all(|byte| byte.is_ascii_graphic());
        if is_plain && !self.0.iter().any(|secret| text.contains(secret.as_str())) {
            return text.to_owned();
        }
        let (mut kept, mut at) = (String::new(), 0);
        for _ in 0..EXCERPT {
            let Some(next) = text[at..].chars().next() else {
                break;
            };
            if let Some(length) = self.found_at(text, at) {
                kept.push_str("***");
                at += length;
            } else {
                kept.push(if next.is_control() { ' ' } else { next });
                at += next.len_utf8();
            }
        }
        if at < text.len() {
            kept.push('…');
        }
        kept
    }

    /// A transport's error, with a fixed verdict and no secret.
    pub(crate) fn clean(&self, error: BoxError) -> Error {
        match error.downcast::<Error>() {
            Ok(ours) => self.hide(ours),
            Err(foreign) => self.hide(Error::new(transport_outcome(&*foreign), foreign).into()),
        }
    }

    /// `error` as it is, unless it shows a secret, as one that quotes a URL does. Then, its text.
    pub(crate) fn hide(&self, error: BoxError) -> Error {
        let judged = (!error.is::<Error>()).then(|| transport_outcome(&*error));
        let mut error = Error::wrap(error);
        let shown: String = causes(&error)
            .map(|error| format!("{error} {error:?} "))
            .collect();
        // Short values are left out here: `v=1` would match any line number or error code.
        let mut distinctive = self.0.iter().filter(|secret| secret.len() >= DISTINCTIVE);
        let in_query = |secret: &String| shown.contains(&format!("={secret}"));
        if !distinctive.any(|secret| shown.contains(secret)) && !self.0.iter().any(in_query) {
            return error;
        }
        let messages: Vec<_> = causes(&error).skip(1).map(ToString::to_string).collect();
        let message = self.excerpt(&messages.join(": "));
        let outcome = judged.unwrap_or(error.outcome());
        let mut hidden = Error::new(outcome, ProviderError::without_reply(message));
        // The report says whose stack the error is from, but its attempts may quote the secret.
        *hidden.report_mut() = std::mem::take(error.report_mut());
        hidden.report_mut().attempts.clear();
        hidden
    }
}

fn looks_like_key(word: &str, before: &str) -> bool {
    let is_mixed = word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
    let is_announced = || {
        KEY_LEADS
            .iter()
            .any(|it| before.to_ascii_lowercase().ends_with(it))
    };
    let is_one_run = word.len() >= UNMISTAKABLE_KEY && word.chars().all(char::is_alphanumeric);
    word.len() >= SHORTEST_KEY
        && (KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            || is_mixed && (is_one_run || is_announced()))
}
