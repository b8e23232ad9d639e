use serde_json::{Value, json};

use super::Received;
use super::common::{COMMENT, MockError, MockUsage, data, model, vector};
use super::script::{Block, Events, sign, words};

pub(super) fn chat(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Value {
    let parts = blocks.iter().map(|block| part(request, block, blocks));
    let mut reply = partial(request, parts.collect());
    reply["candidates"][0]["finishReason"] = "STOP".into();
    reply["usageMetadata"] = json!({
        "promptTokenCount": tokens.input,
        "candidatesTokenCount": tokens.output,
        "totalTokenCount": tokens.total(),
    });
    reply
}

pub(super) fn stream(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Events {
    let mut events = Events::default();
    let event = |block: &Block<'_>| data(&partial(request, json!([part(request, block, blocks)])));
    for block in blocks {
        match *block {
            Block::Thought(text, silence) => {
                events.wait(silence, COMMENT);
                words(text).for_each(|word| events.content(event(&Block::Thought(word, silence))));
            }
            Block::Text(text) => {
                words(text).for_each(|word| events.content(event(&Block::Text(word))))
            }
            Block::Call { .. } => events.content(event(block)),
        }
    }
    events.close(data(&chat(request, &[Block::Text("")], tokens)));
    events
}

pub(super) fn embeddings(request: &Received) -> Value {
    let embed = |one: &Value| json!({"values": vector(one, &one["outputDimensionality"])});
    match request.body["requests"].as_array() {
        Some(batch) => json!({"embeddings": batch.iter().map(embed).collect::<Value>()}),
        None => json!({"embedding": embed(&request.body)}),
    }
}

pub(super) fn error(refusal: MockError) -> (u16, Value) {
    let (code, message) = match refusal {
        MockError::OutOfCredit => (402, "Your prepayment credits are depleted."),
        _ => refusal.describe(),
    };
    let status = match code {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        402 | 429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let mut error = json!({"code": code, "message": message, "status": status});
    if let MockError::Throttled(wait) = refusal {
        error["details"] = json!([{
            "@type": "type.googleapis.com/google.rpc.RetryInfo",
            "retryDelay": format!("{}s", wait.as_secs_f64()),
        }]);
    }
    (code, json!({"error": error}))
}

fn part(request: &Received, block: &Block<'_>, all: &[Block<'_>]) -> Value {
    match block {
        Block::Thought(text, _) => json!({"text": text, "thought": true}),
        Block::Text(text) => json!({"text": text}),
        Block::Call {
            name, arguments, ..
        } => {
            let mut part = json!({"functionCall": {"name": name, "args": arguments}});
            if matches!(all, [Block::Thought(..), ..]) {
                part["thoughtSignature"] = sign(request, name).into();
            }
            part
        }
    }
}

fn partial(request: &Received, parts: Value) -> Value {
    json!({
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}}],
        "modelVersion": model(request),
        "responseId": "mock",
    })
}
