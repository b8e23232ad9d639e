use ai_http_service::{Api, ChatRequest, Endpoint, EndpointBuilder, StreamRequest};
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_ai_core::Verdict;

use crate::support::*;

pub(crate) fn conversation() -> ChatRequest {
    let call = json!({"id": "fn.1", "type": "function", "function": {"name": "tide", "arguments": "{\"port\":\"Brest\"}"}});
    request(json!({"messages": [{"role": "user", "content": "Tides?"}, {"role": "assistant", "content": null, "tool_calls": [call]}]}))
        .system("Be brief.")
        .tool_result("fn.1", "noon")
        .user("And here?")
        .image("data:image/png;base64,AAAA")
        .image("https://example.com/a.jpg")
        .tool("tide", "Tide times", json!({"type": "object"}))
        .field("tool_choice", json!({"type": "function", "function": {"name": "tide"}}))
        .json_schema(json!({"type": "object"}))
        .max_output_tokens(50)
        .temperature(0.5)
        .stop(["END"])
        .tenant("never sent")
}

pub(crate) async fn sent(
    builder: EndpointBuilder,
    request: ChatRequest,
) -> (http::Request<bytes::Bytes>, Value) {
    let script = Script::reply(200, OK);
    script.behind(builder).oneshot(request).await.unwrap();
    (script.last_request(), script.last_body())
}

#[tokio::test]
async fn openai_gets_the_request_as_it_is() {
    let (head, body) = sent(
        builder(Api::OpenAi).key(" k-1\n"),
        conversation().field("x_new", json!([1])),
    )
    .await;
    assert_eq!(
        (head.method().as_str(), head.uri().path()),
        ("POST", "/v1/chat/completions")
    );
    assert_eq!(head.headers()["authorization"], "Bearer k-1");
    let mut expected = serde_json::to_value(conversation()).unwrap();
    expected["max_tokens"] = expected
        .as_object_mut()
        .unwrap()
        .remove("max_completion_tokens")
        .unwrap();
    (expected["model"], expected["x_new"]) = (json!("demo"), json!([1]));
    assert_eq!(body, expected);
    assert_eq!(
        body["messages"][4]["content"][2],
        json!({"type": "image_url", "image_url": {"url": "https://example.com/a.jpg"}})
    );
    assert!(!body.to_string().contains("never sent"));
}

