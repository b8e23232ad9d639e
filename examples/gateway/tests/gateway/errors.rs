use std::time::Duration;

use reqwest::Response;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower_ai_testkit::Reply;

use crate::support::*;

fn retry_after(response: &Response) -> u64 {
    assert_eq!(header(response, "x-should-retry"), None);
    header(response, "retry-after").unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_malformed_request_is_refused_in_openais_shape() {
    let (mock, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "static_answer = 'Busy.'", "", &[]).await;
    refusal(send(gateway.get("/v1/files")).await, 404).await;
    refusal(send(gateway.get(CHAT)).await, 405).await;
    refusal(send(gateway.post("/metrics")).await, 405).await;
    // Any web page can make a browser post this, without asking first.
    let plain = http().post(gateway.url(CHAT));
    refusal(send(plain.body(ask("hi", false).to_string())).await, 415).await;

    let nested = format!(r#"{{"messages": {}"#, "[".repeat(100_000));
    for (path, body, named) in [
        (CHAT, "", "EOF"),
        (CHAT, "{not json", "line 1"),
        (CHAT, "[]", "an object"),
        (CHAT, "{}", "`messages`"),
        (CHAT, r#"{"messages": "hi"}"#, "`messages`"),
        (CHAT, r#"{"messages": [], "stream": "yes"}"#, "stream"),
        (CHAT, &nested, "recursion"),
        (EMBEDDINGS, r#"{"input": 1}"#, "`input`"),
    ] {
        let error = refusal(send(gateway.post(path).body(body.to_owned())).await, 400).await;
        assert!(error["message"].to_string().contains(named), "{error}");
        assert_eq!(error["type"], "invalid_request_error");
    }
    assert_eq!(mock.calls(), 0);
}

#[tokio::test]
async fn a_body_over_the_limit_is_413_even_if_it_never_ends() {
    let (mock, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", "", &["--max-body-bytes", "1000"]).await;
    let padded = |size: usize| format!("{:size$}", ask("hi", false).to_string());
    for path in [CHAT, EMBEDDINGS] {
        refusal(send(gateway.post(path).body(padded(1001))).await, 413).await;
    }

    let mut socket = TcpStream::connect(&gateway.address).await.unwrap();
    let head = "host: gateway\r\ncontent-type: application/json\r\ntransfer-encoding: chunked";
    let start = format!(
        "POST {CHAT} HTTP/1.1\r\n{head}\r\n\r\n3e9\r\n{}",
        padded(1001)
    );
    socket.write_all(start.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    let read = tokio::time::timeout(PATIENCE, socket.read_exact(&mut status));
    read.await.unwrap().unwrap();
    assert_eq!((&status, mock.calls()), (b"HTTP/1.1 413", 0));

    let fits = send(gateway.post(CHAT).body(padded(1000))).await;
    assert_eq!(answer(fits).await, ["a", "hi"]);
}

#[tokio::test]
async fn throttling_is_429_with_the_soonest_wait_rounded_up() {
    let throttled = |millis| mock(Reply::throttled(Duration::from_millis(millis)));
    let ((_, a), (_, b)) = (throttled(900_000).await, throttled(300_990).await);
    let gateway = Gateway::over(&a, "", &provider("b", &b.url()), &[]).await;
    let started = tokio::time::Instant::now();
    // The second request meets the pause that the first one left.
    for stream in [false, true] {
        let response = gateway.chat(&ask("hi", stream)).await;
        let least = (300.99 - started.elapsed().as_secs_f64()).ceil() as u64;
        assert!((least..=301).contains(&retry_after(&response)));
        assert_eq!(refusal(response, 429).await["type"], "rate_limit_error");
    }
}

#[tokio::test]
async fn a_spent_quota_is_429_and_nothing_is_sent() {
    let (mock, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "deadline = '20s'", "requests_per_minute = 1", &[]).await;
    assert_eq!(gateway.chat(&ask("hi", false)).await.status(), 200);

    let response = gateway.chat(&ask("hi", false)).await;
    assert!((20..=61).contains(&retry_after(&response)));
    refusal(response, 429).await;
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn open_circuits_are_503_until_the_first_may_close() {
    let (mock, server) = mock(Reply::status(500)).await;
    let breaker = |open_for| format!("breaker = {{ failures = 1, open_for = '{open_for}' }}");
    let keys = breaker("900s") + &provider("b", &server.url()) + &breaker("300s");
    let gateway = Gateway::over(&server, NO_RETRY, &keys, &[]).await;
    refusal(gateway.chat(&ask("hi", false)).await, 502).await;

    for stream in [false, true] {
        let response = gateway.chat(&ask("hi", stream)).await;
        assert!((200..=300).contains(&retry_after(&response)));
        refusal(response, 503).await;
    }
    assert_eq!(mock.calls(), 2);
}

#[tokio::test]
async fn a_providers_failure_is_the_callers_only_if_the_request_caused_it() {
    let complaint = |code| json!({"error": {"message": "No.", "code": code}}).to_string();
    let too_long = "context_length_exceeded";
    for (reply, status, code) in [
        (Reply::raw(400, complaint(too_long)), 400, too_long),
        (Reply::raw(400, "No."), 400, "invalid"),
        (Reply::status(401), 502, "unusable"),
        (Reply::status(500), 502, "transient"),
        (Reply::hang(), 504, "transient"),
    ] {
        let (_, server) = mock(reply).await;
        let keys = if status == 504 {
            "timeouts = { reply = '50ms' }"
        } else {
            ""
        };
        let gateway = Gateway::over(&server, NO_RETRY, keys, &[]).await;
        let response = gateway.chat(&ask("hi", false)).await;
        if code == "transient" {
            assert_eq!(header(&response, "x-should-retry"), Some("false"));
        }
        assert_eq!(refusal(response, status).await["code"], code);
    }
}
