use serde_json::Value;

/// What providers charge for a large image. The length of its URL or data says nothing.
const IMAGE_TOKENS: u64 = 1600;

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

/// The tokens in a message or an embedding input, where a number is a token id.
pub(crate) fn estimate_value(value: &Value) -> u64 {
    match value {
        Value::String(text) => estimate_tokens(text),
        Value::Array(items) => items.iter().map(estimate_value).sum(),
        Value::Object(part) if part.contains_key("image_url") => IMAGE_TOKENS,
        Value::Object(fields) => fields.values().map(estimate_value).sum(),
        _ => 1,
    }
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
