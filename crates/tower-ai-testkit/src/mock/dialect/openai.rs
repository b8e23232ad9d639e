use serde_json::{Value, json};

use super::Received;
use super::common::{COMMENT, MockError, MockUsage, data, halves, model, vector};
use super::script::{Block, Events, words};

pub(super) fn chat(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Value {
    let mut message = json!({"role": "assistant", "content": null});
    for block in blocks {
        match block {
            Block::Thought("", _) => {}
            Block::Thought(text, _) => message["reasoning_content"] = (*text).into(),
            Block::Text(text) => {
                message["content"] = [message["content"].as_str().unwrap_or_default(), text]
                    .concat()
                    .into();
            }
            Block::Call {
                id,
                name,
                arguments,
            } => {
                message["tool_calls"] = json!([tool_call(id, name, &arguments.to_string())]);
            }
        }
    }
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason(blocks)});
    let mut reply = envelope(request, "chat.completion", &[choice]);
    reply["usage"] = usage(tokens);
    reply
}

pub(super) fn stream(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Events {
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        data(&envelope(request, "chat.completion.chunk", &[choice]))
    };
    let mut events = Events::default();
    events.frame(chunk(json!({"role": "assistant", "content": ""}), None));
    for block in blocks {
        match block {
            Block::Thought(text, silence) => {
                events.wait(*silence, COMMENT);
                words(text).for_each(|word| {
                    events.content(chunk(json!({"reasoning_content": word}), None))
                });
            }
            Block::Text(text) => {
                words(text).for_each(|word| events.content(chunk(json!({"content": word}), None)))
            }
            Block::Call {
                id,
                name,
                arguments,
            } => {
                let pieces =
                    halves(arguments).map(|piece| json!({"function": {"arguments": piece}}));
                for mut call in std::iter::once(tool_call(id, name, "")).chain(pieces) {
                    call["index"] = json!(0);
                    events.content(chunk(json!({"tool_calls": [call]}), None));
                }
            }
        }
    }
    events.close(chunk(json!({}), Some(finish_reason(blocks))));
    if request.body["stream_options"]["include_usage"] == true {
        let mut last = envelope(request, "chat.completion.chunk", &[]);
        last["usage"] = usage(tokens);
        events.close(data(&last));
    }
    events.close("data: [DONE]\n\n".into());
    events
}

pub(super) fn embeddings(request: &Received, tokens: MockUsage) -> Value {
    let inputs = match &request.body["input"] {
        // A list of numbers is one input, already split into tokens.
        Value::Array(inputs) if !inputs.iter().any(Value::is_number) => inputs,
        one => std::slice::from_ref(one),
    };
    let embed = |(index, input)| {
        let embedding = vector(input, &request.body["dimensions"]);
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    json!({
        "object": "list",
        "model": model(request),
        "data": inputs.iter().enumerate().map(embed).collect::<Value>(),
        "usage": {"prompt_tokens": tokens.input, "total_tokens": tokens.input},
    })
}

pub(super) fn error(refusal: MockError) -> (u16, Value) {
    let (status, message) = refusal.describe();
    let (kind, code) = match (refusal, status) {
        (MockError::OutOfCredit, _) => ("insufficient_quota", Some("insufficient_quota")),
        (_, 429) => ("rate_limit_error", Some("rate_limit_exceeded")),
        (_, 401) => ("invalid_request_error", Some("invalid_api_key")),
        (_, 500..) => ("server_error", None),
        _ => ("invalid_request_error", None),
    };
    let error = json!({"message": message, "type": kind, "param": null, "code": code});
    (status, json!({"error": error}))
}

fn envelope(request: &Received, object: &str, choices: &[Value]) -> Value {
    json!({
        "id": "chatcmpl-mock",
        "object": object,
        "created": 1_700_000_000,
        "model": model(request),
        "choices": choices,
    })
}

fn tool_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn finish_reason(blocks: &[Block<'_>]) -> &'static str {
    match blocks.last() {
        Some(Block::Call { .. }) => "tool_calls",
        _ => "stop",
    }
}

fn usage(tokens: MockUsage) -> Value {
    json!({
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total(),
    })
}
