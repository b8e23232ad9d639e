//! What an operator reads when a provider falls silent, or a setting cannot take effect.

use std::time::Duration;

use futures_util::future::join_all;
use tower_ai::{Client, Provider};
use tower_ai_testkit::{MockProvider, Reply};

#[tokio::test(start_paused = true)]
async fn silence_is_logged_with_its_evidence_and_an_unreachable_timeout_is_warned_of() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false);
    subscriber.with_writer(log.reopen().unwrap()).init();

    let [a, b] = [(); 2].map(|()| MockProvider::new(Reply::echo()));
    let provider = |name, mock: &MockProvider| {
        Provider::openai_compatible(name, "http://127.0.0.1/v1", "m").http_service(mock.clone())
    };
    let ai = Client::builder()
        .provider(provider("a", &a))
        .provider(provider("b", &b).reply_timeout(Duration::from_secs(900)));
    let ai = ai.build().unwrap();
    for reply in [Reply::echo(), Reply::hang()] {
        a.set(reply);
        let replies = join_all((0..20).map(|_| ai.chat("1"))).await;
        assert!(replies.iter().all(Result::is_ok));
    }

    let log = std::fs::read_to_string(log).unwrap();
    for words in [
        r#"`timeouts.reply` is longer than `deadline`, which ends a call first provider="b""#,
        r#"the service is silent circuit="a" unanswered_calls=20 longest_wait=1s chance_if_healthy="#,
        r#"sending a rival overdue="a" rival="b" reason=Silent"#,
    ] {
        assert!(log.contains(words), "no {words:?} in {log}");
    }
}
