//! The warning comes once in a process, so this test has a process to itself.

use std::io::{self, Read};

use tower::{ServiceBuilder, ServiceExt};
use tower_ai_shield::breaker::{Breaker, BreakerLayer};
use tower_ai_shield::retry::RetryLayer;
use tower_ai_shield::{Shield, Verdict, on_error};

#[tokio::test]
async fn a_classifier_forgotten_on_the_breaker_is_reported_once() {
    let (mut log, writer) = io::pipe().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(std::sync::Mutex::new(writer));
    let logging = tracing::subscriber::set_default(subscriber.finish());
    let classifier = on_error(|_: &io::Error| Verdict::Invalid);
    let not_found = || async { Err::<(), _>(io::Error::from(io::ErrorKind::NotFound)) };

    let shield = Shield::new("db").classifier(classifier);
    shield.run(not_found).await.unwrap_err();
    tracing::info!("by hand");
    let by_hand = ServiceBuilder::new()
        .layer(RetryLayer::new().classifier(classifier))
        .layer(BreakerLayer::new(Breaker::new("db")))
        .service_fn(|()| not_found());
    for _ in 0..2 {
        by_hand.clone().oneshot(()).await.unwrap_err();
    }

    drop(logging);
    let mut text = String::new();
    log.read_to_string(&mut text).unwrap();
    let (before, after) = text.split_once("by hand").unwrap();
    let warnings = |text: &str| text.matches("a layer with no classifier").count();
    assert_eq!((warnings(before), warnings(after)), (0, 1), "{text}");
}
