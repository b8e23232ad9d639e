use std::error::Error as StdError;
use std::io;
use std::process::Command;

use ai_http_service::{
    Api, ChatRequest, EmbeddingRequest, Endpoint, InspectLayer, Price, SizeLimits, Timeouts,
};
use http::{Request, Response};
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_core::{Error, Verdict};

use crate::support::*;

const KEY: &str = "sk-s3cret/Key+0123456789";

fn assert_hides_secrets(error: &Error) {
    let chain = std::iter::successors(Some(error as &dyn StdError), |&error| error.source());
    let shown: String = chain.map(|error| format!("{error} {error:?}")).collect();
    assert!(shown.contains("***") && !shown.contains("s3c"), "{shown}");
}

#[test]
fn a_bad_setting_is_named_and_its_value_is_not_shown() {
    let at = |url: &str| Endpoint::builder("a", Api::OpenAi, url, "demo");
    let good = || builder(Api::OpenAi);
    let (mut timeouts, mut limits) = (Timeouts::default(), SizeLimits::default());
    (timeouts.idle, limits.event) = (secs(0), 0);
    for (builder, setting) in [
        (at("localhost:8080/s3c"), "a.base_url"),
        (at("ftp://127.0.0.1/?key=s3c"), "a.base_url"),
        (at("http://me:s3c@127.0.0.1"), "a.base_url"),
        (at("http://127.0.0.1:99999"), "a.base_url"),
        (
            Endpoint::builder("a", Api::OpenAi, "http://127.0.0.1", " "),
            "a.model",
        ),
        (
            Endpoint::builder("a", Api::Gemini, "http://127.0.0.1", "a b"),
            "a.model",
        ),
        (
            Endpoint::builder("", Api::OpenAi, "http://127.0.0.1", "demo"),
            "name",
        ),
        (good().key(" "), "a.key"),
        (good().key("Bearer s3c"), "a.key"),
        (good().key_from_env(KEY), "a.api_key_env"),
        (good().header("x", "s3c\nx: y"), "a.headers"),
        (good().max_output_tokens(0), "a.max_output_tokens"),
        (good().param("model", "x"), "a.params.model"),
        (good().param("max_tokens", "many"), "a.params.max_tokens"),
        (good().price(Price::per_million(f64::NAN, 1.0)), "a.price"),
        (good().timeouts(timeouts), "a.timeouts.idle"),
        (good().size_limits(limits), "a.size_limits.event"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert!(!format!("{error} {error:?}").contains("s3c"), "{error}");
    }
    assert!(
        at("http://[::1]:8080/v1/").build().is_ok(),
        "no runtime is needed"
    );
}

/// A process cannot safely change its own environment, so this runs itself again with one.
#[tokio::test]
async fn keys_come_from_the_environment_trimmed() {
    if std::env::var_os("TEST_KEY_PADDED").is_none() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "settings::keys_come_from_the_environment_trimmed",
            ])
            .envs([
                ("TEST_KEY_PADDED", "\u{feff} k-1\r\n"),
                ("TEST_KEY_EMPTY", " "),
                ("TEST_KEY_QUOTED", "“s3c”"),
            ])
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let script = Script::reply(200, OK);
    chat(script.behind(builder(Api::OpenAi).key_from_env("TEST_KEY_PADDED")))
        .await
        .unwrap();
    assert_eq!(
        script.last_request().headers()["authorization"],
        "Bearer k-1"
    );
    for variable in ["TEST_KEY_EMPTY", "TEST_KEY_QUOTED", "TEST_KEY_UNSET"] {
        let message = builder(Api::OpenAi)
            .key_from_env(variable)
            .build()
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(variable) && !message.contains("s3c"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_secret_that_is_echoed_is_removed() {
    let error = json!({"error": {"message": format!("Bad key {KEY}."), "code": KEY}});
    let scripts = [
        Script::reply(401, &error),
        Script::reply(200, &error),
        Script::reply(200, format!("<p>x{KEY}x</p>")),
        Script::reply(502, format!("{}{KEY}", "x".repeat(493))),
        Script::reply(502, KEY.replace('/', "\\/")),
        Script::reply(502, KEY.replace('/', "%2F").replace('+', "%2B")),
        Script::events([error.clone()]),
    ];
    let plain = || builder(Api::OpenAi);
    let in_url = Endpoint::builder(
        "a",
        Api::OpenAi,
        format!("http://127.0.0.1/v1?key={KEY}"),
        "demo",
    );
    for builder in [
        plain().key(KEY),
        plain().query("key", KEY),
        plain().header("x-token", KEY),
        in_url,
    ] {
        for script in &scripts {
            assert_hides_secrets(&chat(script.behind(builder.clone())).await.unwrap_err());
            assert_hides_secrets(&open(script.behind(builder.clone())).await.unwrap_err());
        }
    }
    let late = Script::sse([send(text("a") + &event(error))]);
    let mut stream = open(late.behind(plain().key(KEY))).await.unwrap();
    assert_hides_secrets(&drain(&mut stream).await.1.unwrap());
    let request = Request::post("/").header("authorization", format!("Bearer {KEY}"));
    assert_hides_secrets(
        &late
            .inspect_with(InspectLayer::new(), request)
            .await
            .unwrap()
            .error
            .unwrap(),
    );
}

#[tokio::test]
async fn a_short_key_is_removed_only_as_a_word() {
    let script = Script::reply(401, "unknown key k");
    let error = chat(script.behind(builder(Api::OpenAi).key("k")))
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "HTTP 401: unknown key ***");
}

#[tokio::test]
async fn a_transport_error_that_quotes_the_url_loses_the_key_and_keeps_its_meaning() {
    async fn refused<B>(request: Request<B>) -> io::Result<Response<Body>> {
        Err(io::Error::new(
            io::ErrorKind::ConnectionRefused,
            format!("cannot reach {}", request.uri()),
        ))
    }
    let endpoint = builder(Api::OpenAi)
        .query("key", KEY)
        .transport(service_fn(refused))
        .build()
        .unwrap();
    let request = Request::post(format!("/?key={KEY}")).body(()).unwrap();
    let inspected = InspectLayer::new()
        .layer(service_fn(refused))
        .oneshot(request);
    for error in [
        chat(endpoint).await.unwrap_err(),
        inspected.await.unwrap_err(),
    ] {
        assert_hides_secrets(&error);
        assert_eq!(
            (error.verdict(), error.outcome().was_sent()),
            (Verdict::Transient, false)
        );
    }
}

#[tokio::test]
async fn debug_shows_no_key_prompt_or_answer() {
    let builder = builder(Api::Gemini).key(KEY).query("key", KEY);
    let script = Script::reply(200, json!({"content": "s3c"}));
    let endpoint = script.behind(builder.clone());
    let (reply, stream) = (
        chat(endpoint.clone()).await.unwrap(),
        open(endpoint.clone()).await.unwrap(),
    );
    let requests = (
        ChatRequest::from("s3c").field("user", "s3c"),
        EmbeddingRequest::from("s3c"),
    );
    let headers = script.last_request().headers().clone();
    let shown = format!("{builder:?} {endpoint:?} {reply:?} {stream:?} {requests:?} {headers:?}");
    assert!(!shown.contains("s3c"), "{shown}");
}
