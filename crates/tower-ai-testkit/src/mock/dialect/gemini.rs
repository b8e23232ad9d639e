use serde_json::{Value, json};

use super::{Answer, Events, Received, Refusal, Tokens, data, model, vector, words};

pub(super) fn chat(request: &Received, answer: &Answer, tokens: Tokens) -> Value {
    let mut reply = partial(request, &part(answer));
    reply["candidates"][0]["finishReason"] = "STOP".into();
    reply["usageMetadata"] = json!({
        "promptTokenCount": tokens.input,
        "candidatesTokenCount": tokens.output,
        "totalTokenCount": tokens.total(),
    });
    reply
}

pub(super) fn stream(request: &Received, answer: &Answer, tokens: Tokens) -> Events {
    let parts = match answer {
        Answer::Text(text) => words(text).map(|word| json!({"text": word})).collect(),
        Answer::ToolCall(..) => vec![part(answer)],
    };
    Events {
        opening: Vec::new(),
        content: parts
            .iter()
            .map(|part| data(&partial(request, part)))
            .collect(),
        closing: vec![data(&chat(request, &Answer::Text(String::new()), tokens))],
    }
}

pub(super) fn embeddings(request: &Received) -> Value {
    let embed = |one: &Value| json!({"values": vector(one, &one["outputDimensionality"])});
    match request.body["requests"].as_array() {
        Some(batch) => json!({"embeddings": batch.iter().map(embed).collect::<Value>()}),
        None => json!({"embedding": embed(&request.body)}),
    }
}

pub(super) fn error(refusal: Refusal) -> (u16, Value) {
    let (code, message) = match refusal {
        Refusal::OutOfCredit => (402, "Your prepayment credits are depleted."),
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
    if let Refusal::Throttled(wait) = refusal {
        error["details"] = json!([{
            "@type": "type.googleapis.com/google.rpc.RetryInfo",
            "retryDelay": format!("{}s", wait.as_secs_f64()),
        }]);
    }
    (code, json!({"error": error}))
}

fn part(answer: &Answer) -> Value {
    match answer {
        Answer::Text(text) => json!({"text": text}),
        Answer::ToolCall(name, args) => json!({"functionCall": {"name": name, "args": args}}),
    }
}

fn partial(request: &Received, part: &Value) -> Value {
    json!({
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}],
        "modelVersion": model(request),
        "responseId": "mock",
    })
}
