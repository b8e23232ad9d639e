//! One request, in each API's terms.

use ai_http_service::{Api, ChatRequest, Endpoint, EndpointBuilder, ReasoningEffort, ToolChoice};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::dialects::{calling, conversation, result};
use crate::support::*;

/// The body that was sent, and the reply's warnings.
async fn sent(builder: EndpointBuilder, request: ChatRequest) -> (Value, String) {
    let script = Script::reply(200, OK);
    let reply = script.behind(builder).oneshot(request).await.unwrap();
    (script.last_body(), reply.warnings().join("; "))
}

fn running(api: Api, model: &str) -> EndpointBuilder {
    Endpoint::builder("a", api, "http://127.0.0.1/v1", model)
}

fn hi() -> ChatRequest {
    "hi".into()
}

#[tokio::test]
async fn responses_gets_a_translation_and_stores_nothing() {
    let request = conversation()
        .field("stop", Value::Null)
        .field("store", true);
    let request = request
        .reasoning_effort(ReasoningEffort::High)
        .field("verbosity", "low");
    let (body, warnings) = sent(builder(Api::Responses), request).await;
    let said = |role, parts| json!({"type": "message", "role": role, "content": parts});
    let text = |text| json!({"type": "input_text", "text": text});
    let image = |url| json!({"type": "input_image", "image_url": url, "detail": "auto"});
    let expected = json!({
        "model": "demo", "store": false, "max_output_tokens": 50, "temperature": 0.5,
        "input": [
            said("system", json!([text("Be brief.")])),
            said("user", json!([text("Tides?")])),
            {"type": "function_call", "call_id": "fn.1", "name": "tide", "arguments": "{\"port\":\"Brest\"}"},
            {"type": "function_call_output", "call_id": "fn.1", "output": "noon"},
            said("user", json!([text("And here?"), image("data:image/png;base64,AAAA"), image("https://example.com/a.jpg")])),
        ],
        "tools": [{"type": "function", "name": "tide", "description": "Tide times", "parameters": {"type": "object"}, "strict": false}],
        "tool_choice": {"type": "function", "name": "tide"},
        "text": {"verbosity": "low", "format": {"type": "json_schema", "name": "reply", "schema": {"type": "object"}, "strict": false}},
        "reasoning": {"effort": "high"}, "include": ["reasoning.encrypted_content"],
    });
    assert_eq!(
        (body, &*warnings),
        (expected, "`store` was left out of the request")
    );
}

#[tokio::test]
async fn effort_takes_the_form_that_each_model_knows() {
    use ReasoningEffort::*;
    let budget = |tokens| json!({"type": "enabled", "budget_tokens": tokens});
    for (model, effort, cap, thinking, stated) in [
        (
            "claude-sonnet-4-5-20250929",
            High,
            9000,
            budget(4096),
            json!(null),
        ),
        ("claude-3-7-sonnet", Max, 3000, budget(1500), json!(null)),
        (
            "claude-sonnet-4-20250514",
            Minimal,
            3000,
            budget(1024),
            json!(null),
        ),
        ("claude-haiku-4-5", High, 1024, json!(null), json!(null)),
        (
            "us.anthropic.claude-opus-4-7",
            XHigh,
            50,
            json!({"type": "adaptive"}),
            json!("xhigh"),
        ),
        (
            "claude-opus-4-6",
            XHigh,
            50,
            json!({"type": "adaptive"}),
            json!("high"),
        ),
        (
            "claude-fable-5",
            Minimal,
            50,
            json!({"type": "adaptive"}),
            json!("low"),
        ),
        (
            "claude-opus-5",
            None,
            50,
            json!({"type": "disabled"}),
            json!(null),
        ),
    ] {
        let request = hi().reasoning_effort(effort).max_output_tokens(cap);
        let (body, _) = sent(running(Api::Anthropic, model), request).await;
        assert_eq!(
            [&body["thinking"], &body["output_config"]["effort"]],
            [&thinking, &stated],
            "{model}"
        );
    }
    for (model, effort, config) in [
        ("gemini-2.5-flash", None, json!({"thinkingBudget": 0})),
        ("gemini-2.5-pro", None, json!({"thinkingBudget": 128})),
        (
            "gemini-2.5-flash",
            Medium,
            json!({"thinkingBudget": 2048, "includeThoughts": true}),
        ),
        ("gemini-3-flash", None, json!({"thinkingLevel": "minimal"})),
        ("gemini-3.7-flash", None, json!({"thinkingLevel": "low"})),
        (
            "projects/p/locations/global/publishers/google/models/gemini-2.5-flash",
            None,
            json!({"thinkingBudget": 0}),
        ),
        ("gemini-2.5-flash-lite", None, json!({"thinkingBudget": 0})),
        (
            "gemini-3.8-flash",
            Minimal,
            json!({"thinkingLevel": "low", "includeThoughts": true}),
        ),
        (
            "gemini-3.1-pro",
            Max,
            json!({"thinkingLevel": "xhigh", "includeThoughts": true}),
        ),
    ] {
        let (body, _) = sent(running(Api::Gemini, model), hi().reasoning_effort(effort)).await;
        assert_eq!(
            body["generationConfig"]["thinkingConfig"], config,
            "{model}"
        );
    }
    let deepseek = || builder(Api::OpenAi).host_rules("deepseek");
    let (off, _) = sent(deepseek(), hi().reasoning_effort(None)).await;
    assert_eq!(
        (&off["thinking"]["type"], off.get("reasoning_effort")),
        (&json!("disabled"), Option::None)
    );
    assert_eq!(
        sent(deepseek(), hi().reasoning_effort(Medium)).await.0["reasoning_effort"],
        "high"
    );
}

