use std::cell::Cell;

use serde_json::{Value, json};

use super::Received;
use super::common::{COMMENT, MockUsage, halves, model, named_event};
use super::script::{Block, Events, sign, words};

pub(super) fn chat(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Value {
    let items = blocks
        .iter()
        .enumerate()
        .map(|(at, block)| item(request, at, block));
    json!({
        "id": "resp_mock",
        "object": "response",
        "created_at": 1_700_000_000,
        "status": "completed",
        "model": model(request),
        "output": items.collect::<Value>(),
        "usage": {
            "input_tokens": tokens.input, "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": tokens.output, "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens.total(),
        },
    })
}

/// It has the stages and fields that OpenAI's SDKs need.
pub(super) fn stream(request: &Received, blocks: &[Block<'_>], tokens: MockUsage) -> Events {
    let (mut events, sent) = (Events::default(), Cell::new(0));
    let event = |name: &str, mut data: Value| {
        data["sequence_number"] = sent.replace(sent.get() + 1).into();
        named_event(&format!("response.{name}"), data)
    };
    let mut begun = chat(request, &[], tokens);
    (begun["status"], begun["usage"]) = ("in_progress".into(), Value::Null);
    events.frame(event("created", json!({"response": begun})));
    for (at, block) in blocks.iter().enumerate() {
        let whole = item(request, at, block);
        let about = |name, item: &Value| event(name, json!({"output_index": at, "item": item}));
        let within = |name, field: &str, value: Value| {
            let place = json!({"output_index": at, "item_id": whole["id"], "content_index": 0, "summary_index": 0, field: value});
            event(name, place)
        };
        let delta = |name, text: &str| within(name, "delta", text.into());
        let emptied = |field: &str, empty: Value| {
            let mut item = whole.clone();
            item[field] = empty;
            item
        };
        match block {
            Block::Thought(text, silence) => {
                // The encrypted content is whole only when the item is done.
                let mut opened = emptied("summary", json!([]));
                opened["encrypted_content"] = "partial".into();
                events.frame(about("output_item.added", &opened));
                events.wait(*silence, COMMENT);
                words(text)
                    .for_each(|word| events.content(delta("reasoning_summary_text.delta", word)));
            }
            Block::Text(text) => {
                events.frame(about("output_item.added", &emptied("content", json!([]))));
                let part = json!({"type": "output_text", "text": "", "annotations": []});
                events.frame(within("content_part.added", "part", part));
                words(text).for_each(|word| events.content(delta("output_text.delta", word)));
            }
            Block::Call { arguments, .. } => {
                events.content(about("output_item.added", &emptied("arguments", "".into())));
                for half in halves(arguments) {
                    events.content(delta("function_call_arguments.delta", &half));
                }
            }
        }
        events.frame(about("output_item.done", &whole));
    }
    events.close(event(
        "completed",
        json!({"response": chat(request, blocks, tokens)}),
    ));
    events
}

fn item(request: &Received, at: usize, block: &Block<'_>) -> Value {
    let id = |kind| format!("{kind}_mock_{}_{at}", request.turns().len());
    match block {
        Block::Thought(text, _) => {
            let summary = (!text.is_empty()).then(|| json!({"type": "summary_text", "text": text}));
            let id = id("rs");
            json!({"type": "reasoning", "encrypted_content": sign(request, &id), "id": id, "summary": Vec::from_iter(summary)})
        }
        Block::Text(text) => {
            let part = json!({"type": "output_text", "text": text, "annotations": []});
            json!({"type": "message", "id": id("msg"), "role": "assistant", "status": "completed", "content": [part]})
        }
        Block::Call {
            id: call_id,
            name,
            arguments,
        } => {
            json!({"type": "function_call", "id": id("fc"), "call_id": call_id, "name": name, "arguments": arguments.to_string()})
        }
    }
}
