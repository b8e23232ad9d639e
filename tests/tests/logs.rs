//! What an operator reads when a provider falls silent, or a setting cannot take effect.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tower_ai::{Client, Provider};
use tower_ai_testkit::{MockProvider, Reply};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_logged_with_its_evidence_and_an_unreachable_timeout_is_warned_of() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_ansi(false);
    subscriber.with_writer(move || writer.clone()).init();

    let [a, b] = [(); 2].map(|()| MockProvider::new(Reply::echo()));
    let provider = |name, mock: &MockProvider| {
        Provider::openai_compatible(name, "http://127.0.0.1/v1", "m").http_service(mock.clone())
    };
    let ai = Client::builder()
        .provider(provider("a", &a))
        .provider(provider("b", &b).reply_timeout(Duration::from_secs(300)));
    let ai = ai.build().unwrap();
    for reply in [Reply::echo(), Reply::hang()] {
        a.set(reply);
        let replies = join_all((0..20).map(|_| ai.chat("1"))).await;
        assert!(replies.iter().all(Result::is_ok));
    }

    let log = String::from_utf8_lossy(&log.0.lock().unwrap()).into_owned();
    for words in [
        r#"`timeouts.reply` is longer than `deadline`, which ends a call first provider="b""#,
        r#"the service is silent circuit="a" unanswered_calls=20 longest_wait=1s chance_if_healthy="#,
        r#"sending a rival overdue="a" rival="b" reason=Silent"#,
    ] {
        assert!(log.contains(words), "no {words:?} in {log}");
    }
}
