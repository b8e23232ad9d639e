use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use futures_util::TryStreamExt;
use tower_ai::async_openai::HttpService;
use tower_ai::reqwest::Layered;
use tower_ai::{GuardLayer, Verdict};
use tower_ai_testkit::Reply;

use crate::support::*;

type OpenAi = Client<OpenAIConfig>;

fn failure(error: OpenAIError) -> Failure {
    match error {
        OpenAIError::ApiError(refusal) => {
            Failure::Refused(refusal.status_code, refusal.api_error.to_string())
        }
        OpenAIError::Boxed(error) => Failure::Other(error),
        other => other.into(),
    }
}

impl Caller for OpenAi {
    fn connect(guard: &GuardLayer, base_url: &str) -> Self {
        let config = OpenAIConfig::new().with_api_base(base_url);
        let http = HttpService::new(Layered::new(reqwest_client(), guard));
        Client::with_config(config.with_api_key(KEY)).with_http_service(http)
    }

    async fn chat(&self) -> Result<String, Failure> {
        let request = serde_json::from_value(question(false))?;
        let mut reply = Client::chat(self).create(request).await.map_err(failure)?;
        Ok(reply.choices.remove(0).message.content.unwrap())
    }

    async fn stream(&self, text: &mut String) -> Result<(), Failure> {
        let request = serde_json::from_value(question(true))?;
        let stream = Client::chat(self).create_stream(request).await;
        let mut stream = stream.map_err(failure)?;
        while let Some(chunk) = stream.try_next().await? {
            text.extend(chunk.choices.into_iter().filter_map(|c| c.delta.content));
        }
        Ok(())
    }
}

test_every_promise!(OpenAi);

#[tokio::test]
async fn an_error_document_in_place_of_a_stream_is_not_an_empty_stream() {
    let scene = Scene::new(Reply::raw(200, OVERLOADED)).await;
    let client: OpenAi = scene.client();
    let failure = client.stream(&mut String::new()).await.unwrap_err();
    let error = OpenAi::layers_error(&failure).unwrap();
    assert_eq!(error.verdict(), Verdict::Transient);
    assert_eq!(error.attempts().len(), 3);
    assert!(error.to_string().contains("Overloaded"), "{error}");
}

#[tokio::test]
async fn a_content_filter_that_left_no_answer_is_an_error_and_is_not_retried() {
    let filtered = r#"{"choices":[{"message":{},"finish_reason":"content_filter"}]}"#;
    let scene = Scene::new(Reply::raw(200, filtered)).await;
    let failure = Caller::chat(&scene.client::<OpenAi>()).await.unwrap_err();
    let error = OpenAi::layers_error(&failure).unwrap();
    assert_eq!((error.verdict(), scene.mock.calls()), (Verdict::Unfit, 1));
}
