//! The example from the outside, against mock providers on loopback.

use std::collections::BTreeMap;
use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tower_ai_testkit::{MockProvider, MockServer, Reply};

const PATIENCE: Duration = Duration::from_secs(120);
const NAMES: [&str; 2] = ["public", "private"];

struct Site {
    folder: TempDir,
    mocks: [MockProvider; 2],
    _servers: Vec<MockServer>,
}

impl Site {
    async fn new(reply: Reply, top: &str) -> Self {
        let mocks = [reply.clone(), reply].map(MockProvider::new);
        let (mut config, mut servers) = (format!("static_answer = 'Busy.'\n{top}"), Vec::new());
        for (name, mock) in NAMES.iter().zip(&mocks) {
            let server = mock.listen().await.unwrap();
            config += &format!(
                "\n[[provider]]\nname = '{name}'\nbase_url = '{}'\nmodel = 'm'\n\
                 price = {{ input = 0, output = 1000 }}\nmax_output_tokens = 1000",
                server.url()
            );
            servers.push(server);
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ai.toml"), config).unwrap();
        Self {
            folder,
            mocks,
            _servers: servers,
        }
    }

    fn start(&self, args: &[&str]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-jobs"));
        command.args(args).current_dir(&self.folder);
        command.env("NO_PROXY", "*").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).spawn().unwrap()
    }

    async fn add(&self, lines: &str) -> Output {
        let mut add = self.start(&["add"]);
        let mut input = add.stdin.take().unwrap();
        input.write_all(lines.as_bytes()).await.unwrap();
        drop(input);
        add.wait_with_output().await.unwrap()
    }

    fn work(&self) -> Child {
        self.start(&["work", "--config", "ai.toml"])
    }

    /// Works until `count` jobs have ended, and gives their lines by id.
    async fn finish(&self, count: usize) -> BTreeMap<String, Value> {
        let (mut worker, mut ended) = (self.work(), BTreeMap::new());
        let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
        while ended.len() < count {
            let line = timeout(PATIENCE, lines.next_line()).await;
            let line = line.unwrap_or_else(|_| panic!("only {} ended", ended.len()));
            let line: Value = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
            ended.insert(line["id"].as_str().unwrap().to_owned(), line);
        }
        ended
    }
}

#[tokio::test]
async fn a_thousand_jobs_outlive_a_kill_in_an_outage_and_go_only_where_they_may() {
    let site = Site::new(Reply::status(503), "").await;
    let allowed = |number: usize| [&NAMES[..], &NAMES[..1], &NAMES[1..]][number % 3];
    let line = |n: usize| json!({"id": n.to_string(), "prompt": n.to_string(), "only": allowed(n)});
    let lines = Vec::from_iter((0..1000).map(|number| line(number).to_string()));
    let as_windows_saves_it = format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"));
    assert!(site.add(&as_windows_saves_it).await.status.success());

    // Some have been put off by the time that a call hangs, and it is running at the kill.
    for reply in std::iter::repeat_n(Reply::status(503), 3).chain([Reply::hang()]) {
        site.mocks[1].push(reply);
    }
    let mut worker = site.work();
    let hangs = async {
        while site.mocks[1].calls() < 12 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, hangs).await.unwrap();
    worker.kill().await.unwrap();

    site.mocks.iter().for_each(|it| _ = it.set(Reply::echo()));
    for (id, line) in site.finish(1000).await {
        assert_eq!(line["text"], id);
    }
    for (name, mock) in NAMES.iter().zip(&site.mocks) {
        for call in mock.requests() {
            assert!(allowed(call.prompt().parse().unwrap()).contains(name));
        }
    }
}

#[tokio::test]
async fn a_hint_is_waited_out_and_a_mistake_is_not_retried() {
    let site = Site::new(Reply::echo(), "").await;
    site.mocks[0].push(Reply::throttled(Duration::from_secs(4)));
    site.mocks[1].push(Reply::status(400));
    let lines = NAMES.map(|name| json!({"id": name, "prompt": "Hi", "only": [name]}).to_string());
    for _ in 0..2 {
        site.add(&lines.join("\n")).await;
    }
    let start = tokio::time::Instant::now();
    let ended = site.finish(2).await;
    assert!(start.elapsed() >= Duration::from_secs(4));
    assert!(ended["public"]["text"] == "Hi" && ended["private"]["error"].is_string());
    assert_eq!(site.mocks.each_ref().map(MockProvider::calls), [2, 1]);
}

#[tokio::test]
async fn a_cap_covers_all_of_a_job_s_tries() {
    let site = Site::new(Reply::hang(), "deadline = '200ms'").await;
    let line = json!({"id": "dear", "prompt": "Hi", "only": ["public"], "max_cost": 2.5});
    site.add(&line.to_string()).await;
    assert!(site.finish(1).await["dear"]["error"].is_string());
    assert_eq!(site.mocks[0].calls(), 2);
}

#[tokio::test]
async fn a_bad_line_is_named_and_not_quoted() {
    let site = Site::new(Reply::echo(), "").await;
    let output = site
        .add("\n{\"id\":\"1\",\"prompt\":\"secret\",\"Only\":[]}")
        .await;
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && error.contains("line 2") && !error.contains("secret"));
}
