//! Keys and tokens that change, and the clouds that use them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use tokio::time::{Instant, sleep, timeout};
use tower_ai::breaker::State;
use tower_ai::{Account, Api, Client, Config, Credential, Credentials, Provider, Verdict};
use tower_ai_testkit::{MockProvider, Received, Reply};

use crate::{provider, read, secs, story};

fn client(provider: Provider) -> Client {
    Client::builder().provider(provider).build().unwrap()
}

fn token_in(call: &Received) -> &str {
    let header = call.header("authorization").unwrap_or_default();
    header.trim_start_matches("Bearer ")
}

/// A provider that takes only the token in the cell, and quotes any other. Some refusals are slow.
fn strict(token: &str) -> (MockProvider, Arc<Mutex<String>>) {
    let good = Arc::new(Mutex::new(token.to_owned()));
    let (known, refusals) = (Arc::clone(&good), AtomicUsize::new(0));
    let mock = MockProvider::new(Reply::from_fn(move |call| {
        let token = token_in(call);
        if *known.lock().unwrap() == token {
            return Reply::text("welcome").delay(secs(2));
        }
        let body = format!(r#"{{"error":{{"code":"invalid_api_key","message":"no {token}"}}}}"#);
        Reply::raw(401, body).delay(Duration::from_millis(
            50 + 250 * (refusals.fetch_add(1, SeqCst) as u64 % 3),
        ))
    }));
    (mock, good)
}

/// Gives `secret-token-1`, `secret-token-2` and so on, slowly, and notes which were refreshes.
fn numbered(lifetime: Option<Duration>) -> (Credentials, Arc<Mutex<Vec<bool>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&asked);
    let credentials = Credentials::new(move |unsigned| {
        let mut log = log.lock().unwrap();
        log.push(unsigned.was_refused());
        let token = Credential::bearer(format!("secret-token-{}", log.len()));
        async move {
            sleep(Duration::from_millis(300)).await;
            Ok(lifetime.into_iter().fold(token, Credential::valid_for))
        }
    });
    (credentials, asked)
}

#[tokio::test(start_paused = true)]
async fn one_refresh_serves_every_caller_on_the_account_and_nothing_is_blamed() {
    let (mock, good) = strict("secret-token-1");
    let (credentials, asked) = numbered(Some(secs(3600)));
    let account = Account::new("org", Api::OpenAi, "http://127.0.0.1/v1");
    let ai = Client::builder()
        .account(account.credentials(credentials).http_service(mock.clone()))
        .provider(Provider::on_account("a", "org", "m").weight(1))
        .provider(Provider::on_account("b", "org", "m").weight(1))
        .build()
        .unwrap();
    for token in ["secret-token-1", "secret-token-2"] {
        *good.lock().unwrap() = token.into();
        for reply in join_all((0..100).map(|_| ai.chat("x"))).await {
            assert_eq!(reply.unwrap().attempts().len(), 1);
        }
    }
    assert_eq!(*asked.lock().unwrap(), [false, true]);
    assert_eq!(mock.calls(), 300);
    assert_eq!(ai.breaker("a").unwrap().status().failed, 0);
}