#[tokio::test]
async fn other_hosts_ways_to_ask_for_thinking_are_translated() {
    let claude = || running(Api::Anthropic, "claude-sonnet-4-5");
    let deepseeks = || {
        hi().field("thinking", json!({"type": "enabled"}))
            .temperature(0.2)
    };
    let (body, warnings) = sent(claude(), deepseeks()).await;
    assert_eq!(
        body["thinking"],
        json!({"type": "enabled", "budget_tokens": 2048})
    );
    assert!(body["temperature"].is_null() && warnings.contains("temperature"));

    let forced = deepseeks()
        .tool("t", "", json!({}))
        .tool_choice(ToolChoice::Required);
    let (body, warnings) = sent(claude(), forced).await;
    assert!(body["thinking"].is_null() && warnings.contains("a tool is forced"));

    let routers = || hi().field("reasoning", json!({"effort": "low"}));
    let (body, _) = sent(builder(Api::OpenAi).host_rules("openai"), routers()).await;
    assert_eq!(
        (&body["reasoning_effort"], body.get("reasoning")),
        (&json!("low"), None)
    );
    assert_eq!(
        sent(claude(), routers()).await.0["thinking"]["budget_tokens"],
        1024
    );
}

#[tokio::test]
async fn claudes_own_thinking_is_restated_only_for_a_version_that_refuses_it() {
    let budget = |tokens: u32| json!({"type": "enabled", "budget_tokens": tokens});
    let adaptive = || json!({"type": "adaptive"});
    for (model, asked, expected) in [
        ("claude-opus-4-7", budget(3000), adaptive()),
        ("claude-haiku-4-5", adaptive(), budget(2048)),
        ("claude-sonnet-4-6", budget(3000), budget(3000)),
        ("claude-sonnet-4-6", adaptive(), adaptive()),
        ("demo", adaptive(), adaptive()),
    ] {
        let claude = || running(Api::Anthropic, model);
        let (body, _) = sent(claude(), hi().field("thinking", asked.clone())).await;
        assert_eq!(body["thinking"], expected, "{model}");
        let (body, _) = sent(claude().param("thinking", asked.clone()), hi()).await;
        assert_eq!(body["thinking"], asked, "{model}");
    }
}

#[tokio::test]
async fn a_small_budget_is_raised_for_gemini_lite() {
    let request = hi().field("reasoning", json!({"max_tokens": 200}));
    let (body, _) = sent(running(Api::Gemini, "gemini-2.5-flash-lite"), request).await;
    let config = &body["generationConfig"]["thinkingConfig"];
    assert_eq!(config["thinkingBudget"], 512);
}

