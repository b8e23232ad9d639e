use futures_util::StreamExt;
use tokio::time::Instant;
use tower_ai::{Client, TimedOut, Verdict};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{pair, provider, read, secs, story};

const ROLE: &str = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n";
const HEL: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hel\"}}]}\n\n";
const OVERLOAD: &str = "data: {\"error\":{\"type\":\"overloaded_error\",\"message\":\"Busy\"}}\n\n";

#[tokio::test(start_paused = true)]
async fn a_failure_before_content_is_failed_over_unseen() {
    let pings = Reply::chunks([": ping\n\n"; 100], Ending::Clean).gap(secs(1));
    for (broken, took) in [
        (Reply::chunks([ROLE, OVERLOAD], Ending::Clean), 0),
        (pings, 60),
    ] {
        let (a, b) = (
            MockProvider::new(broken),
            MockProvider::new(Reply::text("From b.")),
        );
        let start = Instant::now();
        let mut stream = pair(&a, &b).build().unwrap().stream("hello").await.unwrap();
        let (text, error) = read(&mut stream).await;
        assert_eq!(
            (text.as_str(), error.is_none(), start.elapsed()),
            ("From b.", true, secs(took))
        );
        assert_eq!(story(stream.attempts()), "a transient, b success");
        assert!(stream.report().usage().total_tokens() > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_content_is_an_error_and_a_breaker_failure_and_is_never_cached() {
    for ending in [Ending::Clean, Ending::Cut, Ending::Silent] {
        let (a, b) = (
            MockProvider::new(Reply::chunks([HEL], ending)),
            MockProvider::new(Reply::echo()),
        );
        let ai = pair(&a, &b).serve_stale_for(secs(3600)).build().unwrap();
        let (text, error) = read(&mut ai.stream("hello").await.unwrap()).await;
        let error = error.unwrap();
        assert_eq!(
            (text.as_str(), error.verdict(), b.calls()),
            ("Hel", Verdict::Transient, 0)
        );
        let timeout = error.downcast_ref::<TimedOut>().map(TimedOut::setting);
        assert_eq!(
            timeout,
            (ending == Ending::Silent).then_some("timeouts.idle")
        );
        assert_eq!(ai.breaker("a").unwrap().status().failed, 1);

        a.set(Reply::status(503));
        b.set(Reply::status(503));
        ai.stream("hello").await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_stream_may_outlast_the_deadline() {
    let words = "tide ".repeat(40);
    let mock = MockProvider::new(Reply::text(&words).gap(secs(10)));
    let (ai, start) = (pair(&mock, &mock).build().unwrap(), Instant::now());
    let (text, error) = read(&mut ai.stream("hello").await.unwrap()).await;
    assert!(text == words && error.is_none() && start.elapsed() > secs(120));
}

#[tokio::test(start_paused = true)]
async fn a_stream_holds_its_place_in_flight_until_it_is_dropped() {
    let mock = MockProvider::new(Reply::text("one two three"));
    let ai = Client::builder()
        .provider(provider("a", &mock).max_in_flight(1))
        .build()
        .unwrap();
    let mut stream = ai.stream("1").await.unwrap();
    stream.next().await.unwrap().unwrap();

    let start = Instant::now();
    assert_eq!(ai.chat("2").await.unwrap_err().verdict(), Verdict::Rejected);
    assert_eq!(start.elapsed(), secs(5), "the pool timeout");
    drop(stream);
    assert_eq!(mock.status().in_flight, 0);
    ai.chat("3").await.unwrap();
    assert_eq!(ai.breaker("a").unwrap().status().failed, 0);
}
