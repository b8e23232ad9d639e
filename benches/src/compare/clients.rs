//! Whole calls on loopback. Each starts from a borrowed prompt and ends with the answer's text.

use std::sync::Arc;

use crate::OURS;
use anyhow::Result;
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, CreateChatCompletionRequestArgs,
};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tower::Service;
use tower_ai::ai::Endpoint;
use tower_ai::{Api, ChatRequest, Client, Provider};

use super::server::serve;
use super::timing::{Subject, runtime, two_workers};

/// The model that every client asks for.
pub const MODEL: &str = "bench-1";
/// The key that it sends.
pub const KEY: &str = "bench-key";
const SENTENCE: &str =
    "The tenant shall pay the rent on the first day of each month, \"without set-off\".\n";
const WORD: &str = " word";
const EVENTS: u32 = 1000;

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: [Message<&'a str>; 1],
}

#[derive(Serialize, Deserialize)]
struct Message<T> {
    role: T,
    content: T,
}

#[derive(Deserialize)]
struct Reply {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    message: Message<String>,
}

fn client(url: &str) -> Result<Client> {
    let provider = Provider::openai_compatible("bench", url, MODEL).key(KEY);
    Ok(Client::builder().provider(provider).build()?)
}

fn reqwest() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().build()?)
}

fn document(object: &str, choice: Value) -> Value {
    json!({
        "id": "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT",
        "object": object,
        "created": 1_741_569_952,
        "model": MODEL,
        "system_fingerprint": "fp_44709d6fcb",
        "choices": [choice],
    })
}

/// A prompt of this size, an answer, and the reply that holds it.
pub fn exchange(prompt_bytes: usize) -> (&'static str, &'static str, [String; 1]) {
    let prompt: &str = SENTENCE
        .chars()
        .cycle()
        .take(prompt_bytes)
        .collect::<String>()
        .leak();
    let answer: &str = SENTENCE.repeat(5).leak();
    let message = json!({"role": "assistant", "content": answer});
    let mut reply = document(
        "chat.completion",
        json!({"index": 0, "message": message, "finish_reason": "stop"}),
    );
    reply["usage"] = json!({"prompt_tokens": 250, "completion_tokens": 100, "total_tokens": 350});
    (prompt, answer, [reply.to_string()])
}

async fn ask_reqwest(client: &reqwest::Client, url: &reqwest::Url, prompt: &str) -> String {
    let request = Request {
        model: MODEL,
        messages: [Message {
            role: "user",
            content: prompt,
        }],
    };
    let response = client.post(url.clone()).bearer_auth(KEY).json(&request);
    let response = response.send().await.and_then(|it| it.error_for_status());
    let mut reply: Reply = response.expect("a reply").json().await.expect("JSON");
    reply.choices.swap_remove(0).message.content
}

pub(crate) fn chat(prompt_bytes: usize) -> Result<Vec<Subject>> {
    let (prompt, answer, reply) = exchange(prompt_bytes);
    let [our_runtime, bare_runtime, their_runtime] = [runtime(), runtime(), runtime()];
    let ours = client(&serve(&our_runtime, "application/json", &reply)?)?;
    let url = serve(&bare_runtime, "application/json", &reply)?;
    let mut bare = Endpoint::builder("bench", Api::OpenAi, url, MODEL)
        .key(KEY)
        .build()?;
    let url = serve(&their_runtime, "application/json", &reply)? + "/chat/completions";
    let (theirs, url) = (reqwest()?, reqwest::Url::parse(&url)?);
    Ok(vec![
        Subject::on(our_runtime, OURS, async move |_| {
            assert_eq!(ours.chat(prompt).await.expect("a reply").text(), answer);
        }),
        // The same call with no layers, to show where the time goes.
        Subject::on(bare_runtime, "ai-http-service", async move |_| {
            let reply = bare.call(ChatRequest::from(prompt)).await;
            assert_eq!(reply.expect("a reply").text(), answer);
        }),
        Subject::on(their_runtime, "reqwest", async move |_| {
            assert_eq!(ask_reqwest(&theirs, &url, prompt).await, answer);
        }),
    ])
}

