use ai_http_service::{Api, EmbeddingRequest};
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_ai_core::Verdict;

use crate::support::*;

fn two() -> EmbeddingRequest {
    vec!["a".to_owned(), "b".to_owned()].into()
}

fn parsed(body: Value) -> EmbeddingRequest {
    serde_json::from_value(body).unwrap()
}

#[tokio::test]
async fn vectors_come_in_the_order_of_the_inputs() {
    let data = json!([{"index": 1, "embedding": "AACAPw==", "x_item": 1}, {"index": 0, "embedding": [0.1]}]);
    let script = Script::reply(
        200,
        json!({"data": data, "usage": {"total_tokens": 2}, "x_new": 1}),
    );
    let reply = script
        .behind(builder(Api::OpenAi).embedding_model("small"))
        .oneshot(two().dimensions(1))
        .await
        .unwrap();
    assert_eq!(script.last_request().uri().path(), "/v1/embeddings");
    assert_eq!(
        script.last_body(),
        json!({"model": "small", "input": ["a", "b"], "dimensions": 1})
    );
    assert_eq!(reply.vectors(), [[0.1], [1.0]]);
    assert_eq!(
        (reply.model(), reply.usage().unwrap().input_tokens),
        ("small", 2)
    );
    let data =
        json!([{"index": 0, "embedding": [0.1]}, {"index": 1, "embedding": [1.0], "x_item": 1}]);
    assert_eq!(
        reply.to_openai(),
        json!({"data": data, "usage": {"total_tokens": 2}, "x_new": 1})
    );
}

#[tokio::test]
async fn only_standard_embeddings_are_sent_on_as_the_bytes_that_came() {
    let relayed = async |body: &str, request: EmbeddingRequest| {
        let reply = Script::reply(200, body)
            .endpoint(Api::OpenAi)
            .oneshot(request);
        reply.await.unwrap().to_openai_json()
    };
    let standard =
        r#"{"data": [{"index": 0, "embedding": [1.0]}, {"index": 1, "embedding": [2.0]}]}"#;
    assert_eq!(relayed(standard, two()).await, standard);
    let in_base64 = parsed(json!({"input": ["a", "b"], "encoding_format": "base64"}));
    assert_ne!(relayed(standard, in_base64).await, standard);

    let first = json!({"index": 0, "embedding": [1.0]});
    let second = json!({"index": 1, "embedding": [2.0]});
    for data in [
        json!([second, first]),
        json!([first, second, null]),
        json!([first, {"index": "1", "embedding": [2.0]}]),
        json!([{"embedding": [1.0]}, {"embedding": [2.0]}]),
        json!([{"index": 0, "embedding": "AACAPw=="}, second]),
    ] {
        let body = relayed(&json!({"data": data}).to_string(), two()).await;
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body, json!({"data": [first, second]}));
    }
}

#[tokio::test]
async fn base64_is_given_to_a_caller_who_asks_whatever_the_provider() {
    for (api, body) in [
        (Api::OpenAi, json!({"data": [{"embedding": [1.0]}]})),
        (Api::Gemini, json!({"embeddings": [{"values": [1.0]}]})),
    ] {
        let script = Script::reply(200, body);
        let request = parsed(json!({"model": "any", "input": "a", "encoding_format": "base64"}));
        let reply = script.endpoint(api).oneshot(request).await.unwrap();
        assert_eq!(reply.to_openai()["data"][0]["embedding"], "AACAPw==");
        assert_eq!(script.last_body().get("encoding_format"), None);
    }
}

#[tokio::test]
async fn gemini_gets_a_batch() {
    let script = Script::reply(
        200,
        json!({"embeddings": [{"values": [1]}, {"values": [2]}]}),
    );
    let reply = script
        .endpoint(Api::Gemini)
        .oneshot(two().dimensions(1))
        .await
        .unwrap();
    assert_eq!(reply.vectors(), [[1.0], [2.0]]);
    assert_eq!(
        script.last_request().uri().path(),
        "/v1/models/demo:batchEmbedContents"
    );
    let second = json!({"model": "models/demo", "content": {"parts": [{"text": "b"}]}, "outputDimensionality": 1});
    assert_eq!(script.last_body()["requests"][1], second);
}

#[tokio::test]
async fn what_cannot_work_has_its_verdict() {
    let script = Script::reply(200, json!({"data": [{"embedding": [1.0]}]}));
    let tokens = || parsed(json!({"input": [5, 6, 7]}));
    assert_eq!(tokens().estimated_tokens(), 3);
    assert!(script.endpoint(Api::OpenAi).oneshot(tokens()).await.is_ok());
    for (api, request, verdict) in [
        (Api::OpenAi, two(), Verdict::Transient),
        (Api::OpenAi, Vec::new().into(), Verdict::Invalid),
        (Api::Anthropic, "a".into(), Verdict::Unfit),
        (Api::Gemini, tokens(), Verdict::Unfit),
    ] {
        assert_eq!(
            script
                .endpoint(api)
                .oneshot(request)
                .await
                .unwrap_err()
                .verdict(),
            verdict
        );
    }
    assert_eq!(
        script.chat().await.unwrap_err().verdict(),
        Verdict::Transient
    );
}

#[tokio::test]
async fn relayed_vectors_keep_their_inputs_however_the_index_is_written() {
    for [second, first] in [
        [json!("1"), json!("0")],
        [json!(1.0), json!(0.0)],
        [json!(0), json!(-1)],
    ] {
        let data =
            json!([{"index": second, "embedding": [1.5]}, {"index": first, "embedding": [0.5]}]);
        let endpoint = Script::reply(200, json!({"data": data})).endpoint(Api::OpenAi);
        let reply = endpoint.oneshot(two()).await.unwrap();
        assert_eq!(reply.vectors(), [[0.5], [1.5]]);
        assert_eq!(
            reply.to_openai()["data"],
            json!([{"index": 0, "embedding": [0.5]}, {"index": 1, "embedding": [1.5]}])
        );
    }
}
