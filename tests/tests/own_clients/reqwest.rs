use std::io;
use std::time::Duration;

use futures_util::stream;
use reqwest::{Body, Client, RequestBuilder};
use serde_json::json;
use tower_ai::ai::ProviderError;
use tower_ai::reqwest::Layered;
use tower_ai::{GuardLayer, Outcome, Report, Verdict};
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

struct Reqwest {
    http: Client,
    layered: Layered,
    base_url: String,
}

impl Reqwest {
    fn post(&self, stream: bool) -> RequestBuilder {
        let url = format!("{}/chat/completions", self.base_url);
        self.http.post(url).bearer_auth(KEY).json(&question(stream))
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.base_url))
    }
}

impl Caller for Reqwest {
    fn connect(guard: &GuardLayer, base_url: &str) -> Self {
        let http = reqwest_client();
        Self {
            layered: Layered::new(http.clone(), guard),
            http,
            base_url: base_url.to_owned(),
        }
    }

    async fn chat(&self) -> Result<String, Failure> {
        let (layered, request) = (self.layered.clone(), self.post(false));
        let response = tokio::spawn(async move { layered.send(request).await }).await??;
        read_reply(response.status(), &response.bytes().await?)
    }

    async fn stream(&self, text: &mut String) -> Result<(), Failure> {
        let response = self.layered.send(self.post(true)).await?;
        read_events(response.bytes_stream(), text).await
    }
}

test_every_promise!(Reqwest);

#[tokio::test]
async fn a_response_is_what_reqwest_alone_would_give() {
    for (reply, path) in [
        (Reply::raw(201, "a file"), "/files/f/content?page=2"),
        (Reply::status(404), "/files/f"),
        (Reply::status(400), "/models"),
    ] {
        let scene = Scene::new(reply.header("x-request-id", "r1").header("date", "today")).await;
        let client: Reqwest = scene.client();
        let alone = client.get(path).send().await.unwrap();
        let guarded = client.layered.send(client.get(path)).await.unwrap();

        assert_eq!(guarded.url(), alone.url());
        assert_eq!(guarded.status(), alone.status());
        assert_eq!(guarded.headers(), alone.headers());
        assert_eq!(guarded.content_length(), alone.content_length());
        assert_eq!(guarded.remote_addr(), Some(scene.server.address()));
        assert_eq!(guarded.text().await.unwrap(), alone.text().await.unwrap());
    }
}

#[tokio::test]
async fn a_stream_arrives_while_it_is_open_and_dropping_it_hangs_up() {
    let event = "data: {\"choices\":[{\"delta\":{\"content\":\"At\"}}]}\n\n";
    let scene = Scene::new(Reply::chunks([event], Ending::Silent)).await;
    let client: Reqwest = scene.client();
    let mut response = client.layered.send(client.post(true)).await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), event);
    assert_eq!(scene.mock.status().in_flight, 1);

    drop(response);
    scene.mock.wait_until(|status| status.in_flight == 0).await;
    assert_eq!(scene.counted().1, 0);
}

#[tokio::test]
async fn a_redirect_is_followed_with_the_body_and_shows_in_the_url() {
    let scene = Scene::healthy().await;
    let moved = Reply::raw(307, "").header("location", "/v2/chat/completions");
    scene.mock.push(moved);
    let client: Reqwest = scene.client();
    let response = client.layered.send(client.post(false)).await.unwrap();
    assert_eq!(response.url().path(), "/v2/chat/completions");
    assert_eq!(scene.mock.requests()[1].prompt(), PROMPT);
}

#[tokio::test]
async fn a_streamed_upload_is_sent_again_whole() {
    let scene = Scene::healthy().await;
    scene.mock.push(Reply::status(503));
    let halves = [r#"{"messages":"#, r#"[]}"#].map(Ok::<_, io::Error>);
    let client: Reqwest = scene.client();
    let upload = client
        .post(false)
        .body(Body::wrap_stream(stream::iter(halves)));
    assert_eq!(client.layered.send(upload).await.unwrap().status(), 200);
    assert_eq!(scene.mock.requests()[1].body, json!({"messages": []}));
}

#[tokio::test]
async fn a_requests_own_timeout_applies_to_each_attempt() {
    let scene = Scene::new(Reply::hang()).await;
    let client: Reqwest = scene.client();
    let request = client.post(false).timeout(Duration::from_millis(20));
    let error = client.layered.send(request).await.unwrap_err();
    assert!(error.downcast_ref().is_some_and(reqwest::Error::is_timeout));
    assert_eq!(error.attempts().len(), 3);
}

#[tokio::test]
async fn listing_stored_completions_is_not_a_garbled_answer() {
    let scene = Scene::new(Reply::raw(200, r#"{"object":"list","data":[]}"#)).await;
    let client: Reqwest = scene.client();
    let list = client.get("/chat/completions");
    client.layered.send(list).await.unwrap();
    assert_eq!(scene.counted(), (1, 0));
}

#[tokio::test]
async fn a_response_tells_what_each_attempt_found_but_not_the_key() {
    let scene = Scene::healthy().await;
    let echo = json!({"error": {"code": "invalid_api_key", "message": format!("Bad key {KEY}")}});
    scene.mock.push(Reply::raw(200, OVERLOADED));
    scene.mock.push(Reply::raw(401, echo.to_string()));
    let client: Reqwest = scene.client();
    let response = client.layered.send(client.post(false)).await.unwrap();

    let found = response.extensions();
    assert_eq!(found.get().map(Outcome::verdict), Some(Verdict::Unusable));
    assert_eq!(found.get().map(ProviderError::message), Some("Bad key ***"));
    let attempts = found.get::<Report>().unwrap().attempts.iter();
    let errors: Vec<_> = attempts.filter_map(|a| a.error.as_deref()).collect();
    assert!(errors[0].starts_with("HTTP 200") && errors[0].ends_with("Overloaded"));
    assert_eq!(errors[1], "HTTP 401 (invalid_api_key): Bad key ***");
}

#[tokio::test]
async fn a_request_that_cannot_be_sent_is_the_callers_mistake() {
    let scene = Scene::healthy().await;
    let client: Reqwest = scene.client();
    let wrong_scheme = format!("ftp://{}/?key={KEY}", scene.server.address());
    for request in [
        client.post(false).header("x-api-key", format!("{KEY}\n")),
        client.http.get(wrong_scheme),
    ] {
        let error = client.layered.send(request).await.unwrap_err();
        assert_eq!(error.verdict(), Verdict::Invalid);
        assert!(!Failure::from(error).shown().contains(KEY));
    }
    assert_eq!((scene.mock.calls(), scene.counted()), (0, (0, 0)));
}
