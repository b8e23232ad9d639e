use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, Request, StatusCode};
use rig_core::error::ProviderError;
use rig_core::http_client::{self, HttpClientExt, MultipartForm};
use rig_core::providers::openai::{OpenAI, OpenAIConfig};
use rig_core::streaming::{Item, StreamEvent};
use tokio::net::TcpListener;
use tower_ai::reqwest::Layered;
use tower_ai::{Error, GuardLayer};

use crate::support::*;

fn failure(error: ProviderError) -> Failure {
    match error.provider_response_status() {
        Some(status) => Failure::Refused(status, error.to_string()),
        None => error.into(),
    }
}

impl Caller for OpenAI {
    fn connect(guard: &GuardLayer, base_url: &str) -> Self {
        let config = OpenAIConfig::new(KEY).with_base_url(base_url);
        config.connect(Layered::new(reqwest_client(), guard))
    }

    async fn chat(&self) -> Result<String, Failure> {
        let reply = self.chat(MODEL).call(PROMPT).await.map_err(failure)?;
        Ok(reply.text())
    }

    async fn stream(&self, text: &mut String) -> Result<(), Failure> {
        let mut stream = self.chat(MODEL).stream(PROMPT)?;
        while let Some(item) = stream.try_next().await.map_err(failure)? {
            if let Item::Event(StreamEvent::Text { text: more, .. }) = item {
                text.push_str(&more);
            }
        }
        Ok(())
    }

    fn layers_error(failure: &Failure) -> Option<&Error> {
        let ProviderError::Http(error) = failure.causes().next()?.downcast_ref()? else {
            return None;
        };
        match &**error {
            http_client::Error::Instance(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

test_every_promise!(OpenAI);

#[tokio::test]
async fn a_form_is_sent_again_whole_with_its_names_escaped() {
    // The mock provider keeps only JSON bodies.
    let forms = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&forms);
    let fails_once = move |headers: HeaderMap, form: String| async move {
        let mut seen = seen.lock().unwrap();
        seen.push((headers["content-type"].to_str().unwrap().to_owned(), form));
        match seen.len() {
            1 => (StatusCode::BAD_GATEWAY, ""),
            _ => (StatusCode::OK, "heard"),
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/audio", listener.local_addr().unwrap());
    let routes = Router::new().route("/audio", post(fails_once));
    tokio::spawn(axum::serve(listener, routes).into_future());

    let wav = "audio/wav".parse().unwrap();
    let form = MultipartForm::new().text("model", MODEL);
    let form = form.file("file", "a\".wav", wav, "RIFF");
    let client = Layered::new(
        reqwest_client(),
        GuardLayer::new("mock").retry(quick_retry()),
    );
    let request = Request::post(url).header("idempotency-key", "1");
    let response = client.send_multipart::<Bytes>(request.body(form).unwrap());
    assert_eq!(response.await.unwrap().into_body().await.unwrap(), "heard");

    let forms = forms.lock().unwrap();
    assert_eq!(forms[0], forms[1]);
    let (content_type, form) = &forms[1];
    let (_, boundary) = content_type.split_once("boundary=").unwrap();
    let file = "filename=\"a\\\".wav\"\r\nContent-Type: audio/wav\r\n\r\nRIFF";
    assert!(form.contains(MODEL), "{form}");
    assert!(
        form.ends_with(&format!("{file}\r\n--{boundary}--\r\n")),
        "{form}"
    );
}
