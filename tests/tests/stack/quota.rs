use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower_ai::{ChatRequest, Client, Provider, Rejection, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, read, secs, story};

fn client(providers: impl IntoIterator<Item = Provider>) -> Client {
    providers
        .into_iter()
        .fold(Client::builder(), |ai, provider| ai.provider(provider))
        .build()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_is_waited_for_briefly_if_another_could_answer_and_fully_if_not() {
    let (a, b) = (
        MockProvider::new(Reply::echo()),
        MockProvider::new(Reply::echo()),
    );
    let ai = client([provider("a", &a).requests_per_minute(1), provider("b", &b)]);
    let start = Instant::now();
    let ask = async || {
        (
            story(ai.chat("hello").await.unwrap().attempts()),
            start.elapsed().as_secs(),
        )
    };
    assert_eq!(ask().await, ("a success".into(), 0));
    assert_eq!(ask().await, ("a rejected, b success".into(), 0));
    sleep(secs(60)).await;
    assert_eq!(ask().await, ("a success".into(), 60));

    b.set(Reply::status(401));
    assert_eq!(
        ask().await,
        ("a rejected, b unusable, a success".into(), 121)
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_cannot_be_served_by_its_deadline_is_told_at_once() {
    let mock = MockProvider::new(Reply::echo());
    let (ai, start) = (
        client([provider("a", &mock).requests_per_minute(1)]),
        Instant::now(),
    );
    ai.chat("1").await.unwrap();
    let error = ai
        .chat(ChatRequest::from("2").deadline(secs(30)))
        .await
        .unwrap_err();
    assert_eq!(
        (error.rejection(), start.elapsed()),
        (Some(Rejection::QuotaSpent), secs(0))
    );
    assert_eq!(error.retry_after().unwrap().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn tokens_are_reserved_and_settle_to_real_usage_at_a_streams_end_too() {
    let mock = MockProvider::new(Reply::text("one two").usage(30, 20));
    let ai = client([provider("a", &mock).tokens_per_minute(1000)]);
    let left = || ai.limiter("a").unwrap().status().tokens_left.unwrap();
    ai.chat("the default cap is over the quota, and only a guess")
        .await
        .unwrap();
    assert_eq!(left(), 950);

    let mut stream = ai
        .stream(ChatRequest::from("hello").max_output_tokens(500))
        .await
        .unwrap();
    assert!(left() < 450);
    read(&mut stream).await;
    assert_eq!(left(), 900);

    let never_fits = ai.chat("ก".repeat(1500)).await.unwrap_err();
    assert_eq!((never_fits.verdict(), mock.calls()), (Verdict::Unfit, 2));
}

/// Offers five times `capacity` for 20 minutes. Returns the share of the quota that became answers.
async fn overload(ai: Client, capacity: u32) -> f64 {
    let mut calls = JoinSet::new();
    for _ in 0..20 * 5 * capacity {
        let ai = ai.clone();
        calls.spawn(async move { ai.chat("tide ".repeat(80)).await.is_ok() });
        sleep(secs(60) / (5 * capacity)).await;
    }
    let ended = std::iter::from_fn(|| calls.try_join_next());
    let answered = ended.filter(|ok| *ok.as_ref().unwrap()).count();
    answered as f64 / f64::from(20 * capacity)
}

#[tokio::test(start_paused = true)]
async fn overload_fills_a_real_quota_without_exceeding_it_whether_configured_or_learned() {
    let reply = Reply::echo().usage(100, 150).delay(secs(5) / 4);
    // The first is bound by its requests, and the second by its tokens.
    for (requests, tokens, capacity) in [(60, 100_000, 60), (500, 10_000, 40)] {
        for (configured, bucket) in [(true, false), (false, false), (false, true)] {
            let mock = MockProvider::builder(reply.clone()).requests_per_minute(requests);
            let mock = mock.tokens_per_minute(tokens).log_limit(1);
            let mock = if bucket { mock.token_bucket() } else { mock };
            let mock = mock.build().unwrap();
            let mut provider = provider("a", &mock);
            if configured {
                provider = provider
                    .requests_per_minute(requests.into())
                    .tokens_per_minute(tokens.into());
            }
            let answered = overload(client([provider]), capacity).await;
            let throttled = mock.status().throttled as f64 / mock.calls() as f64;
            println!(
                "capacity {capacity}, configured {configured}, bucket {bucket}: \
                 {answered:.3} answered, {throttled:.4} throttled"
            );
            assert!(answered >= 0.95 && throttled < 0.01);
        }
    }
}
