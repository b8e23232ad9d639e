//! A client with more callers than its quota. `outages` has these cases at full size.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai::{ChatRequest, Client, Priority};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, secs};

const QUOTA: u32 = 60;

fn limited(is_set: bool) -> Client {
    let mock = MockProvider::builder(Reply::text("ok").delay(secs(2))).log_limit(1);
    let provider = provider("a", &mock.requests_per_minute(QUOTA).build().unwrap());
    let provider = match is_set {
        true => provider.requests_per_minute(QUOTA.into()),
        false => provider,
    };
    Client::builder().provider(provider).build().unwrap()
}

/// How long each answer took, in order, of `per_minute` requests a minute for `minutes`.
async fn offer(
    ai: &Client,
    request: ChatRequest,
    per_minute: u32,
    minutes: u32,
    patience: Duration,
) -> Vec<Duration> {
    let mut calls = JoinSet::new();
    for _ in 0..per_minute * minutes {
        let (ai, request, start) = (ai.clone(), request.clone(), Instant::now());
        calls.spawn(async move {
            timeout(patience, ai.chat(request)).await.ok()?.ok()?;
            Some(start.elapsed())
        });
        sleep(secs(60) / per_minute).await;
    }
    let mut times: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    times.sort();
    times
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_quota_goes_to_callers_who_are_still_there() {
    for (is_set, patience) in [(true, secs(20)), (false, secs(30)), (true, secs(600))] {
        let times = offer(&limited(is_set), "hello".into(), 3 * QUOTA, 10, patience).await;
        let (answered, median) = (times.len(), times[times.len() / 2]);
        assert!(
            answered >= 540 && median < secs(15),
            "{is_set} {patience:?}: {answered} {median:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_job_leaves_room_for_interactive_requests() {
    for is_set in [true, false] {
        let (ai, mut workers) = (limited(is_set), JoinSet::new());
        for _ in 0..8 {
            let (ai, request) = (
                ai.clone(),
                ChatRequest::from("line").priority(Priority::Background),
            );
            workers.spawn(async move { while ai.chat(request.clone()).await.is_ok() {} });
        }
        sleep(secs(15)).await;
        let times = offer(&ai, "hello".into(), QUOTA / 10, 5, secs(20)).await;
        assert!(
            times.len() == 30 && times[29] < secs(5),
            "{is_set} {times:?}"
        );
        assert!(workers.try_join_next().is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_within_its_share_is_answered_beside_one_that_floods() {
    let ai = limited(true);
    let as_tenant = |name, per_minute| {
        offer(
            &ai,
            ChatRequest::from("hello").tenant(name),
            per_minute,
            6,
            secs(120),
        )
    };
    let (modest, flooding) = tokio::join!(as_tenant("modest", 20), as_tenant("flooding", 300));
    assert_eq!(modest.len(), 120);
    assert!(flooding.len() > 220, "{}", flooding.len());
}
