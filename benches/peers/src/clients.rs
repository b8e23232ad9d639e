//! liter-llm with its breaker and a fallback that is never needed, and no cache, costs or tracing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use benches::compare::clients::{KEY, MODEL, exchange};
use benches::compare::server::serve;
use benches::compare::timing::{Subject, runtime, two_workers};
use liter_llm::tower::{
    CircuitLayer, ExponentialBackoffCircuit, FallbackLayer, LlmRequest, LlmResponse, LlmService,
};
use liter_llm::{
    AssistantContent, ChatCompletionRequest, ClientConfigBuilder, DefaultClient, LiterLlmError,
    Message, UserContent, UserMessage,
};
use tower::{Layer, Service, ServiceExt};

trait Guarded:
    Service<LlmRequest, Response = LlmResponse, Error = LiterLlmError, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S> Guarded for S where
    S: Service<LlmRequest, Response = LlmResponse, Error = LiterLlmError, Future: Send>
        + Clone
        + Send
        + 'static
{
}

fn guarded(url: &str) -> Result<impl Guarded + use<>> {
    let provider = || {
        let config = ClientConfigBuilder::new(KEY).base_url(url).build();
        DefaultClient::new(config, None).map(LlmService::new)
    };
    let circuit = ExponentialBackoffCircuit::new(5, Duration::from_secs(30));
    let first = CircuitLayer::new(Arc::new(circuit), "first").layer(provider()?);
    Ok(FallbackLayer::new(provider()?).layer(first))
}

async fn ask(service: &mut impl Guarded, prompt: &str, answer: &str) {
    let request = ChatCompletionRequest {
        model: MODEL.into(),
        messages: vec![Message::User(UserMessage {
            content: UserContent::Text(prompt.into()),
            name: None,
        })],
        ..ChatCompletionRequest::default()
    };
    let service = service.ready().await.expect("a live service");
    let Ok(LlmResponse::Chat(reply)) = service.call(LlmRequest::Chat(request)).await else {
        panic!("no reply");
    };
    let content = &reply.choices[0].message.content;
    assert!(matches!(content, Some(AssistantContent::Text(text)) if text == answer));
}

pub(crate) fn chat(prompt_bytes: usize) -> Result<Vec<Subject>> {
    let ((prompt, answer, reply), runtime) = (exchange(prompt_bytes), runtime());
    let mut service = guarded(&serve(&runtime, "application/json", &reply)?)?;
    let call = async move |_| ask(&mut service, prompt, answer).await;
    Ok(vec![Subject::on(runtime, "liter-llm", call)])
}

pub(crate) fn chat_on_two_threads() -> Result<Vec<Subject>> {
    let ((prompt, answer, reply), runtime) = (exchange(1 << 10), two_workers());
    let service = guarded(&serve(&runtime, "application/json", &reply)?)?;
    let calls = move |calls| {
        let mut service = service.clone();
        async move {
            for _ in 0..calls {
                ask(&mut service, prompt, answer).await;
            }
        }
    };
    Ok(vec![Subject::on_two_threads(runtime, "liter-llm", calls)])
}
