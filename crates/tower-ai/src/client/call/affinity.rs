//! What keeps a conversation with the peer that has its prompt cached.

use ai_http_service::ChatRequest;
use sha2::{Digest, Sha256};

/// Providers cache no prompt under 1,024 tokens, and our count is a guess.
const FEWEST_CACHED: u64 = 768;

/// The same for every turn of one tenant's conversation, or `None` if there is no cache to keep.
pub(crate) fn key(request: &ChatRequest, prompt_tokens: u64) -> Option<u64> {
    let tenant = &request.options().tenant;
    let opening = match request.prompt_cache_key() {
        Some(key) => serde_json::to_vec(&(tenant, key)),
        None if prompt_tokens < FEWEST_CACHED => return None,
        // Many conversations share a system prompt, and would all go to one peer.
        None => {
            // A clone, so that the request itself does not stay parsed while it waits.
            let request = request.clone();
            let first_turn = request.messages().position(|it| it["role"] == "user");
            let opening = request.messages().take(first_turn.unwrap_or(0) + 1);
            serde_json::to_vec(&(tenant, Vec::from_iter(opening.map(text_of))))
        }
    };
    let digest = Sha256::digest(opening.ok()?);
    digest.first_chunk().copied().map(u64::from_le_bytes)
}

/// A message's words without its cache marks, which callers move to the newest turn.
fn text_of(message: &serde_json::Value) -> Vec<&serde_json::Value> {
    match message["content"].as_array() {
        Some(parts) => (parts.iter().map(|part| part.get("text").unwrap_or(part))).collect(),
        None => vec![&message["content"]],
    }
}
