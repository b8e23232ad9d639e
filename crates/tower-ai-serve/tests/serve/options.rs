//! What a caller says of its request, and what a reply says of itself.

use std::sync::mpsc;

use http::Request;
use serde_json::json;
use tower::ServiceExt;
use tower_ai::{Api, Price};
use tower_ai_testkit::{MockProvider, Reply};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_reply_says_who_answered_its_ids_and_its_cost() {
    let mock = MockProvider::new(Reply::echo().usage(1000, 100).header("request-id", "req_7"));
    let (sender, records) = mpsc::channel();
    let client =
        client([provider("a", Api::Anthropic, &mock).price(Price::per_million(3.0, 15.0))]);
    let service = serve(client.on_record(move |it| sender.send(it.clone()).unwrap()));
    for api in NATIVE {
        for (body, cost) in [(hi(api, json!({})), "0.0045"), (streamed(api), "")] {
            let answer = ask(&service, post(api), body).await;
            let names = ["x-ai-source", "x-ai-provider-request-id", "x-ai-cost"];
            assert_eq!(names.map(|it| answer.header(it)), ["a", "req_7", cost]);
            let record = records.try_recv().unwrap();
            assert_eq!(
                (&*record.id, record.usage.cost),
                (answer.header("x-request-id"), Some(0.0045))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_is_named_by_the_server_or_by_a_header_that_it_trusts_and_never_by_a_body() {
    let mock = MockProvider::new(Reply::echo());
    let (sender, tenants) = mpsc::channel();
    let client = client([provider("a", Api::Responses, &mock)]);
    let service = serve(client.on_record(move |it| sender.send(it.tenant.clone()).unwrap()));
    let trusting = service.clone().trust_tenant_header();
    let named = || post(Api::Responses).header("x-ai-tenant", "header");
    let body = hi(
        Api::Responses,
        json!({"tenant": "body", "options": {"tenant": "body"}}),
    );
    assert_eq!(ask(&service, named(), &body).await.status(), 400);
    ask(&trusting, named(), &body).await;
    ask(&trusting, named().extension(tenant("server")), &body).await;
    ask(&trusting, post(Api::Responses), &body).await;
    assert_eq!(
        Vec::from_iter(tenants.try_iter()),
        [Some("header".into()), Some("server".into()), None]
    );
}

#[tokio::test(start_paused = true)]
async fn a_header_cannot_widen_the_providers_that_the_server_allows() {
    let mock = MockProvider::new(Reply::echo());
    let service = serve(client(
        ["a", "b"].map(|name| provider(name, Api::OpenAi, &mock)),
    ));
    let mut options = tenant("acme");
    options.only = Some(vec!["b".into()]);
    for (only, source) in [("a, b", "b"), ("a", "")] {
        let request = post(Api::OpenAi)
            .extension(options.clone())
            .header("x-ai-only", only);
        assert_eq!(
            ask(&service, request, hi(Api::OpenAi, json!({})))
                .await
                .header("x-ai-source"),
            source
        );
    }
}

#[tokio::test(start_paused = true)]
async fn it_mounts_in_axum_under_any_path() {
    let app = axum::Router::new().nest_service("/ai", over(Api::OpenAi, Reply::echo()).0);
    let body = hi(Api::Anthropic, json!({})).to_string();
    for request in [
        post_to("/ai/v1/messages"),
        post_to("/ai/chat/completions"),
        Request::get("/ai/v1/models/a"),
    ] {
        let response = app.clone().oneshot(request.body(body.clone()).unwrap());
        assert_eq!(response.await.unwrap().status(), 200);
    }
}