/// One client that two threads share. Ours has a backup, which is never needed.
pub(crate) fn chat_on_two_threads() -> Result<Vec<Subject>> {
    let (prompt, answer, reply) = exchange(1 << 10);
    let [our_runtime, their_runtime] = [two_workers(), two_workers()];
    let url = serve(&our_runtime, "application/json", &reply)?;
    let provider = |name| Provider::openai_compatible(name, &url, MODEL).key(KEY);
    let ours = Client::builder()
        .provider(provider("first"))
        .provider(provider("backup"))
        .build()?;
    let url = serve(&their_runtime, "application/json", &reply)? + "/chat/completions";
    let theirs = (reqwest()?, reqwest::Url::parse(&url)?);
    Ok(vec![
        Subject::on_two_threads(our_runtime, OURS, move |calls| {
            let ours = ours.clone();
            async move {
                for _ in 0..calls {
                    assert_eq!(ours.chat(prompt).await.expect("a reply").text(), answer);
                }
            }
        }),
        Subject::on_two_threads(their_runtime, "reqwest", move |calls| {
            let (theirs, url) = theirs.clone();
            async move {
                for _ in 0..calls {
                    assert_eq!(ask_reqwest(&theirs, &url, prompt).await, answer);
                }
            }
        }),
    ])
}

pub(crate) fn stream() -> Result<Vec<Subject>> {
    let event = |delta: Value, finish: Value| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish});
        format!("data: {}\n\n", document("chat.completion.chunk", choice))
    };
    let mut events = vec![event(json!({"content": WORD}), Value::Null); EVENTS as usize];
    events.extend([
        event(json!({}), "stop".into()),
        "data: [DONE]\n\n".to_owned(),
    ]);

    let [our_runtime, their_runtime] = [runtime(), runtime()];
    let ours = client(&serve(&our_runtime, "text/event-stream", &events)?)?;
    let url = serve(&their_runtime, "text/event-stream", &events)?;
    let config = OpenAIConfig::new().with_api_base(url).with_api_key(KEY);
    let theirs = async_openai::Client::with_config(config).with_http_client(reqwest()?);

    let (ours, theirs) = (Arc::new(ours), Arc::new(theirs));
    Ok(vec![
        reading(our_runtime, OURS, move || read_ours(Arc::clone(&ours))),
        reading(their_runtime, "async-openai", move || {
            read_theirs(Arc::clone(&theirs))
        }),
    ])
}

/// Reads each stream in a task, as a server does. async-openai spawns one anyway, and a reader in
/// `block_on` itself would alone pay for tokio polling the sockets after every event.
fn reading<F>(runtime: Runtime, name: &'static str, read: impl Fn() -> F + 'static) -> Subject
where
    F: Future<Output = String> + Send + 'static,
{
    let subject = Subject::on(runtime, name, async move |_| {
        let text = tokio::spawn(read()).await.expect("no panic");
        assert_eq!(text.len(), WORD.len() * EVENTS as usize);
    });
    subject.per(EVENTS)
}

async fn read_ours(client: Arc<Client>) -> String {
    let mut stream = client.stream(SENTENCE).await.expect("a stream");
    let mut text = String::new();
    while let Some(delta) = stream.next().await {
        text.extend(delta.expect("a delta").text());
    }
    text
}

async fn read_theirs(client: Arc<async_openai::Client<OpenAIConfig>>) -> String {
    let messages = [ChatCompletionRequestUserMessage::from(SENTENCE).into()];
    let mut request = CreateChatCompletionRequestArgs::default();
    let request = request.model(MODEL).messages(messages).build();
    let stream = client
        .chat()
        .create_stream(request.expect("a request"))
        .await;
    let (mut stream, mut text) = (stream.expect("a stream"), String::new());
    while let Some(chunk) = stream.next().await {
        text.extend(chunk.expect("a chunk").choices[0].delta.content.as_deref());
    }
    text
}
