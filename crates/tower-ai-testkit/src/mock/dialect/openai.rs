use serde_json::{Value, json};

use super::{Answer, Events, Received, Refusal, Tokens, data, halves, model, vector, words};

pub(super) fn chat(request: &Received, answer: &Answer, tokens: Tokens) -> Value {
    let message = match answer {
        Answer::Text(text) => json!({"role": "assistant", "content": text}),
        Answer::ToolCall(name, arguments) => {
            let call = tool_call(name, &arguments.to_string());
            json!({"role": "assistant", "content": null, "tool_calls": [call]})
        }
    };
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason(answer)});
    let mut reply = envelope(request, "chat.completion", &[choice]);
    reply["usage"] = usage(tokens);
    reply
}

pub(super) fn stream(request: &Received, answer: &Answer, tokens: Tokens) -> Events {
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        data(&envelope(request, "chat.completion.chunk", &[choice]))
    };
    let deltas: Vec<_> = match answer {
        Answer::Text(text) => words(text).map(|word| json!({"content": word})).collect(),
        Answer::ToolCall(name, arguments) => {
            let pieces = halves(arguments).map(|piece| json!({"function": {"arguments": piece}}));
            let calls = std::iter::once(tool_call(name, "")).chain(pieces);
            calls
                .map(|mut call| {
                    call["index"] = json!(0);
                    json!({"tool_calls": [call]})
                })
                .collect()
        }
    };
    let mut closing = vec![chunk(json!({}), Some(finish_reason(answer)))];
    if request.body["stream_options"]["include_usage"] == true {
        let mut last = envelope(request, "chat.completion.chunk", &[]);
        last["usage"] = usage(tokens);
        closing.push(data(&last));
    }
    closing.push("data: [DONE]\n\n".into());
    Events {
        opening: vec![chunk(json!({"role": "assistant", "content": ""}), None)],
        content: deltas.into_iter().map(|delta| chunk(delta, None)).collect(),
        closing,
    }
}

pub(super) fn embeddings(request: &Received, tokens: Tokens) -> Value {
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

pub(super) fn error(refusal: Refusal) -> (u16, Value) {
    let (status, message) = refusal.describe();
    let (kind, code) = match (refusal, status) {
        (Refusal::OutOfCredit, _) => ("insufficient_quota", Some("insufficient_quota")),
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

fn tool_call(name: &str, arguments: &str) -> Value {
    json!({"id": "call_mock", "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer {
        Answer::Text(_) => "stop",
        Answer::ToolCall(..) => "tool_calls",
    }
}

fn usage(tokens: Tokens) -> Value {
    json!({
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total(),
    })
}
