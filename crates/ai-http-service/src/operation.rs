//! What a request to a provider's HTTP API does, going by its path.

use http::Request;

/// The last words of the paths that only compute an answer, in any provider's API.
const CREATES_NOTHING: [&str; 22] = [
    // With no path, the inner service knows where to go.
    "",
    "batchEmbedContents",
    "chat",
    "completion",
    "completions",
    "converse",
    "converse-stream",
    "countTokens",
    "count_tokens",
    "embed",
    "embedContent",
    "embeddings",
    "generate",
    "generateContent",
    "invoke",
    "invoke-with-response-stream",
    "messages",
    "rawPredict",
    "rerank",
    "responses",
    "streamGenerateContent",
    "streamRawPredict",
];

/// Work that a provider runs apart from chat, by the words that show it in a path.
const APART_FROM_CHAT: [(&str, &[&str]); 10] = [
    ("audio", &["audio"]),
    ("batches", &["batches", "batchGenerateContent"]),
    (
        "embeddings",
        &["embeddings", "embed", "embedContent", "batchEmbedContents"],
    ),
    ("files", &["files", "uploads", "vector_stores"]),
    ("fine_tuning", &["fine_tuning"]),
    ("images", &["images"]),
    ("moderations", &["moderations"]),
    ("ocr", &["ocr"]),
    ("rerank", &["rerank"]),
    ("videos", &["videos", "predictLongRunning"]),
];

/// A path's words, from the last.
fn words<B>(request: &Request<B>) -> impl Iterator<Item = &str> {
    let path = request.uri().path();
    path.trim_end_matches('/').rsplit(['/', ':'])
}

/// Whether it is chat, embeddings or rerank, which leave nothing behind but a bill.
pub(crate) fn creates_nothing<B>(request: &Request<B>) -> bool {
    let mut words = words(request);
    let last = words.next().unwrap_or_default();
    // A thread's `messages` adds one to it.
    CREATES_NOTHING.contains(&last) && !words.any(|word| word == "threads")
}

/// The kind of work that `request` asks for, if it is known not to be chat.
pub(crate) fn apart_from_chat<B>(request: &Request<B>) -> Option<&'static str> {
    // Before `completions` or `embeddings`, a word may be the name of a model or a deployment.
    let telling = if creates_nothing(request) {
        1
    } else {
        usize::MAX
    };
    words(request).take(telling).find_map(|word| {
        let kind = APART_FROM_CHAT.iter().find(|it| it.1.contains(&word))?;
        Some(kind.0)
    })
}
