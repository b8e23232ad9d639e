//! Replies whose text is not simply the answer: commentary, refusals, and those that stopped early.

use ai_http_service::{Api, ChatReply, ChatRequest, FinishReason};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::*;

fn said(phase: &str, text: &str) -> Value {
    json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
}

/// The items as a stream's events, with a delta for each that has text.
fn events(items: &[Value]) -> Script {
    let of_item = |item: &Value| {
        let part = &item["content"][0];
        let kind = format!(
            "response.{}.delta",
            part["type"].as_str().unwrap_or_default()
        );
        [
            json!({"type": "response.output_item.added", "item": item}),
            json!({"type": kind, "delta": part.get("text").unwrap_or(&part["refusal"])}),
            json!({"type": "response.output_item.done", "item": item}),
        ]
    };
    Script::events(
        items
            .iter()
            .flat_map(of_item)
            .chain([json!({"type": "response.completed"})]),
    )
}

async fn whole_and_streamed(items: &[Value]) -> [ChatReply; 2] {
    let whole = Script::reply(200, json!({"object": "response", "output": items}));
    let stream = open(events(items).endpoint(Api::Responses)).await.unwrap();
    [
        chat(whole.endpoint(Api::Responses)).await.unwrap(),
        stream.into_reply().await.unwrap(),
    ]
}

#[tokio::test]
async fn commentary_is_no_part_of_a_final_answer_and_goes_back_by_itself() {
    let items = [
        said("commentary", "Looking. "),
        said("commentary", "Found."),
        said("final_answer", "{}"),
    ];
    for reply in whole_and_streamed(&items).await {
        assert_eq!(
            (reply.text(), reply.reasoning()),
            ("{}", Some("Looking. Found."))
        );
        let script = Script::reply(200, OK);
        let next = ChatRequest::from("hi").reply(&reply).user("Why?");
        script.endpoint(Api::Responses).oneshot(next).await.unwrap();
        let input = script.last_body()["input"].take();
        let turns = [1, 2, 3].map(|at| format!("{} {}", input[at]["phase"], input[at]["content"]));
        assert_eq!(
            turns,
            [
                r#""commentary" "Looking. ""#,
                r#""commentary" "Found.""#,
                r#""final_answer" "{}""#
            ]
        );
    }
    for reply in whole_and_streamed(&items[..2]).await {
        assert_eq!((reply.text(), reply.reasoning()), ("Looking. Found.", None));
    }
}

#[tokio::test]
async fn a_refusal_is_given_as_one() {
    let items = [json!({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]})];
    for reply in whole_and_streamed(&items).await {
        let message = reply.to_openai()["choices"][0]["message"].take();
        assert_eq!((reply.text(), reply.refusal()), ("No.", Some("No.")));
        assert_eq!(
            (&message["content"], &message["refusal"]),
            (&Value::Null, &json!("No."))
        );
    }
    let stream = open(events(&items).endpoint(Api::Responses)).await.unwrap();
    let chunks: Vec<_> = stream.into_openai(false).try_collect().await.unwrap();
    let chunks = String::from_utf8(chunks.concat()).unwrap();
    assert!(chunks.contains(r#""refusal":"No.""#) && !chunks.contains("content"));
}

#[tokio::test]
async fn a_reply_that_stopped_early_does_not_pass_for_a_finished_one() {
    let details = json!({"reason": "x_new"});
    let incomplete = json!({"object": "response", "status": "incomplete", "incomplete_details": details, "output": [said("", "At")]});
    let paused = json!({"type": "message", "stop_reason": "pause_turn", "content": [{"type": "text", "text": "At"}]});
    for (body, reason) in [
        (incomplete, FinishReason::Length),
        (paused, FinishReason::Paused),
    ] {
        let reply = Script::reply(200, body).chat().await.unwrap();
        assert_eq!(reply.finish_reason(), Some(&reason));
        assert_eq!(reply.to_openai()["choices"][0]["finish_reason"], "length");
    }
}
