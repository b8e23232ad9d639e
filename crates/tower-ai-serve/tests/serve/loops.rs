//! Tool loops whose provider changes, against mocks that hold a history to their API's rules.

use serde_json::{Value, json};
use tower_ai::Api;
use tower_ai_testkit::{MockProvider, Reply};

use crate::support::*;

fn opening(api: Api, stream: bool) -> Value {
    let schema = json!({"type": "object"});
    let mut body = match api {
        Api::Anthropic => json!({
            "tools": [{"name": "tide", "input_schema": schema}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        }),
        _ => json!({
            "input": [{"role": "user", "content": "Low tide"}],
            "tools": [{"type": "function", "name": "tide", "parameters": schema}],
            "reasoning": {"effort": "low"},
        }),
    };
    body["stream"] = stream.into();
    hi(api, body)
}

/// Sends the reply back as it came, with its call's result.
fn go_on(api: Api, body: &mut Value, output: Vec<Value>) {
    let call = output
        .iter()
        .find(|it| it["name"] == "tide")
        .unwrap()
        .clone();
    if api == Api::Anthropic {
        let result = json!({"type": "tool_result", "tool_use_id": call["id"], "content": "06:40"});
        body["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": output}),
            json!({"role": "user", "content": [result]}),
        ]);
    } else {
        let result =
            json!({"type": "function_call_output", "call_id": call["call_id"], "output": "06:40"});
        body["input"]
            .as_array_mut()
            .unwrap()
            .extend(output.into_iter().chain([result]));
    }
}

/// One turn at each of `route`, where a provider is named for its API, or is a `second` of the caller's.
async fn run(api: Api, mut body: Value, route: &[&str], reply: Reply) -> MockProvider {
    let mock = MockProvider::new(reply.checks_history());
    let providers = APIS.map(|api| provider(&api.to_string(), api, &mock));
    let service = serve(client(providers).provider(provider("second", api, &mock)));
    for name in route {
        let answer = ask(&service, post(api).header("x-ai-only", *name), &body).await;
        assert_eq!(
            answer.status(),
            200,
            "{api} by {route:?}: {}",
            answer.text()
        );
        go_on(api, &mut body, answer.output());
    }
    mock
}

fn call() -> Reply {
    Reply::tool_call("tide", json!({"port": "Brest"}))
}

const STATES: [(&str, &str); 4] = [
    ("openai", "\"reasoning_content\":\"Ask the port.\""),
    ("anthropic", "\"signature\""),
    ("gemini", "\"thoughtSignature\""),
    ("responses", "\"encrypted_content\":"),
];

#[tokio::test(start_paused = true)]
async fn reasoning_returns_to_its_maker_whichever_api_the_caller_speaks() {
    for (api, stream) in NATIVE
        .into_iter()
        .flat_map(|api| [(api, false), (api, true)])
    {
        for (name, state) in STATES {
            let mock = run(
                api,
                opening(api, stream),
                &[name; 3],
                call().reasoning("Ask the port."),
            )
            .await;
            let last = last_body(&mock).to_string();
            assert_eq!(
                (last.matches(state).count(), mock.calls()),
                (2, 3),
                "{api}: {last}"
            );
            assert!(
                !last.contains("skip_thought") && !last.contains("tower"),
                "{last}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_returns_even_if_the_caller_did_not_ask_to_see_it() {
    let mut body = opening(Api::Anthropic, true);
    body.as_object_mut().unwrap().remove("thinking");
    let mock = run(
        Api::Anthropic,
        body.clone(),
        &["openai"; 2],
        call().reasoning("Ask the port."),
    )
    .await;
    assert!(last_body(&mock).to_string().contains(STATES[0].1));

    let (service, _) = over(Api::OpenAi, Reply::text("Noon.").reasoning("Hm."));
    assert_eq!(
        ask(&service, post(Api::Anthropic), body).await.kinds(),
        ["text"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_loop_goes_on_when_the_provider_changes_and_none_sees_anothers_reasoning() {
    for (api, stream) in NATIVE
        .into_iter()
        .flat_map(|api| [(api, false), (api, true)])
    {
        for (first, second) in STATES
            .into_iter()
            .flat_map(|it| STATES.map(|other| (it.0, other.0)))
        {
            let reply = call().reasoning("Ask the port.");
            let mock = run(api, opening(api, stream), &[first, second, first], reply).await;
            let moved = mock.requests()[1].body.to_string();
            assert_eq!(mock.calls(), 3, "{api}: {first}, {second}");
            assert_eq!(
                moved.contains("Ask the port."),
                first == second && first != "gemini",
                "{moved}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_provider_of_the_callers_api_is_asked_again_without_the_reasoning() {
    for api in NATIVE {
        let route = [&*api.to_string(), "second"];
        let mock = run(
            api,
            opening(api, true),
            &route,
            call().reasoning("Ask the port."),
        )
        .await;
        let last = last_body(&mock).to_string();
        assert!(
            mock.calls() == 3 && !last.contains("Ask the port.") && !last.contains("budget"),
            "{last}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_never_thinks_and_repeats_its_ids_leaves_a_history_that_claude_takes() {
    let route = ["responses", "responses", "anthropic"];
    let mock = run(
        Api::Anthropic,
        opening(Api::Anthropic, false),
        &route,
        call(),
    )
    .await;
    assert_eq!(last_body(&mock).get("thinking"), None);
}
