use std::time::Duration;

use tower_ai_breaker::Breaker;
use tower_ai_core::{Completion, Verdict};
use tower_ai_health::AlertKind::{CircuitOpen, ErrorRate, Latency};
use tower_ai_health::Health;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn errors_that_hover_at_the_limit_fire_once_and_resolve_once() {
    let (health, a) = watched();
    let heard = listen(&health);
    calls(&a, 90, 0, ok).await;
    calls(&a, 10, 0, || fail("no")).await;
    assert_eq!(heard(), []);
    call(&a, 0, fail("no")).await;
    assert_eq!(heard(), [(ErrorRate, false)]);
    // From here on the window ends up holding 10 and 11 failures by turns.
    for successes in [8, 10, 9].repeat(30) {
        call(&a, 0, fail("no")).await;
        calls(&a, successes, 0, ok).await;
    }
    assert_eq!((heard(), first(&health).alerts.len()), (vec![], 1));
    calls(&a, 200, 0, ok).await;
    assert_eq!(
        (heard(), first(&health).alerts),
        (vec![(ErrorRate, true)], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_few_calls_are_not_enough_unless_they_fill_the_window() {
    for (builder, needed) in [(Health::builder(), 20), (Health::builder().window(4), 4)] {
        let health = builder.build().unwrap();
        let (a, heard) = (health.provider("a"), listen(&health));
        calls(&a, needed - 1, 0, || fail("no")).await;
        assert_eq!(heard(), []);
        call(&a, 0, fail("no")).await;
        assert_eq!(heard(), [(ErrorRate, false)]);
    }
}

#[tokio::test(start_paused = true)]
async fn latency_fires_with_the_p95_and_failures_do_not_resolve_it() {
    let health = Health::builder()
        .max_error_rate(1.0)
        .max_p95(Duration::from_secs(5));
    let health = health.build().unwrap();
    let (a, heard) = (health.provider("a"), listen(&health));
    calls(&a, 95, 5000, ok).await;
    calls(&a, 5, 6000, ok).await;
    assert_eq!(heard(), []);
    call(&a, 6000, ok()).await;
    assert_eq!(heard(), [(Latency, false)]);
    assert_eq!(
        first(&health).alerts[0].detail,
        "the p95 wait for an answer is 6 s (limit 5 s)"
    );
    calls(&a, 100, 0, || fail("no")).await;
    assert_eq!(heard(), []);
    calls(&a, 100, 10, ok).await;
    assert_eq!(heard(), [(Latency, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_is_slow_only_if_it_starts_late() {
    for (first_token, expected) in [(100, vec![]), (6000, vec![(Latency, false)])] {
        let (health, a) = watched();
        health.set_max_p95(Some(Duration::from_secs(5)));
        let heard = listen(&health);
        for _ in 0..30 {
            let (completer, completion) = Completion::channel();
            call(&a, first_token, stream(completion)).await;
            wait(40).await;
            completer.complete(Verdict::Success);
        }
        assert_eq!(heard(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_is_noticed_by_other_calls_by_reads_and_by_the_watch() {
    for way in ["call", "read", "watch"] {
        let (health, a) = watched();
        let (breaker, heard) = (Breaker::new("a"), listen(&health));
        a.watch_breaker(&breaker);
        if way == "watch" {
            tokio::spawn(health.keep_watch());
        }
        // Failed probes reopen it every 25 s, which is all one outage.
        for second in 0..200 {
            if second % 25 == 0 {
                breaker.trip(Duration::from_secs(20));
            }
            wait(1).await;
            match way {
                "call" => call(&health.provider("b"), 0, ok()).await,
                "read" => drop(health.status()),
                _ => tokio::task::yield_now().await,
            }
            let expected = (second == 60).then_some((CircuitOpen, false));
            assert_eq!(heard(), expected.as_slice(), "{way} at {second}");
        }
        breaker.reset();
        health.status();
        assert_eq!(heard(), [(CircuitOpen, true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_limit_a_provider_is_slow_only_by_its_own_usual_time() {
    for (usual, later, is_slow) in [
        (9000, 17_000, false),
        (9000, 30_000, true),
        (50, 4000, false),
        (50, 6000, true),
    ] {
        let (health, a) = watched();
        let heard = listen(&health);
        let fired = || Vec::from_iter(heard().into_iter().filter(|it| it.0 == Latency));
        calls(&a, 400, usual, ok).await;
        calls(&a, 1000 * usize::from(usual < 1000), 600, ok).await;
        assert_eq!((fired(), first(&health).alerts), (vec![], vec![]));
        calls(&a, 60, later, ok).await;
        assert_eq!(
            fired(),
            Vec::from_iter(is_slow.then_some((Latency, false))),
            "{later}"
        );
        // It lasts, and so becomes usual.
        calls(&a, 600, later, ok).await;
        assert_eq!(
            fired(),
            Vec::from_iter(is_slow.then_some((Latency, true))),
            "{later}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_watch_ends_with_the_health() {
    let health = Health::new();
    let watch = tokio::spawn(health.keep_watch());
    wait(5).await;
    assert!(!watch.is_finished());
    drop(health);
    wait(2).await;
    assert!(watch.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_read_the_status_or_panic() {
    let (health, a) = watched();
    let reader = health.clone();
    health.on_alert(move |_| panic!("{} alerts", first(&reader).alerts.len()));
    let heard = listen(&health);
    calls(&a, 20, 0, || fail("no")).await;
    calls(&a, 100, 0, ok).await;
    assert_eq!(heard(), [(ErrorRate, false), (ErrorRate, true)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn across_threads_no_call_is_lost_and_alerts_alternate() {
    let health = Health::builder().window(2).build().unwrap();
    let heard = listen(&health);
    let caller = |_| {
        let a = health.provider("a");
        tokio::spawn(async move {
            for _ in 0..100 {
                call(&a, 0, fail("no")).await;
                calls(&a, 9, 0, ok).await;
            }
        })
    };
    for task in [(); 4].map(caller) {
        task.await.unwrap();
    }
    assert_eq!(first(&health).calls.total, 4000);
    let heard = heard();
    assert!(!heard.is_empty());
    assert!(
        heard
            .chunks(2)
            .all(|pair| pair == [(ErrorRate, false), (ErrorRate, true)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_comes_back_well_raises_no_alert_for_its_old_calls() {
    for in_maintenance in [false, true] {
        let (health, a) = watched();
        health.set_max_p95(Some(Duration::from_secs(5)));
        let heard = listen(&health);
        calls(&a, 50, 6000, ok).await;
        calls(&a, 50, 0, || fail("no")).await;
        a.set_maintenance(in_maintenance);
        wait(301).await;
        a.set_maintenance(false);
        assert_eq!(first(&health).alerts, []);
        heard();

        calls(&a, 30, 0, ok).await;
        assert_eq!((heard(), first(&health).error_rate), (vec![], Some(0.5)));
        calls(&a, 4, 0, || fail("again")).await;
        assert_eq!(heard(), [(ErrorRate, false)]);
        assert_eq!(
            first(&health).alerts[0].detail,
            "4 of the last 34 calls failed (limit 10%)"
        );
        calls(&a, 200, 0, ok).await;
        assert_eq!(heard(), [(ErrorRate, true)]);
    }
}