#[tokio::test]
async fn a_budget_of_nothing_turns_thinking_off() {
    let request = || hi().field("reasoning", json!({"max_tokens": 0}));
    for model in ["claude-sonnet-4-5", "claude-opus-4-7"] {
        let (body, _) = sent(running(Api::Anthropic, model), request()).await;
        assert_eq!(body["thinking"], json!({"type": "disabled"}), "{model}");
    }
    let (body, _) = sent(running(Api::Gemini, "gemini-2.5-flash"), request()).await;
    assert_eq!(
        body["generationConfig"]["thinkingConfig"],
        json!({"thinkingBudget": 0})
    );
}

#[tokio::test]
async fn geminis_own_thinking_setting_stands_alone_in_either_spelling() {
    let snake = json!({"thinking_config": {"thinking_budget": 9}});
    for (name, config) in [
        (
            "generationConfig",
            json!({"thinkingConfig": {"thinkingBudget": 9}}),
        ),
        ("generationConfig", snake.clone()),
        ("generation_config", snake),
    ] {
        let gemini = builder(Api::Gemini).param(name, config.clone());
        let (body, warnings) = sent(gemini, hi().reasoning_effort(ReasoningEffort::Low)).await;
        assert_eq!(body[name], config);
        assert!(!body.to_string().contains("thinkingLevel"), "{body}");
        assert!(warnings.contains("reasoning_effort"));
    }
}

#[tokio::test]
async fn a_pdf_goes_everywhere() {
    let url = "data:application/pdf;base64,JVBERg==";
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="});
    for (api, at, expected) in [
        (
            Api::OpenAi,
            "/messages/0/content/1",
            json!({"type": "file", "file": {"filename": "a.pdf", "file_data": url}}),
        ),
        (
            Api::Responses,
            "/input/0/content/1",
            json!({"type": "input_file", "filename": "a.pdf", "file_data": url}),
        ),
        (
            Api::Anthropic,
            "/messages/0/content/1",
            json!({"type": "document", "title": "a.pdf", "source": source}),
        ),
        (
            Api::Gemini,
            "/contents/0/parts/1",
            json!({"inlineData": {"mimeType": "application/pdf", "data": "JVBERg=="}}),
        ),
    ] {
        let (body, _) = sent(builder(api), hi().pdf("a.pdf", b"%PDF")).await;
        assert_eq!(body.pointer(at), Some(&expected), "{api}");
    }
}

#[tokio::test]
async fn cache_marks_reach_anthropic_and_are_hints_elsewhere() {
    let mark = json!({"type": "ephemeral", "ttl": "1h"});
    let part = json!([{"type": "text", "text": "long", "cache_control": mark}]);
    let tool = json!({"type": "function", "function": {"name": "t"}, "cache_control": mark});
    let messages = json!([{"role": "system", "content": part}, {"role": "user", "content": part}]);
    let request = request(json!({"messages": messages, "tools": [tool]})).cache_prompt();
    let (body, warnings) = sent(builder(Api::Anthropic), request.clone()).await;
    assert_eq!(
        [&body["system"], &body["messages"][0]["content"]],
        [&part, &part]
    );
    assert_eq!(
        (&body["tools"][0]["cache_control"], &*warnings),
        (&mark, "")
    );
    assert_eq!(body["cache_control"], json!({"type": "ephemeral"}));
    for other in [
        builder(Api::Gemini),
        builder(Api::Responses),
        builder(Api::OpenAi).host_rules("openai"),
    ] {
        let (body, warnings) = sent(other, request.clone()).await;
        assert!(!body.to_string().contains("cache_control") && body.to_string().contains("long"));
        assert_eq!(warnings, "`cache_control` was left out of the request");
    }
}

