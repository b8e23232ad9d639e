//! Replies that stray from OpenAI's shape, as they are read and as a gateway sends them on.

use ai_http_service::{Api, EmbeddingRequest, SizeLimits, Verdict};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::*;

async fn relayed(choices: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let chunks = choices
        .into_iter()
        .map(|choice| event(json!({"x_new": 1, "choices": [choice]})));
    let script = Script::sse([send(chunks.collect::<String>() + DONE)]);
    let events: Vec<_> = script
        .stream()
        .await
        .unwrap()
        .into_openai(false)
        .collect()
        .await;
    let chunks = events
        .iter()
        .filter_map(|it| serde_json::from_slice::<Value>(&it.as_ref().unwrap()[6..]).ok());
    let choice = |chunk: Value| {
        assert_eq!(chunk["x_new"], 1);
        chunk["choices"][0].clone()
    };
    chunks.map(choice).collect()
}

#[tokio::test]
async fn calls_are_numbered_as_an_sdk_expects_however_they_came() {
    let piece = |index: Option<u64>, id: &str, name: &str, arguments: Value| {
        let call = json!({"index": index, "id": id, "x_call": 1, "function": {"name": name, "arguments": arguments}});
        json!({"delta": {"tool_calls": [call]}})
    };
    let (start, end, whole) = (|| json!("{\"n\":"), || json!("1}"), || json!("{\"n\":1}"));
    for (case, pieces) in [
        (
            "one index",
            vec![
                piece(Some(0), "a", "f", whole()),
                piece(Some(0), "b", "g", start()),
                piece(Some(0), "", "", end()),
            ],
        ),
        (
            "no index",
            vec![
                piece(None, "a", "f", start()),
                piece(None, "", "", end()),
                piece(None, "b", "g", whole()),
            ],
        ),
        (
            "no index or id",
            vec![piece(None, "", "f", whole()), piece(None, "", "g", whole())],
        ),
        (
            "climbing",
            vec![
                piece(Some(1), "a", "f", start()),
                piece(Some(2), "", "", end()),
                piece(Some(3), "b", "g", start()),
                piece(Some(4), "b", "g", end()),
            ],
        ),
        (
            "interleaved",
            vec![
                piece(Some(0), "a", "f", start()),
                piece(Some(0), "b", "g", start()),
                piece(Some(0), "a", "", end()),
                piece(Some(0), "b", "", end()),
            ],
        ),
        (
            "objects",
            vec![
                piece(Some(0), "a", "f", json!({"n": 1})),
                piece(Some(1), "b", "g", json!({"n": 1})),
            ],
        ),
    ] {
        // As OpenAI's SDK does it: every string of a call is joined, by index.
        let mut calls = [[const { String::new() }; 3], [const { String::new() }; 3]];
        for choice in relayed(pieces).await {
            let piece = &choice["delta"]["tool_calls"][0];
            assert_eq!(piece["x_call"], 1);
            let call = &mut calls[piece["index"].as_u64().unwrap() as usize];
            for (joined, more) in call.iter_mut().zip([
                &piece["id"],
                &piece["function"]["name"],
                &piece["function"]["arguments"],
            ]) {
                *joined += more.as_str().unwrap_or_default();
            }
        }
        for ([id, name, arguments], expected) in calls.iter().zip(["f", "g"]) {
            assert_eq!([name, arguments], [expected, "{\"n\":1}"], "{case}");
            assert!(id.len() == 1 || id.starts_with("call_"), "{case}: {id}");
        }
    }
}

#[tokio::test]
async fn every_chunk_has_a_delta_with_plain_content_and_a_known_reason() {
    let parts = json!([{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Low"}]);
    let sent = relayed([
        json!({"delta": {"content": parts}, "finish_reason": ""}),
        json!({"text": " tide"}),
        json!({"content_filter_results": {}}),
        json!({"finish_reason": "MAX_TOKENS"}),
    ])
    .await;
    let found: Value = sent
        .iter()
        .map(|it| json!([it["delta"], it["finish_reason"]]))
        .collect();
    let first = json!({"role": "assistant", "content": "Low", "reasoning_content": "Hm."});
    assert_eq!(
        found,
        json!([[first, null], [{"content": " tide"}, null], [{}, null], [{}, "length"]])
    );
    assert_eq!(sent[3]["native_finish_reason"], "MAX_TOKENS");
}

#[tokio::test]
async fn a_whole_reply_is_mended_and_keeps_its_other_fields() {
    let call = json!({"id": "c", "custom": {"name": "", "input": ""}, "function": {"name": "f", "arguments": {"n": 1}}});
    let message = json!({"content": [{"type": "text", "text": "a"}], "tool_calls": [call], "audio": {"id": ""}});
    let reply = Script::reply(
        200,
        json!({"x_new": 1, "choices": [{"message": message, "finish_reason": "tool_use"}]}),
    );
    let reply = reply.chat().await.unwrap();
    assert_eq!((reply.tool_calls().len(), reply.warnings()), (1, &[][..]));
    let call =
        json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": "{\"n\":1}"}});
    let message =
        json!({"role": "assistant", "content": "a", "tool_calls": [call], "audio": {"id": ""}});
    let choice = json!({"index": 0, "message": message, "finish_reason": "tool_calls", "native_finish_reason": "tool_use"});
    assert_eq!(reply.to_openai(), json!({"x_new": 1, "choices": [choice]}));

    let gemini = json!({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "LANGUAGE"}]});
    let reply = Script::reply(200, gemini).chat().await.unwrap();
    assert_eq!(reply.to_openai()["choices"][0]["finish_reason"], "stop");
}

