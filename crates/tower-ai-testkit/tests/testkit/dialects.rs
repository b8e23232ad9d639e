use tower_ai_testkit::Reply;

use super::*;

const MESSAGES: &str = "/v1/messages";
const GENERATE: &str = "/v1beta/models/g:generateContent";
const STREAM_GENERATE: &str = "/v1beta/models/g:streamGenerateContent?alt=sse";

fn gemini(prompt: &str) -> Value {
    json!({"contents": [{"role": "user", "parts": [{"text": prompt}]}]})
}

#[tokio::test]
async fn each_path_gets_its_dialect_with_the_model_and_usage() {
    let mock = MockProvider::new(Reply::echo());
    let prompt = "twelve bytes";

    let reply = json_of(send(&mock, CHAT, &chat(prompt)).await).await;
    assert_eq!(reply["choices"][0]["message"]["content"], prompt);
    assert_eq!(reply["model"], "m");
    assert_eq!(reply["usage"]["total_tokens"], 6);

    let reply = json_of(send(&mock, MESSAGES, &chat(prompt)).await).await;
    assert_eq!(reply["content"][0]["text"], prompt);
    assert_eq!(
        reply["usage"],
        json!({"input_tokens": 3, "output_tokens": 3})
    );

    let reply = json_of(send(&mock, GENERATE, &gemini(prompt)).await).await;
    assert_eq!(
        reply["candidates"][0]["content"]["parts"][0]["text"],
        prompt
    );
    assert_eq!(reply["modelVersion"], "g");
    assert_eq!(reply["usageMetadata"]["totalTokenCount"], 6);

    assert_eq!(
        send(&mock, "/v1/unknown", &chat(prompt)).await.status(),
        404
    );
    assert_eq!(send(&mock, CHAT, &json!("no object")).await.status(), 400);
}

#[tokio::test(start_paused = true)]
async fn streams_end_properly_or_break_where_told() {
    for (path, body, text, terminal) in [
        (
            CHAT,
            streamed(chat("")),
            "/choices/0/delta/content",
            "[DONE]",
        ),
        (MESSAGES, streamed(chat("")), "/delta/text", "message_stop"),
        (
            STREAM_GENERATE,
            gemini(""),
            "/candidates/0/content/parts/0/text",
            "STOP",
        ),
    ] {
        let reply = Reply::text("one สอง 🎉");
        let mock = MockProvider::new(reply.clone());
        let response = send(&mock, path, &body).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let (stream, ending) = drain(response).await;
        assert_eq!(pieces(&stream, text), ["one ", "สอง ", "🎉"]);
        assert!(stream.contains(terminal) && ending == Ending::Clean);

        for wanted in [Ending::Clean, Ending::Cut, Ending::Silent] {
            mock.push(reply.clone().break_after(2, wanted));
            let (stream, ending) = drain(send(&mock, path, &body).await).await;
            assert_eq!(pieces(&stream, text), ["one ", "สอง "]);
            assert!(!stream.contains(terminal) && ending == wanted);
        }
    }
}

#[tokio::test]
async fn an_openai_stream_has_usage_only_if_asked() {
    let mock = MockProvider::new(Reply::text("hi").usage(70, 7));
    let mut body = streamed(chat(""));
    assert!(
        !drain(send(&mock, CHAT, &body).await)
            .await
            .0
            .contains("usage")
    );
    body["stream_options"] = json!({"include_usage": true});
    let (stream, _) = drain(send(&mock, CHAT, &body).await).await;
    assert!(stream.contains(r#""total_tokens":77"#));
}

#[tokio::test]
async fn tool_calls_arrive_whole_and_in_pieces() {
    let arguments = json!({"city": "กรุงเทพ"});
    let mock = MockProvider::new(Reply::tool_call("weather", arguments.clone()));

    let reply = json_of(send(&mock, CHAT, &chat("")).await).await;
    assert_eq!(reply["choices"][0]["finish_reason"], "tool_calls");
    let function = &reply["choices"][0]["message"]["tool_calls"][0]["function"];
    assert_eq!(
        *function,
        json!({"name": "weather", "arguments": arguments.to_string()})
    );
    let reply = json_of(send(&mock, MESSAGES, &chat("")).await).await;
    assert_eq!(reply["content"][0]["input"], arguments);
    let reply = json_of(send(&mock, GENERATE, &gemini("")).await).await;
    assert_eq!(
        reply["candidates"][0]["content"]["parts"][0]["functionCall"]["args"],
        arguments
    );

    for (path, pointer) in [
        (CHAT, "/choices/0/delta/tool_calls/0/function/arguments"),
        (MESSAGES, "/delta/partial_json"),
    ] {
        let (stream, _) = drain(send(&mock, path, &streamed(chat(""))).await).await;
        let pieces = pieces(&stream, pointer);
        assert_eq!((pieces.len(), pieces.concat()), (2, arguments.to_string()));
    }
}

#[tokio::test]
async fn embeddings_depend_only_on_the_text() {
    let mock = MockProvider::new(Reply::echo());
    let body = json!({"input": ["a", "b", "a"], "dimensions": 3});
    let reply = json_of(send(&mock, "/v1/embeddings", &body).await).await;
    let [a, b, again] = [0, 1, 2].map(|at| &reply["data"][at]["embedding"]);
    assert_eq!(a.as_array().unwrap().len(), 3);
    assert!(a == again && a != b);

    let one = json!({"content": {"parts": [{"text": "b"}]}, "outputDimensionality": 3});
    let batch = json!({"requests": [one]});
    let reply = json_of(send(&mock, "/v1beta/models/g:batchEmbedContents", &batch).await).await;
    assert_eq!(reply["embeddings"][0]["values"], *b);
}

#[tokio::test]
async fn refusals_are_in_each_providers_own_form() {
    let mock = MockProvider::new(Reply::out_of_credit());
    for (path, status, mark) in [
        (CHAT, 429, "insufficient_quota"),
        (MESSAGES, 400, "credit balance"),
        (GENERATE, 402, "prepayment credits"),
    ] {
        let response = send(&mock, path, &chat("")).await;
        assert_eq!(response.status(), status);
        assert!(drain(response).await.0.contains(mark));
    }

    mock.set(Reply::throttled(Duration::from_millis(1500)));
    let response = send(&mock, CHAT, &chat("")).await;
    assert_eq!(response.headers()["retry-after"], "2");
    assert_eq!(response.headers()["retry-after-ms"], "1500");
    let error = json_of(send(&mock, GENERATE, &gemini("")).await).await;
    assert_eq!(error["error"]["details"][0]["retryDelay"], "1.5s");
}
