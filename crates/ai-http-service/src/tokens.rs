//! Every guess at a number of tokens, since no tokenizer fits all models.
//!
//! All start from four characters of English to a token, and differ in which mistake is worse. A
//! quota is settled to real usage afterwards, so [`estimate_tokens`] need only be near. A cost cap
//! must not be passed, so [`most_tokens`] errs high. A bill that no provider stated should be right
//! on average, which is [`tokens_written`]. For `Tide: 06:40` they give 3, 8 and 3.
//!
//! | | For a quota | For `max_cost` and budgets, which err high |
//! |---|---|---|
//! | Lower-case ASCII letters and spaces | four to a token | four to a token |
//! | Other ASCII | four to a token | a token each |
//! | Any other text | a token for each byte | a token for each byte |
//! | An image, or a file given by id or link | 1,600 | 1,600 |
//! | The data of a sound or a file | 1,600 | as text, which overcounts it |

use serde_json::Value;

/// About what providers charge for a large image. The length of its URL or data says nothing.
const ATTACHMENT_TOKENS: u64 = 1600;

/// The most that any model is known to charge for an image, which is 48,169 at gpt-4o-mini.
pub(crate) const MOST_ATTACHMENT_TOKENS: u64 = 50_000;

/// A quick guess at the tokens in UTF-8 text, with no tokenizer.
///
/// Four ASCII characters count as one token. Every other byte counts as one, which no tokenizer
/// that works on bytes exceeds, so text in other scripts is overcounted and never undercounted.
///
/// ```
/// assert_eq!(ai_http_service::estimate_tokens("Low tide"), 2);
/// assert_eq!(ai_http_service::estimate_tokens("世界"), 6);
/// ```
pub fn estimate_tokens(text: impl AsRef<[u8]>) -> u64 {
    let text = text.as_ref();
    // A sum that fits in a byte is one the compiler does with vector instructions.
    let count = |block: &[u8]| u64::from(block.iter().map(|byte| byte >> 7).sum::<u8>());
    let other: u64 = if text.is_ascii() {
        0
    } else {
        text.chunks(128).map(count).sum()
    };
    (text.len() as u64 - other).div_ceil(4) + other
}

/// A quick guess at the tokens in any provider's request body, or in a part of one.
///
/// Text counts as in [`estimate_tokens`], a number as one token, and an image, a sound or a file as
/// 1,600 whatever its length.
///
/// ```
/// let part = serde_json::json!({"inlineData": {"data": "QUJD".repeat(100_000)}});
/// assert_eq!(ai_http_service::estimate_json_tokens(&part), 1600);
/// ```
pub fn estimate_json_tokens(json: &Value) -> u64 {
    count(
        "",
        json,
        |text| estimate_tokens(text),
        |_| ATTACHMENT_TOKENS,
    )
}

/// The tokens in so many bytes that a model wrote. Four make about one in any script.
pub(crate) fn tokens_written(bytes: u64) -> u64 {
    bytes.div_ceil(4)
}

/// The same for a prompt's text.
pub(crate) fn likely_tokens(text: &str) -> u64 {
    tokens_written(text.len() as u64)
}

pub(crate) fn likely_json_tokens(json: &Value) -> u64 {
    count("", json, likely_tokens, |_| ATTACHMENT_TOKENS)
}

/// How many images, sounds and files there are.
pub(crate) fn attachments(json: &Value) -> u64 {
    count("", json, |_| 0, |_| 1)
}

/// A guess that errs high, for a cost cap.
///
/// Four characters make a token only in words. Tokenizers split numbers, punctuation and mixed case
/// much finer, so in a table or a key each of those counts as a token.
pub(crate) fn most_tokens(text: &str) -> u64 {
    let is_wordlike = |byte: &u8| byte.is_ascii_lowercase() || *byte == b' ';
    let wordlike = text.bytes().filter(is_wordlike).count() as u64;
    wordlike.div_ceil(4) + (text.len() as u64 - wordlike)
}

/// The same for JSON. A long document must not slip under a cap, so its data counts as words do.
pub(crate) fn most_json_tokens(json: &Value) -> u64 {
    count("", json, most_tokens, |data| {
        estimate_tokens(data).max(ATTACHMENT_TOKENS)
    })
}

fn count(field: &str, value: &Value, prose: fn(&str) -> u64, attachment: fn(&str) -> u64) -> u64 {
    let within = |field, value| count(field, value, prose, attachment);
    match value {
        _ if is_image_or_link(field, value) => attachment(""),
        Value::Object(_) if value["type"] == "redacted_thinking" => within("", &value["data"]),
        Value::String(text) if is_inline_data(field, text) => attachment(text),
        Value::String(text) => prose(text),
        Value::Array(items) => items.iter().map(|it| within(field, it)).sum(),
        Value::Object(fields) => fields.iter().map(|(name, it)| within(name, it)).sum(),
        _ => prose("1"),
    }
}

fn is_image_or_link(field: &str, value: &Value) -> bool {
    match field {
        "image_url" => value.is_string() || value["url"].is_string(),
        "source" => value["type"] == "url",
        "file_id" | "file_url" | "fileUri" | "file_uri" => value.is_string(),
        _ => false,
    }
}

/// Whether this is base64, in a field where one of the APIs takes an image, a sound or a file.
fn is_inline_data(field: &str, text: &str) -> bool {
    matches!(field, "data" | "file_data" | "url" | "images")
        && text.len() > 256
        && text.is_ascii()
        && !text.contains(' ')
}

/// Roughly how long `value` is as JSON.
pub(crate) fn json_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 4,
        Value::Array(items) => items.iter().map(json_size).sum(),
        Value::Object(fields) => fields.values().map(|field| json_size(field) + 16).sum(),
        _ => 8,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_attachment_counts_the_same_whatever_its_length() {
        let data = "QUJD".repeat(100_000);
        let (url, link) = (format!("data:image/png;base64,{data}"), "https://a.test/b");
        for part in [
            json!({"image_url": {"url": url}}),
            json!({"image_url": {"url": link}}),
            json!({"image_url": url}),
            json!({"file": {"file_data": url}}),
            json!({"file": {"file_id": "file-1"}}),
            json!({"input_audio": {"data": data}}),
            json!({"source": {"data": data}}),
            json!({"source": {"type": "url", "url": link}}),
            json!({"inlineData": {"data": data}}),
            json!({"fileData": {"fileUri": link}}),
        ] {
            assert_eq!(estimate_json_tokens(&json!({"content": [part]})), 1600);
        }
    }

    #[test]
    fn text_is_not_taken_for_an_attachment() {
        for (json, tokens) in [
            (json!({"content": "QUJD".repeat(9000)}), 9000),
            (json!({"data": "low ".repeat(9000)}), 9000),
            (json!({"data": "ก".repeat(3000)}), 9000),
            (json!({"properties": {"image_url": {"type": "string"}}}), 2),
        ] {
            assert_eq!(estimate_json_tokens(&json), tokens);
        }
    }
}
