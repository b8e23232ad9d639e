use serde_json::{Value, json};
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

#[tokio::test]
async fn the_next_provider_answers_and_is_named() {
    let ((_, a), (_, b)) = (mock(Reply::status(503)).await, mock(Reply::echo()).await);
    let config = provider("a", &a.url()) + &provider("b", &b.url());
    let gateway = Gateway::start(&config, &[]).await;
    for stream in [false, true] {
        let response = gateway.chat(&ask("high tide", stream)).await;
        assert_eq!(answer(response).await, ["b", "high tide"]);
    }

    let body = json!({"model": "any", "input": ["low", "high"]});
    let response = send(gateway.post(EMBEDDINGS).json(&body)).await;
    assert_eq!(header(&response, "x-ai-source"), Some("b"));
    let body: Value = response.json().await.unwrap();
    assert_eq!(body["data"][1]["embedding"].as_array().unwrap().len(), 8);
}

#[tokio::test]
async fn a_model_is_ignored_unless_it_names_a_provider() {
    let (mock, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", &provider("b", &server.url()), &[]).await;
    for (model, source) in [
        (json!("gpt-any"), "a"),
        (json!("b"), "b"),
        (json!(null), "a"),
    ] {
        for (path, mut body) in [
            (CHAT, ask("hi", false)),
            (CHAT, ask("hi", true)),
            (EMBEDDINGS, json!({"input": "hi"})),
        ] {
            body["model"] = model.clone();
            let response = send(gateway.post(path).json(&body)).await;
            assert_eq!(header(&response, "x-ai-source"), Some(source));
        }
    }
    assert!(mock.requests().iter().all(|it| it.body["model"] == "m"));

    mock.push(Reply::status(503)).push(Reply::status(503));
    let mut body = ask("hi", false);
    body["model"] = "b".into();
    assert_eq!(answer(gateway.chat(&body).await).await, ["a", "hi"]);
}

#[tokio::test]
async fn unknown_fields_pass_through_and_a_stream_has_usage_only_if_asked() {
    let (mock, server) = mock(Reply::echo().usage(3, 4)).await;
    let gateway = Gateway::over(&server, "", "", &[]).await;
    for (options, total) in [
        (json!(null), json!(null)),
        (json!({"include_usage": true}), json!(7)),
    ] {
        let mut body = ask("hi", true);
        body["stream_options"] = options;
        body["x_new"] = json!({"depth": 0.5});
        let stream = Streamed::read(gateway.chat(&body).await).await;
        let last = stream.chunks.last().unwrap();
        assert_eq!(last["usage"]["total_tokens"], total);
    }
    assert_eq!(mock.requests()[0].body["x_new"], json!({"depth": 0.5}));
}

#[tokio::test]
async fn a_degraded_answer_is_marked() {
    let (mock, server) = mock(Reply::status(503)).await;
    let top = format!("{NO_RETRY}serve_stale_for = '1h'\nstatic_answer = 'Busy.'");
    let gateway = Gateway::over(&server, &top, "", &[]).await;
    mock.push(Reply::echo());
    let fresh = gateway.chat(&ask("seen", false)).await;
    assert_eq!(answer(fresh).await, ["a", "seen"]);

    for stream in [false, true] {
        for (prompt, expected) in [("seen", ["cache", "seen"]), ("new", ["static", "Busy."])] {
            let response = gateway.chat(&ask(prompt, stream)).await;
            assert_eq!(header(&response, "x-ai-degraded"), Some("true"));
            assert_eq!(answer(response).await, expected);
        }
    }
}

#[tokio::test]
async fn a_broken_stream_ends_in_an_error_event_and_no_done() {
    let (mock, server) = mock(Reply::echo()).await;
    let keys = "timeouts = { idle = '1s' }".to_owned() + &provider("b", &server.url());
    let gateway = Gateway::over(&server, "static_answer = 'Busy.'", &keys, &[]).await;
    for ending in [Ending::Clean, Ending::Cut, Ending::Silent] {
        mock.push(Reply::echo().break_after(2, ending));
        let stream = Streamed::read(gateway.chat(&ask("one two three", true)).await).await;
        assert_eq!(stream.text().trim(), "one two");
        assert_eq!(stream.error.unwrap()["type"], "server_error");
    }
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn a_caller_who_hangs_up_ends_the_providers_stream() {
    let (mock, server) = mock(Reply::echo().break_after(1, Ending::Silent)).await;
    let gateway = Gateway::over(&server, "", "timeouts = { idle = '1h' }", &[]).await;
    let mut response = gateway.chat(&ask("one two", true)).await;
    assert!(response.chunk().await.unwrap().is_some());
    assert_eq!(mock.status().in_flight, 1);

    drop(response);
    until("it is closed", async || mock.status().in_flight == 0).await;
}
