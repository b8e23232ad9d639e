use ai_http_service::{ChatReply, ChatRequest, ChatStream};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

/// The events written, and whether they ended in an error.
async fn written(stream: ChatStream, include_usage: bool) -> (String, bool) {
    let items: Vec<_> = stream.into_openai(include_usage).collect().await;
    let events = items
        .iter()
        .flatten()
        .map(|event| str::from_utf8(event).unwrap());
    (events.collect(), items.last().unwrap().is_err())
}

#[test]
fn a_body_serialises_the_same_whatever_its_spelling() {
    #[derive(Deserialize)]
    struct Caller {
        model: String,
        #[serde(flatten)]
        request: ChatRequest,
    }
    let body = r#"{"x": {"b": 1}, "model": "m", "stream": true, "seed": 1, "messages": [{"role": "user", "content": "hi"}]}"#;
    let caller: Caller = serde_json::from_str(body).unwrap();
    assert_eq!(caller.model, "m");
    let built = ChatRequest::from("hi")
        .field("seed", 1)
        .field("x", json!({"b": 1}))
        .field("model", "n")
        .prefer("a");
    // A message's keys are sorted, unless some crate turns on serde_json's `preserve_order`.
    let message = json!({"role": "user", "content": "hi"});
    let expected = format!(r#"{{"messages":[{message}],"seed":1,"x":{{"b":1}}}}"#);
    for request in [caller.request, built, serde_json::from_str(body).unwrap()] {
        assert_eq!(serde_json::to_string(&request).unwrap(), expected);
    }
}

#[test]
fn a_malformed_body_is_refused_by_name() {
    for body in [
        json!({}),
        json!({"messages": "hi"}),
        json!({"messages": [1]}),
        json!([]),
    ] {
        let error = serde_json::from_value::<ChatRequest>(body).unwrap_err();
        assert!(error.to_string().contains("`messages`"), "{error}");
    }
}

#[tokio::test]
async fn a_reply_that_needs_no_change_is_sent_on_as_the_bytes_that_came() {
    let body = r#"{"z": 1.10, "choices": [{"index": 0, "message": {"role": "assistant", "content": "a"}, "finish_reason": "stop"}]}"#;
    for sent in [body.to_owned(), format!("\u{feff}{body}")] {
        let reply = Script::reply(200, sent).chat().await.unwrap();
        assert_eq!(reply.to_openai_json(), body);
        let edited = reply.with_reasoning("hm").to_openai_json();
        let edited: Value = serde_json::from_slice(&edited).unwrap();
        assert_eq!(edited["choices"][0]["message"]["reasoning_content"], "hm");
    }
}

#[tokio::test]
async fn a_compatible_reply_passes_through_and_a_native_one_is_translated() {
    let body = json!({"x_new": 1, "choices": [{"message": {"content": "a"}, "logprobs": {}}, {"message": {"content": "b"}}]});
    let reply = Script::reply(200, &body).chat().await.unwrap();
    assert_eq!((reply.text(), reply.to_openai()), ("a", body.clone()));
    assert!(reply.approximate_size() > body.to_string().len());

    let native = json!({"type": "message", "stop_reason": "tool_use", "usage": {"input_tokens": 1, "output_tokens": 2},
        "content": [{"type": "tool_use", "id": "t", "name": "tide", "input": {"a": 1}}]});
    let body = Script::reply(200, native).chat().await.unwrap().to_openai();
    let call = json!({"id": "t", "type": "function", "function": {"name": "tide", "arguments": "{\"a\":1}"}});
    let message = json!({"role": "assistant", "content": null, "tool_calls": [call]});
    assert_eq!(
        body["choices"],
        json!([{"index": 0, "message": message, "finish_reason": "tool_calls"}])
    );
    assert_eq!(
        (&body["object"], &body["usage"]["total_tokens"]),
        (&json!("chat.completion"), &json!(3))
    );
}

#[tokio::test]
async fn compatible_chunks_pass_through_with_usage_only_if_asked() {
    let role = event(json!({"x_new": 1, "choices": [{"delta": {"role": "assistant"}}]}));
    let content = [role, text("a"), STOP.into()].concat();
    let usage = event(json!({"choices": [], "usage": {"prompt_tokens": 1}}));
    let script = Script::sse([
        send(PING),
        send(content.clone()),
        send(usage.clone()),
        send(DONE),
    ]);
    assert_eq!(
        written(script.stream().await.unwrap(), true).await,
        (format!("{content}{usage}{DONE}"), false)
    );
    assert_eq!(
        written(script.stream().await.unwrap(), false).await,
        (format!("{content}{DONE}"), false)
    );
}

#[tokio::test]
async fn a_cut_stream_gets_no_invented_end() {
    let content = text("Hel") + &text("lo");
    let stream = Script::sse([send(content.clone())]).stream().await.unwrap();
    assert_eq!(written(stream, true).await, (content, true));
}

#[tokio::test]
async fn every_whole_stream_reads_the_same_after_a_gateway() {
    let mut compared = 0;
    for case in crate::cases::streams() {
        let script = Script::sse([send(case.chunks.concat())]);
        let Ok(direct) = script.stream().await else {
            continue;
        };
        let Some(direct) = assemble(direct, 999).await else {
            continue;
        };
        for stream in [script.stream().await.unwrap(), direct.clone().into()] {
            let relay = Script::sse([send(written(stream, true).await.0)]);
            let relayed = assemble(relay.stream().await.unwrap(), 999).await.unwrap();
            let summary = |reply: &ChatReply| -> Value {
                let body = reply.to_openai();
                json!([body["choices"], body["usage"]])
            };
            assert_eq!(summary(&relayed), summary(&direct));
        }
        compared += 1;
    }
    assert!(compared > 15);
}
