//! How chat answers are kept for when every provider fails.

use ai_http_service::{ChatReply, ChatRequest, ChatStream, StreamRequest};
use sha2::{Digest, Sha256};
use tower_ai_fallback::Cache;
use tower_ai_fallback::cache::{Policy, Slot};

use super::request::ClientCall;

/// A stream longer than this is not assembled for the cache.
const MAX_STREAM_BYTES: usize = 4 << 20;

/// A digest, so that the cache holds no prompts.
type CacheKey = [u8; 32];

pub(crate) type AnswerCache = Cache<CacheKey, ChatReply>;

/// Plain and streamed requests share entries, and each gets an answer in its own form.
#[derive(Clone, Copy)]
pub(crate) struct CacheAdapter;

fn key(request: &ChatRequest) -> Option<CacheKey> {
    // What is stored can change, and an old answer would hide that nothing was done.
    if request.uses_stored_state() || request.has_effects() {
        return None;
    }
    let (options, api) = (request.options(), request.native_api());
    let asked_of = (&options.model, &options.prefer, &options.only, api);
    let shape = serde_json::to_vec(&(&options.tenant, asked_of, request)).ok()?;
    Some(Sha256::digest(shape).into())
}

fn store(slot: Slot<CacheKey, ChatReply>, reply: ChatReply) {
    if reply.is_empty() {
        return;
    }
    let bytes = reply.approximate_size();
    slot.fill(reply, bytes);
}

impl Policy<ClientCall<ChatRequest>, ChatReply> for CacheAdapter {
    type Key = CacheKey;
    type Value = ChatReply;

    fn key(&self, call: &ClientCall<ChatRequest>) -> Option<CacheKey> {
        key(&call.request)
    }

    fn keep(&self, reply: &mut ChatReply, slot: Slot<CacheKey, ChatReply>) {
        store(slot, reply.clone());
    }

    fn replay(&self, reply: ChatReply) -> ChatReply {
        reply
    }
}

impl Policy<ClientCall<StreamRequest>, ChatStream> for CacheAdapter {
    type Key = CacheKey;
    type Value = ChatReply;

    fn key(&self, call: &ClientCall<StreamRequest>) -> Option<CacheKey> {
        // A stored answer is replayed in chat's terms, which would lose their calls.
        key(&call.request).filter(|_| !call.request.has_native_tools())
    }

    fn keep(&self, stream: &mut ChatStream, slot: Slot<CacheKey, ChatReply>) {
        let live = std::mem::replace(stream, ChatReply::from_text("").into());
        *stream = live.on_complete(MAX_STREAM_BYTES, |reply| store(slot, reply));
    }

    fn replay(&self, reply: ChatReply) -> ChatStream {
        reply.into()
    }
}
