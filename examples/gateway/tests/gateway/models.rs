use serde_json::{Value, json};
use tower_ai_testkit::Reply;

use crate::support::*;

fn model(name: &str, providers: &str) -> String {
    format!("\n[[model]]\nname = '{name}'\nproviders = {providers}\n")
}

fn asking_for(model: &str) -> Value {
    let mut body = ask("hi", false);
    body["model"] = model.into();
    body
}

async fn source(gateway: &Gateway, model: &str) -> String {
    let [source, _] = answer(gateway.chat(&asking_for(model)).await).await;
    source
}

async fn listed(gateway: &Gateway) -> Vec<Value> {
    let list: Value = send(gateway.get("/v1/models")).await.json().await.unwrap();
    let models = list["data"].as_array().unwrap().iter();
    models.map(|it| it["id"].clone()).collect()
}

#[tokio::test]
async fn a_name_selects_a_model_a_provider_or_a_space_and_any_other_is_a_404() {
    let (mock, server) = mock(Reply::echo()).await;
    let config = [
        provider("a", &server.url()) + "embedding_model = 'e1'",
        provider("b", &server.url()) + "embedding_model = 'lab/e2'",
        model("fast", "['a', 'b']"),
        model("smart", "['b']"),
    ];
    let gateway = Gateway::start(&config.concat(), &[]).await;
    assert_eq!(
        listed(&gateway).await,
        ["fast", "smart", "a", "b", "e1", "lab/e2"]
    );
    assert_eq!(send(gateway.get("/v1/models/lab/e2")).await.status(), 200);
    refusal(send(gateway.get("/v1/models/m")).await, 404).await;

    for (name, expected) in [("fast", "a"), ("smart", "b"), ("b", "b")] {
        assert_eq!(source(&gateway, name).await, expected);
    }
    let embed = |name| {
        send(
            gateway
                .post(EMBEDDINGS)
                .json(&json!({"model": name, "input": "x"})),
        )
    };
    assert_eq!(header(&embed("lab/e2").await, "x-ai-source"), Some("b"));

    let calls = mock.calls();
    for response in [gateway.chat(&asking_for("e1")).await, embed("e3").await] {
        assert_eq!(refusal(response, 404).await["code"], "model_not_found");
    }
    assert_eq!(mock.calls(), calls);
}

#[tokio::test]
async fn sighup_reloads_the_config_unless_it_is_bad() {
    let (_, server) = mock(Reply::echo()).await;
    let providers =
        provider("a", &server.url()) + "requests_per_minute = 2" + &provider("b", &server.url());
    let config = |models: String| format!("deadline = '5s'{providers}{models}");
    let gateway = Gateway::start(&config(model("fast", "['a']")), &[]).await;
    assert_eq!(source(&gateway, "fast").await, "a");

    for bad in ["not = [toml".into(), config(model("fast", "['b', 'c']"))] {
        gateway.reload(&bad).await;
    }
    assert!(gateway.log().contains("`fast.providers` lists \"c\""));
    assert_eq!(source(&gateway, "fast").await, "a");

    gateway.reload(&config(model("quick", "['b']"))).await;
    assert_eq!(listed(&gateway).await, ["quick", "a", "b"]);
    assert_eq!(source(&gateway, "quick").await, "b");
    refusal(gateway.chat(&asking_for("a")).await, 429).await;
}

#[tokio::test]
async fn a_caller_states_its_deadline_and_its_providers() {
    let (_, hung) = mock(Reply::hang()).await;
    let (other, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&hung, "", &provider("b", &server.url()), &[]).await;
    let with = |name, value| {
        gateway
            .post(CHAT)
            .json(&ask("hi", false))
            .header(name, value)
    };

    let hurried = with("x-ai-deadline", "100ms").header("x-ai-only", "a, z");
    refusal(send(hurried).await, 504).await;
    assert_eq!(other.calls(), 0);
    assert_eq!(
        answer(send(with("x-ai-only", "b")).await).await,
        ["b", "hi"]
    );

    for (name, value) in [
        ("x-ai-deadline", "30"),
        ("x-ai-deadline", "0s"),
        ("x-ai-deadline", "2h"),
        ("x-ai-priority", "urgent"),
    ] {
        let error = refusal(send(with(name, value)).await, 400).await;
        assert!(error["message"].as_str().unwrap().contains(name), "{error}");
    }
}

/// Background calls are spread over a quota's minute, so a second one cannot go yet.
#[tokio::test]
async fn a_caller_states_its_priority() {
    let (_, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "deadline = '2s'", "requests_per_minute = 4", &[]).await;
    for (priority, is_answered) in [
        ("background", true),
        ("Background", false),
        ("normal", true),
    ] {
        let request = gateway.post(CHAT).header("x-ai-priority", priority);
        let status = send(request.json(&ask("hi", false))).await.status();
        assert_eq!(status == 200, is_answered, "{priority}: {status}");
    }
}
