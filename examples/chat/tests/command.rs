//! The command's output and exit codes, against mock providers on loopback.

use serde_json::{Value, json};
use tokio::process::Command;
use tower_ai_testkit::{Ending, MockProvider, Reply};

async fn chat(config: &str, args: &[&str]) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-chat"));
    command
        .env("NO_PROXY", "*")
        .env("BLANK_KEY", " \n")
        .env("PADDED_KEY", " sk-padded-key\r\n");
    let output = command
        .arg("--config")
        .arg(file.path())
        .args(args)
        .output()
        .await
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn provider(name: &str, url: &str) -> String {
    format!("[[provider]]\nname = '{name}'\nbase_url = '{url}'\nmodel = 'm'\n")
}

/// Runs with `--json` against a provider `a` and a provider `b`.
async fn ask(top: &str, replies: [Reply; 2], stream: bool) -> (i32, Value) {
    let [a, b] = replies.map(MockProvider::new);
    let (a, b) = (a.listen().await.unwrap(), b.listen().await.unwrap());
    let providers = provider("a", &a.url()) + &provider("b", &b.url());
    let config = format!("retry = {{ max_attempts = 1 }}\n{top}\n{providers}");
    let args = ["--stream", "--json", "hello"];
    let (code, out, _) = chat(&config, &args[usize::from(!stream)..]).await;
    (code, serde_json::from_str(&out).unwrap())
}

fn attempts(object: &Value) -> Value {
    let attempts = object["attempts"].as_array().unwrap().iter();
    attempts
        .map(|attempt| json!([attempt["provider"], attempt["verdict"]]))
        .collect()
}

#[tokio::test]
async fn the_second_provider_answers() {
    for stream in [false, true] {
        let (code, out) = ask("", [Reply::status(503), Reply::echo()], stream).await;
        assert_eq!(
            (code, &out["text"], &out["source"]),
            (0, &json!("hello"), &json!("b"))
        );
        assert_eq!(
            attempts(&out),
            json!([["a", "transient"], ["b", "success"]])
        );
        assert_eq!(out["error"], Value::Null);
        assert_eq!(out["finish_reason"], "stop");
    }
}

#[tokio::test]
async fn with_nobody_to_answer_it_fails_or_gives_the_static_answer() {
    let down = || [Reply::status(503), Reply::status(401)];
    let (code, out) = ask("", down(), false).await;
    assert_eq!(
        (code, &out["text"], &out["source"]),
        (1, &json!(""), &Value::Null)
    );
    assert_eq!(
        attempts(&out),
        json!([["a", "transient"], ["b", "unusable"]])
    );
    assert!(out["error"].as_str().unwrap().contains("b (unusable)"));

    let (code, out) = ask("static_answer = 'Busy.'", down(), true).await;
    assert_eq!(
        (code, &out["text"], &out["source"]),
        (0, &json!("Busy."), &json!("static"))
    );
}

#[tokio::test]
async fn a_broken_stream_keeps_what_was_delivered() {
    let chunk = "data: {\"choices\":[{\"delta\":{\"content\":\"Hel\"}}]}\n\n";
    let (code, out) = ask(
        "",
        [Reply::chunks([chunk], Ending::Clean), Reply::echo()],
        true,
    )
    .await;
    assert_eq!(
        (code, &out["text"], &out["source"]),
        (1, &json!("Hel"), &json!("a"))
    );
    assert_eq!(attempts(&out), json!([["a", "transient"]]));
    assert!(out["error"].is_string());
}

#[tokio::test]
async fn a_key_is_trimmed_and_a_blank_one_is_refused_before_anything_is_sent() {
    let mock = MockProvider::new(Reply::echo());
    let server = mock.listen().await.unwrap();
    let config = |variable| format!("{}api_key_env = '{variable}'", provider("a", &server.url()));

    let (code, _, error) = chat(&config("BLANK_KEY"), &["hello"]).await;
    assert_eq!((code, mock.calls()), (2, 0));
    assert!(error.contains("BLANK_KEY"), "{error}");

    let (code, out, _) = chat(&config("PADDED_KEY"), &["hello"]).await;
    assert_eq!((code, out.as_str()), (0, "hello\n"));
    assert_eq!(
        mock.requests()[0].header("authorization"),
        Some("Bearer sk-padded-key")
    );
}

#[tokio::test]
async fn a_bad_call_or_config_exits_with_2() {
    assert_eq!(chat(&provider("a", "http://127.0.0.1:1"), &[]).await.0, 2);
    let (code, _, error) = chat("\nretires = 3", &["hello"]).await;
    assert_eq!(code, 2);
    assert!(error.contains("line 2: unknown field `retires`"), "{error}");
}
