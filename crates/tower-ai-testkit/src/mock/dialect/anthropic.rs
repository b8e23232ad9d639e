use serde_json::{Value, json};

use super::Received;
use super::common::{MockError, MockUsage, halves, model, named_event};
use super::script::{Block, Events, sign, words};
use crate::mock::received::texts;

const PING: &str = "event: ping\ndata: {\"type\":\"ping\"}\n\n";

pub(super) fn chat(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Value {
    let content = blocks.iter().map(|block| match block {
        Block::Thought(text, _) => thinking(text, &signature(request, request.turns().len(), text)),
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Call {
            id,
            name,
            arguments,
        } => tool_use(id, name, arguments),
    });
    message(
        request,
        &content.collect::<Vec<_>>(),
        Some(stop_reason(blocks)),
        tokens,
    )
}

pub(super) fn stream(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Events {
    let mut events = Events::default();
    let empty = message(
        request,
        &[],
        None,
        MockUsage {
            output: 0,
            ..tokens
        },
    );
    events.frame(named_event("message_start", json!({"message": empty})));
    for (index, block) in blocks.iter().enumerate() {
        let start = |block| {
            named_event(
                "content_block_start",
                json!({"index": index, "content_block": block}),
            )
        };
        let delta = |delta| {
            named_event(
                "content_block_delta",
                json!({"index": index, "delta": delta}),
            )
        };
        match block {
            Block::Thought(text, silence) => {
                events.frame(start(thinking("", "")));
                events.wait(*silence, PING);
                words(text).for_each(|word| {
                    events.content(delta(json!({"type": "thinking_delta", "thinking": word})))
                });
                let signature = signature(request, request.turns().len(), text);
                events.frame(delta(
                    json!({"type": "signature_delta", "signature": signature}),
                ));
            }
            Block::Text(text) => {
                events.frame(start(json!({"type": "text", "text": ""})));
                words(text).for_each(|word| {
                    events.content(delta(json!({"type": "text_delta", "text": word})))
                });
            }
            Block::Call {
                id,
                name,
                arguments,
            } => {
                events.content(start(tool_use(id, name, &json!({}))));
                for half in halves(arguments) {
                    events.content(delta(
                        json!({"type": "input_json_delta", "partial_json": half}),
                    ));
                }
            }
        }
        events.frame(named_event("content_block_stop", json!({"index": index})));
    }
    let stop = json!({
        "delta": {"stop_reason": stop_reason(blocks), "stop_sequence": null},
        "usage": {"output_tokens": tokens.output},
    });
    events.close(named_event("message_delta", stop));
    events.close(named_event("message_stop", json!({})));
    events
}

/// Binds a thought to the system prompt and to the `before` messages that it followed.
pub(super) fn signature(request: &Received, before: usize, thought: &str) -> String {
    let prefix = request.turns().iter().take(before).map(texts);
    sign(
        request,
        (
            texts(&request.body["system"]),
            prefix.collect::<Vec<_>>(),
            thought,
        ),
    )
}

pub(super) fn error(refusal: MockError) -> (u16, Value) {
    let (status, message) = match refusal {
        MockError::OutOfCredit => (400, "Your credit balance is too low."),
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
    tokens: MockUsage,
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

fn thinking(text: &str, signature: &str) -> Value {
    json!({"type": "thinking", "thinking": text, "signature": signature})
}

fn tool_use(id: &str, name: &str, input: &Value) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": input})
}

fn stop_reason(blocks: &[Block<'_>]) -> &'static str {
    match blocks.last() {
        Some(Block::Call { .. }) => "tool_use",
        _ => "end_turn",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_and_a_timeout_have_types_of_their_own() {
        for (status, kind) in [(409, "conflict_error"), (504, "timeout_error")] {
            assert_eq!(error(MockError::Status(status)).1["error"]["type"], kind);
        }
    }
}
