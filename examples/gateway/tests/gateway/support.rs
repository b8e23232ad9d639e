use std::process::Stdio;
use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tower_ai_testkit::{MockProvider, MockServer, Reply};

pub(crate) const CHAT: &str = "/v1/chat/completions";
pub(crate) const EMBEDDINGS: &str = "/v1/embeddings";
pub(crate) const NO_RETRY: &str = "retry = { max_attempts = 1 }\n";

/// Only a test that is about to fail waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn mock(reply: Reply) -> (MockProvider, MockServer) {
    let mock = MockProvider::new(reply);
    let server = mock.listen().await.unwrap();
    (mock, server)
}

pub(crate) fn provider(name: &str, url: &str) -> String {
    format!("\n[[provider]]\nname = '{name}'\nbase_url = '{url}'\nmodel = 'm'\n")
}

/// The gateway's command, and the config file that must outlive its start.
pub(crate) fn command(config: &str, listen: &str) -> (Command, NamedTempFile) {
    // A spend file may be left beside it.
    let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-gateway"));
    command
        .args(["--listen", listen, "--config"])
        .arg(file.path())
        .env_clear()
        .env("ALICE", "alice-token")
        .env("BOB", " bob-token\n")
        .env("BLANK", " ")
        .env("PROVIDER_KEY", "provider-key")
        .kill_on_drop(true);
    (command, file)
}

pub(crate) fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().timeout(PATIENCE);
    builder.build().unwrap()
}

pub(crate) struct Gateway {
    pub(crate) address: String,
    process: Child,
    config: NamedTempFile,
    log: NamedTempFile,
    http: reqwest::Client,
}

impl Gateway {
    pub(crate) async fn start(config: &str, args: &[&str]) -> Self {
        Self::logging_to(None, config, args).await
    }

    pub(crate) async fn logging_to(
        to: impl Into<Option<Stdio>>,
        config: &str,
        args: &[&str],
    ) -> Self {
        let (mut command, config) = command(config, "127.0.0.1:0");
        let log = NamedTempFile::new().unwrap();
        let to = to.into().unwrap_or(log.reopen().unwrap().into());
        command.stdout(Stdio::piped()).stderr(to);
        let mut process = command.args(args).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let Some(line) = lines.next_line().await.unwrap() else {
            panic!("{}", std::fs::read_to_string(log).unwrap());
        };
        Self {
            address: line.strip_prefix("listening on http://").unwrap().into(),
            process,
            config,
            log,
            http: http(),
        }
    }

    /// A gateway over one provider called `a`. `top` and `keys` are its settings and the provider's.
    pub(crate) async fn over(server: &MockServer, top: &str, keys: &str, args: &[&str]) -> Self {
        Self::start(&[top, &provider("a", &server.url()), keys].concat(), args).await
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(self.url(path))
    }

    pub(crate) fn post(&self, path: &str) -> RequestBuilder {
        let request = self.http.post(self.url(path));
        request.header("content-type", "application/json")
    }

    pub(crate) async fn chat(&self, body: &Value) -> Response {
        send(self.post(CHAT).json(body)).await
    }

    pub(crate) async fn status(&self) -> Value {
        send(self.get("/health.json")).await.json().await.unwrap()
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The log, once it has `text`.
    pub(crate) async fn log_with(&self, text: &str) -> String {
        until(text, async || self.log().contains(text)).await;
        self.log()
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let id = Pid::from_raw(self.id().try_into().unwrap()).unwrap();
        kill_process(id, signal).unwrap();
    }

    pub(crate) fn rewrite(&self, config: &str) {
        std::fs::write(&self.config, config).unwrap();
        self.signal(Signal::HUP);
    }

    /// Rewrites the config, and waits until the gateway has taken or refused it.
    pub(crate) async fn reload(&self, config: &str) {
        let reloads = || self.log().matches(" config").count();
        let before = reloads();
        self.rewrite(config);
        until("it reloads", async || reloads() > before).await;
    }

    pub(crate) async fn exit_code(&mut self) -> Option<i32> {
        let exit = tokio::time::timeout(PATIENCE, self.process.wait()).await;
        exit.expect("the gateway should exit").unwrap().code()
    }
}

pub(crate) async fn send(request: RequestBuilder) -> Response {
    request.send().await.unwrap()
}

/// Waits for something in another process, which can only be polled.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while !holds().await {
        assert!(tokio::time::Instant::now() < deadline, "never: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(crate) fn ask(prompt: &str, stream: bool) -> Value {
    json!({"model": "gpt-any", "stream": stream, "messages": [{"role": "user", "content": prompt}]})
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    Some(response.headers().get(name)?.to_str().unwrap())
}

/// Checks that `body` has the shape of OpenAI's errors, and gives what is inside.
pub(crate) fn error_in(body: &Value) -> Value {
    let error = &body["error"];
    let is_shaped = error["message"].is_string()
        && error["type"].is_string()
        && error.get("param").is_some()
        && error.get("code").is_some();
    assert!(is_shaped, "{body}");
    error.clone()
}

pub(crate) async fn refusal(response: Response, status: u16) -> Value {
    assert_eq!(response.status(), status);
    assert_eq!(header(&response, "content-type"), Some("application/json"));
    error_in(&response.json().await.unwrap())
}

/// A stream that was read to its end.
pub(crate) struct Streamed {
    pub(crate) chunks: Vec<Value>,
    pub(crate) error: Option<Value>,
}

impl Streamed {
    /// Checks that there is exactly one ending, `[DONE]` or an error, and that it comes last.
    pub(crate) async fn read(response: Response) -> Self {
        assert_eq!(header(&response, "content-type"), Some("text/event-stream"));
        let body = response.text().await.unwrap();
        let events = body.strip_suffix("\n\n").unwrap().split("\n\n");
        let data = events.map(|event| event.strip_prefix("data: ").unwrap());
        let parse = |data| serde_json::from_str::<Value>(data).expect("one ending");
        let data: Vec<_> = data.collect();
        let (&ending, chunks) = data.split_last().unwrap();
        let chunks: Vec<_> = chunks.iter().copied().map(parse).collect();
        assert!(chunks.iter().all(|it| it["choices"].is_array()), "{body}");
        let error = (ending != "[DONE]").then(|| error_in(&parse(ending)));
        Self { chunks, error }
    }

    pub(crate) fn text(&self) -> String {
        let deltas = self.chunks.iter().map(|it| &it["choices"][0]["delta"]);
        deltas.filter_map(|it| it["content"].as_str()).collect()
    }
}

/// The source and text of a whole answer, streamed or not.
pub(crate) async fn answer(response: Response) -> [String; 2] {
    assert_eq!(response.status(), 200);
    let source = header(&response, "x-ai-source").unwrap().to_owned();
    let is_degraded = ["cache", "static"].contains(&source.as_str());
    let mark = header(&response, "x-ai-degraded");
    assert_eq!(mark, is_degraded.then_some("true"));
    if header(&response, "content-type") == Some("application/json") {
        let body: Value = response.json().await.unwrap();
        let text = body["choices"][0]["message"]["content"].as_str().unwrap();
        return [source, text.into()];
    }
    let stream = Streamed::read(response).await;
    assert_eq!(stream.error, None);
    [source, stream.text()]
}