#[tokio::test]
async fn a_hint_is_left_out_with_a_warning() {
    let image =
        json!({"type": "image_url", "image_url": {"url": "https://a.test/b", "detail": "low"}});
    let detailed = request(json!({"messages": [{"role": "user", "content": [image]}]}));
    for (api, request, hint) in [
        (Api::Anthropic, hi().field("seed", 1), "seed"),
        (
            Api::Anthropic,
            hi().field("metadata", json!({"a": "b"})),
            "metadata",
        ),
        (
            Api::Gemini,
            hi().field("parallel_tool_calls", false),
            "parallel_tool_calls",
        ),
        (
            Api::Gemini,
            hi().field("prompt_cache_key", "k"),
            "prompt_cache_key",
        ),
        (Api::Gemini, detailed.clone(), "detail"),
        (
            Api::Responses,
            hi().field("presence_penalty", 0.5),
            "presence_penalty",
        ),
    ] {
        let (body, warnings) = sent(builder(api), request).await;
        assert!(!body.to_string().contains(hint), "{body}");
        assert_eq!(warnings, format!("`{hint}` was left out of the request"));
    }
    let (body, _) = sent(builder(Api::Gemini), detailed).await;
    assert_eq!(
        body["contents"][0]["parts"][0]["fileData"]["mimeType"],
        "image/jpeg"
    );
}

#[tokio::test]
async fn an_untidy_history_is_translated() {
    let mut echoed = calling(&["a"], "");
    echoed["tool_calls"][0]["function"]["arguments"] = "{\"port\": \"Br".into();
    for (name, value) in [
        ("parsed", json!({"a": 1})),
        ("padding", json!("xx")),
        ("audio", json!({"id": "", "expires_at": 0})),
    ] {
        echoed[name] = value;
    }
    let named = json!({"role": "user", "name": "Ann", "content": "Well?"});
    let untidy = || {
        request(json!({"messages": [echoed, result("a", "noon"), named], "tool_choice": "any"}))
            .tool("tide", "", json!({}))
    };
    let cut = json!({"unparsed_arguments": "{\"port\": \"Br"});

    let (body, _) = sent(builder(Api::Anthropic), untidy()).await;
    assert_eq!(body["messages"][0]["content"][0]["input"], cut);
    assert_eq!(body["messages"][1]["content"][1]["text"], "Ann: Well?");
    assert_eq!(body["tool_choice"], json!({"type": "any"}));
    let (body, _) = sent(builder(Api::Gemini), untidy()).await;
    assert_eq!(body["contents"][0]["role"], "user");
    assert_eq!(body["contents"][1]["parts"][0]["functionCall"]["args"], cut);

    let alone = || ChatRequest::new().system("hi");
    for api in [Api::Anthropic, Api::Gemini] {
        assert_eq!(
            sent(builder(api), alone()).await,
            sent(builder(api), hi()).await
        );
    }
}

#[tokio::test]
async fn a_field_can_be_for_one_provider_or_dropped_for_one() {
    let request = || {
        let request = hi().temperature(0.1).field_for("a", "temperature", 0.9);
        request
            .field_for("a", "x_native", 1)
            .field_for("a", "model", "other")
            .field_for("b", "x_other", 2)
    };
    for api in [Api::OpenAi, Api::Anthropic, Api::Responses] {
        let (body, _) = sent(builder(api), request()).await;
        assert_eq!(
            json!([body["temperature"], body["x_native"], body["model"]]),
            json!([0.9, 1, "demo"])
        );
        assert!(!body.to_string().contains("x_other"));

        let (body, warnings) =
            sent(builder(api).drop_params(["x_new"]), hi().field("x_new", 1)).await;
        assert!(body["x_new"].is_null() && warnings.contains("x_new"));
    }
    // A cost cap must see what is asked of one provider alone.
    let config = json!({"maxOutputTokens": 1000, "candidateCount": 3});
    let costly = hi()
        .max_output_tokens(5)
        .field_for("a", "generationConfig", config);
    assert_eq!(
        Script::reply(200, OK)
            .endpoint(Api::Gemini)
            .worst_case(&costly)
            .output_tokens,
        3000
    );
}

