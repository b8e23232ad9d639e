use tower_ai::{ChatRequest, Client, Provider};
use tower_ai_testkit::{MockProvider, Reply};

use crate::provider;

#[tokio::test(start_paused = true)]
async fn events_tell_the_story_and_nothing_holds_a_key_or_a_prompt() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    // Global, since tracing caches per call site whether anyone listens, and tests run in parallel.
    subscriber
        .with_ansi(false)
        .with_writer(log.reopen().unwrap())
        .init();

    let echoes_key = r#"{"error": {"message": "Incorrect key: sk-very-secret"}}"#;
    let (a, b) = (
        MockProvider::new(Reply::raw(401, echoes_key)),
        MockProvider::new(Reply::reset()),
    );
    let second: Provider = provider("b", &b).query("key", "very-secret-too");
    let builder = Client::builder()
        .provider(provider("a", &a).key("sk-very-secret"))
        .provider(second);
    let (ai, request) = (
        builder.clone().build().unwrap(),
        ChatRequest::from("a very-secret prompt"),
    );
    let error = ai.chat(request.clone()).await.unwrap_err();

    let log = std::fs::read_to_string(log).unwrap();
    for event in ["failing over", "retrying", "giving up", "circuit opened"] {
        assert!(log.contains(event), "no {event:?} event");
    }
    let shown = format!(
        "{builder:?} {ai:?} {request:?} {:?} {}",
        error.report(),
        ai.health().page()
    );
    let shown = format!("{shown} {error:?} {log}");
    let shown = format!("{shown} {:?}", anyhow::Error::from(error));
    assert!(shown.contains("Incorrect key") && !shown.contains("very-secret"));
}
