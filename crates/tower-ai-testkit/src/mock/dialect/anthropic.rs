use bytes::Bytes;
use serde_json::{Value, json};

use super::{Answer, Events, Received, Refusal, Tokens, halves, model, words};

pub(super) fn chat(request: &Received, answer: &Answer, tokens: Tokens) -> Value {
    let block = match answer {
        Answer::Text(text) => json!({"type": "text", "text": text}),
        Answer::ToolCall(name, input) => tool_use(name, input),
    };
    message(request, &[block], Some(stop_reason(answer)), tokens)
}

pub(super) fn stream(request: &Received, answer: &Answer, tokens: Tokens) -> Events {
    let start = |block| {
        event(
            "content_block_start",
            json!({"index": 0, "content_block": block}),
        )
    };
    let delta = |delta| event("content_block_delta", json!({"index": 0, "delta": delta}));
    let empty = message(
        request,
        &[],
        None,
        Tokens {
            output: 0,
            ..tokens
        },
    );
    let mut opening = vec![event("message_start", json!({"message": empty}))];
    let content = match answer {
        Answer::Text(text) => {
            opening.push(start(json!({"type": "text", "text": ""})));
            words(text)
                .map(|word| delta(json!({"type": "text_delta", "text": word})))
                .collect()
        }
        Answer::ToolCall(name, input) => {
            let piece = |json| delta(json!({"type": "input_json_delta", "partial_json": json}));
            let [first, second] = halves(input).map(piece);
            vec![start(tool_use(name, &json!({}))), first, second]
        }
    };
    let stop = json!({
        "delta": {"stop_reason": stop_reason(answer), "stop_sequence": null},
        "usage": {"output_tokens": tokens.output},
    });
    let closing = vec![
        event("content_block_stop", json!({"index": 0})),
        event("message_delta", stop),
        event("message_stop", json!({})),
    ];
    Events {
        opening,
        content,
        closing,
    }
}

pub(super) fn error(refusal: Refusal) -> (u16, Value) {
    let (status, message) = match refusal {
        Refusal::OutOfCredit => (400, "Your credit balance is too low."),
        _ => refusal.describe(),
    };
    let kind = match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        409 => "conflict_error",
        429 => "rate_limit_error",
        504 => "timeout_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    (
        status,
        json!({"type": "error", "error": {"type": kind, "message": message}}),
    )
}

fn message(
    request: &Received,
    content: &[Value],
    stop_reason: Option<&str>,
    tokens: Tokens,
) -> Value {
    json!({
        "id": "msg_mock",
        "type": "message",
        "role": "assistant",
        "model": model(request),
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": null,
        "usage": {"input_tokens": tokens.input, "output_tokens": tokens.output},
    })
}

fn event(name: &str, mut fields: Value) -> Bytes {
    fields["type"] = name.into();
    format!("event: {name}\ndata: {fields}\n\n").into()
}

fn tool_use(name: &str, input: &Value) -> Value {
    json!({"type": "tool_use", "id": "toolu_mock", "name": name, "input": input})
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer {
        Answer::Text(_) => "end_turn",
        Answer::ToolCall(..) => "tool_use",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_and_a_timeout_have_types_of_their_own() {
        for (status, kind) in [(409, "conflict_error"), (504, "timeout_error")] {
            assert_eq!(error(Refusal::Status(status)).1["error"]["type"], kind);
        }
    }
}
