use std::convert::Infallible;
use std::time::Duration;

use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_ai_core::{Completion, Error, Outcome, Rejection, Source, TimedOut, Verdict};
use tower_ai_health::{Condition, Health, HealthLayer};

use crate::support::*;

const MS: Duration = Duration::from_millis(1);

#[tokio::test(start_paused = true)]
async fn percentiles_are_exact_over_the_last_hundred_calls() {
    let (health, a) = watched();
    calls(&a, 50, 4000, ok).await;
    calls(&a, 50, 0, || fail("old")).await;
    let mut times: Vec<u64> = (1..=100).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut times);
    for millis in times {
        call(&a, millis * 2, ok()).await;
    }
    let summary = first(&health);
    let latency = summary.latency.unwrap();
    let spread = [latency.mean, latency.p50, latency.p95, latency.p99];
    assert_eq!(spread, [101 * MS, 100 * MS, 190 * MS, 198 * MS]);
    assert_eq!(
        (summary.success_rate, summary.error_rate),
        (Some(1.0), Some(0.0))
    );
    assert_eq!((summary.calls.total, summary.calls.failed), (200, 50));
}

#[tokio::test(start_paused = true)]
async fn quick_failures_are_not_timed_but_timeouts_are() {
    let (health, a) = watched();
    call(&a, 1, fail("refused")).await;
    assert_eq!(first(&health).latency, None);
    let timeout = Error::new(Verdict::Transient, TimedOut::new("reply", 900 * MS));
    call(&a, 900, Err(timeout)).await;
    assert_eq!(first(&health).latency.unwrap().mean, 900 * MS);
}

