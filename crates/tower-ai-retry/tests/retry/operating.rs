//! A policy while it runs: its events, its counts and new settings.

use std::sync::mpsc;

use tower_ai_retry::{Budget, Event, HedgeLayer, RetryLayer, RetryPolicy, Settings};

use crate::script::{DOWN, HANG, OK, Script, throttled};
use crate::{exact, secs, timed};

fn settings(change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    change(&mut settings);
    settings
}

fn layer(policy: &RetryPolicy) -> RetryLayer {
    RetryLayer::new().policy(policy.clone())
}

/// How many calls a request makes to a service that is down.
async fn calls_in_vain(policy: &RetryPolicy) -> usize {
    let script = Script::new([DOWN; 20]);
    script.through(layer(policy)).await.unwrap_err();
    script.calls()
}

#[tokio::test(start_paused = true)]
async fn each_event_is_told_and_counted() {
    let policy = exact().budget(0.0, 4).build().unwrap();
    let (sender, events) = mpsc::channel();
    policy.on_event(|_| panic!("a listener's panic fails no request"));
    policy.on_event(move |event| sender.send(*event).unwrap());

    Script::new([OK]).through(layer(&policy)).await.unwrap();
    Script::new([DOWN, OK])
        .through(layer(&policy))
        .await
        .unwrap();
    assert_eq!(calls_in_vain(&policy).await, 3);
    Script::new([throttled(secs(99))])
        .through(layer(&policy))
        .await
        .unwrap_err();
    let hedged = (
        layer(&policy),
        HedgeLayer::new(secs(1)).policy(policy.clone()),
    );
    Script::new([HANG, OK]).through(hedged).await.unwrap();
    assert_eq!(calls_in_vain(&policy).await, 1);

    let story = events.try_iter().map(|event| match event {
        Event::Retrying { attempts, wait, .. } => format!("{attempts} wait {wait:?}"),
        Event::Recovered { attempts, .. } => format!("{attempts} recovered"),
        Event::GaveUp {
            attempts, out_of, ..
        } => format!("{attempts} out of {out_of:?}"),
        other => format!("{other:?}"),
    });
    assert_eq!(
        Vec::from_iter(story).join(", "),
        "1 wait 1s, 2 recovered, 1 wait 1s, 2 wait 2s, 3 out of Attempts, 1 out of Time, \
         Hedged { after: 1s }, HedgeWon, 1 out of Budget"
    );
    let status = policy.status();
    assert_eq!(
        [status.requests, status.retries, status.recovered],
        [6, 3, 1]
    );
    assert_eq!([status.gave_up, status.out_of_budget], [3, 1]);
    assert_eq!([status.hedges, status.hedges_won], [1, 1]);
    assert_eq!(status.budget_left, Some(0));
}

#[tokio::test(start_paused = true)]
async fn new_settings_lie_over_the_built_ones_and_replace_earlier_ones() {
    let policy = exact().max_attempts(2).no_budget().build().unwrap();
    let quicker = settings(|it| (it.max_attempts, it.max_delay) = (Some(4), Some(secs(1) / 2)));
    policy.configure(&quicker).unwrap();
    assert_eq!(timed(calls_in_vain(&policy)).await, (4, secs(3) / 2));

    let mistaken = settings(|it| (it.max_attempts, it.base_delay) = (Some(9), Some(secs(0))));
    assert_eq!(
        policy.configure(&mistaken).unwrap_err().setting(),
        "base_delay"
    );
    assert_eq!(calls_in_vain(&policy).await, 4);

    policy.configure(&Settings::default()).unwrap();
    assert_eq!(timed(calls_in_vain(&policy)).await, (2, secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_request_under_way_follows_new_settings() {
    let policy = exact().max_attempts(9).build().unwrap();
    let change = async {
        tokio::time::sleep(secs(2)).await;
        policy.configure(&settings(|it| it.max_attempts = Some(1)))
    };
    assert_eq!(tokio::join!(calls_in_vain(&policy), change), (3, Ok(())));
}

#[tokio::test(start_paused = true)]
async fn what_was_spent_of_the_budget_stays_spent() {
    let policy = exact().build().unwrap();
    let left_under = |budget| {
        policy
            .configure(&settings(|it| it.budget = budget))
            .unwrap();
        policy.status().budget_left
    };
    let fixed = |reserve| {
        Some(Budget::Fixed {
            ratio: 0.0,
            reserve,
        })
    };
    calls_in_vain(&policy).await;
    assert_eq!(left_under(None), Some(8));
    assert_eq!(left_under(fixed(20)), Some(18));

    // Only a budget that is not set gives back a retry that worked.
    Script::new([DOWN, OK])
        .through(layer(&policy))
        .await
        .unwrap();
    assert_eq!(left_under(None), Some(7));
    Script::new([DOWN, OK])
        .through(layer(&policy))
        .await
        .unwrap();
    assert_eq!(left_under(None), Some(9));

    assert_eq!(left_under(fixed(1)), Some(0));
    assert_eq!(left_under(Some(Budget::Unlimited)), None);
    assert_eq!(calls_in_vain(&policy).await, 3);
}
