//! Requests in chat's terms.

use serde_json::{Value, json};
use tower_ai::Api;
use tower_ai_testkit::{MockProvider, Reply};

use crate::support::*;

async fn sent_to_chat(api: Api, body: Value) -> (Value, Answer) {
    let mock = MockProvider::new(Reply::text("Noon."));
    let service = serve(client([
        provider("a", Api::OpenAi, &mock).host_rules("none")
    ]));
    let answer = ask(&service, post(api), body).await;
    let mut sent = last_body(&mock);
    sent.as_object_mut().unwrap().remove("model");
    (sent, answer)
}

const PNG: &str = "data:image/png;base64,AAAA";

/// What both of the requests below come to.
fn as_chat() -> Value {
    let call = |id| json!({"id": id, "type": "function", "function": {"name": "tide", "arguments": "{\"port\":\"Brest\"}"}});
    let pdf = json!({"filename": "document.pdf", "file_data": "data:application/pdf;base64,BBBB"});
    json!({
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Tides?"}, {"type": "file", "file": pdf}]},
            {"role": "assistant", "content": "Wait.", "tool_calls": [call("c1"), call("c2")]},
            {"role": "tool", "tool_call_id": "c1", "content": "noon"},
            {"role": "tool", "tool_call_id": "c2", "content": "Error: shut"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PNG}}, {"type": "text", "text": "So?"}]},
        ],
        "tools": [{"type": "function", "function": {"name": "tide", "description": "Times", "parameters": {"type": "object"}}}],
        "tool_choice": {"type": "function", "function": {"name": "tide"}},
        "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"type": "object"}}},
        "reasoning_effort": "medium", "max_tokens": 3000, "temperature": 0.5, "user": "u-1",
    })
}

#[tokio::test(start_paused = true)]
async fn messages_becomes_chat() {
    let source = |kind, data| json!({"type": "base64", "media_type": kind, "data": data});
    let call =
        |id| json!({"type": "tool_use", "id": id, "name": "tide", "input": {"port": "Brest"}});
    let (sent, answer) = sent_to_chat(Api::Anthropic, json!({
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Tides?"}, {"type": "document", "source": source("application/pdf", "BBBB")}]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                {"type": "text", "text": "Wait.", "parsed_output": "x"}, call("c1"), call("c2"),
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "noon"}, {"type": "image", "source": source("image/png", "AAAA")}]},
                {"type": "tool_result", "tool_use_id": "c2", "content": "shut", "is_error": true},
                {"type": "text", "text": "So?"},
            ]},
        ],
        "tools": [{"name": "tide", "description": "Times", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "tool", "name": "tide", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "max_tokens": 3000, "temperature": 0.5, "metadata": {"user_id": "u-1"},
    })).await;
    assert_eq!(sent, as_chat());
    assert_eq!(
        answer.header("x-ai-warning"),
        "`cache_control` was left out of the request"
    );
}

