//! A chain while it runs: its events, its counts and new weights.

use std::sync::mpsc;

use tower::Layer;
use tower_ai_fallback::latency::{Latency, LatencyLayer};
use tower_ai_fallback::{ChainEvent, Outcome, Rejection, Rivals, Verdict};

use crate::support::{Mock, ask, members, secs};

#[tokio::test(start_paused = true)]
async fn each_event_is_told_and_counted() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    let latency = Latency::new();
    let timed = LatencyLayer::new(latency.clone()).layer(a.clone());
    let chain = members(&[]).name("orders").member("a", timed);
    let chain = chain.rivals(Rivals::new(latency).after(secs(2)));
    let chain = chain.member("b", b.clone()).build().unwrap();
    let (sender, events) = mpsc::channel();
    chain.on_event(move |event| sender.send(event.clone()).unwrap());

    ask(&chain, ()).await.unwrap();
    a.take(secs(60));
    ask(&chain, ()).await.unwrap();
    a.take(secs(0));
    a.fail(Outcome::rejected(Rejection::CircuitOpen));
    b.fail(Verdict::Transient);
    ask(&chain, ()).await.unwrap_err();

    let story = events.try_iter().map(|event| match event {
        ChainEvent::Failed {
            member, verdict, ..
        } => format!("{member} {verdict}"),
        ChainEvent::FellBack { member, .. } => format!("{member} answers"),
        ChainEvent::RivalSent { member, .. } => format!("{member} races"),
        other => format!("{other:?}"),
    });
    let expected = "b races, b answers, a rejected, b transient, Unanswered";
    assert_eq!(Vec::from_iter(story).join(", "), expected);
    let status = chain.status();
    let calls = status
        .members
        .iter()
        .map(|it| [it.answered, it.failed, it.rejected]);
    assert_eq!(Vec::from_iter(calls), [[1, 0, 1], [1, 1, 0]]);
    assert_eq!([status.fell_back, status.rivals, status.unanswered], [1; 3]);
    assert_eq!(chain.name(), "orders");
}

#[tokio::test(start_paused = true)]
async fn a_new_weight_moves_the_traffic() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    let chain = members(&[&a]).peer("b", b.clone()).seed(1).build().unwrap();
    chain.set_weight("b", 9).unwrap();
    assert_eq!(chain.set_weight("c", 1).unwrap_err().setting(), "c");
    for _ in 0..1000 {
        ask(&chain, ()).await.unwrap();
    }
    assert!((860..940).contains(&b.calls().len()));
}