#[tokio::test]
async fn an_engine_that_gave_up_has_failed() {
    for reason in ["abort", "network_error", "timeout", "cancelled", "OTHER"] {
        let body = json!({"choices": [{"message": {"content": "Low t"}, "finish_reason": reason}]});
        assert_eq!(
            Script::reply(200, body).chat().await.unwrap_err().verdict(),
            Verdict::Transient,
            "{reason}"
        );
    }
}

#[tokio::test]
async fn a_providers_own_trouble_is_not_the_callers_mistake() {
    for (status, message, verdict) in [
        (
            429,
            "Insufficient balance or no resource package. Please recharge.",
            Verdict::Unusable,
        ),
        (
            400,
            "No models loaded. Please load a model.",
            Verdict::Unusable,
        ),
        (400, "Model acme/embed-9 does not exist", Verdict::Unusable),
        (
            400,
            "Schema is too complex for compilation.",
            Verdict::Unfit,
        ),
        (
            400,
            "messages[0]: unknown variant `file`, expected `text`",
            Verdict::Unfit,
        ),
        (
            400,
            "messages[0].role: unknown variant `robot`, expected `user`",
            Verdict::Invalid,
        ),
    ] {
        let error = Script::reply(status, json!({"error": {"message": message}}))
            .chat()
            .await
            .unwrap_err();
        assert_eq!(error.verdict(), verdict, "{message}");
    }
}

#[tokio::test]
async fn base64_of_signed_bytes_is_not_read_as_floats() {
    let mut random = fastrand::Rng::with_seed(1);
    for spread in [3, 40, 127] {
        let numbers: Vec<i8> = (0..1024).map(|_| random.i8(-spread..=spread)).collect();
        let bytes: Vec<u8> = numbers.iter().map(|it| it.cast_unsigned()).collect();
        let script = Script::reply(
            200,
            json!({"data": [{"embedding": BASE64_STANDARD.encode(bytes)}]}),
        );
        let reply = script
            .endpoint(Api::OpenAi)
            .oneshot(EmbeddingRequest::from("a"))
            .await;
        assert!(
            reply.unwrap().vectors()[0]
                .iter()
                .copied()
                .eq(numbers.into_iter().map(f32::from))
        );
    }
}

#[tokio::test]
async fn a_stream_is_collected_only_whole_and_within_the_limit() {
    let cut = Script::sse([send(text("Low"))]).stream().await.unwrap();
    assert_eq!(
        cut.into_reply().await.unwrap_err().verdict(),
        Verdict::Transient
    );

    let script = Script::sse([send(text("Low ") + &text("tide") + STOP + DONE)]);
    assert_eq!(
        script
            .stream()
            .await
            .unwrap()
            .into_reply()
            .await
            .unwrap()
            .text(),
        "Low tide"
    );
    let mut begun = script.stream().await.unwrap();
    begun.next().await;
    assert_eq!(
        begun.into_reply().await.unwrap_err().verdict(),
        Verdict::Invalid
    );

    let mut limits = SizeLimits::default();
    limits.reply = 7;
    let long = open(script.behind(builder(Api::OpenAi).size_limits(limits)))
        .await
        .unwrap();
    assert!(
        long.into_reply()
            .await
            .unwrap_err()
            .to_string()
            .contains("size_limits.reply")
    );
}

#[tokio::test]
async fn a_reply_inside_a_list_is_sent_on_as_an_object() {
    let reply = Script::reply(200, format!("[{OK}]")).chat().await.unwrap();
    let sent: Value = serde_json::from_slice(&reply.to_openai_json()).unwrap();
    assert_eq!(sent["choices"][0]["message"]["content"], "ok");
}
