use std::sync::Arc;
use std::time::Duration;

use tower_ai_redis::Fleet;

use crate::support::{Server, drain, hourly, until};

#[test]
fn a_bad_setting_is_named() {
    let builder = || Server::stopped(&[]).builder();
    for (builder, setting) in [
        (builder().prefix(""), "prefix"),
        (builder().replicas(0), "replicas"),
        (builder().timeout(Duration::ZERO), "timeout"),
        (builder().timeout(Duration::MAX), "timeout"),
        (Fleet::builder(""), "url"),
        (Fleet::builder("127.0.0.1:1"), "url"),
        (Fleet::builder("http://:hunter2@127.0.0.1:1"), "url"),
        (Fleet::builder("redis://:hunter2@127.0.0.1:1/x"), "url"),
        (
            Fleet::builder("redis://127.0.0.1:1?protocol=hunter2"),
            "url",
        ),
    ] {
        assert!(!format!("{builder:?}").contains("hunter2"));
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}

#[test]
#[cfg(not(feature = "tls"))]
fn tls_without_its_feature_says_so() {
    let error = Fleet::new("rediss://127.0.0.1:1").unwrap_err();
    assert!(error.to_string().contains("`tls` feature"), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_used_and_the_log_gives_each_cause_without_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = Arc::new(file.reopen().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_ansi(false).with_writer(writer).init();

    let right = Server::new(&["--requirepass", "hunter2"]).await;
    let wrong = Server::new(&["--requirepass", "other"]).await;
    // It answers with an error that quotes the unknown command's arguments.
    let echoing = Server::new(&["--rename-command", "AUTH", ""]).await;
    let absent = Server::stopped(&[]);
    for (server, granted) in [(right, 8), (wrong, 2), (echoing, 2), (absent, 2)] {
        let builder = Fleet::builder(server.url().replace("//", "//:hunter2@"));
        let fleet = builder.timeout(Duration::from_secs(10)).build().unwrap();
        assert_eq!(drain(&fleet.store("api"), &hourly(8), 0).await, granted);
        assert!(!format!("{fleet:?}").contains("hunter2"));
    }
    let log = || std::fs::read_to_string(&file).unwrap();
    until("it is logged", || log().contains("authentication failed")).await;

    // Callers are released before this connection fails, and its cause must still be given.
    let frozen = Server::new(&[]).await;
    frozen.signal("STOP");
    let _fleet = Fleet::new(frozen.url().replace("//", "//:hunter2@")).unwrap();
    until("it is logged", || log().contains("timed out connecting")).await;
    assert!(!log().contains("hunter2"), "{}", log());
}
