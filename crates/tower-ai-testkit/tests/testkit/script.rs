use std::io::ErrorKind;

use tokio::time::{Instant, timeout};
use tower_ai_testkit::Reply;

use super::*;

#[tokio::test]
async fn pushed_replies_come_first_and_once() {
    let mock = MockProvider::new(Reply::text("ok"));
    mock.push(Reply::status(500)).push(Reply::status(401));
    for status in [500, 401, 200, 200] {
        assert_eq!(send(&mock, CHAT, &chat("")).await.status(), status);
    }
    mock.set(Reply::raw(504, "<html>").header("Content-Type", "text/html"));
    let response = send(&mock, "/anywhere", &chat("")).await;
    assert_eq!(response.status(), 504);
    assert_eq!(response.headers()["content-type"], "text/html");
    assert_eq!(drain(response).await.0, "<html>");
    assert_eq!(mock.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn delays_and_gaps_run_on_tokios_clock() {
    let mock = MockProvider::new(
        Reply::chunks(["a", "b"], Ending::Cut)
            .delay(secs(5))
            .gap(secs(2)),
    );
    let start = Instant::now();
    let response = send(&mock, CHAT, &chat("")).await;
    assert_eq!(start.elapsed(), secs(5));
    assert_eq!(drain(response).await, ("ab".into(), Ending::Cut));
    assert_eq!(start.elapsed(), secs(9));
}

#[tokio::test(start_paused = true)]
async fn a_call_is_in_flight_until_it_ends_or_is_dropped() {
    let mock = MockProvider::new(Reply::text("ok"));
    mock.push(Reply::text("held"))
        .push(Reply::hang())
        .push(Reply::reset());
    let call = || mock.clone().oneshot(post(CHAT, &chat("")));

    let held = call().await.unwrap();
    assert!(timeout(secs(3600), call()).await.is_err());
    assert_eq!(call().await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(
        (mock.status().in_flight, mock.status().peak_in_flight),
        (1, 2)
    );
    drop(held);
    assert_eq!(mock.status().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_closure_may_use_the_mock_and_keeps_outer_settings() {
    let mock = MockProvider::new(Reply::hang());
    let itself = mock.clone();
    let count = Reply::from_fn(move |_| Reply::text(itself.requests().len().to_string()));
    mock.push(count.delay(secs(3)));
    let start = Instant::now();
    let reply = json_of(send(&mock, CHAT, &chat("")).await).await;
    assert_eq!(reply["choices"][0]["message"]["content"], "1");
    assert_eq!(start.elapsed(), secs(3));
}

#[tokio::test]
async fn the_log_keeps_the_latest_and_shows_no_secret() {
    let mock = MockProvider::builder(Reply::echo())
        .log_limit(2)
        .build()
        .unwrap();
    for prompt in ["first", "secret two", "secret three"] {
        let mut request = post("/v1/chat/completions?key=secret", &chat(prompt));
        request
            .headers_mut()
            .insert("x-api-key", "secret".parse().unwrap());
        mock.clone().oneshot(request).await.unwrap();
    }
    let log = mock.requests();
    let prompts: Vec<_> = log.iter().map(|request| request.prompt()).collect();
    assert_eq!(prompts, ["secret two", "secret three"]);
    assert_eq!(
        (&*log[0].path, log[0].query.as_deref()),
        (CHAT, Some("key=secret"))
    );
    assert_eq!(log[0].header("x-api-key"), Some("secret"));
    assert!(!format!("{log:?}{mock:?}").contains("secret"));
}

#[tokio::test]
async fn a_script_that_http_forbids_fails_the_call() {
    for reply in [Reply::status(42), Reply::echo().header("no spaces", "")] {
        let call = MockProvider::new(reply).oneshot(post(CHAT, &chat("")));
        assert!(call.await.unwrap_err().to_string().contains("invalid"));
    }
}
