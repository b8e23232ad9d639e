//! A block of reasoning that sends only pings is work, and not idleness.

use tokio::time::Instant;
use tower::ServiceExt;
use tower_ai::ai::Endpoint;
use tower_ai::{Api, Client, Deadline, StreamRequest, TimedOut};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{provider, read, secs, speaking};

/// The text delivered, the setting that cut the stream if one did, and the seconds that it took.
async fn stream(
    api: Api,
    reply: Reply,
    deadline: Option<u64>,
) -> (String, Option<&'static str>, u64) {
    let endpoint = Endpoint::builder("a", api, "http://127.0.0.1/v1", "m");
    let endpoint = endpoint
        .transport(MockProvider::new(reply))
        .build()
        .unwrap();
    let (start, call) = (Instant::now(), endpoint.oneshot(StreamRequest("hi".into())));
    let opened = match deadline {
        Some(seconds) => Deadline::after(secs(seconds)).scope(call).await,
        None => call.await,
    };
    let (text, error) = match opened {
        Ok(mut stream) => read(&mut stream).await,
        Err(error) => (String::new(), Some(error)),
    };
    let setting = error.map(|error| error.downcast_ref::<TimedOut>().unwrap().setting());
    (text, setting, start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn thinking_after_first_content_is_bounded_by_the_deadline() {
    let thinks = |seconds| Reply::text("one two").thinks_silently(secs(seconds), 1);
    for api in [Api::Anthropic, Api::Responses] {
        assert_eq!(
            stream(api, thinks(195), Some(300)).await,
            ("one two".into(), None, 195)
        );
        assert_eq!(
            stream(api, thinks(500), Some(300)).await,
            ("one ".into(), Some("deadline"), 300)
        );
        assert_eq!(
            stream(api, thinks(195), None).await,
            ("one ".into(), Some("timeouts.idle"), 120)
        );
        // Once the block has closed, silence is idleness again.
        let stalls = thinks(40).break_after(2, Ending::Silent);
        assert_eq!(
            stream(api, stalls, Some(300)).await,
            ("one two".into(), Some("timeouts.idle"), 160)
        );
    }
    assert_eq!(
        stream(Api::OpenAi, thinks(195), Some(300)).await,
        ("one ".into(), Some("timeouts.idle"), 120)
    );
}

#[tokio::test(start_paused = true)]
async fn a_first_token_timeout_still_cuts_thinking() {
    let thinks = Reply::text("one").thinks_silently(secs(35), 0);
    assert_eq!(
        stream(Api::Anthropic, thinks, Some(120)).await,
        (String::new(), Some("timeouts.first_token"), 30)
    );
}

#[tokio::test(start_paused = true)]
async fn a_client_lets_a_model_think_once_before_or_after_first_content() {
    for words_before in [0, 1] {
        let a = MockProvider::new(Reply::text("one two").thinks_silently(secs(95), words_before));
        let b = MockProvider::new(Reply::echo());
        let ai = Client::builder().provider(speaking(Api::Anthropic, "a", &a));
        let ai = ai.provider(provider("b", &b)).build().unwrap();
        let (text, error) = read(&mut ai.stream("hi").await.unwrap()).await;
        assert!(error.is_none(), "{error:?}");
        assert_eq!((&*text, a.calls(), b.calls()), ("one two", 1, 0));
    }
}
