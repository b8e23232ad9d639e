//! Replies in the caller's API.

use serde_json::{Value, json};
use tower_ai::Api;
use tower_ai_testkit::Reply;

use crate::support::*;

async fn answer(api: Api, stream: bool, reply: Reply) -> Answer {
    ask(
        &over(Api::OpenAi, reply).0,
        post(api),
        hi(api, json!({"stream": stream})),
    )
    .await
}

fn whole(message: Value, finish: &str) -> Reply {
    let usage = json!({"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 20}});
    Reply::raw(
        200,
        json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
            .to_string(),
    )
}

#[tokio::test(start_paused = true)]
async fn why_it_stopped_and_what_it_used_are_in_each_apis_terms() {
    let (text, call) = (
        json!({"content": "No"}),
        json!({"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}),
    );
    for (message, finish, stop_reason, incomplete, kind) in [
        (&text, "stop", "end_turn", Value::Null, json!("output_text")),
        (
            &text,
            "length",
            "max_tokens",
            json!("max_output_tokens"),
            json!("output_text"),
        ),
        (
            &text,
            "content_filter",
            "refusal",
            json!("content_filter"),
            json!("output_text"),
        ),
        (
            &json!({"refusal": "No"}),
            "stop",
            "refusal",
            Value::Null,
            json!("refusal"),
        ),
        (&call, "stop", "tool_use", Value::Null, Value::Null),
    ] {
        let reply = answer(Api::Anthropic, false, whole(message.clone(), finish))
            .await
            .json();
        assert_eq!(reply["stop_reason"], stop_reason);
        assert_eq!(
            [
                &reply["usage"]["input_tokens"],
                &reply["usage"]["cache_read_input_tokens"]
            ],
            [10, 20]
        );

        let reply = answer(Api::Responses, false, whole(message.clone(), finish))
            .await
            .json();
        assert_eq!(
            (
                &reply["incomplete_details"]["reason"],
                &reply["output"][0]["content"][0]["type"]
            ),
            (&incomplete, &kind)
        );
        assert_eq!(reply["status"] == "completed", incomplete.is_null());
        assert_eq!(
            [
                &reply["usage"]["input_tokens"],
                &reply["usage"]["total_tokens"]
            ],
            [30, 35]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn calls_whose_pieces_are_mixed_come_one_after_another() {
    let piece = |index, id: &str, name: &str, arguments| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let reply = chat_stream(
        [
            json!({"content": "\n\n"}),
            piece(0, "c0", "one", "{\"a\""),
            piece(1, "functions.two:1", "two", "{\"b\""),
            piece(2, "c2", "three", ""),
            piece(0, "", "", ":1}"),
            json!({"content": "Done."}),
            piece(1, "", "", ":2}"),
        ],
        "tool_calls",
    );
    let blocks = answer(Api::Anthropic, true, reply.clone()).await.output();
    assert_eq!(
        Vec::from_iter(
            blocks
                .iter()
                .map(|it| it.get("input").unwrap_or(&it["text"]).clone())
        ),
        [json!({"a": 1}), json!({"b": 2}), json!({}), json!("Done.")]
    );
    assert!(blocks[0]["id"] == "c0" && blocks[1]["id"].as_str().unwrap().starts_with("call_"));

    let items = answer(Api::Responses, true, reply).await.output();
    assert_eq!(
        Vec::from_iter(items[..3].iter().map(|it| &it["arguments"])),
        ["{\"a\":1}", "{\"b\":2}", "{}"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_responses_stream_has_every_stage_in_order() {
    let reply = chat_stream(
        [
            json!({"reasoning_content": "Hm."}),
            json!({"content": "Noon."}),
        ],
        "stop",
    );
    let tools = "{\"input\": \"hi\", \"stream\": true, \"tools\": [\n{\"type\": \"function\",\r\n\"name\": \"f\"}]}";
    let answer = ask(&over(Api::OpenAi, reply).0, post(Api::Responses), tools).await;
    assert!(
        answer
            .text()
            .lines()
            .all(|it| it.is_empty() || it.starts_with("event: ") || it.starts_with("data: "))
    );
    let events = answer.events();
    let names = Vec::from_iter(
        events
            .iter()
            .map(|it| &it["type"].as_str().unwrap()["response.".len()..]),
    );
    assert_eq!(
        names.join(" "),
        "created in_progress \
        output_item.added reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done reasoning_summary_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done completed"
    );
    assert!(
        events
            .iter()
            .enumerate()
            .all(|(at, it)| it["sequence_number"] == at)
    );
    assert_eq!(events[13]["item"], events[14]["response"]["output"][1]);
    assert_eq!(events[14]["response"]["tools"][0]["name"], "f");
}

#[tokio::test(start_paused = true)]
async fn arguments_keep_their_order_and_cut_ones_are_still_an_object() {
    for (arguments, input) in [
        (r#"{"z":1,"a":2}"#, r#""input":{"z":1,"a":2}"#),
        ("{\"z", "unparsed_arguments"),
    ] {
        let message =
            json!({"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": arguments}}]});
        let answer = answer(Api::Anthropic, false, whole(message, "length")).await;
        assert!(answer.text().contains(input) && answer.output()[0]["input"].is_object());
    }
}
