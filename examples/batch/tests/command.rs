//! The job from the outside, against mock providers on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;
use tower_ai_testkit::{MockProvider, MockServer, Reply};

struct Job {
    folder: TempDir,
    mock: MockProvider,
    _server: MockServer,
}

impl Job {
    async fn new(reply: Reply, input: impl AsRef<[u8]>) -> Self {
        let mock = MockProvider::builder(reply).log_limit(10).build().unwrap();
        let (server, folder) = (mock.listen().await.unwrap(), tempfile::tempdir().unwrap());
        let config = format!(
            "\u{feff}static_answer = 'Busy.'\r\nretry = {{ base_delay = '1ms' }}\r\n\r\n[[provider]]\r\n\
             name = 'a'\r\nbase_url = '{}'\r\nmodel = 'm'\r\nprice = {{ input = 2, output = 8 }}\r\n\
             breaker = {{ open_for = '20ms' }}\r\n",
            server.url()
        );
        fs::write(folder.path().join("config.toml"), config).unwrap();
        fs::write(folder.path().join("in.jsonl"), input).unwrap();
        Self {
            folder,
            mock,
            _server: server,
        }
    }

    fn command(&self, output: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-batch"));
        command.args([
            "--config",
            "config.toml",
            "--input",
            "in.jsonl",
            "--output",
            output,
        ]);
        command
            .current_dir(&self.folder)
            .env("NO_PROXY", "*")
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    async fn run_to(&self, output: &str) -> (i32, String) {
        let output = self.command(output).output().await.unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    }

    async fn run(&self) -> (i32, String) {
        self.run_to("out.jsonl").await
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    /// Each result's text by its id as JSON. It fails on an id that is there twice.
    fn texts(&self) -> BTreeMap<String, Value> {
        let mut texts = BTreeMap::new();
        for line in self.read("out.jsonl").lines() {
            let result: Value = serde_json::from_str(line).unwrap();
            assert_eq!(
                texts.insert(result["id"].to_string(), result["text"].clone()),
                None
            );
        }
        texts
    }
}

fn prompts(count: usize, padding: usize) -> String {
    let line = |id| {
        format!(
            "{}\n",
            json!({"id": id, "prompt": format!("{id:0padding$}")})
        )
    };
    (0..count).map(line).collect()
}

#[tokio::test]
async fn input_as_people_save_it_works_and_bad_lines_are_reported() {
    let mut input = "\u{feff}{\"id\": 1, \"prompt\": \"one\"}\r\n\r\n  \r\n\
        {\"id\": \"b\", \"prompt\": \"a secret\r\n\
        {\"ID\": \"c\", \"Prompt\": \"สวัสดี\", \"note\": 1}\r\n\
        {\"id\": \"1\", \"prompt\": \"again\"}\r\n\
        {\"id\": null, \"prompt\": \"x\"}\r\n\"a secret\"\r\n"
        .to_owned();
    input += &format!("{}\n", "x".repeat(17 << 20));
    input += "{\"id\": 123456789012345678901234567890, \"prompt\": \"long\"}";
    let job = Job::new(Reply::echo().usage(100, 100), input).await;

    let (code, report) = job.run().await;
    assert_eq!(code, 1);
    for expected in [
        "line 4: not valid JSON",
        "line 6: the id \"1\" is on an earlier line too",
        "line 7: needs an `id`",
        "line 8: not a JSON object",
        "line 9: longer than the limit of 16 MiB",
        "3 answered, 0 failed, 0 done before, 5 bad lines; 600 tokens, $0.0030",
    ] {
        assert!(report.contains(expected), "{expected:?} is not in {report}");
    }
    assert!(!report.contains("secret"));
    assert_eq!(
        (&job.texts()["1"], &job.texts()["\"c\""]),
        (&json!("one"), &json!("สวัสดี"))
    );
    assert!(
        job.read("out.jsonl")
            .contains("{\"id\":123456789012345678901234567890,")
    );
}

#[tokio::test]
async fn a_second_run_skips_answers_and_retries_failed_and_torn_lines() {
    let picky = Reply::from_fn(|call| {
        if call.prompt() == "1" {
            Reply::status(413)
        } else {
            Reply::echo()
        }
    });
    let job = Job::new(picky, prompts(3, 0)).await;
    assert_eq!(job.run().await.0, 1);
    assert_eq!(
        job.texts()["1"],
        Value::Null,
        "the static answer is no result"
    );

    let torn = job.read("out.jsonl") + "{\"id\":3,\"text\":\"hal";
    fs::write(job.folder.path().join("out.jsonl"), torn).unwrap();
    fs::write(job.folder.path().join("in.jsonl"), prompts(4, 0)).unwrap();
    job.mock.set(Reply::echo());
    assert_eq!((job.run().await.0, job.mock.calls()), (0, 5));
    assert_eq!(
        job.texts().into_values().collect::<Vec<_>>(),
        ["0", "1", "2", "3"]
    );
}

#[tokio::test]
async fn a_file_that_is_not_its_output_is_left_alone() {
    let job = Job::new(Reply::echo(), prompts(3, 0)).await;
    fs::write(job.folder.path().join("other.jsonl"), prompts(3, 0)).unwrap();
    for file in ["other.jsonl", "config.toml"] {
        let before = job.read(file);
        let (code, report) = job.run_to(file).await;
        assert_eq!((code, job.read(file)), (2, before));
        assert!(report.contains("line 1 is not a result"), "{report}");
    }
}

#[tokio::test]
async fn the_input_is_never_rewritten_even_if_it_looks_like_results() {
    let input = "{\"id\":1,\"text\":\"one\"}\n{\"id\":1,\"text\":\"two\"}\n";
    let job = Job::new(Reply::echo(), input).await;
    let (code, report) = job.run_to("./in.jsonl").await;
    assert_eq!((code, job.read("in.jsonl").as_str()), (2, input));
    assert!(report.contains("the same file"), "{report}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_second_job_on_the_same_output_is_refused_until_the_first_ends() {
    let job = Job::new(Reply::hang(), prompts(1, 0)).await;
    let mut first = job.command("out.jsonl").spawn().unwrap();
    job.mock.wait_until(|status| status.calls == 1).await;
    job.mock.set(Reply::echo());

    let (code, report) = job.run().await;
    assert_eq!((code, job.mock.calls()), (2, 1));
    assert!(report.contains("another job is writing"), "{report}");

    first.kill().await.unwrap();
    assert_eq!((job.run().await.0, job.texts().len()), (0, 1));
}

#[tokio::test]
async fn the_first_failure_is_shown_once() {
    let job = Job::new(Reply::status(413), prompts(3, 0)).await;
    let (code, report) = job.run().await;
    assert_eq!(
        (code, report.matches("HTTP 413").count()),
        (1, 1),
        "{report}"
    );
}

#[tokio::test]
async fn a_long_wait_is_explained() {
    let hour = std::time::Duration::from_secs(3600);
    let job = Job::new(Reply::throttled(hour), prompts(1, 0)).await;
    let mut child = job.command("out.jsonl").spawn().unwrap();
    let mut report = BufReader::new(child.stderr.take().unwrap()).lines();
    let line = timeout(hour / 60, report.next_line())
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    assert!(
        line.starts_with("waiting") && line.contains("HTTP 429"),
        "{line}"
    );
}

#[tokio::test]
async fn ten_thousand_through_an_outage_and_two_kills_have_one_result_each() {
    let job = Job::new(Reply::echo(), prompts(10_000, 0)).await;
    for kill_at in [2_000, 6_000] {
        let mut child = job.command("out.jsonl").spawn().unwrap();
        job.mock
            .wait_until(|status| status.calls >= kill_at - 1000)
            .await;
        let down_at = job.mock.set(Reply::status(503)).calls();
        job.mock
            .wait_until(|status| status.calls >= down_at + 80)
            .await;
        job.mock
            .set(Reply::echo())
            .wait_until(|status| status.calls >= kill_at)
            .await;
        child.kill().await.unwrap();
    }
    assert_eq!(job.run().await.0, 0);
    let texts = job.texts();
    assert_eq!(texts.len(), 10_000);
    assert!(texts.iter().all(|(id, text)| text == id));
    assert!(
        job.mock.calls() < 10_600,
        "finished work was repeated: {}",
        job.mock.calls()
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_does_not_grow_with_ten_times_the_input() {
    let mut peaks = Vec::new();
    for count in [300, 3_000] {
        // The last prompt hangs, which keeps the process alive to be measured.
        let input = prompts(count, 5_000) + r#"{"id": "last", "prompt": "hang"}"#;
        let reply = Reply::from_fn(|call| {
            if call.prompt() == "hang" {
                Reply::hang()
            } else {
                Reply::echo()
            }
        });
        let job = Job::new(reply, input).await;
        let child = job.command("out.jsonl").spawn().unwrap();
        job.mock.wait_until(|status| status.calls > count).await;
        let status = fs::read_to_string(format!("/proc/{}/status", child.id().unwrap())).unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        peaks.push(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap());
    }
    assert!(
        peaks[1] < peaks[0] + 4096,
        "13 MB more input, and peaks in kB of {peaks:?}"
    );
}

/// Release 0eb0cad wrote `released/out.jsonl`. Users resume such files, so it never changes.
#[tokio::test]
async fn the_releases_output_is_resumed_with_every_answer_kept() {
    let job = Job::new(Reply::echo(), include_str!("released/in.jsonl")).await;
    let before = include_str!("released/out.jsonl");
    fs::write(job.folder.path().join("out.jsonl"), before).unwrap();

    let (code, report) = job.run().await;
    assert_eq!((code, job.mock.calls()), (0, 1), "{report}");
    let after = job.read("out.jsonl");
    let answers = before.lines().filter(|line| !line.contains("\"error\""));
    assert_eq!(
        Vec::from_iter(after.lines().take(5)),
        Vec::from_iter(answers)
    );
    assert_eq!(job.texts()["\"failed\""], "too long");
}

#[tokio::test]
async fn a_damaged_result_is_never_dropped_but_one_torn_within_a_character_is() {
    let job = Job::new(Reply::echo(), prompts(2, 0)).await;
    let path = job.folder.path().join("out.jsonl");
    for (line, problem) in [
        (&b"{\"id\":0,\"text\":\"caf\xe9\"}\n"[..], "not UTF-8"),
        (b"{\"id\":0,\"text\":\"a \"quote\"\"}\n", "not valid JSON"),
    ] {
        fs::write(&path, line).unwrap();
        let (code, report) = job.run().await;
        assert_eq!((code, &*fs::read(&path).unwrap()), (2, line));
        assert!(report.contains(problem), "{report}");
    }
    fs::write(&path, b"{\"id\":0,\"text\":\"caf\xc3\0\0").unwrap();
    assert_eq!((job.run().await.0, job.mock.calls()), (0, 2));
}

#[tokio::test]
async fn an_answer_that_is_cut_off_filtered_or_empty_is_marked() {
    for (text, reason, mark) in [
        ("Whole", "stop", Value::Null),
        ("Hal", "length", json!("length")),
        ("Hal", "content_filter", json!("content_filter")),
        ("", "stop", json!("empty")),
    ] {
        let body = json!({"choices": [{"message": {"content": text}, "finish_reason": reason}]});
        let job = Job::new(Reply::raw(200, body.to_string()), prompts(1, 0)).await;
        let (_, report) = job.run().await;
        let line: Value = serde_json::from_str(&job.read("out.jsonl")).unwrap();
        assert_eq!((&line["text"], &line["incomplete"]), (&json!(text), &mark));
        assert_eq!(report.contains("incomplete"), !mark.is_null());
    }
}