#[tokio::test(start_paused = true)]
async fn each_verdict_has_its_count() {
    let (health, a) = watched();
    // Succeeded, failed, excused and rejected: for a provider, then overall.
    let (failed, excused) = ([0, 1, 0, 0], [0, 0, 1, 0]);
    for (outcome, provider, overall) in [
        (Verdict::Success.into(), [1, 0, 0, 0], [1, 0, 0, 0]),
        (Verdict::Transient.into(), failed, failed),
        (Verdict::Throttled.into(), failed, failed),
        (Verdict::Unusable.into(), failed, failed),
        (Verdict::Unfit.into(), excused, excused),
        (Verdict::Invalid.into(), excused, excused),
        (
            Outcome::new(Verdict::Transient).blameless(),
            excused,
            excused,
        ),
        (
            Outcome::rejected(Rejection::CircuitOpen),
            [0, 0, 0, 1],
            failed,
        ),
    ] {
        let counts = || {
            let status = health.status();
            [status.providers[0].calls, status.overall.calls]
                .map(|c| [c.succeeded, c.failed, c.excused, c.rejected])
        };
        let before = counts();
        call(&health.overall(), 0, reply(outcome)).await;
        call(&a, 0, reply(outcome)).await;
        let after = counts();
        let added = [0, 1].map(|who| [0, 1, 2, 3].map(|at| after[who][at] - before[who][at]));
        assert_eq!(added, [provider, overall], "{outcome:?}");
    }
    assert_eq!(first(&health).error_rate, Some(0.75));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_or_stream_is_no_error() {
    let (health, a) = watched();
    tokio::time::timeout(MS, call(&a, 50, fail("late")))
        .await
        .unwrap_err();
    let (completer, completion) = Completion::channel();
    call(&a, 0, stream(completion)).await;
    drop(completer);
    let summary = first(&health);
    assert_eq!((summary.calls.total, summary.calls.abandoned), (2, 2));
    assert_eq!((summary.error_rate, summary.availability), (None, None));
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_counted_once_at_its_end() {
    let (health, a) = watched();
    let (completer, completion) = Completion::channel();
    call(&a, 200, stream(completion)).await;
    wait(3).await;
    assert_eq!(first(&health).calls.total, 0);
    completer.complete(used(10, 20, Some(0.25)));

    let summary = first(&health);
    assert_eq!(summary.first_token.unwrap().p50, 200 * MS);
    assert_eq!(summary.latency.unwrap().p50, 3200 * MS);
    assert_eq!(
        (summary.input_tokens, summary.output_tokens),
        (Some(10), Some(20))
    );
    assert_eq!(summary.cost, Some(0.25));

    let (completer, completion) = Completion::channel();
    call(&a, 200, stream(completion)).await;
    completer.complete(Verdict::Transient);
    let calls = first(&health).calls;
    assert_eq!((calls.total, calls.succeeded, calls.failed), (2, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn overall_is_the_sum_until_it_has_a_layer() {
    let (health, a) = watched();
    call(&a, 0, fail("down")).await;
    call(&health.provider("b"), 0, reply(used(5, 7, Some(0.5)))).await;
    call(&health.provider("a"), 0, reply(used(1, 1, Some(f64::NAN)))).await;
    let status = health.status();
    assert_eq!(status.provider("a").unwrap().calls.total, 2);
    assert_eq!(
        (status.overall.calls.total, status.overall.calls.failed),
        (3, 1)
    );
    assert_eq!(
        (status.overall.output_tokens, status.overall.cost),
        (Some(8), Some(0.5))
    );
}

#[tokio::test(start_paused = true)]
async fn overall_with_a_layer_is_what_callers_saw() {
    let (health, a) = watched();
    let overall = health.overall();
    call(&overall, 0, reply(used(5, 7, Some(0.5)))).await;
    call(&a, 0, reply(used(5, 7, Some(0.5)))).await;
    call(&a, 0, fail("down")).await;
    let mut cached = reply(used(5, 7, Some(0.5))).unwrap();
    cached.report.source = Some(Source::Cache);
    call(&overall, 0, Ok(cached)).await;

    let overall = health.status().overall;
    assert_eq!((overall.calls.total, overall.calls.degraded), (2, 1));
    assert_eq!(
        (overall.error_rate, overall.condition),
        (Some(0.5), Condition::Degraded)
    );
    assert_eq!((overall.output_tokens, overall.cost), (Some(7), Some(0.5)));
}

#[tokio::test(start_paused = true)]
async fn a_long_error_is_cut_between_characters() {
    let (health, a) = watched();
    call(&a, 0, fail(&"é".repeat(100_000))).await;
    let message = first(&health).last_failure.unwrap().message;
    assert_eq!(message, Some("é".repeat(300) + "…"));
}

#[test]
fn names_past_the_bound_share_a_monitor() {
    let health = Health::new();
    let names: Vec<_> = (0..1000)
        .map(|n| health.provider(n.to_string()).name().to_owned())
        .collect();
    assert_eq!(
        [&names[255], &names[256], &names[999]],
        ["255", "(other)", "(other)"]
    );
    assert_eq!(health.provider("7").name(), "7");
    assert_eq!(health.status().providers.len(), 257);
}

#[test]
fn bad_settings_are_named() {
    let builder = Health::builder;
    for (builder, setting) in [
        (builder().max_error_rate(f64::NAN), "max_error_rate"),
        (builder().max_error_rate(10.0), "max_error_rate"),
        (builder().max_p95(Duration::ZERO), "max_p95"),
        (builder().window(0), "window"),
        (builder().window(usize::MAX), "window"),
        (builder().min_calls(0), "min_calls"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn backpressure_passes_through() {
    let (_health, a) = watched();
    let leaf = service_fn(|()| async { Ok::<_, Infallible>(()) });
    let mut service = HealthLayer::new(a).layer(ConcurrencyLimit::new(leaf, 1));
    let held = service.ready().await.unwrap().call(());
    assert!(tokio::time::timeout(MS, service.ready()).await.is_err());
    drop(held);
    service.oneshot(()).await.unwrap();
}

#[tokio::test]
async fn it_can_be_spawned_over_a_boxed_error_and_keeps_that_error() {
    let (health, a) = watched();
    let leaf = service_fn(|()| async { Err::<(), BoxError>(std::fmt::Error.into()) });
    let mut service = HealthLayer::new(a).layer(leaf.boxed_clone());
    let task = tokio::spawn(async move { service.ready().await?.call(()).await });
    assert!(
        task.await
            .unwrap()
            .unwrap_err()
            .downcast::<std::fmt::Error>()
            .is_ok()
    );
    assert_eq!(first(&health).calls.failed, 1);
}

#[tokio::test(start_paused = true)]
async fn removing_a_provider_takes_nothing_off_the_overall_cost() {
    let (health, a) = watched();
    call(&a, 0, reply(used(5, 7, Some(2.0)))).await;
    call(&a, 0, reply(used(1, 1, None))).await;
    call(&health.provider("b"), 0, reply(used(1, 1, Some(0.5)))).await;
    for name in ["nobody", "a", "b"] {
        health.remove(name);
        let overall = health.status().overall;
        assert_eq!(
            (overall.cost, overall.output_tokens, overall.calls.unpriced),
            (Some(2.5), Some(9), 1),
            "without {name}"
        );
    }
}
