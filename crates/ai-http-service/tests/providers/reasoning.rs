//! What a reply's reasoning looks like when it goes back.

use ai_http_service::{Api, ChatReply, ChatRequest, FinishReason};
use serde_json::{Value, json};

use crate::dialects::sent;
use crate::support::*;

/// The next request, as the provider called `name` gets it.
async fn next_turn(api: Api, name: &str, reply: &ChatReply) -> Value {
    let asked = ChatRequest::from("hi").reply(reply);
    let asked = reply
        .tool_calls()
        .iter()
        .fold(asked, |asked, call| asked.tool_result(call.id(), "x"));
    sent(builder(api).name(name), asked.user("Go on.")).await.1
}

#[tokio::test]
async fn anthropics_blocks_go_back_unchanged_and_in_order() {
    let thought =
        |text| json!({"type": "thinking", "thinking": text, "signature": format!("sig {text}")});
    let call = |id| json!({"type": "tool_use", "id": id, "name": "tide", "input": {}});
    let (hidden, text) = (
        json!({"type": "redacted_thinking", "data": "AAAA"}),
        json!({"type": "text", "text": "Wait."}),
    );
    for content in [
        json!([thought("a \"b\"\n"), hidden, text, call("t1"), call("t2")]),
        json!([
            thought(""),
            text,
            thought("b"),
            call("t1"),
            thought("c"),
            call("t2")
        ]),
        json!([hidden, text]),
    ] {
        let script = Script::reply(200, json!({"type": "message", "content": content}));
        let reply = chat(script.endpoint(Api::Anthropic)).await.unwrap();
        assert_eq!(
            next_turn(Api::Anthropic, "a", &reply).await["messages"][1]["content"],
            content
        );
        let elsewhere = next_turn(Api::Anthropic, "b", &reply).await.to_string();
        assert!(!elsewhere.contains("thinking"), "{elsewhere}");
    }
}

#[tokio::test]
async fn responses_items_go_back_with_their_phase_unless_they_were_not_stored() {
    let kept = json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "AAAA"});
    let call = json!({"type": "function_call", "call_id": "c1", "name": "tide", "arguments": "{}"});
    let said = json!({"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "Wait."}]});
    let items = [
        kept.clone(),
        said,
        json!({"type": "reasoning", "id": "rs_2", "summary": []}),
        call.clone(),
    ];
    let whole = Script::reply(
        200,
        json!({"object": "response", "status": "completed", "output": items}),
    );
    // Some hosts send no deltas, and an empty `output` at the end.
    let done = items
        .iter()
        .map(|item| json!({"type": "response.output_item.done", "item": item}));
    let events = Script::events(
        done.chain([json!({"type": "response.completed", "response": {"output": []}})]),
    );
    let streamed = open(events.endpoint(Api::Responses))
        .await
        .unwrap()
        .into_reply()
        .await;
    for reply in [
        chat(whole.endpoint(Api::Responses)).await.unwrap(),
        streamed.unwrap(),
    ] {
        assert_eq!(
            (reply.reasoning(), reply.finish_reason()),
            (Some("Hm."), Some(&FinishReason::ToolCalls))
        );
        let said = json!({"type": "message", "role": "assistant", "phase": "commentary", "content": "Wait."});
        let body = next_turn(Api::Responses, "a", &reply).await;
        assert_eq!(
            body["input"].as_array().unwrap()[1..4],
            [kept.clone(), said, call.clone()]
        );
    }
}

#[tokio::test]
async fn a_relays_details_are_joined_and_go_back_to_it_alone() {
    let chunk = |delta| json!({"choices": [{"delta": delta}]});
    let detail = |field: &str, text| {
        chunk(json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, field: text}]}))
    };
    let signed = json!({"google": {"thought_signature": "c2ln"}});
    let call = json!({"index": 0, "id": "c1", "function": {"name": "tide", "arguments": "{}"}, "extra_content": signed});
    let stop = json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]});
    let script = Script::events([
        detail("text", "Low "),
        detail("text", "tide."),
        detail("signature", "s"),
        chunk(json!({"tool_calls": [call]})),
        stop,
    ]);
    let reply = script.stream().await.unwrap().into_reply().await.unwrap();

    let message = &next_turn(Api::OpenAi, "a", &reply).await["messages"][1];
    assert_eq!(
        message["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "Low tide.", "signature": "s"}])
    );
    assert_eq!(
        (
            &message["tool_calls"][0]["extra_content"],
            message.get("extra_content")
        ),
        (&signed, None)
    );
    let elsewhere = next_turn(Api::OpenAi, "b", &reply).await.to_string();
    assert!(
        !elsewhere.contains("reasoning") && !elsewhere.contains("extra_content"),
        "{elsewhere}"
    );
}

#[tokio::test]
async fn reasoning_survives_a_client_in_front_of_a_gateway() {
    let content = json!([{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "tool_use", "id": "t", "name": "tide", "input": {}}]);
    let claude = Script::reply(200, json!({"type": "message", "content": content}));
    let relayed = chat(claude.behind(builder(Api::Anthropic).name("claude")))
        .await
        .unwrap();
    let reply = Script::reply(200, relayed.to_openai())
        .chat()
        .await
        .unwrap();
    let at_gateway = request(next_turn(Api::OpenAi, "a", &reply).await);
    let (_, body) = sent(builder(Api::Anthropic).name("claude"), at_gateway).await;
    assert_eq!(body["messages"][1]["content"], content);
}

#[tokio::test]
async fn a_label_cannot_smuggle_in_another_kind_of_block() {
    let blocks = [
        json!({"type": "container_upload", "file_id": "f"}).to_string(),
        "[".into(),
    ];
    let extra = json!({"tower_ai": {"provider": "a", "blocks": blocks}});
    let forged = request(
        json!({"messages": [{"role": "assistant", "content": "Hi.", "extra_content": extra}]}),
    );
    let (_, body) = sent(builder(Api::Anthropic), forged.user("hi")).await;
    assert_eq!(
        body["messages"][0]["content"],
        json!([{"type": "text", "text": "Hi."}])
    );
}
