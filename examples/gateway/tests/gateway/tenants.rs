use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

const NAMED: [&str; 4] = ["--token-env", "search=ALICE", "--token-env", "other=BOB"];
const PRICE: &str = "price = { input = 1000.0, output = 1000.0 }\nmax_output_tokens = 100\n";

async fn chat_as(gateway: &Gateway, authorization: &str) -> reqwest::Response {
    let request = gateway.post(CHAT).header("authorization", authorization);
    send(request.json(&ask("hi", false))).await
}

#[tokio::test]
async fn a_tenants_budget_and_quota_hold_through_a_reload_and_bind_nobody_else() {
    for (limit, code) in [
        (
            "budget = { dollars = 0.2, per = '30d' }",
            "insufficient_quota",
        ),
        ("requests_per_minute = 1", "rejected"),
    ] {
        let (_, server) = mock(Reply::echo().usage(100, 100)).await;
        let provider = provider("a", &server.url());
        let config =
            format!("deadline = '5s'{provider}{PRICE}[[tenant]]\nname = 'search'\n{limit}");
        let gateway = Gateway::start(&config, &NAMED).await;
        assert_eq!(chat_as(&gateway, "Bearer alice-token").await.status(), 200);
        for _ in 0..2 {
            let response = chat_as(&gateway, "Bearer alice-token").await;
            assert_eq!(refusal(response, 429).await["code"], code);
            assert_eq!(chat_as(&gateway, "Bearer bob-token").await.status(), 200);
            gateway.reload(&config).await;
        }
    }
}

#[tokio::test]
async fn a_gateway_that_stops_with_costs_that_redis_lacks_says_so() {
    let (_, server) = mock(Reply::echo().usage(100, 100)).await;
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let redis = format!("redis://{}", mute.local_addr().unwrap());
    let provider = provider("a", &server.url());
    let budget = "budget = { dollars = 50, per = '1h' }";
    let config = format!("{provider}{PRICE}[[tenant]]\nname = 'search'\n{budget}");
    let args = [&NAMED[..], &["--redis", &redis]].concat();
    for (token, has_spent) in [("Bearer alice-token", true), ("Bearer bob-token", false)] {
        let mut gateway = Gateway::start(&config, &args).await;
        assert_eq!(chat_as(&gateway, token).await.status(), 200);
        gateway.signal(Signal::TERM);
        assert_eq!(gateway.exit_code().await, Some(0));
        assert_eq!(gateway.log().contains("were not recorded"), has_spent);
    }
}

#[tokio::test]
async fn a_request_over_the_cost_cap_has_a_code_of_its_own() {
    let (_, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "max_cost = 0.001", PRICE, &[]).await;
    let error = refusal(gateway.chat(&ask("hi", false)).await, 400).await;
    assert_eq!(error["code"], "over_max_cost");
}

#[tokio::test]
async fn one_token_is_one_tenant_however_it_is_spelled() {
    for args in [&NAMED[..], &["--token-env", "ALICE"], &[]] {
        let (mock, server) = mock(Reply::status(503)).await;
        let top = format!("{NO_RETRY}serve_stale_for = '1h'");
        let gateway = Gateway::over(&server, &top, "", args).await;
        mock.push(Reply::echo());
        for (spelling, source) in [
            ("Bearer alice-token", "a"),
            ("bEARER   alice-token", "cache"),
        ] {
            assert_eq!(
                answer(chat_as(&gateway, spelling).await).await,
                [source, "hi"]
            );
        }
    }
}

#[tokio::test]
async fn a_token_cannot_be_two_tenants_or_a_nameless_ones() {
    for (second, problem) in [
        ("b=ALICE", "another tenant's token"),
        ("=BOB", "empty tenant"),
    ] {
        let (mut command, _file) = command(&provider("a", "http://127.0.0.1:1/v1"), "127.0.0.1:0");
        command.args(["--token-env", "a=ALICE", "--token-env", second]);
        let output = command.output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(problem));
    }
}