#[tokio::test(start_paused = true)]
async fn responses_becomes_chat() {
    let call = |id| json!({"type": "function_call", "id": "fc_1", "call_id": id, "name": "tide", "arguments": "{\"port\":\"Brest\"}"});
    let (sent, answer) = sent_to_chat(Api::Responses, json!({
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Tides?"}, {"type": "input_file", "file_data": "data:application/pdf;base64,BBBB"}]},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"},
            {"type": "message", "role": "assistant", "status": "completed", "content": [{"type": "output_text", "text": "Wait."}]},
            call("c1"), call("c2"),
            {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "noon"}, {"type": "input_image", "image_url": PNG, "detail": "auto"}]},
            {"type": "function_call_output", "call_id": "c2", "output": "Error: shut"},
            {"role": "user", "content": "So?"},
        ],
        "tools": [{"type": "function", "name": "tide", "description": "Times", "parameters": {"type": "object"}}],
        "tool_choice": {"type": "function", "name": "tide"}, "parallel_tool_calls": false,
        "text": {"format": {"type": "json_schema", "name": "reply", "schema": {"type": "object"}}},
        "reasoning": {"effort": "medium", "summary": "auto"}, "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 3000, "temperature": 0.5, "user": "u-1", "store": false,
    })).await;
    assert_eq!(sent, as_chat());
    assert_eq!(
        answer.header("x-ai-warning"),
        "`summary` was left out of the request"
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_allowed_tools_are_offered() {
    let tool = |name| json!({"type": "function", "name": name});
    let choice = json!({"type": "allowed_tools", "mode": "required", "tools": [tool("b")]});
    let body = hi(
        Api::Responses,
        json!({"tools": [tool("a"), tool("b")], "tool_choice": choice}),
    );
    let (sent, _) = sent_to_chat(Api::Responses, body).await;
    assert_eq!(
        sent["tools"],
        json!([{"type": "function", "function": {"name": "b"}}])
    );
    assert_eq!(sent["tool_choice"], "required");
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_translated_is_named_and_not_sent() {
    let said = |block| json!({"messages": [{"role": "assistant", "content": [block]}]});
    for (api, more, named) in [
        (
            Api::Anthropic,
            json!({"tools": [{"type": "web_search_20250305", "name": "w"}]}),
            "web_search",
        ),
        (
            Api::Anthropic,
            json!({"inference_geo": "us"}),
            "inference_geo",
        ),
        (
            Api::Anthropic,
            json!({"provider_fields": {"a": {"n": 9}}}),
            "provider_fields",
        ),
        (
            Api::Anthropic,
            said(json!({"type": "compaction"})),
            "compaction",
        ),
        (Api::Responses, json!({"tools": [{"type": "mcp"}]}), "mcp"),
        (
            Api::Responses,
            json!({"include": ["message.output_text.logprobs"]}),
            "logprobs",
        ),
        (
            Api::Responses,
            json!({"input": [{"type": "web_search_call"}]}),
            "web_search_call",
        ),
    ] {
        let (service, mock) = over(Api::OpenAi, Reply::echo());
        let answer = ask(&service, post(api), hi(api, more)).await;
        assert_eq!((answer.status(), mock.calls()), (400, 0));
        assert!(answer.text().contains(named), "{}", answer.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_state_of_version_1_is_read_and_a_damaged_or_later_one_is_ignored() {
    // {"message":{"reasoning_content":"Hm.","content":"x"},"calls":{}}
    let state =
        "eyJtZXNzYWdlIjp7InJlYXNvbmluZ19jb250ZW50IjoiSG0uIiwiY29udGVudCI6IngifSwiY2FsbHMiOnt9fQ";
    for (signature, reasoning) in [
        (format!("towerai1.{state}"), json!("Hm.")),
        (format!("towerai1.{}", &state[9..]), Value::Null),
        (format!("towerai2.{state}"), Value::Null),
    ] {
        let input = json!([{"type": "reasoning", "encrypted_content": signature}, {"role": "assistant", "content": "Wait."}]);
        let (sent, _) = sent_to_chat(Api::Responses, json!({"input": input})).await;
        let message = &sent["messages"][0];
        assert_eq!(
            (&message["content"], &message["reasoning_content"]),
            (&json!("Wait."), &reasoning)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_be_continued_stays_with_its_own_api() {
    let (service, mock) = over(Api::OpenAi, Reply::text("Noon."));
    let turns =
        json!([{"role": "user", "content": "As JSON"}, {"role": "assistant", "content": "{"}]);
    let answer = ask(
        &service,
        post(Api::Anthropic),
        hi(Api::Anthropic, json!({"messages": turns})),
    )
    .await;
    assert_eq!((answer.status(), mock.calls()), (400, 0));
}

#[tokio::test(start_paused = true)]
async fn anthropics_schema_stays_enforced_or_the_caller_is_warned() {
    for (required, strict) in [(json!(["at"]), json!(true)), (json!([]), json!(null))] {
        let (service, mock) = over(Api::OpenAi, Reply::text("{}"));
        let schema = json!({"type": "object", "properties": {"at": {"type": "string"}}, "required": required, "additionalProperties": false});
        let more = json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}});
        let answer = ask(&service, post(Api::Anthropic), hi(Api::Anthropic, more)).await;
        assert_eq!(
            last_body(&mock)["response_format"]["json_schema"]["strict"],
            strict
        );
        assert_eq!(
            answer.header("x-ai-warning").contains("enforced"),
            strict.is_null()
        );
    }
}
