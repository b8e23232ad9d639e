//! The headline and the figures beneath it say what callers are getting now.

use std::time::Duration;

use tokio::time::timeout;
use tower::{ServiceBuilder, ServiceExt};
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_core::kit::Loss;
use tower_ai_core::{Completion, Error, Rejection, Source, Verdict};
use tower_ai_health::{Condition, Health, HealthLayer, Monitor, Trouble};
use tower_ai_ratelimit::{Limiter, Quota, RateLimitLayer};

use crate::support::*;

const NEVER: u64 = 1_000_000_000;

/// A `Health` whose callers have been answered for 20 s.
async fn settled() -> (Health, Monitor) {
    let health = Health::new();
    let overall = health.overall();
    feed(&overall, 20, 50, ok).await;
    assert_eq!(health.status().headline.text, "Calls are succeeding");
    (health, overall)
}

fn static_answer() -> Result<Reply, Error> {
    let mut reply = ok()?;
    reply.report.source = Some(Source::Static);
    Ok(reply)
}

#[tokio::test(start_paused = true)]
async fn nothing_but_a_live_answer_is_a_success() {
    type Case = (u64, fn() -> Result<Reply, Error>, &'static str);
    let cases: [Case; 5] = [
        (50, || fail("no"), "Calls are failing"),
        (
            50,
            || reply(Verdict::Invalid),
            "Calls are being refused as invalid",
        ),
        (
            0,
            || Err(Error::rejected("a".into(), Rejection::QueueFull, None)),
            "Calls are being refused",
        ),
        (
            50,
            static_answer,
            "Callers are getting cached or static answers",
        ),
        (NEVER, ok, "Callers are waiting for answers"),
    ];
    for (millis, result, expected) in cases {
        let (health, overall) = settled().await;
        feed(&overall, 8, millis, result).await;
        let status = health.status();
        assert_eq!(
            (&*status.headline.text, status.headline.condition),
            (expected, Condition::Down)
        );
        assert_eq!(status.incidents.len(), 1, "{expected}");
        feed(&overall, 12, millis, result).await;
        let figures = health.status().overall;
        assert_eq!(figures.error_rate, Some(1.0), "{expected}");
        assert!(figures.availability < Some(0.7), "{figures:?}");

        // Calls that still hang are still late.
        if millis != NEVER {
            feed(&overall, 5, 50, ok).await;
            assert_eq!(health.status().headline.text, "Calls are succeeding");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_on_a_hung_provider_are_not_served() {
    for (patience, warm_up) in [(300, 0), (300, 20), (3000, 0), (3000, 20)] {
        let (health, a) = watched();
        let provider = scripted(HealthLayer::new(a));
        let service = tower::Layer::layer(&HealthLayer::new(health.overall()), provider);
        let patience = Duration::from_millis(patience);
        let ask = |millis| timeout(patience, service.clone().oneshot((millis, ok())));
        traffic(warm_up, || ask(50)).await;
        traffic(8, || ask(NEVER)).await;
        let status = health.status();
        let expected = "Callers are giving up with no answer; a is silent";
        assert_eq!(status.headline.text, expected);
        for figures in [&status.overall, &status.providers[0]] {
            assert!(figures.availability.unwrap() < 0.9, "{figures:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ordinary_life_is_no_trouble() {
    let (health, overall) = settled().await;
    let (a, heard) = (health.provider("a"), listen(&health));
    let (callers, hedges) = (
        scripted(HealthLayer::new(overall)),
        scripted(HealthLayer::new(a)),
    );
    let mut count = 0;
    // Some callers change their minds, make mistakes or stop a stream, and every hedge loses.
    traffic(60, || {
        count += 1;
        let script = match count % 20 {
            0 => (NEVER, ok()),
            1 => (50, reply(Verdict::Invalid)),
            2..10 => (50, stream(Completion::channel().1)),
            _ => (50, ok()),
        };
        let patience = Duration::from_secs(1);
        tokio::spawn(timeout(patience, hedges.clone().oneshot((NEVER, ok()))));
        timeout(patience, callers.clone().oneshot(script))
    })
    .await;
    assert_eq!(health.status().headline.text, "Most calls are succeeding");
    assert_eq!(heard(), []);
}

#[tokio::test(start_paused = true)]
async fn slow_answers_neither_hide_an_outage_nor_make_one_of_a_brownout() {
    let (health, a) = watched();
    feed(&a, 20, 9000, ok).await;
    let (service, mut count) = (scripted(HealthLayer::new(a.clone())), 0);
    for _ in 0..20 {
        traffic(1, || {
            count += 1;
            let script = if count % 30 < 6 {
                (0, fail("no"))
            } else {
                (9000, ok())
            };
            service.clone().oneshot(script)
        })
        .await;
        assert_ne!(first(&health).condition, Condition::Down, "at {count}");
    }
    feed(&a, 20, 4000, ok).await;
    // Answers are still coming as the failures outnumber them.
    feed(&a, 2, 9000, ok).await;
    feed(&a, 8, 0, || fail("no")).await;
    assert!(first(&health).now.waiting > 0);
    assert_eq!(first(&health).condition, Condition::Down);
}

#[tokio::test(start_paused = true)]
async fn a_first_long_wait_is_shown_but_is_no_trouble() {
    let health = Health::new();
    feed(&health.overall(), 30, 80_000, ok).await;
    let status = health.status();
    assert_eq!(status.headline.text, "Callers are waiting for answers");
    assert_eq!(status.headline.condition, Condition::Unknown);
    assert_eq!(status.overall.now.waiting, 300);
    assert_eq!(
        status.overall.now.longest_wait,
        Some(Duration::from_secs(30))
    );
    assert_eq!(
        (status.incidents, status.overall.availability),
        (vec![], None)
    );
}

#[tokio::test(start_paused = true)]
async fn no_traffic_is_not_health() {
    let (health, _) = settled().await;
    wait(480).await;
    let headline = health.status().headline;
    assert_eq!(
        (&*headline.text, headline.condition),
        ("No calls for 8 min", Condition::Idle)
    );
}

#[tokio::test(start_paused = true)]
async fn long_streams_show_a_recovery_before_they_end() {
    let (health, overall) = settled().await;
    feed(&overall, 15, 0, || fail("no")).await;
    wait(2).await;
    let (_completer, completion) = Completion::channel();
    call(&overall, 0, stream(completion)).await;
    let figures = health.status().overall;
    assert_eq!((figures.now.streaming, figures.now.waiting), (1, 0));
    assert_eq!(figures.condition, Condition::Degraded);
}

#[tokio::test(start_paused = true)]
async fn the_sick_are_named_and_come_first_however_many_are_well() {
    let health = Health::new();
    let overall = health.overall();
    for number in 0..16 {
        let result = if number < 11 { ok } else { || fail("no") };
        calls(&health.provider(format!("p{number}")), 5, 0, result).await;
        call(&overall, 0, ok()).await;
        let expected = match number {
            11 => "p11 is down",
            12 => "p11 and p12 are down",
            15 => "p11, p12 and p13 are down, and 2 more in trouble",
            _ => continue,
        };
        let headline = health.status().headline;
        assert_eq!(headline.text, format!("Calls are succeeding; {expected}"));
        assert_eq!(headline.condition, Condition::Degraded);
    }
    let page = health.page();
    let place = |name| page.find(&format!("<h2>{name}</h2>")).unwrap();
    assert!(["p11", "p15", "Overall", "p0"].map(place).is_sorted());
}

#[tokio::test(start_paused = true)]
async fn one_open_circuit_of_two_is_shown_and_is_not_down() {
    let (health, a) = watched();
    let (chat, embeddings) = (Breaker::new("a"), Breaker::new("a/embeddings"));
    a.watch_breaker(&chat);
    a.watch_breaker(&embeddings);
    embeddings.trip(Duration::from_secs(30));
    feed(&a, 2, 10, ok).await;
    let summary = first(&health);
    assert_eq!(
        (summary.condition, summary.trouble),
        (Condition::Degraded, Some(Trouble::Refused))
    );
    assert!(health.page().contains(r#"a/embeddings: <b class="open">"#));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_loses_to_a_rival_has_a_cost_and_no_caller_gave_up() {
    let (health, a) = watched();
    for loss in [Loss::Blameless, Loss::Blameless, Loss::Overdue] {
        let outcome = (loss.error().outcome()).with_usage(used(100, 0, Some(0.25)).usage());
        call(&a, 0, Err(Error::new(outcome, loss))).await;
    }
    call(&a, 0, reply(used(1, 1, Some(1.0)))).await;
    call(&a, 0, reply(used(1, 1, None))).await;
    let status = health.status();
    for figures in [&status.overall, &status.providers[0]] {
        assert_eq!((figures.now.gave_up, figures.now.failed), (0, 1));
        assert_eq!((figures.calls.lost, figures.calls.unpriced), (3, 1));
        assert_eq!((figures.lost_cost, figures.cost), (Some(0.75), Some(1.75)));
    }
    let page = health.page();
    for shown in [
        "3 calls lost a race",
        "about $0.75",
        "$1.75 in the 0 s since",
        "leaves out 1 call",
    ] {
        assert!(page.contains(shown), "{shown}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_leaves_its_words() {
    let (health, a) = watched();
    let (completer, completion) = Completion::channel();
    call(&a, 0, stream(completion)).await;
    completer.fail(Verdict::Transient, "Overloaded");
    assert_eq!(
        first(&health).last_failure.unwrap().message.unwrap(),
        "Overloaded"
    );
}

#[tokio::test(start_paused = true)]
async fn callers_who_queue_for_a_spent_quota_are_seen_with_their_wait() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (health, a) = watched();
    let limiter = Limiter::new("a", Quota::per_minute(50));
    a.watch_limiter(&limiter);
    let service = ServiceBuilder::new()
        .layer(HealthLayer::new(health.overall()))
        .layer(RateLimitLayer::new(limiter))
        .service(scripted(HealthLayer::new(a)));
    traffic(13, || service.clone().oneshot((50, ok()))).await;

    let status = health.status();
    assert_eq!(
        status.headline.text,
        "Callers are waiting in a queue; a is at its limit"
    );
    let quota = status.providers[0].quota.unwrap();
    assert_eq!(quota.longest_wait, Some(Duration::from_secs(8)));
    assert_eq!(status.incidents[0].length, Duration::from_secs(8));
    assert!(health.page().contains("longest wait 8 s"));
    let text = recorder.handle().render();
    for line in [
        r#"tower_ai_overall_condition{condition="down"} 1"#,
        r#"tower_ai_overall_alert_firing{alert="incident"} 1"#,
        "tower_ai_overall_incidents_total 1",
        r#"tower_ai_provider_queue_wait_seconds{provider="a"} 8"#,
        &format!(
            r#"tower_ai_overall_open_calls{{state="waiting"}} {}"#,
            quota.queued
        ),
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in {text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_whom_a_watched_circuit_turns_away_counts_once() {
    let (health, breaker) = (Health::new(), Breaker::new("a"));
    health.overall().watch_breaker(&breaker);
    let service = ServiceBuilder::new()
        .layer(HealthLayer::new(health.overall()))
        .layer(BreakerLayer::new(breaker.clone()))
        .service_fn(|()| async { Ok::<_, Error>(()) });
    breaker.force_open();
    traffic(5, || service.clone().oneshot(())).await;
    let status = health.status();
    assert_eq!(
        (status.overall.now.refused, status.incidents[0].calls),
        (50, 50)
    );
}

/// The worked example in `present.rs`.
#[tokio::test(start_paused = true)]
async fn now_forgets_an_outage_after_three_good_seconds() {
    let (health, a) = watched();
    let mut seen = Vec::new();
    for second in 0..32 {
        let is_down = (20..=27).contains(&second);
        calls(&a, 10, 0, if is_down { || fail("no") } else { ok }).await;
        let now = first(&health).now;
        seen.push((now.answered, now.failed));
        wait(1).await;
    }
    assert_eq!(
        [seen[27], seen[30], seen[31]],
        [(20, 80), (30, 70), (40, 0)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_name_leaves_room_for_the_sentence() {
    let health = Health::new();
    calls(
        &health.provider(format!("{}-west", "é".repeat(300))),
        5,
        0,
        || fail("no"),
    )
    .await;
    let text = health.status().headline.text;
    assert!(
        text.ends_with("é…éééé-west is down") && text.chars().count() < 60,
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn streams_that_usually_pause_are_not_late() {
    let (health, a) = watched();
    let (service, pause) = (
        scripted(HealthLayer::new(a.clone())),
        Duration::from_secs(12),
    );
    let pausing = || {
        let (completer, completion) = Completion::channel();
        let reply = service.clone().oneshot((100, stream(completion)));
        async move {
            drop(reply.await);
            completer.note_silent(tokio::time::Instant::now());
            tokio::time::sleep(pause).await;
            completer.note_heard(pause);
            completer.complete(Verdict::Success);
        }
    };
    traffic(60, pausing).await;
    let summary = first(&health);
    assert_eq!(
        (
            summary.condition,
            summary.now.late,
            summary.now.waiting > 90
        ),
        (Condition::Up, 0, true)
    );
}
