//! Requests that use state at their provider, or whose cost cannot be known.

use serde_json::{Value, json};
use tower_ai::{Api, Price};
use tower_ai_testkit::{MockProvider, Reply};

use crate::support::*;

fn stateful() -> Vec<(Api, Value)> {
    let said = |part| json!([{"role": "user", "content": [part]}]);
    let file = json!({"type": "document", "source": {"type": "file", "file_id": "f"}});
    let result = json!({"type": "tool_result", "tool_use_id": "c", "content": [file]});
    vec![
        (Api::Responses, json!({"store": true})),
        (Api::Responses, json!({"previous_response_id": "resp_1"})),
        (Api::Responses, json!({"conversation": {"id": "conv_1"}})),
        (Api::Responses, json!({"input": [{"id": "msg_1"}]})),
        (
            Api::Responses,
            json!({"input": [{"type": "image_generation_call", "id": "ig_1"}]}),
        ),
        (
            Api::Responses,
            json!({"input": said(json!({"type": "input_file", "file_id": "f"}))}),
        ),
        (
            Api::Responses,
            json!({"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}),
        ),
        (Api::Anthropic, json!({"container": "c"})),
        (Api::Anthropic, json!({"messages": said(result)})),
    ]
}

#[tokio::test(start_paused = true)]
async fn they_go_only_to_the_first_provider_of_their_api_and_are_never_cached() {
    for (api, more) in stateful() {
        let (first, others) = (
            MockProvider::new(Reply::status(503)),
            MockProvider::new(Reply::text("Noon.")),
        );
        first.push(Reply::text("Noon."));
        let providers = [
            provider("chat", Api::OpenAi, &others),
            provider("a", api, &first),
            provider("b", api, &others),
        ];
        let service = serve(client(providers).serve_stale_for(secs(60)));
        let mut body = hi(api, more);
        body["model"] = "b".into();
        for status in [200, 502] {
            assert_eq!(
                (
                    ask(&service, post(api), &body).await.status(),
                    others.calls()
                ),
                (status, 0),
                "{body}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_is_refused_unless_that_provider_allows_it() {
    for ((api, more), may_store) in stateful()
        .into_iter()
        .flat_map(|it| [(it.clone(), false), (it, true)])
    {
        let mock = MockProvider::new(Reply::text("Noon."));
        let service = serve(client([
            provider("a", api, &mock).tenants_may_store(may_store)
        ]));
        let answer = ask(&service, post(api).extension(tenant("acme")), hi(api, more)).await;
        assert_eq!(
            (answer.text().contains("tenants_may_store"), mock.calls()),
            (!may_store, may_store.into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_in_a_tools_own_arguments_or_schema_names_nothing() {
    let (service, _) = over(Api::Anthropic, Reply::text("Noon."));
    let call = json!({"type": "tool_use", "id": "c", "name": "f", "input": {"file_id": "7"}});
    let tool = json!({"name": "f", "input_schema": {"examples": [{"file_id": "7"}]}, "input_examples": [{"container": "web"}]});
    let body = hi(
        Api::Anthropic,
        json!({"messages": [{"role": "assistant", "content": [call]}], "tools": [tool]}),
    );
    assert_eq!(
        ask(
            &service,
            post(Api::Anthropic).extension(tenant("acme")),
            body
        )
        .await
        .status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn naming_what_is_not_there_opens_no_circuit() {
    let (service, mock) = over(Api::Responses, Reply::status(404));
    let body = hi(Api::Responses, json!({"previous_response_id": "gone"}));
    for _ in 0..20 {
        assert_eq!(
            ask(&service, post(Api::Responses), &body).await.status(),
            400
        );
    }
    assert_eq!(mock.calls(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_changes_something_is_not_repeated_once_it_was_sent() {
    for (more, calls) in [
        (json!({"conversation": "c"}), 1),
        (json!({"tools": [{"type": "mcp"}]}), 1),
        (json!({}), 2),
    ] {
        let mock = MockProvider::new(Reply::echo());
        mock.push(Reply::reset());
        let client = client(["a", "b"].map(|name| provider(name, Api::Responses, &mock)));
        ask(
            &serve(client.retry(|it| it.max_attempts(3))),
            post(Api::Responses),
            hi(Api::Responses, more),
        )
        .await;
        assert_eq!(mock.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_cap_all_that_raises_the_price_is_counted_left_out_or_refused() {
    let added = json!([{"type": "additional_tools", "role": "developer", "tools": [{"type": "web_search"}]}]);
    let long = "word ".repeat(100_000);
    for (api, more, sent) in [
        (Api::Responses, json!({"background": true}), None),
        (
            Api::Responses,
            json!({"tools": [{"type": "web_search"}]}),
            None,
        ),
        (Api::Responses, json!({"input": added}), None),
        (Api::Responses, json!({"instructions": long}), None),
        (
            Api::Responses,
            json!({"max_output_tokens": 50_000, "max_tokens": 1}),
            None,
        ),
        (
            Api::Anthropic,
            json!({"max_tokens": 50_000, "max_completion_tokens": 1}),
            None,
        ),
        (Api::Anthropic, json!({"system": long}), None),
        (
            Api::Responses,
            json!({"service_tier": "priority"}),
            Some(("service_tier", Value::Null)),
        ),
        (
            Api::Responses,
            json!({"max_output_tokens": null}),
            Some(("max_output_tokens", json!(3330))),
        ),
    ] {
        let mock = MockProvider::new(Reply::echo());
        let service = serve(
            client([provider("a", api, &mock).price(Price::per_million(10.0, 10.0))]).max_cost(0.1),
        );
        let answer = ask(&service, post(api), hi(api, more)).await;
        match sent {
            Some((name, value)) => assert_eq!(last_body(&mock)[name], value),
            None => assert_eq!((answer.status(), mock.calls()), (400, 0)),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_cannot_name_stored_state_in_a_chat_either() {
    let file = json!({"type": "file", "file": {"file_id": "f"}});
    let search = json!({"type": "file_search", "vector_store_ids": ["v"]});
    for more in [
        json!({"provider_fields": {"a": {"previous_response_id": "resp_1"}}}),
        json!({"provider_fields": {"a": {"tools": [search]}}}),
        json!({"messages": [{"role": "user", "content": [file]}]}),
    ] {
        for (name, may_store, calls) in [
            (Some("acme"), false, 0),
            (Some("acme"), true, 1),
            (None, false, 1),
        ] {
            let mock = MockProvider::new(Reply::text("Noon."));
            let service = serve(client([
                provider("a", Api::Responses, &mock).tenants_may_store(may_store)
            ]));
            let request = post(Api::OpenAi).extension(name.map(tenant).unwrap_or_default());
            ask(&service, request, hi(Api::OpenAi, more.clone())).await;
            assert_eq!(mock.calls(), calls, "{more} {name:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_callers_hosted_tool_beta_or_tier_shuts_the_provider_for_nobody_else() {
    let refusal = |status, kind, message| {
        Reply::raw(
            status,
            json!({"type": "error", "error": {"type": kind, "message": message}}).to_string(),
        )
    };
    let advisor = json!({"tools": [{"type": "advisor_20260301", "model": "nope"}]});
    for (more, beta, reply, next_status) in [
        (
            &advisor,
            None,
            refusal(404, "not_found_error", "model: nope"),
            200,
        ),
        (
            &json!({}),
            Some("oauth"),
            refusal(401, "authentication_error", "OAuth is not supported"),
            200,
        ),
        (
            &json!({"speed": "fast"}),
            None,
            refusal(429, "rate_limit_error", "fast mode").header("retry-after", "30"),
            200,
        ),
        (
            &advisor,
            Some("oauth"),
            refusal(401, "authentication_error", "invalid x-api-key"),
            529,
        ),
    ] {
        let (service, mock) = over(Api::Anthropic, Reply::text("Noon."));
        mock.push(reply);
        let request = post(Api::Anthropic)
            .extension(tenant("x"))
            .header("x-ai-deadline", "1s");
        let request = beta
            .into_iter()
            .fold(request, |it, beta| it.header("anthropic-beta", beta));
        assert_ne!(
            ask(&service, request, hi(Api::Anthropic, more.clone()))
                .await
                .status(),
            200
        );
        let request = post(Api::Anthropic)
            .extension(tenant("y"))
            .header("x-ai-deadline", "2s");
        let answer = ask(&service, request, hi(Api::Anthropic, json!({}))).await;
        assert_eq!(answer.status(), next_status, "{more} {}", answer.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_allows_tools_that_the_caller_runs_and_a_long_loops_reasoning() {
    let thought = json!({"type": "redacted_thinking", "data": "A".repeat(300)});
    let turns = [
        json!({"role": "assistant", "content": vec![thought; 100]}),
        json!({"role": "user", "content": "And?"}),
    ];
    for (api, more, status) in [
        (
            Api::Anthropic,
            json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}),
            200,
        ),
        (Api::Anthropic, json!({"messages": turns}), 200),
        (
            Api::Responses,
            json!({"tools": [{"type": "apply_patch"}]}),
            200,
        ),
        (
            Api::Responses,
            json!({"input": [{"type": "item_reference", "id": "m"}]}),
            400,
        ),
    ] {
        let mock = MockProvider::new(Reply::text("Noon."));
        let priced = provider("a", api, &mock).price(Price::per_million(3.0, 15.0));
        let service = serve(client([priced]).budget(1.0, secs(60)));
        assert_eq!(
            ask(&service, post(api), hi(api, more)).await.status(),
            status
        );
    }
}
