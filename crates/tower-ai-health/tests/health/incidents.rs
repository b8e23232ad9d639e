use std::time::Duration;

use tower::{Layer, ServiceExt};
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_core::Error;
use tower_ai_health::AlertKind::{self, Incident};
use tower_ai_health::{Condition, Health, HealthLayer, Trouble};

use crate::support::*;

/// One provider behind a circuit that probes early, with callers watched too.
struct Lone {
    health: Health,
    breaker: Breaker,
}

impl Lone {
    fn new() -> Self {
        let health = Health::new();
        let breaker = Breaker::builder("a")
            .probe_early(Duration::from_secs(30))
            .build()
            .unwrap();
        health.provider("a").watch_breaker(&breaker);
        Self { health, breaker }
    }

    async fn run(&self, seconds: u64, result: fn() -> Result<Reply, Error>) {
        let provider = scripted(HealthLayer::new(self.health.provider("a")));
        let guarded = BreakerLayer::new(self.breaker.clone()).layer(provider);
        let service = HealthLayer::new(self.health.overall()).layer(guarded);
        traffic(seconds, || service.clone().oneshot((50, result()))).await;
    }
}

fn overloaded() -> Result<Reply, Error> {
    fail("503: my secret is overloaded")
}

fn of_incidents(heard: Vec<(AlertKind, bool)>) -> Vec<bool> {
    let incidents = heard.into_iter().filter(|(kind, _)| *kind == Incident);
    incidents.map(|(_, resolved)| resolved).collect()
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_one_incident_with_its_start_cause_reach_and_length() {
    let lone = Lone::new();
    let (health, heard) = (&lone.health, listen(&lone.health));
    lone.run(30, ok).await;
    let began = health.status().at;
    lone.run(5, overloaded).await;
    assert_eq!(
        of_incidents(heard()),
        [false, false],
        "the provider's and the callers'"
    );
    lone.run(115, overloaded).await;

    let status = health.status();
    assert_eq!(status.providers[0].error_rate, Some(1.0));
    let who: Vec<_> = status
        .incidents
        .iter()
        .map(|it| it.provider.as_deref())
        .collect();
    assert_eq!(who, [None, Some("a")]);
    for incident in &status.incidents {
        assert_eq!((incident.began, incident.ended), (began, None));
        assert_eq!(
            (incident.length.as_secs(), incident.condition),
            (120, Condition::Down)
        );
        assert_eq!((incident.calls, incident.unserved), (1200, 1200));
        let cause = incident.cause.clone().unwrap().message.unwrap();
        assert_eq!(cause, "503: my secret is overloaded");
    }
    let details: Vec<_> = status.providers[0]
        .alerts
        .iter()
        .map(|it| &*it.detail)
        .collect();
    assert!(
        details.contains(&"a is down (2 min 0 s, 1200 calls)"),
        "{details:?}"
    );
    assert!(
        details.contains(&"the a circuit has not closed for 1 min 59 s (limit 60 s)"),
        "{details:?}"
    );
    assert!(!format!("{status:?}").contains("secret"));

    lone.run(70, ok).await;
    assert_eq!(of_incidents(heard()), [true, true]);
    let status = health.status();
    let closed_at = status.providers[0].circuits[0].history.last().unwrap().at;
    let outage = closed_at.duration_since(began).unwrap();
    assert_eq!(status.incidents.len(), 2);
    for incident in &status.incidents {
        assert!(!incident.open && incident.recovered);
        assert_eq!(incident.condition, Condition::Down);
        assert!(
            incident.length.abs_diff(outage).as_secs() < 2,
            "{incident:?} {outage:?}"
        );
    }
    assert!(health.page().contains("<b>a was down</b>"));
}

#[tokio::test(start_paused = true)]
async fn a_blip_is_no_incident_and_flapping_is_few() {
    let lone = Lone::new();
    let heard = listen(&lone.health);
    lone.run(10, ok).await;
    lone.run(1, overloaded).await;
    lone.run(15, ok).await;
    assert_ne!(first(&lone.health).circuits[0].history, []);
    assert!(of_incidents(heard()).is_empty());

    for (down, up, most) in [(5, 10, 1), (10, 45, 2)] {
        let lone = Lone::new();
        for _ in 0..6 {
            lone.run(down, overloaded).await;
            lone.run(up, ok).await;
        }
        let incidents = lone.health.status().incidents;
        assert_eq!(
            incidents.iter().filter(|it| it.provider.is_some()).count(),
            most
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_nothing_calls_is_not_down_for_good() {
    let (health, backup) = watched();
    let (breaker, overall) = (Breaker::new("a"), health.overall());
    backup.watch_breaker(&breaker);
    call(&overall, 0, ok()).await;
    feed(&backup, 5, 0, overloaded).await;
    breaker.trip(Duration::from_secs(30));
    assert_eq!(first(&health).condition, Condition::Down);

    calls(&overall, 35, 1000, ok).await;
    let status = health.status();
    assert_eq!(status.headline.text, "Calls are succeeding");
    assert_eq!(status.providers[0].condition, Condition::Idle);
    assert!(status.incidents[0].ended.is_some() && !status.incidents[0].recovered);
    assert!(health.page().contains("not tried since"));
    calls(&overall, 300, 1000, ok).await;
    assert_eq!(first(&health).alerts, []);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_rare_and_all_fail_are_one_incident() {
    let (health, a) = watched();
    calls(&a, 100, 0, ok).await;
    tokio::spawn(health.keep_watch());
    for _ in 0..9 {
        wait(100).await;
        call(&a, 0, overloaded()).await;
    }
    let status = health.status();
    assert_eq!(
        (status.incidents.len(), status.providers[0].error_rate),
        (1, Some(1.0))
    );
    assert_eq!(status.incidents[0].calls, 9);
}

#[tokio::test(start_paused = true)]
async fn maintenance_and_removal_end_the_alerts_and_raise_none() {
    for is_removed in [false, true] {
        let (health, a) = watched();
        let (breaker, heard) = (Breaker::new("a"), listen(&health));
        a.watch_breaker(&breaker);
        call(&health.overall(), 0, ok()).await;
        feed(&a, 5, 0, overloaded).await;
        assert_eq!(first(&health).trouble, Some(Trouble::Failing));
        assert_eq!(heard().len(), 2);
        match is_removed {
            true => health.remove("a"),
            false => a.set_maintenance(true),
        }
        assert!(matches!(heard()[..], [(_, true), (_, true)]));

        breaker.force_open();
        calls(&a, 70, 1000, overloaded).await;
        call(&health.overall(), 0, ok()).await;
        let status = health.status();
        assert_eq!(
            (heard(), &*status.headline.text),
            (vec![], "Calls are succeeding")
        );
        let condition = status.provider("a").map(|it| it.condition);
        assert_eq!(condition, (!is_removed).then_some(Condition::Maintenance));
        if !is_removed {
            assert!(status.providers[0].observed.as_secs() <= 6);
            a.set_maintenance(false);
            assert_eq!(first(&health).condition, Condition::Down);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn closed_incidents_are_bounded() {
    let health = Health::new();
    let monitors = ["a", "b", "c"].map(|name| health.provider(name));
    for _ in 0..25 {
        for monitor in &monitors {
            calls(monitor, 6, 1000, overloaded).await;
            calls(monitor, 10, 0, ok).await;
        }
        wait(700).await;
        health.status();
    }
    let incidents = health.status().incidents;
    assert_eq!(incidents.len(), 50);
    assert!(incidents.is_sorted_by(|a, b| a.ended >= b.ended));
}

#[tokio::test(start_paused = true)]
async fn an_answer_after_an_incident_has_closed_is_its_recovery() {
    let (health, a) = watched();
    feed(&a, 5, 0, overloaded).await;
    wait(400).await;
    let incident = health.status().incidents.remove(0);
    assert!(!incident.open && !incident.recovered);

    call(&a, 0, ok()).await;
    assert!(health.status().incidents[0].recovered);
    assert!(!health.page().contains("not tried since"));
}