#[tokio::test]
async fn each_request_leaves_one_line_with_no_prompt_or_token() {
    let (mock, server) = mock(Reply::echo().usage(10, 5)).await;
    let keys = format!("{PRICE}[[model]]\nname = 'gpt-any'\nproviders = ['a']");
    let gateway = Gateway::over(&server, "", &keys, &NAMED).await;
    let post = |body: Value| send(gateway.post(CHAT).bearer_auth("alice-token").json(&body));

    answer(post(ask("private words", false)).await).await;
    mock.push(Reply::echo().break_after(1, Ending::Silent));
    drop(post(ask("private words", true)).await);
    gateway.log_with("dropped").await;
    let mut unknown = ask("private words", false);
    unknown["model"] = "private".into();
    refusal(post(unknown).await, 404).await;
    refusal(post(json!({"messages": "private words"})).await, 400).await;
    refusal(send(gateway.get("/private?private")).await, 401).await;

    let log = gateway.log_with("status=401").await;
    assert!(
        !log.contains("private") && !log.contains("alice-token"),
        "{log}"
    );
    let lines = log
        .lines()
        .filter_map(|line| line.split_once("log: request "));
    let lines: Vec<_> = lines.map(|(_, rest)| rest).collect();
    let [whole, dropped, unknown, malformed, stranger] = lines[..] else {
        panic!("{log}");
    };
    let [whole, dropped, unknown] =
        [whole, dropped, unknown].map(|it| serde_json::from_str::<Value>(it).unwrap());
    let stated = ["tenant", "model", "source", "verdict"].map(|field| &whole[field]);
    assert_eq!(stated, ["search", "gpt-any", "a", "success"]);
    assert_eq!(whole["usage"]["cost"], 0.015);
    assert_eq!(
        [&dropped["verdict"], &unknown["verdict"]],
        ["dropped", "invalid"]
    );
    let [malformed, stranger] = [malformed, stranger].map(|it| it.split_once(" id=").unwrap().0);
    assert_eq!(
        malformed,
        format!(r#"turned away status=400 route="{CHAT}" tenant="search""#)
    );
    assert_eq!(stranger, "turned away status=401");
}

#[tokio::test]
async fn a_tenants_name_that_is_nearly_a_listed_one_stops_the_start_or_the_reload() {
    let config =
        |name| provider("a", "http://127.0.0.1:1/v1") + &format!("[[tenant]]\nname = '{name}'");
    let gateway = Gateway::start(&config("search"), &NAMED).await;
    for name in ["Search", "search "] {
        let (mut command, _file) = command(&config(name), "127.0.0.1:0");
        let output = command.args(NAMED).output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("spells {name:?}")));
    }
    gateway.reload(&config("Search")).await;
    assert!(gateway.log().contains("kept the old config"));
}

#[tokio::test]
async fn tokens_that_nobody_checked_share_one_copy_of_the_default_tenant() {
    for (args, second) in [(&NAMED[..], 200), (&[], 429)] {
        let (_, server) = mock(Reply::echo()).await;
        let top = "deadline = '5s'\ndefault_tenant = { requests_per_minute = 1 }";
        let gateway = Gateway::over(&server, top, "", args).await;
        for (token, status) in [("alice", 200), ("alice", 429), ("bob", second)] {
            assert_eq!(
                chat_as(&gateway, &format!("Bearer {token}-token"))
                    .await
                    .status(),
                status
            );
        }
    }
}

#[tokio::test]
async fn every_reply_has_an_id_and_the_record_has_it_with_the_callers_tags() {
    let (_, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", "", &[]).await;
    let chat = || gateway.post(CHAT).json(&ask("hi", false));
    let labelled = chat()
        .header("x-request-id", "order-17")
        .header("x-ai-tags", "user=7, feature = tides");
    assert_eq!(
        header(&send(labelled).await, "x-request-id"),
        Some("order-17")
    );
    for request in [
        chat(),
        chat().header("x-request-id", "x".repeat(300)),
        gateway.get("/nowhere"),
    ] {
        let response = send(request).await;
        let id = header(&response, "x-request-id").unwrap();
        assert_eq!(id.len(), 32);
        gateway.log_with(id).await;
    }
    let log = gateway.log();
    assert!(
        log.contains(r#""id":"order-17""#)
            && log.contains(r#""tags":{"feature":"tides","user":"7"}"#)
    );
    refusal(send(chat().header("x-ai-tags", "tides")).await, 400).await;
}

#[tokio::test]
async fn a_prompt_that_is_too_long_has_openais_code_though_the_backup_is_down() {
    let long = r#"{"error":{"type":"invalid_request_error","message":"prompt is too long"}}"#;
    let ((_, a), (_, b)) = (
        mock(Reply::raw(400, long)).await,
        mock(Reply::status(503)).await,
    );
    let top = format!("{NO_RETRY}static_answer = 'Busy.'");
    let gateway = Gateway::over(&a, &top, &provider("b", &b.url()), &[]).await;
    let error = refusal(gateway.chat(&ask("hi", false)).await, 400).await;
    assert_eq!(error["code"], "context_length_exceeded");
}

#[tokio::test]
async fn one_tenants_bodies_leave_room_for_anothers() {
    let (mock, server) = mock(Reply::hang()).await;
    let args = [
        &NAMED[..],
        &["--max-body-bytes", "1000", "--max-buffered-bytes", "4000"],
    ]
    .concat();
    let gateway = Gateway::over(&server, "", "", &args).await;
    let large = |token| {
        send(
            gateway
                .post(CHAT)
                .bearer_auth(token)
                .json(&ask(&"x".repeat(850), false)),
        )
    };
    let held = [(); 2].map(|()| tokio::spawn(large("alice-token")));
    until("they are sent on", async || mock.calls() == 2).await;
    mock.set(Reply::echo());
    refusal(large("alice-token").await, 503).await;
    assert_eq!(large("bob-token").await.status(), 200);
    held.iter().for_each(|it| it.abort());
}