#[tokio::test(start_paused = true)]
async fn a_second_refusal_is_an_error_that_shows_neither_token() {
    for lifetime in [None, Some(secs(3600))] {
        let body =
            r#"{"error":{"code":"invalid_api_key","message":"secret-token-1, secret-token-2"}}"#;
        let mock = MockProvider::new(Reply::raw(401, body));
        let ai = client(provider("a", &mock).credentials(numbered(lifetime).0));
        let error = ai.chat("x").await.unwrap_err();
        assert_eq!((error.verdict(), mock.calls()), (Verdict::Unusable, 2));
        assert_eq!(ai.breaker("a").unwrap().state(), State::Open);
        let shown = format!("{error} {error:?} {}", ai.health().page());
        assert!(
            shown.contains("***, ***") && !shown.contains("secret-token"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_early_and_outlasts_a_failing_source() {
    let mock = MockProvider::new(Reply::echo());
    let start = Instant::now();
    let credentials = Credentials::new(move |_| async move {
        let now = start.elapsed().as_secs();
        match now < 1000 {
            true => Ok(Credential::bearer(format!("at-{now}")).valid_for(secs(600))),
            false => Err("the token server is down".into()),
        }
    });
    let ai = client(provider("a", &mock).credentials(credentials));
    for (at, token) in [
        (0, "at-0"),
        (530, "at-0"),
        (550, "at-550"),
        (1140, "at-550"),
    ] {
        tokio::time::sleep_until(start + secs(at)).await;
        ai.chat("x").await.unwrap();
        assert_eq!(token_in(mock.requests().last().unwrap()), token);
    }
    sleep(secs(20)).await;
    let error = ai.chat("x").await.unwrap_err();
    assert!(
        error.to_string().contains("token server is down"),
        "{error}"
    );
    assert_eq!(mock.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_cannot_be_sent_is_not_kept() {
    let (mock, asked) = (MockProvider::new(Reply::echo()), AtomicUsize::new(0));
    let credentials = Credentials::new(move |_| {
        let token = ["", " good\n", "not a token"][asked.fetch_add(1, SeqCst).min(2)];
        std::future::ready(Ok(Credential::bearer(token).valid_for(secs(600))))
    });
    let ai = client(provider("a", &mock).credentials(credentials));
    let _meets_the_empty_one = ai.chat("x").await;
    ai.chat("x").await.unwrap();

    sleep(secs(550)).await;
    assert_eq!(story(ai.chat("x").await.unwrap().attempts()), "a success");
    assert!(mock.requests().iter().all(|call| token_in(call) == "good"));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_hangs_is_asked_once_and_the_backup_answers() {
    let (mock, asked) = (
        MockProvider::new(Reply::echo()),
        Arc::new(AtomicUsize::new(0)),
    );
    let count = Arc::clone(&asked);
    let hangs = Credentials::new(move |_| {
        count.fetch_add(1, SeqCst);
        std::future::pending()
    });
    let ai = Client::builder().provider(provider("a", &mock).credentials(hangs));
    let ai = ai.provider(provider("b", &mock)).build().unwrap();
    for reply in join_all((0..20).map(|_| ai.chat("x"))).await {
        assert_eq!(story(reply.unwrap().attempts()), "a transient, b success");
    }
    assert_eq!(asked.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_outlives_the_caller_who_began_it() {
    let (credentials, asked) = numbered(Some(secs(3600)));
    let ai = client(provider("a", &strict("secret-token-1").0).credentials(credentials));
    let impatient = timeout(Duration::from_millis(100), ai.chat("x"));
    let (gave_up, stayed) = tokio::join!(biased; impatient, ai.chat("y"));
    assert!(gave_up.is_err() && stayed.is_ok());
    assert_eq!(asked.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_source_signs_each_request_and_a_403_refreshes_it_once() {
    let signature = |epoch: usize, path: &str, body: &serde_json::Value| {
        format!(
            "{epoch}:{path}:{}",
            body["messages"][0]["content"].as_str().unwrap()
        )
    };
    let mock = MockProvider::new(Reply::from_fn(move |call| {
        match call.header("x-signature") == Some(&signature(1, &call.path, &call.body)) {
            true => Reply::echo(),
            false => Reply::raw(403, r#"{"message":"The security token is expired"}"#),
        }
    }));
    let epoch = Arc::new(AtomicUsize::new(0));
    let credentials = Credentials::new(move |unsigned| {
        let epoch = Arc::clone(&epoch);
        async move {
            sleep(Duration::from_millis(10)).await;
            epoch.fetch_add(unsigned.was_refused().into(), SeqCst);
            let request = unsigned.request();
            let body = serde_json::from_slice(request.body())?;
            let value = signature(epoch.load(SeqCst), request.uri().path(), &body);
            let headers = HeaderMap::from_iter([("x-signature".parse()?, value.parse()?)]);
            Ok(Credential::headers(headers))
        }
    });
    let ai = client(provider("a", &mock).credentials(credentials));
    let replies = join_all((0..30).map(|n| ai.chat(format!("p{n}")))).await;
    for (n, reply) in replies.into_iter().enumerate() {
        let reply = reply.unwrap();
        assert_eq!(
            (reply.text(), reply.attempts().len()),
            (&*format!("p{n}"), 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_file_is_read_again_when_refused_and_as_time_passes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |text: &str| std::fs::write(&file, text).unwrap();
    let (mock, good) = strict("first");
    write("\u{feff}first\r\n\r\n");
    let ai = client(provider("a", &mock).key_from_file(file.path()));
    for (text, accepted, wait, sent) in [
        ("first", "first", 0, &["first"][..]),
        ("second\n", "second", 0, &["first", "second"]),
        ("third", "third", 6, &["third"]),
        ("", "third", 60, &["third"]),
    ] {
        write(text);
        *good.lock().unwrap() = accepted.into();
        sleep(secs(wait)).await;
        let before = mock.calls();
        assert_eq!(story(ai.chat("x").await.unwrap().attempts()), "a success");
        let calls = mock.requests();
        assert_eq!(
            calls[before..].iter().map(token_in).collect::<Vec<_>>(),
            sent
        );
    }
    *good.lock().unwrap() = "fourth".into();
    let before = mock.calls();
    ai.chat("x").await.unwrap_err();
    assert_eq!(mock.calls(), before + 1, "the same key is not sent twice");
}

#[test]
fn a_key_file_is_beside_its_config_and_must_hold_a_key() {
    let folder = tempfile::tempdir().unwrap();
    let (config, key) = (folder.path().join("ai.toml"), folder.path().join("key"));
    let build = |more: &str| {
        let keys = "name = 'a'\nbase_url = 'http://127.0.0.1:1/v1'\napi_key_file = 'key'";
        let provider = "[[provider]]\nname = 'a'\naccount = 'a'\nmodel = 'm'";
        std::fs::write(&config, format!("[[account]]\n{keys}\n{more}\n{provider}")).unwrap();
        let built = Config::load(&config).unwrap().build();
        built.map(drop).map_err(|error| error.to_string())
    };
    assert!(
        build("")
            .unwrap_err()
            .contains("`a.api_key_file` names a file that cannot be read")
    );
    for (bytes, problem) in [
        (&b" \n"[..], "is empty"),
        (b"KEY = hunter2", "has a space"),
        (b"\xef\xbb\xbfAPI_KEY=hunter2==\r\n", "`NAME=key`"),
        (b"\xff\xfeh\0u\0", "is not UTF-8"),
        (&[b'k'; 70_000], "is over 64 KiB"),
    ] {
        std::fs::write(&key, bytes).unwrap();
        let error = build("").unwrap_err();
        assert!(
            error.contains(problem) && !error.contains("hunter2"),
            "{error}"
        );
    }
    std::fs::write(&key, "hunter2==\n").unwrap();
    build("").unwrap();
    assert!(
        build("api_key_env = 'HOME'")
            .unwrap_err()
            .contains("beside `api_key_env`")
    );
}

/// Sends a chat and a stream with the manual's own settings for `name`, to a mock at the same path.
async fn as_the_manual_says(name: &str) -> Vec<Received> {
    let mock = MockProvider::new(Reply::echo());
    let (server, folder) = (mock.listen().await.unwrap(), tempfile::tempdir().unwrap());
    let blocks = include_str!("../../../docs/credentials.md").split("```");
    let mut tables = blocks.flat_map(|block| block.split("[[provider]]"));
    let table = tables
        .find(|it| it.contains(&format!("name = \"{name}\"")))
        .unwrap();
    let (before, url) = table.split_once("https://").unwrap();
    let path = &url[url.find('/').unwrap()..];
    let mut text = format!(
        "[[provider]]{before}{}{path}",
        server.url().trim_end_matches("/v1")
    );
    text = text.replace("secrets/", "");
    for file in ["vertex", "bedrock", "azure"] {
        std::fs::write(folder.path().join(file), format!("{file}-secret")).unwrap();
    }
    std::fs::write(folder.path().join("ai.toml"), text).unwrap();
    let ai = Config::load(folder.path().join("ai.toml"))
        .unwrap()
        .build()
        .unwrap();
    assert_eq!(ai.chat("hello there").await.unwrap().text(), "hello there");
    let (text, error) = read(&mut ai.stream("hello there").await.unwrap()).await;
    assert_eq!((&*text, error.is_none()), ("hello there", true));
    mock.requests()
}

#[tokio::test]
async fn claude_on_vertex() {
    let calls = as_the_manual_says("vertex-claude").await;
    for (call, verb) in calls.iter().zip(["rawPredict", "streamRawPredict"]) {
        let base = "/v1/projects/PROJECT/locations/global/publishers/anthropic";
        assert_eq!(call.path, format!("{base}/models/MODEL:{verb}"));
        assert_eq!(
            (token_in(call), call.header("x-api-key")),
            ("vertex-secret", None)
        );
        assert_eq!(call.body["anthropic_version"], "vertex-2023-10-16");
        assert!(call.body.get("model").is_none());
    }
}

#[tokio::test]
async fn gemini_on_vertex() {
    let calls = as_the_manual_says("vertex-gemini").await;
    for (call, verb) in calls
        .iter()
        .zip(["generateContent", "streamGenerateContent"])
    {
        let base = "/v1/projects/PROJECT/locations/global/publishers/google";
        assert_eq!(call.path, format!("{base}/models/MODEL:{verb}"));
        assert_eq!(
            (token_in(call), call.header("x-goog-api-key")),
            ("vertex-secret", None)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_google_cancels_is_tried_again() {
    let mock = MockProvider::new(Reply::echo());
    let body = r#"{"error":{"code":499,"message":"Cancelled.","status":"CANCELLED"}}"#;
    mock.push(Reply::raw(499, body));
    let reply = client(provider("a", &mock)).chat("x").await.unwrap();
    assert_eq!(story(reply.attempts()), "a transient, a success");
}

#[tokio::test]
async fn bedrock_with_an_api_key() {
    let calls = as_the_manual_says("bedrock").await;
    for call in calls {
        assert_eq!(
            (&*call.path, token_in(&call)),
            ("/anthropic/v1/messages", "bedrock-secret")
        );
        assert_eq!(call.body["model"], "MODEL");
    }
    let mock = MockProvider::new(Reply::echo());
    mock.push(Reply::raw(
        424,
        r#"{"message":"The model failed to process the request"}"#,
    ));
    let reply = client(provider("a", &mock)).chat("x").await.unwrap();
    assert_eq!(story(reply.attempts()), "a transient, a success");
}

#[tokio::test]
async fn azure() {
    let calls = as_the_manual_says("azure").await;
    for call in calls {
        assert_eq!(call.path, "/openai/v1/chat/completions");
        assert_eq!(
            (call.header("api-key"), token_in(&call)),
            (Some("azure-secret"), "")
        );
        assert_eq!(call.body["model"], "DEPLOYMENT");
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_a_revoked_key_opened_closes_when_the_file_changes_or_at_a_reload() {
    for is_in_file in [true, false] {
        let ((mock, good), file) = (strict("old-key-1"), tempfile::NamedTempFile::new().unwrap());
        let with = |key: &str| {
            std::fs::write(&file, key).unwrap();
            Client::builder().provider(match is_in_file {
                true => provider("a", &mock).key_from_file(file.path()),
                false => provider("a", &mock).key(key),
            })
        };
        let ai = with("old-key-1").build().unwrap();
        ai.chat("hi").await.unwrap();
        *good.lock().unwrap() = "new-key-2".into();
        for _ in 0..5 {
            ai.chat("hi").await.unwrap_err();
        }
        let state = ai.breaker("a").unwrap().state();
        assert_eq!((state, mock.calls()), (State::Open, 3));

        let settings = with("new-key-2");
        match is_in_file {
            true => sleep(secs(1)).await,
            false => ai.reload(settings).unwrap(),
        }
        ai.chat("hi").await.unwrap();
    }
}