#[tokio::test]
async fn sampling_is_left_out_for_the_models_that_are_known_to_refuse_it() {
    use Api::{Anthropic, OpenAi, Responses};
    for (api, model, effort, is_sent) in [
        (Anthropic, "claude-sonnet-4-6", None, true),
        (Anthropic, "claude-opus-4-7", None, false),
        (OpenAi, "anthropic/claude-fable-5", None, false),
        (OpenAi, "gpt-4.1", None, true),
        (OpenAi, "gpt-35-turbo", None, true),
        (OpenAi, "gpt-oss-120b", Some("low"), true),
        (OpenAi, "o3-mini", None, false),
        (OpenAi, "gpt-5-chat-latest", None, true),
        (Responses, "gpt-5", None, false),
        (Responses, "gpt-5.2", None, true),
        (Responses, "gpt-5.2", Some("low"), false),
        (Responses, "gpt-6", Some("none"), true),
    ] {
        let request = hi().temperature(0.2).field("top_p", 0.9);
        let (body, warnings) = sent(
            running(api, model),
            request.field("reasoning_effort", effort),
        )
        .await;
        let found = [
            body.get("temperature").is_some(),
            body.get("top_p").is_some(),
            warnings.is_empty(),
        ];
        assert_eq!(found, [is_sent; 3], "{model}");
    }
}

#[tokio::test]
async fn anthropic_is_asked_for_json_in_the_prompt() {
    let (body, warnings) = sent(builder(Api::Anthropic), hi().system("Be brief.").json()).await;
    assert!(
        body["system"][1]["text"].as_str().unwrap().contains("JSON") && warnings.contains("JSON")
    );
}

#[tokio::test]
async fn a_providers_own_tools_reach_it_beside_functions_unless_they_would_pass_a_cap() {
    let function = json!({"type": "function", "function": {"name": "tide"}});
    for (api, own) in [
        (
            Api::Anthropic,
            json!({"type": "web_search_20250305", "name": "web_search"}),
        ),
        (Api::Responses, json!({"type": "web_search"})),
        (Api::Gemini, json!({"googleSearch": {}})),
    ] {
        let request = hi().field_for("a", "tools", json!([function, own]));
        let (body, _) = sent(builder(api), request.clone()).await;
        assert!(
            body["tools"][0].to_string().contains("tide") && body["tools"][1] == own,
            "{body}"
        );
        let capped = Script::reply(200, OK)
            .endpoint(api)
            .oneshot(request.max_cost(1.0));
        assert!(capped.await.unwrap_err().to_string().contains("no price"));
    }
}

#[tokio::test]
async fn thinking_only_between_tools_is_the_least_thinking() {
    let request = || hi().field("thinking", json!({"type": "between_tools"}));
    let (body, _) = sent(running(Api::Responses, "gpt-6"), request()).await;
    assert_eq!(body["reasoning"]["effort"], "none");
    for (model, kind) in [
        ("claude-sonnet-5-5", "between_tools"),
        ("claude-sonnet-4-6", "disabled"),
    ] {
        assert_eq!(
            sent(running(Api::Anthropic, model), request()).await.0["thinking"]["type"],
            kind
        );
    }
}

#[test]
fn a_cloud_has_its_own_name_in_spans() {
    for (api, url, vendor) in [
        (
            Api::Anthropic,
            "https://relay.test/v1/publishers/anthropic",
            "gcp.vertex_ai",
        ),
        (
            Api::Gemini,
            "https://us-east5-aiplatform.googleapis.com/v1",
            "gcp.vertex_ai",
        ),
        (
            Api::Gemini,
            "https://generativelanguage.googleapis.com/v1beta",
            "gcp.gemini",
        ),
        (
            Api::Anthropic,
            "https://bedrock-runtime.us-east-1.amazonaws.com/anthropic/v1",
            "aws.bedrock",
        ),
        (
            Api::Responses,
            "https://bedrock-mantle.us-east-1.api.aws/v1",
            "aws.bedrock",
        ),
        (Api::OpenAi, "https://api.x.ai/v1", "x_ai"),
        (Api::OpenAi, "https://box.ai/v1", "openai"),
    ] {
        let endpoint = Script::reply(200, OK).behind(Endpoint::builder("a", api, url, "m"));
        assert_eq!(endpoint.vendor(), vendor);
    }
}