#[tokio::test]
async fn anthropic_gets_a_translation() {
    let (head, body) = sent(
        builder(Api::Anthropic).key("k-1"),
        conversation().field("parallel_tool_calls", false),
    )
    .await;
    assert_eq!(head.uri(), "http://127.0.0.1/v1/messages");
    assert_eq!(head.headers()["x-api-key"], "k-1");
    assert_eq!(head.headers()["anthropic-version"], "2023-06-01");
    let expected = json!({
        "model": "demo", "max_tokens": 50, "temperature": 0.5, "stop_sequences": ["END"],
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Tides?"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "fn_1", "name": "tide", "input": {"port": "Brest"}}]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "fn_1", "content": [{"type": "text", "text": "noon"}]},
                {"type": "text", "text": "And here?"},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                {"type": "image", "source": {"type": "url", "url": "https://example.com/a.jpg"}},
            ]},
        ],
        "tools": [{"name": "tide", "description": "Tide times", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "tool", "name": "tide", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn gemini_gets_a_translation() {
    let (head, body) = sent(builder(Api::Gemini).key("k-1"), conversation()).await;
    assert_eq!(
        head.uri(),
        "http://127.0.0.1/v1/models/demo:generateContent"
    );
    assert_eq!(head.headers()["x-goog-api-key"], "k-1");
    let expected = json!({
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Tides?"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "tide", "args": {"port": "Brest"}},
                "thoughtSignature": "skip_thought_signature_validator"}]},
            {"role": "user", "parts": [
                {"functionResponse": {"name": "tide", "response": {"output": "noon"}}},
            ]},
            {"role": "user", "parts": [
                {"text": "And here?"},
                {"inlineData": {"mimeType": "image/png", "data": "AAAA"}},
                {"fileData": {"mimeType": "image/jpeg", "fileUri": "https://example.com/a.jpg"}},
            ]},
        ],
        "tools": [{"functionDeclarations": [{"name": "tide", "description": "Tide times", "parametersJsonSchema": {"type": "object"}}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["tide"]}},
        "generationConfig": {"maxOutputTokens": 50, "temperature": 0.5, "stopSequences": ["END"],
            "responseMimeType": "application/json", "responseJsonSchema": {"type": "object"}},
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn gemini_gets_its_own_signatures_and_ids_back() {
    let parts = json!([{"functionCall": {"id": "g1", "name": "tide", "args": {}}, "thoughtSignature": "c2ln"}, {"functionCall": {"name": "moon", "args": {}}}]);
    let reply = Script::reply(200, json!({"candidates": [{"content": {"parts": parts}}]}))
        .chat()
        .await
        .unwrap();
    let next = ChatRequest::from("hi").reply(&reply);
    let next = reply
        .tool_calls()
        .iter()
        .fold(next, |next, call| next.tool_result(call.id(), "x"));
    let (_, body) = sent(builder(Api::Gemini), next).await;
    assert_eq!(body["contents"][1]["parts"], parts);
    let results = &body["contents"][2]["parts"];
    assert_eq!(results[0]["functionResponse"]["id"], "g1");
    assert_eq!(
        results[1]["functionResponse"],
        json!({"name": "moon", "response": {"output": "x"}})
    );
}

#[tokio::test]
async fn what_cannot_be_sent_is_refused_and_not_dropped() {
    use {Api::*, Verdict::*};
    let hi = || ChatRequest::from("hi");
    let said = |message: Value| request(json!({"messages": [message]}));
    let both = &[Anthropic, Gemini][..];
    for (apis, request, verdict, named) in [
        (
            both,
            hi().field("logit_bias", json!({"1": 2})),
            Unfit,
            "logit_bias",
        ),
        (both, hi().field("n", 2), Unfit, "`n`"),
        (
            both,
            hi().field("tools", json!([{"type": "web_search"}])),
            Unfit,
            "tool",
        ),
        (
            both,
            said(json!({"role": "user", "content": [{"type": "input_audio"}]})),
            Unfit,
            "input_audio",
        ),
        (
            both,
            said(json!({"role": "user", "content": "hi", "x_new": 1})),
            Unfit,
            "`x_new`",
        ),
        (
            both,
            hi().field("provider", json!({"zdr": true})),
            Unfit,
            "`provider`",
        ),
        (
            both,
            said(
                json!({"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}),
            ),
            Unfit,
            "file_id",
        ),
        (&[Responses], hi().stop(["END"]), Unfit, "`stop`"),
        (
            both,
            hi().assistant("Yes?").user(""),
            Unfit,
            "empty last turn",
        ),
        (
            &[Anthropic],
            hi().image("data:image/heic;base64,AAAA"),
            Unfit,
            "image/heic",
        ),
        (&[Anthropic], hi().temperature(1.5), Unfit, "temperature"),
        (
            &[Gemini],
            hi().tool_result("nobody", "x"),
            Invalid,
            "nobody",
        ),
        (
            both,
            said(json!({"role": "robot", "content": "hi"})),
            Invalid,
            "robot",
        ),
        (
            &[OpenAi, Anthropic, Gemini],
            ChatRequest::new(),
            Invalid,
            "no messages",
        ),
        (
            &[OpenAi, Anthropic, Gemini],
            hi().field("max_tokens", -1),
            Invalid,
            "max_tokens",
        ),
    ] {
        for &api in apis {
            let script = Script::reply(200, OK);
            let error = script
                .endpoint(api)
                .oneshot(request.clone())
                .await
                .unwrap_err();
            assert_eq!(
                (error.verdict(), error.outcome().was_sent(), script.calls()),
                (verdict, false, 0),
                "{error}"
            );
            assert!(error.to_string().contains(named), "{error}");
        }
    }
}

#[tokio::test]
async fn fields_that_ask_for_nothing_stop_no_translation() {
    let request = request(
        json!({"messages": [{"role": "user", "content": "hi", "name": null}],
        "n": 1, "frequency_penalty": 0.0, "logprobs": false, "seed": null, "tools": [], "max_tokens": null}),
    );
    for api in [Api::Anthropic, Api::Gemini] {
        assert_eq!(
            sent(builder(api), request.clone()).await.1,
            sent(builder(api), "hi".into()).await.1
        );
    }
}

#[tokio::test]
async fn parameters_are_defaults_and_may_be_native() {
    let defaults = |api| {
        builder(api)
            .param("temperature", 0.7)
            .param("top_p", 0.9)
            .param("max_tokens", 9)
    };
    let request = || ChatRequest::from("hi").temperature(0.1);
    for api in [Api::OpenAi, Api::Anthropic] {
        let (_, body) = sent(defaults(api).param("native", true), request()).await;
        let found = json!([
            body["temperature"],
            body["top_p"],
            body["max_tokens"],
            body["native"]
        ]);
        assert_eq!(found, json!([0.1, 0.9, 9, true]));
    }
    let native = json!({"temperature": 2, "thinkingConfig": {"thinkingBudget": 0}});
    let (_, body) = sent(
        defaults(Api::Gemini).param("generationConfig", native),
        request(),
    )
    .await;
    let expected = json!({"temperature": 0.1, "topP": 0.9, "maxOutputTokens": 9, "thinkingConfig": {"thinkingBudget": 0}});
    assert_eq!(body["generationConfig"], expected);
}

#[tokio::test]
async fn each_provider_has_its_own_address_headers_and_cap() {
    let capped = || ChatRequest::from("hi").field("max_tokens", 5);
    let azure = Endpoint::builder(
        "azure",
        Api::OpenAi,
        "https://x.openai.azure.com/openai/deployments/d/?a=b",
        "d",
    );
    let azure = azure
        .key("k-1")
        .key_header("api-key")
        .query("api-version", "v 1&")
        .header("X-Team", "tides");
    let (head, body) = sent(azure, capped()).await;
    assert_eq!(
        head.uri(),
        "https://x.openai.azure.com/openai/deployments/d/chat/completions?a=b&api-version=v+1%26"
    );
    assert_eq!(
        (
            &head.headers()["api-key"],
            head.headers().get("authorization")
        ),
        (&"k-1".parse().unwrap(), None)
    );
    assert_eq!(head.headers()["x-team"], "tides");
    assert_eq!(
        (&body["max_completion_tokens"], body.get("max_tokens")),
        (&json!(5), None)
    );
    assert_eq!(
        sent(builder(Api::OpenAi).output_cap_field("n_predict"), capped())
            .await
            .1["n_predict"],
        5
    );
}

#[tokio::test]
async fn each_dialect_asks_for_a_stream_in_its_own_way() {
    let script = Script::reply(200, OK);
    let ask = async |builder| {
        drop(
            script
                .behind(builder)
                .oneshot(StreamRequest("hi".into()))
                .await
                .unwrap(),
        );
        script.last_body()
    };
    let body = ask(builder(Api::OpenAi)).await;
    assert_eq!(
        json!([body["stream"], body["stream_options"]]),
        json!([true, {"include_usage": true}])
    );
    assert_eq!(
        ask(builder(Api::OpenAi).param("stream_options", Value::Null))
            .await
            .get("stream_options"),
        None
    );
    assert_eq!(ask(builder(Api::Anthropic)).await["stream"], true);
    ask(builder(Api::Gemini).query("a", "b")).await;
    assert_eq!(
        script.last_request().uri(),
        "http://127.0.0.1/v1/models/demo:streamGenerateContent?alt=sse&a=b"
    );
}

#[tokio::test]
async fn a_schema_keeps_the_order_of_its_properties() {
    let schema = r#"{"properties":{"why":{},"answer":{}}}"#;
    let body = format!(
        r#"{{"messages":[{{"role":"user","content":"hi"}}],"response_format":{{"type":"json_schema","json_schema":{{"schema":{schema}}}}}}}"#
    );
    for api in [Api::OpenAi, Api::Anthropic, Api::Gemini] {
        let (head, _) = sent(builder(api), serde_json::from_str(&body).unwrap()).await;
        assert!(
            str::from_utf8(head.body()).unwrap().contains(schema),
            "{api}"
        );
    }
}

pub(crate) fn calling(ids: &[&str], content: &str) -> Value {
    let call =
        |id| json!({"id": id, "type": "function", "function": {"name": "tide", "arguments": "{}"}});
    json!({"role": "assistant", "content": content, "tool_calls": ids.iter().map(call).collect::<Value>()})
}

pub(crate) fn result(id: &str, content: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": content})
}

async fn sent_after_hi(api: Api, turns: &[Value]) -> Value {
    let messages = [&[json!({"role": "user", "content": "hi"})], turns].concat();
    sent(builder(api), request(json!({"messages": messages})))
        .await
        .1
}

#[tokio::test]
async fn gemini_gets_results_in_the_order_of_their_calls() {
    let turns = [
        calling(&["a", "b"], ""),
        result("b", "second"),
        result("a", "first"),
    ];
    let body = sent_after_hi(Api::Gemini, &turns).await;
    let output =
        |at: usize| &body["contents"][2]["parts"][at]["functionResponse"]["response"]["output"];
    assert_eq!([output(0), output(1)], ["first", "second"]);
}

#[tokio::test]
async fn calls_that_share_an_id_each_get_their_own_result() {
    let mut calls = calling(&["a", "b", "a"], "");
    calls["tool_calls"][2]["function"]["name"] = "wind".into();
    let turns = [
        calls,
        result("a", "first"),
        result("a", "third"),
        result("b", "second"),
        calling(&["a"], ""),
        result("a", "fourth"),
    ];
    let each = |list: &Value, pointer: &str| -> Value {
        let items = list.as_array().unwrap().iter();
        items.map(|it| it.pointer(pointer).cloned()).collect()
    };

    let contents = &sent_after_hi(Api::Gemini, &turns).await["contents"];
    let results = |at: usize, field| {
        each(
            &contents[at]["parts"],
            &format!("/functionResponse/{field}"),
        )
    };
    assert_eq!(results(2, "name"), json!(["tide", "tide", "wind"]));
    assert_eq!(
        results(2, "response/output"),
        json!(["first", "second", "third"])
    );
    assert_eq!(results(4, "name"), json!(["tide"]));

    let messages = &sent_after_hi(Api::Anthropic, &turns).await["messages"];
    let ids = |at: usize, field| each(&messages[at]["content"], field);
    assert_eq!(ids(1, "/id"), json!(["a", "b", "a_2"]));
    assert_eq!(ids(2, "/tool_use_id"), json!(["a", "a_2", "b"]));
    assert_eq!(ids(4, "/tool_use_id"), ids(3, "/id"));
}

#[tokio::test]
async fn gemini_gets_a_results_image_in_the_next_turn() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let chart = json!({"role": "tool", "tool_call_id": "a", "content": [image]});
    let turns = [calling(&["a", "b"], ""), chart, result("b", "noon")];
    let body = sent_after_hi(Api::Gemini, &turns).await;
    let answer = |output: &str| json!({"functionResponse": {"name": "tide", "response": {"output": output}}});
    assert_eq!(
        body["contents"].as_array().unwrap()[2..],
        [
            json!({"role": "user", "parts": [answer(""), answer("noon")]}),
            json!({"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]}),
        ]
    );
}

#[tokio::test]
async fn anthropic_gets_no_call_id_twice() {
    let ids = ["f:0", "f:0", "f.0", ""];
    let turns = ids.map(|id| [calling(&[id], ""), result(id, "x")]).concat();
    let body = sent_after_hi(Api::Anthropic, &turns).await;
    for (round, id) in ["f_0", "f_0_1", "f_0_2", "_3"].into_iter().enumerate() {
        let block = |turn: usize| &body["messages"][2 * round + turn]["content"][0];
        assert_eq!([&block(1)["id"], &block(2)["tool_use_id"]], [id, id]);
    }
}

#[tokio::test]
async fn anthropic_alone_gets_no_text_that_is_only_whitespace() {
    let turns = [calling(&["a"], "\n\n"), result("a", " ")];
    let body = sent_after_hi(Api::Anthropic, &turns).await;
    assert_eq!(body["messages"][1]["content"][0]["type"], "tool_use");
    assert_eq!(
        body["messages"][2]["content"],
        json!([{"type": "tool_result", "tool_use_id": "a"}])
    );
    let body = sent_after_hi(Api::Gemini, &turns).await;
    assert_eq!(body["contents"][1]["parts"][0]["text"], "\n\n");
}

#[tokio::test]
async fn a_signature_on_an_earlier_turn_stops_no_translation() {
    let plain = json!({"role": "assistant", "content": "Noon."});
    let mut signed = plain.clone();
    signed["extra_content"] = json!({"google": {"thought_signature": "c2ln"}});
    for api in [Api::Anthropic, Api::Gemini] {
        assert_eq!(
            sent_after_hi(api, std::slice::from_ref(&signed)).await,
            sent_after_hi(api, std::slice::from_ref(&plain)).await
        );
    }
}

#[tokio::test]
async fn loose_schemas_and_media_types_are_made_exact() {
    let loose = ChatRequest::new().image("data:IMAGE/JPG;base64,AAAA").tool(
        "now",
        "",
        json!({"properties": {}}),
    );
    let schema = json!({"type": "object", "properties": {}});
    let (_, body) = sent(builder(Api::Anthropic), loose.clone()).await;
    assert_eq!(body["tools"][0]["input_schema"], schema);
    assert_eq!(
        body["messages"][0]["content"][0]["source"]["media_type"],
        "image/jpeg"
    );
    let (_, body) = sent(builder(Api::Gemini), loose).await;
    assert_eq!(
        body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"],
        schema
    );
    assert_eq!(
        body["contents"][0]["parts"][0]["inlineData"]["mimeType"],
        "image/jpeg"
    );
}
